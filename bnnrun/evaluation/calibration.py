"""Learning from held-out rows how far a model is to be believed: one factor, then each row's conformal score."""

import math

import torch
from torch import Tensor

from bnnrun.data.splits import Data, joined
from bnnrun.evaluation.drift import drift_rate, horizons, knots
from bnnrun.evaluation.prediction import Passes, all_draws
from bnnrun.fitted import Calibration, Drift, FittedModel, HeldOutScores
from bnnrun.likelihoods.base import Correction, Likelihood
from bnnrun.likelihoods.targets import strata

MOST_ROWS = 50_000
MOST_OUTPUTS = 20_000_000
# A prior on the factor's logarithm, which matters for small splits alone. Claiming more certainty takes more
# evidence: a few dozen examples often hold none of the large errors, or no mistake at all.
WIDENING_STD, NARROWING_STD = 0.5, 0.15
# Held-out rows that have also chosen the epochs err less than new ones, as if about this many had been fitted.
SPENT_ROWS = 15


def calibrate(model: FittedModel, data: Data, passes: Passes) -> Calibration | None:
    """None where no row was held out."""
    if not data.held:
        return None
    likelihood, singles = model.likelihood, [model.only(index) for index in range(len(data.folds))]
    most = min(MOST_OUTPUTS // (singles[0].draw_count() * likelihood.outputs), MOST_ROWS)
    parts = [held.sample(max(most // len(singles), 1)) for held in data.held]
    draws = torch.cat([all_draws(*own, passes) for own in zip(singles, parts, strict=True)], dim=2)
    held = joined(parts)
    drift, growth, ahead = None, torch.ones(len(held)), torch.zeros(len(held), dtype=torch.bool)
    if held.time is not None:
        known = [knots(fold.train.time) for fold in data.folds if fold.train.time is not None]
        times = held.time.split([len(part) for part in parts])
        ahead = torch.cat([own > learned[-1] for own, learned in zip(times, known, strict=True)])
        horizon = torch.cat(list(map(horizons, times, known)))
        errors = likelihood.predictive(draws).errors(held.y)
        if errors is not None and (rate := drift_rate(errors, held, horizon, ahead, len(parts))):
            drift, growth = Drift(rate, horizon.max().item(), known), (1 + rate * horizon).sqrt()
    factor = best_factor(likelihood, draws, held.y, growth)[0]
    if ahead.any():  # a forecast may err more than a row between known ones
        factor = max(factor, best_factor(likelihood, draws[:, :, ahead], held.y[ahead], growth[ahead])[0])
    evidence = len(joined(data.held).units.unique())
    surprise = likelihood.predictive(draws, Correction(factor, growth, evidence)).surprise(held.y)
    slack = math.sqrt(1 + SPENT_ROWS / evidence) if model.config.trainer.keep_best else 1.0
    return Calibration(factor, evidence, slack, HeldOutScores(surprise, strata(held.y), held.units, ahead), drift)


def best_factor(
    likelihood: Likelihood, draws: Tensor, y: Tensor, growth: Tensor | float = 1.0, tolerance: float = 1e-3
) -> tuple[float, float]:
    """The temperature or spread with the least NLL, and that mean NLL (the prior's penalty included)."""
    from scipy.optimize import minimize_scalar

    def cost(log_factor: float) -> float:
        nll = -likelihood.predictive(draws, Correction(math.exp(log_factor), growth)).log_prob(y).sum().item()
        return (nll + 0.5 * (log_factor / (WIDENING_STD if log_factor > 0 else NARROWING_STD)) ** 2) / len(y)

    best = minimize_scalar(cost, bounds=(-4, 5), method="bounded", options={"xatol": tolerance})
    return math.exp(best.x), float(best.fun)
