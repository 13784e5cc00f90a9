"""The figures that `train` and `test` both report, each beside the trivial baseline and its standard error."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from bnnrun.data.splits import Data, Split, joined
from bnnrun.errors import UsageError
from bnnrun.evaluation.conformal import level_warnings
from bnnrun.evaluation.drift import drift_warnings
from bnnrun.evaluation.giveaways import giveaway_warnings, giveaways
from bnnrun.evaluation.prediction import USUAL, Passes, all_draws, concatenated, score, score_both_ways
from bnnrun.fitted import FittedModel
from bnnrun.likelihoods.base import KINDS, USUAL_LEVEL, Level, Metrics, Summary

SHARES = ("accuracy", "balanced_accuracy", "auroc", "average_precision", "coverage95")
MOST_NUMBERS = 20_000_000  # examples × outputs; a larger split is scored on a fixed sample
TIME_STRETCHES = 10
CLEAR_LEAD, CLEAR_NLL_LEAD = 2, 5  # standard errors


@dataclass(frozen=True)
class Scored:
    figures: dict[str, Any]  # the measured part of result.json
    split: Split  # the rows behind its `test`
    summary: Summary


def examples_to_score(data: Data, limit: int | None = None) -> int:
    return sum(len(split.sample(limit)) for split in data.every_split[1:])


def score_run(model: FittedModel, data: Data, passes: Passes = USUAL, limit: int | None = None) -> Scored:
    """Without test rows, the held-out ones stand in: each is predicted by the copy that did not learn it."""
    most = min(limit or MOST_NUMBERS, MOST_NUMBERS // model.likelihood.outputs)
    held = held_rows(model, data, most) if data.held else None
    is_sampled = most != limit and len(data.test or ()) > most
    rows = held if data.test is None else data.test.sample(most)
    assert rows is not None
    scored = score_rows(model, rows, model.likelihood.baseline(data.train.y), passes)
    stand_in = "out-of-fold" if len(data.folds) > 1 else "validation"
    figures = scored.figures
    figures |= {"folds": len(data.folds), "scored_on": stand_in if rows is held else "test"}
    if held is not None:
        of_held = scored.summary if rows is held else by_judges(model, held, partial(score, passes=passes))
        figures["val"] = metrics(model, of_held, held)
    figures["train_n"] = len(data.train)
    figures["giveaways"] = giveaways(model, data.train)
    figures["warnings"] += [
        *_agreement_warnings(model, scored.split),
        *[f"With so many classes, these figures are of a fixed sample of {most:,} test examples."] * is_sampled,
        *data.warnings,
        *giveaway_warnings(model, figures["giveaways"]),
        *drift_warnings(model),
        *level_warnings(model, [USUAL_LEVEL]),
    ]
    return scored


def score_rows(model: FittedModel, test: Split, baseline_draw: Tensor, passes: Passes) -> Scored:
    likelihood = model.likelihood
    if test.judge is None:
        summaries = score_both_ways(model, test, passes)
    else:
        test, summaries = _by_copy(model, judged_parts(model, test), passes)
    figures: dict[str, Any] = {
        "draws": model.draw_count(passes.n),
        "calibration": model.calibration and model.calibration.factor,
    }
    for key, summary in zip(("test", "test_uncalibrated"), summaries, strict=False):
        figures[key] = metrics(model, summary, test)
    if test.grouped:
        figures["groups"] = len(test.units.unique())

    baseline, influences = baseline_summary(model, baseline_draw, test), likelihood.influences(summaries[0], test.y)
    figures["baseline"] = likelihood.metrics(baseline, test.y)
    figures["standard_error"] = {
        name: standard_error(values, test, name.endswith(SHARES))
        for name, values in influences.items()
        if name in figures["test"]
    }
    figures |= likelihood.details(summaries[0], test.y)
    of_baseline = likelihood.influences(baseline, test.y)
    lead, nll_lead = (of_baseline[name] - influences[name] for name in (likelihood.loss, "nll"))
    figures["warnings"] = [
        *_baseline_warnings(lead, nll_lead, test, likelihood.baseline_name),
        *likelihood.warnings(figures, baseline_draw),
    ]
    return Scored(figures, test, summaries[0])


def held_rows(model: FittedModel, data: Data, most: int) -> Split:
    """About `most` of them, each judged by the finished copy that held it out."""
    parts = [split.sample(max(most // len(data.held), 1)) for split in data.held[: len(model.copies)]]
    return joined([replace(part, judge=torch.full((len(part),), index)) for index, part in enumerate(parts)])


def by_judges(model: FittedModel, split: Split, predict: Callable[[FittedModel, Split], Summary]) -> Summary:
    """From each row's judge, or from the whole model where there are none."""
    if split.judge is None:
        return predict(model, split)
    found = [predict(model.only(index), part) for index, part in enumerate(judged_parts(model, split)) if part]
    order = split.judge.argsort(stable=True).argsort()
    return {name: values[order] for name, values in concatenated(found).items()}


