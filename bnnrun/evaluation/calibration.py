"""Learning from held-out rows how far a model is to be believed: one factor, then each row's conformal score."""

import math
from collections.abc import Callable
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from bnnrun.data.splits import Data, joined
from bnnrun.evaluation.drift import drift_rate, horizons, knots
from bnnrun.evaluation.prediction import Passes, all_draws
from bnnrun.fitted import Calibration, Drift, FittedModel, HeldOutScores
from bnnrun.likelihoods.base import AS_DRAWN, Correction, Likelihood
from bnnrun.likelihoods.targets import strata

MOST_ROWS = 50_000
ENOUGH_UNITS = 200
MOST_OUTPUTS = 20_000_000
# A prior on the factor's logarithm, which matters for small splits alone. Claiming more certainty takes more
# evidence: a few dozen examples often hold none of the large errors, or no mistake at all.
WIDENING_STD, NARROWING_STD = 0.5, 0.15
# Held-out rows that have also chosen the epochs err less than new ones, as if about this many had been fitted.
SPENT_ROWS, SPENT_BY_CHECK = 15, 0.25
ROUGH_LOG_FACTORS = (0.0, 0.15, 0.3, 0.5, 0.75, 1.0, 1.4, 2.0, 3.0)


def calibrate(model: FittedModel, data: Data, passes: Passes, earlier: FittedModel | None = None) -> Calibration | None:
    """None where no row was held out. Where few were, those of the `earlier` model, which are gone, fill them up."""
    if not data.held:
        return None
    likelihood, singles = model.likelihood, [model.only(index) for index in range(len(data.folds))]
    most = min(MOST_OUTPUTS // (singles[0].draw_count() * likelihood.outputs), MOST_ROWS)
    parts = [held.sample(max(most // len(singles), 1)) for held in data.held]
    draws = torch.cat([all_draws(*own, passes) for own in zip(singles, parts, strict=True)], dim=2)
    held = joined(parts)
    known = [knots(fold.train.time) for fold in data.folds if fold.train.time is not None]
    horizon, ahead = torch.zeros(len(held)), torch.zeros(len(held), dtype=torch.bool)
    if held.time is not None:
        times = held.time.split([len(part) for part in parts])
        ahead = torch.cat([own > learned[-1] for own, learned in zip(times, known, strict=True)])
        horizon = torch.cat(list(map(horizons, times, known)))
    evidence, found = len(joined(data.held).units.unique()), []
    before = earlier.calibration if earlier else None
    borrowed = _borrowed(before, ENOUGH_UNITS - evidence)
    of_before = len(borrowed.unit.unique()) if borrowed else 0
    evidence += of_before
    for index, (own, drawn, y) in enumerate(likelihood.apart(draws, held.y)):
        added = best_added_noise(own, drawn, y) if held.grouped and own.is_number else 0.0
        errors = None if held.time is None else own.predictive(drawn, Correction(added=added)).errors(y)
        rate = 0.0 if errors is None else drift_rate(errors, held, horizon, ahead, len(parts))
        growth = (1 + rate * horizon).sqrt()
        factor = best_factor(own, drawn, y, correction := Correction(growth=growth, added=added))
        if ahead.any():  # a forecast may err more than a row between known ones
            later = correction._replace(growth=growth[ahead])
            factor = max(factor, best_factor(own, drawn[:, :, ahead], y[ahead], later))
        if before and borrowed:
            factor *= (np.ravel(before.factor)[index].item() / factor) ** (of_before / evidence)
        surprise = own.predictive(drawn, correction._replace(factor=factor, evidence=evidence)).surprise(y)
        found.append((surprise, factor, added, rate))
    surprises, *by_target = zip(*found, strict=True)
    factors, additions, rates = (values[0] if len(values) == 1 else list(values) for values in by_target)
    drift = Drift(rates, horizon.max().item(), known) if any(by_target[-1]) else None
    scores = HeldOutScores(torch.stack(surprises, dim=1).squeeze(1), strata(held.y), held.units, ahead)
    if borrowed:
        scores = HeldOutScores(
            **{name: torch.cat([own, getattr(borrowed, name)]) for name, own in vars(scores).items()}
        )
    options = model.config.trainer
    spent = options.keep_best * min(SPENT_ROWS, SPENT_BY_CHECK * (options.checks or math.inf))
    return Calibration(factors, evidence, math.sqrt(1 + spent / evidence), scores, drift, additions)


def _borrowed(calibration: Calibration | None, units: int) -> HeldOutScores | None:
    """The scores of so many units, the latest update's first. They get numbers that no new unit has."""
    if units <= 0 or calibration is None or (scores := calibration.scores) is None:
        return None
    unit = scores.unit.unique(return_inverse=True)[1]
    order = torch.randperm(int(unit.max()) + 1, generator=torch.Generator().manual_seed(0))
    rank = order[(scores.unit.unique()[order] < 0).argsort(stable=True)].argsort()[unit]
    return HeldOutScores(*(own[rank < units] for own in (scores.surprise, scores.stratum, -1 - rank, scores.ahead)))


def best_factor(likelihood: Likelihood, draws: Tensor, y: Tensor, given: Correction = AS_DRAWN) -> float:
    """The temperature or spread with the least NLL."""
    return _least(lambda log_factor: _cost(likelihood, draws, y, given, log_factor), -4, 5)


def best_added_noise(likelihood: Likelihood, draws: Tensor, y: Tensor) -> float:
    """A network learns its groups by heart, and with them noise levels that say little of a new group's error."""
    return _least(lambda log_noise: _cost(likelihood, draws, y, Correction(added=math.exp(log_noise)), 0), -7, 2)


def epoch_score(likelihood: Likelihood, draws: Tensor, y: Tensor) -> float:
    """As if roughly calibrated, or a better fit would be passed over for being overconfident."""
    scores = []
    for own, drawn, truth in likelihood.apart(draws, y):
        best = math.inf
        for log_factor in ROUGH_LOG_FACTORS:
            if (cost := _cost(own, drawn, truth, AS_DRAWN, log_factor)) >= best:
                break
            best = cost
        scores.append(own.epoch_score(best, drawn, truth))
    return fmean(scores)


def _least(cost_of_log: Callable[[float], float], low: float, high: float) -> float:
    from scipy.optimize import minimize_scalar

    return math.exp(minimize_scalar(cost_of_log, bounds=(low, high), method="bounded", options={"xatol": 1e-3}).x)


def _cost(likelihood: Likelihood, draws: Tensor, y: Tensor, given: Correction, log_factor: float) -> float:
    """The mean NLL, with the prior's penalty."""
    nll = -likelihood.predictive(draws, given._replace(factor=math.exp(log_factor))).log_prob(y).sum().item()
    return (nll + 0.5 * (log_factor / (WIDENING_STD if log_factor > 0 else NARROWING_STD)) ** 2) / len(y)
