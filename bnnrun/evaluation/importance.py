"""Which columns a model leans on, and how its predictions move with them."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from bnnrun.data.schema import RowInputs
from bnnrun.data.splits import Split
from bnnrun.evaluation.columns import Asked, positive_class
from bnnrun.evaluation.prediction import Passes, means, summarize
from bnnrun.evaluation.scoring import by_judges, standard_error
from bnnrun.fitted import FittedModel
from bnnrun.likelihoods.base import USUAL_LEVEL

Rows = list[dict[str, Any]]
# Shuffled rows for each column. A wide table gets fewer, and a short one is shuffled several times.
MOST_SHUFFLED, FEWEST_SHUFFLED, MOST_SHUFFLED_IN_ALL, MOST_SHUFFLES = 4000, 200, 200_000, 10
NUMBERS_AT_ONCE = 4_000_000
TOP_COLUMNS, VARIED_ROWS, POINTS, MOST_CATEGORIES, MOST_CURVES = 6, 100, 15, 10, 6


def features_of(inputs: RowInputs) -> dict[str, list[int]]:
    """Under the user's names. A date has several."""
    found: dict[str, list[int]] = {}
    for feature, name in enumerate(inputs.feature_names):
        found.setdefault(name, []).append(feature)
    return found


def importance(model: FittedModel, inputs: RowInputs, rows: Split, baseline: Tensor, passes: Passes) -> Rows:
    """The rise in the loss once a column is shuffled between rows, as a share of the baseline's loss."""
    columns, likelihood, generator = features_of(inputs), model.likelihood, torch.Generator().manual_seed(0)
    wanted = min(max(MOST_SHUFFLED_IN_ALL // len(columns), FEWEST_SHUFFLED), MOST_SHUFFLED)
    rows = rows.sample(wanted)
    x, shuffles = rows.examples(), min(wanted // len(rows), MOST_SHUFFLES)
    donors = torch.stack([torch.randperm(len(rows), generator=generator) for _ in range(shuffles)])

    def losses(variants: Tensor) -> Tensor:
        """Variants × rows."""
        repeated = rows.select(torch.arange(len(rows)).repeat(len(variants)))
        repeated = replace(repeated, source=variants.flatten(0, 1), rows=torch.arange(len(repeated)))
        mean = by_judges(model, repeated, partial(means, passes=passes))["mean"]
        return likelihood.losses(mean, repeated.y).view(len(variants), -1)

    def shuffled(features: list[int]) -> Tensor:
        variants = x.repeat(shuffles, 1, 1)
        variants[:, :, features] = x[:, features][donors]
        return variants

    plain = likelihood.predictive(baseline.expand(1, 1, len(rows), -1)).mean
    usual, unit = losses(x[None]), likelihood.losses(plain, rows.y).mean().clamp(min=1e-300)
    groups, step, rises = list(columns.values()), max(NUMBERS_AT_ONCE // (shuffles * x.numel()), 1), list[Tensor]()
    for start in range(0, len(groups), step):
        found = losses(torch.cat(list(map(shuffled, groups[start : start + step]))))
        rises += ((found - usual) / unit).view(-1, shuffles, len(rows)).mean(1)
    table = [
        {"column": name, "importance": rise.mean().item(), "std": standard_error(rise, rows)}
        for name, rise in zip(columns, rises, strict=True)
    ]
    return sorted(table, key=lambda row: -row["importance"])


def effects(model: FittedModel, inputs: RowInputs, rows: Split, names: list[str], passes: Passes) -> Rows:
    """The mean of each of `predict`'s columns over some rows, as they all take one value of an input after another."""
    x, varied, asked = rows.examples(), rows.sample(VARIED_ROWS).examples(), Asked.of(model, [USUAL_LEVEL])
    curves, table = model.likelihood.curves(positive_class(model)), Rows()
    for name in names[:TOP_COLUMNS]:
        features = features_of(inputs)[name]
        donors, values = _grid(inputs, x[:, features[0]], features[0])
        if len(values) < 2:
            continue
        variants = varied.repeat(len(values), 1, 1)
        variants[:, :, features] = x[donors][:, None, features]
        found = asked.columns(model, summarize(model, Split.whole(variants.flatten(0, 1)), passes, asked.levels))
        lines = {
            title: [own.view(len(values), -1).mean(1) for key in keys if isinstance(own := found[key], Tensor)]
            for title, keys in curves.items()
        }
        by_movement = sorted(lines, key=lambda title: -(lines[title][0].max() - lines[title][0].min()).item())
        for title in (title for title in lines if title in by_movement[:MOST_CURVES]):
            for value, *figures in zip(values, *(own.tolist() for own in lines[title]), strict=True):
                named = dict(zip(("prediction", "lower95", "upper95"), figures, strict=False))
                table.append({"column": name, "kind": kind_of(inputs, name), "value": value, "of": title} | named)
    return table


def kind_of(inputs: RowInputs, name: str) -> str:
    return next((own.kind for own in inputs.columns if own.name == name), "number")


def _grid(inputs: RowInputs, values: Tensor, feature: int) -> tuple[Tensor, list[Any]]:
    """Rows that have the commonest categories, or numbers from low to high; and those values as the user knows them."""
    name = inputs.feature_names[feature]
    if inputs.categories[feature]:
        codes = pd.Series(values[values >= 0].long().numpy()).value_counts().index[:MOST_CATEGORIES]
        labels = next(own.labels for own in inputs.columns if own.name == name)
        return torch.tensor([(values == code).nonzero()[0, 0] for code in codes]), [labels[code] for code in codes]
    present = values.nan_to_num(math.inf).argsort(stable=True)[: int((~values.isnan()).sum())]
    donors = present[(torch.linspace(0.02, 0.98, POINTS) * len(present)).long()] if len(present) else present
    donors = donors[values[donors].diff(prepend=torch.tensor([-math.inf])) > 0]
    own = inputs.in_own_units(values[donors], feature)
    if kind_of(inputs, name) == "date":
        return donors, pd.to_datetime(own.numpy(), unit="D").round("min").strftime("%Y-%m-%d %H:%M").tolist()
    # Standardised numbers are float32, and have lost the digits far below their spread.
    return donors, [round(value, 5 - math.ceil(math.log10(inputs.std[feature]))) + 0.0 for value in own.tolist()]
