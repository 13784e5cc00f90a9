"""What has changed: in a model's errors on new rows, and in the model itself after an update."""

import math
from dataclasses import replace
from typing import Any

import torch

from bnnrun.data.record import LEARNED, Record
from bnnrun.data.schema import RowInputs
from bnnrun.data.splits import Split
from bnnrun.errors import UsageError
from bnnrun.evaluation.conformal import level_warnings
from bnnrun.evaluation.familiarity import FLAGGED_SHARE, reasons
from bnnrun.evaluation.prediction import Passes, score
from bnnrun.evaluation.scoring import Scored, by_judges, metrics, score_rows, standard_error
from bnnrun.fitted import FittedModel
from bnnrun.likelihoods.base import USUAL_LEVEL
from bnnrun.likelihoods.targets import strata

BEYOND_CHANCE = 3  # standard errors, since several figures are watched and an error's own is only an estimate
WATCHED = {"rmse": 1, "accuracy": -1, "nll": 1}  # by a metric's ending, the direction that is worse


def unlearned(split: Split, record: Record, copies: int) -> tuple[Split, list[str]]:
    """The rows that can be scored honestly, and what must be said of the rest."""
    if record.is_panel and (split.groups is None or not split.groups.any()):
        raise UsageError(
            "these rows lack the run's group column, by which each goes to a copy that never saw its group."
        )
    is_new, notes = record.find(split)[1] < LEARNED, []
    if not (kept := record.with_judges(split.select(is_new), copies) if is_new.any() else None):
        raise UsageError("the run was trained on these rows or their groups, so they can say nothing of new ones.")
    if count := len(split) - len(kept):
        learned = "which" if count == (~is_new).sum() else "which or whose groups"
        notes.append(
            f"Left out of these figures: {count:,} of the {len(split):,} rows, {learned} the run was trained on."
        )
    if kept.judge is None and (count := int((record.roles_of_groups(kept) >= LEARNED).any(1).sum())):
        notes.append(f"{count:,} rows are of groups that the run has learned: new groups may fare worse.")
    return kept, notes


def score_new(model: FittedModel, split: Split, record: Record, own: dict[str, Any], passes: Passes) -> dict[str, Any]:
    """`own` is the result of the run's training."""
    figures = (scored := score_rows(model, split, record.baseline, passes)).figures
    figures |= {"scored_on": "new", "own_test": own.get("test")}
    figures["warnings"] += level_warnings(model, [USUAL_LEVEL])
    drift = [*_changed_errors(model, figures, own), *_lost_coverage(model, figures, scored.split)]
    if model.familiarity is not None:
        why = reasons(model, scored.split, replace(passes, on_progress=lambda rows: None))
        flags = torch.from_numpy(why != "").double()
        figures["unfamiliar"] = share = flags.mean().item()
        if share - FLAGGED_SHARE > BEYOND_CHANCE * _error_of_share(
            model, FLAGGED_SHARE, standard_error(flags, split), split
        ):
            commonest = max(set(why) - {""}, key=lambda reason: ((why == reason).sum(), reason))
            drift.append(
                f"The inputs have moved: {share:.0%} are unfamiliar, where {FLAGGED_SHARE:.0%} is usual. "
                f"The commonest reason: {commonest}."
            )
    return figures | {"drift": drift}


def before_and_after(start: FittedModel, model: FittedModel, scored: Scored, passes: Passes) -> dict[str, Any] | None:
    """On the same rows: those of the classes that both know."""
    known = strata(scored.split.y) < start.likelihood.strata
    if not (rows := scored.split.select(known)):
        return None
    if isinstance(inputs := start.schema.inputs, RowInputs):
        counts = torch.tensor(inputs.categories)
        rows = replace(rows, source=rows.source.masked_fill((counts > 0) & (rows.source >= counts), -1))
    before = by_judges(start, rows, lambda own, part: score(own, part, passes))
    after = {name: values[known] for name, values in scored.summary.items()}
    return {"before": metrics(start, before, rows), "after": metrics(model, after, rows)}


def _changed_errors(model: FittedModel, figures: dict[str, Any], own: dict[str, Any]) -> list[str]:
    new, old, changes = figures["test"], own.get("test", {}), {True: list[str](), False: list[str]()}
    for name, title in model.likelihood.headline.items():
        direction = WATCHED.get(name.rpartition("_")[2])
        if direction is None or name.startswith("balanced") or new[name] is None or old.get(name) is None:
            continue
        error, scale = figures["standard_error"][name], math.sqrt(new["n"] / old["n"])
        # Few rows may hold none of the large errors, so each side's spread also stands in for the other's.
        earlier = own.get("standard_error", {}).get(name) or error * scale
        usual = earlier * math.hypot(1, 1 / scale)
        shared = math.hypot(error, error * scale if new["n"] > old["n"] else earlier)
        if abs(gap := new[name] - old[name]) > BEYOND_CHANCE * max(usual, shared):
            changes[gap * direction > 0].append(f"{title} {_shown(new[name])} against {_shown(old[name])}")
    return [
        f"The errors are {'larger' if is_worse else 'smaller'} than in the run's own test: {', '.join(found)}."
        for is_worse, found in changes.items()
        if found
    ]


def _shown(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"


def _lost_coverage(model: FittedModel, figures: dict[str, Any], split: Split) -> list[str]:
    return [
        f"The uncertainty no longer holds: {title} {covered:.1%}."
        for name, title in model.likelihood.headline.items()
        if name.endswith("coverage95")
        and USUAL_LEVEL - (covered := figures["test"][name])
        > BEYOND_CHANCE * _error_of_share(model, USUAL_LEVEL, figures["standard_error"][name], split)
    ]


def _error_of_share(model: FittedModel, promised: float, measured: float, split: Split) -> float:
    """The rows that set the limit were a sample too."""
    variance, evidence = promised * (1 - promised), model.calibration and model.calibration.evidence
    of_rows = max(variance / len(split), measured**2 if math.isfinite(measured) else variance)
    return math.sqrt(of_rows + variance / (evidence or math.inf))
