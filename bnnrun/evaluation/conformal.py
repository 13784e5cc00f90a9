"""From the scores of held-out rows to the limit that a new row stays within at a given level.

A unit counts once, however many rows it has (Lee, Barber, Willett; arXiv 2306.06342).
"""

import math

import numpy as np
import torch
from torch import Tensor

from bnnrun.fitted import FittedModel
from bnnrun.likelihoods.base import Level

ROUNDING = 1e-9
FEWEST_FOR_SIDES = 400  # units, for each end of an interval to have a limit of its own


def fewest_units(share: float) -> int:
    """Among n exchangeable units, a new one passes the largest score with a chance of 1 / (n + 1)."""
    return math.ceil(share / (1 - share) - ROUNDING)


def conformal_limit(scores: Tensor, units: Tensor, share: float) -> tuple[float, bool]:
    """The limit, and whether the units were enough for `share`. If not, it is the scores' plain quantile."""
    _, unit, sizes = units.unique(return_inverse=True, return_counts=True)
    enough = len(sizes) >= fewest_units(share)
    ordered, order = scores.sort()
    reached = (1 / sizes.double())[unit[order]].cumsum(0)
    rank = torch.searchsorted(reached, share * (len(sizes) + enough) - ROUNDING).clamp(max=len(scores) - 1)
    return ordered[rank].item(), enough


def conformal_level(model: FittedModel, share: float) -> Level:
    """Each stratum gets its own limit, so that a rare class is covered like a common one; so does each side."""
    if model.calibration is None or (held := model.calibration.scores) is None:
        return Level(share)

    def limit_of(rows: Tensor, surprise: Tensor = held.surprise) -> tuple[float, bool]:
        limit, enough = conformal_limit(surprise[rows].abs(), held.unit[rows], share)
        if len(ahead := rows[held.ahead[rows]]):
            limit = max(limit, conformal_limit(surprise[ahead].abs(), held.unit[ahead], share)[0])
        return limit, enough

    count, every = len(held.unit.unique()), torch.arange(len(held.surprise))
    assured = count >= fewest_units(share)
    if model.likelihood.is_number:
        # A forecast may err to either side, whichever it did before.
        by_side = count >= FEWEST_FOR_SIDES and not held.ahead.any() and count >= fewest_units((1 + share) / 2)
        sides = [
            [conformal_limit(sign * own, held.unit, (1 + share) / 2)[0] for sign in (-1, 1)]
            if by_side
            else [limit_of(every, own)[0]] * 2
            for own in held.surprise.reshape(len(every), -1).T
        ]
        return Level(share, np.array(sides if len(sides) > 1 else sides[0]), assured)
    overall = limit_of(every)[0]
    limits = np.full(model.likelihood.strata, overall)
    for stratum, rows in enumerate(held.stratum.argsort(stable=True).split(held.stratum.bincount().tolist())):
        if len(rows):
            own, enough = limit_of(rows)
            limits[stratum] = own if enough else max(own, overall)
    return Level(share, limits, assured)


def conformal_quantile(model: FittedModel, probability: float) -> Level:
    """A quantile is an end of the central interval that reaches it, and is corrected like one."""
    level = conformal_level(model, abs(1 - 2 * probability))._replace(quantile=probability)
    if probability == 0.5 and level.limits is not None:  # both ends are the median, but for a held-out row's step
        return level._replace(limits=level.limits - level.limits.mean(-1, keepdims=True))
    return level


def level_warnings(model: FittedModel, shares: list[float]) -> list[str]:
    """Why the intervals or sets at these levels may not hold, if they may not."""
    if model.calibration is None:
        return ["This run is uncalibrated: its uncertainty is the network's own, unchecked on held-out rows."]
    if (held := model.calibration.scores) is None:
        return ["This run has format 1: its levels are not corrected on held-out rows. Train it again for that."]
    count, strata, warnings = len(held.unit.unique()), model.likelihood.strata, []
    kind = "rows" if count == len(held.unit) else "groups or distinct rows"
    by_stratum = torch.from_numpy(np.unique(held.unit.numpy() * strata + held.stratum.numpy()) % strata).bincount(
        minlength=strata
    )
    for share in shares:
        name, needed = Level(share).name, fewest_units(share)
        if count < needed:
            warnings.append(
                f"Too few rows to promise {name}%: that takes {needed} held-out {kind}, and this run has {count}."
            )
        elif short := model.likelihood.name_strata(by_stratum < needed):
            warnings.append(f"Too few rows to promise {name}% within these classes, as each takes {needed}: {short}.")
    return warnings