def judged_parts(model: FittedModel, test: Split) -> list[Split]:
    """For each copy, the test rows of the groups that it never saw."""
    assert test.judge is not None
    parts = [test.select(test.judge == index) for index in range(len(model.copies))]
    if not any(parts):
        raise UsageError("every finished copy has seen the groups of these test rows. Let the run finish.")
    return parts


def _by_copy(model: FittedModel, parts: list[Split], passes: Passes) -> tuple[Split, list[Summary]]:
    scored = [score_both_ways(model.only(index), part, passes) for index, part in enumerate(parts) if part]
    return joined(parts), [concatenated(way) for way in zip(*scored, strict=True)]


def metrics(model: FittedModel, summary: Summary, split: Split) -> Metrics:
    return model.likelihood.metrics(summary, split.y) | {f"{kind}_mean": summary[kind].mean().item() for kind in KINDS}


def standard_error(values: Tensor, split: Split, is_share: bool = False) -> float:
    """Of the mean. It counts units, or stretches of time, since their rows err together. One alone gives none."""
    clusters = [split.units.unique(return_inverse=True)[1]]
    if split.time is not None:
        clusters.append(split.time.argsort(stable=True).argsort() * min(TIME_STRETCHES, len(split)) // len(split))
    errors = []
    for cluster in clusters:
        totals = cluster.bincount(values - values.mean())
        errors.append((len(totals) * totals.square().sum() / (len(totals) - 1)).sqrt() / len(values))
    # A share that is 1 in every example is no surer than if one had gone the other way.
    return torch.stack(errors).amax().clamp(min=1 / (clusters[0].max().item() + 3) if is_share else 0).item()


def baseline_summary(model: FittedModel, draw: Tensor, test: Split) -> Summary:
    likelihood = model.likelihood
    one = likelihood.predictive(draw.expand(1, 1, 1, -1)).summary([Level(USUAL_LEVEL)])
    scores = likelihood.predictive(draw.expand(1, 1, len(test), -1)).scores(test.y)
    return {name: own.expand(len(test), *own.shape[1:]) for name, own in one.items()} | scores


def _agreement_warnings(model: FittedModel, test: Split) -> list[str]:
    if not model.copies[0].random_draws:
        return []
    draws = all_draws(model.only(0), test.sample(4), Passes(2))[0]
    if (draws - draws[0]).abs().max() > 1e-6 * (draws[0] - draws.mean()).abs().max():
        return []
    return [
        f"All draws of {model.config.method.name} agree on this network, so its epistemic uncertainty means nothing: "
        "no layer that has its noise takes part in a prediction."
    ]


def _baseline_warnings(lead: Tensor, nll_lead: Tensor, test: Split, baseline: str) -> list[str]:
    """With a heavy tail, a few rows make the lead in squared error unsure however large it is."""
    if lead.mean() > 0 and nll_lead.mean() > CLEAR_NLL_LEAD * standard_error(nll_lead, test):
        return []
    if lead.mean() > CLEAR_LEAD * (error := standard_error(lead, test)):
        return []
    if lead.mean() > 0 and not math.isfinite(error):
        return ["These figures rest on one group or row, so they have no standard error and may be far off."]
    doubt = ", as far as these rows can show" if lead.mean() > 0 else ""
    return [f"This model is no better than the baseline, which always predicts {baseline}{doubt}."]
