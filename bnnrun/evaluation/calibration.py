"""Fitting one temperature, or one spread factor, by validation NLL."""

import math

from scipy.optimize import minimize_scalar
from torch import Tensor

from bnnrun.data.splits import Split
from bnnrun.evaluation.predictor import Predictor
from bnnrun.likelihoods.base import Likelihood

FEWEST_EXAMPLES = 20
MOST_OUTPUTS = 20_000_000
# A prior on the factor's logarithm, which matters for small splits alone. Claiming more certainty takes more
# evidence: a few dozen examples often hold none of the large errors, or no mistake at all.
WIDENING_STD, NARROWING_STD = 0.5, 0.15


def calibrate(predictor: Predictor, val: Split | None) -> float | None:
    """None where the validation split is too small to say."""
    if val is None or len(val) < FEWEST_EXAMPLES:
        return None
    val = val.sample(min(MOST_OUTPUTS // (predictor.draw_count() * predictor.likelihood.outputs), 20_000))
    return best_factor(predictor.likelihood, predictor.outputs(val), val.y)[0]


def best_factor(likelihood: Likelihood, draws: Tensor, y: Tensor, tolerance: float = 1e-3) -> tuple[float, float]:
    """The factor, and the mean NLL that it gives (the prior's penalty included)."""

    def cost(log_factor: float) -> float:
        nll = likelihood.predictive_nll(draws, y, math.exp(log_factor)).sum().item()
        return (nll + 0.5 * (log_factor / (WIDENING_STD if log_factor > 0 else NARROWING_STD)) ** 2) / len(y)

    best = minimize_scalar(cost, bounds=(-4, 5), method="bounded", options={"xatol": tolerance})
    return math.exp(best.x), float(best.fun)
