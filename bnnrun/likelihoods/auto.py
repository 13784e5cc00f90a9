"""The likelihood that suits the target, judged from its training values."""

import math

from torch import Tensor

from bnnrun.data.limits import LARGEST_VALUE
from bnnrun.data.schema import Target
from bnnrun.errors import UsageError
from bnnrun.likelihoods.base import LikelihoodOptions, Noise
from bnnrun.likelihoods.counts import Counts
from bnnrun.likelihoods.positive import Positive
from bnnrun.likelihoods.skewed import Skewed
from bnnrun.likelihoods.zeros import Zeros
from bnnrun.options import parse_plugin

NEAR_ZERO = 4  # standard deviations from the median
FEWEST_AT_END = 3
BELL_SKEW, BELL_KURTOSIS = 0.2, 0.4  # beyond two standard errors


class Options(LikelihoodOptions):
    def settled(self, target: Target, usual_noise: Noise) -> LikelihoodOptions:
        """Only a Gaussian has a noise level to set."""
        name = "categorical" if target.classes is not None else "gaussian" if self.noise else target.suited
        options = parse_plugin("bnnrun.likelihoods", name, self.model_dump() | {"name": name}, "likelihood")
        return options.settled(target, "output" if target.warps else usual_noise)


def fit_target(target: Target, y: Tensor) -> Target:
    if target.classes is not None:
        return target
    if target.several:
        parts = [fit_target(part, own[:, None]) for part, own in zip(target.several, y.T, strict=True)]
        return target.model_copy(update={"several": parts})
    y = y[:, 0]
    if y.min() == y.max():
        raise UsageError(
            f"the target {target.name!r} has one value in all training rows, so there is nothing to learn."
        )
    if y.abs().max() > LARGEST_VALUE:
        raise UsageError(f"the target {target.name!r} has values over {LARGEST_VALUE:g}. Correct or scale them.")
    mean, std = y.mean().item(), y.std(correction=0).item()
    z = (y - mean) / std
    skew, kurtosis = z.pow(3).mean().item(), z.pow(4).mean().item()
    warps = {kind.name: warp for kind in (Counts, Positive, Zeros, Skewed) if (warp := kind.fit(y))}
    if "counts" in warps or (y.min() >= 0 and y.median() < NEAR_ZERO * std):
        suited = next(iter(warps))
    else:
        suited = "gaussian" if _is_bell(skew, kurtosis, len(y)) else "skewed"
    bounds = {"lowest": 0.0 if y.min() >= 0 else None, "highest": _highest(y)}
    moments = {"mean": mean, "std": std, "kurtosis": kurtosis}
    return target.model_copy(update=bounds | moments | {"warps": warps, "suited": suited})


def widened(target: Target, y: Tensor) -> Target:
    """Without the bounds that these values pass."""
    if target.several:
        parts = [widened(part, own[:, None]) for part, own in zip(target.several, y.T, strict=True)]
        return target.model_copy(update={"several": parts})
    passed = {"lowest": target.lowest is not None and y.min() < target.lowest}
    passed |= {"highest": target.highest is not None and y.max() > target.highest}
    return target.model_copy(update={bound: None for bound, is_passed in passed.items() if is_passed})


def _highest(y: Tensor) -> float | None:
    """Shares and percentages are known by several values that press against their end."""
    if y.max() <= 0:
        return 0.0
    ends = (end for end in (1.0, 100.0) if y.min() >= 0 and y.max() <= end and (y >= 0.99 * end).sum() >= FEWEST_AT_END)
    return next(ends, None)


def _is_bell(skew: float, kurtosis: float, count: int) -> bool:
    error = math.sqrt(6 / count)
    return abs(skew) < BELL_SKEW + 2 * error and abs(kurtosis - 3) < BELL_KURTOSIS + 4 * error
