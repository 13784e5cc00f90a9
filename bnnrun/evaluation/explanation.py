"""What `explain` finds: the columns that matter, and where the intervals or sets hold."""

import math
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bnnrun.data.schema import RowInputs
from bnnrun.data.splits import Data, Split
from bnnrun.evaluation.columns import positive_class
from bnnrun.evaluation.importance import Rows, effects, features_of, importance
from bnnrun.evaluation.prediction import Passes, score
from bnnrun.evaluation.scoring import MOST_NUMBERS, by_judges, held_rows, standard_error
from bnnrun.fitted import FittedModel
from bnnrun.likelihoods.base import USUAL_LEVEL, Coverage, Named

MOST_ROWS = 20_000
RANGES, MOST_NAMED, MOST_PARTING_COLUMNS = 5, 12, 20
CLEARLY_SHORT = 3  # standard errors
NOTABLY_SHORT = 0.03


def rows_to_explain(model: FittedModel, data: Data) -> tuple[Split, str]:
    """Held-out rows where there are any, since columns and thresholds get chosen by these figures."""
    most = min(MOST_ROWS, MOST_NUMBERS // model.likelihood.outputs)
    if data.held:
        return held_rows(model, data, most), "held-out"
    assert data.test is not None
    return data.test.sample(most), "test"


def explain(model: FittedModel, rows: Split, baseline: Tensor, passes: Passes) -> dict[str, Any]:
    likelihood, inputs, positive = model.likelihood, model.schema.inputs, positive_class(model)
    found: dict[str, Any] = {"n": len(rows), "draws": model.draw_count(passes.n), "explained": likelihood.explained}
    summary, parts = by_judges(model, rows, partial(score, passes=passes)), dict[str, Tensor | Named]()
    if isinstance(inputs, RowInputs) and rows.shuffles is None:
        found["importance"] = importance(model, inputs, rows, baseline, passes)
        ranked = [row["column"] for row in found["importance"]]
        found["effects"] = effects(model, inputs, rows, ranked, passes)
        parts = _categories(inputs, rows, ranked)
    found["coverage"] = [
        row
        for own in likelihood.coverages(summary, rows.y)
        for name, values in (parts | own.along if parts.keys() & own.along else own.along | parts).items()
        for row in _coverage(own, name, values if isinstance(values, Named) else _ranges(values), rows)
    ]
    if positive is not None:
        found["positive_class"] = (model.schema.target.classes or [])[positive]
    return found | likelihood.decisions(summary, rows.y, positive)


def _categories(inputs: RowInputs, rows: Split, ranked: list[str]) -> dict[str, Tensor | Named]:
    x, features, labels = rows.examples(), features_of(inputs), {own.name: own.labels for own in inputs.columns}
    names = [name for name in ranked if labels.get(name)][:MOST_PARTING_COLUMNS]
    return {name: Named(x[:, features[name][0]].long() + 1, ["(unseen)", *labels[name]]) for name in names}


def _ranges(values: Tensor) -> Named:
    edges = np.unique(np.quantile(values.numpy(), np.linspace(0, 1, RANGES + 1)))
    edges = edges if len(edges) > 1 else edges.repeat(2)
    decimals = min(max(1 - math.floor(math.log10(np.diff(edges).min() or 1)), 0), 6)
    names = [f"{low:,.{decimals}f} to {high:,.{decimals}f}" for low, high in pairwise(edges)]
    return Named(torch.from_numpy(np.searchsorted(edges[1:-1], values.numpy())), names)


def _coverage(own: Coverage, by: str, parts: Named, rows: Split) -> Rows:
    """Of the commonest parts, and of the rest together."""
    counts = parts.chosen.bincount()
    named = counts.argsort(descending=True, stable=True)[: min(MOST_NAMED, int((counts > 0).sum()))].sort().values
    members = [(parts.names[code], parts.chosen == code) for code in named.tolist()]
    table = []
    for name, chosen in [*members, ("(others)", ~torch.isin(parts.chosen, named))]:
        if count := int(chosen.sum()):
            covered = own.covered[chosen].mean().item()
            error = standard_error(own.covered[chosen], replace(rows.select(chosen), time=None), is_share=True)
            by_chance = max(error, math.sqrt(USUAL_LEVEL * (1 - USUAL_LEVEL) / count))
            figures = {"coverage95": covered, "std": error, "width95": own.width[chosen].mean().item()}
            is_short = USUAL_LEVEL - covered > max(CLEARLY_SHORT * by_chance, NOTABLY_SHORT)
            table.append({"target": own.target, "by": by, "value": name, "n": count} | figures | {"short": is_short})
    return table
