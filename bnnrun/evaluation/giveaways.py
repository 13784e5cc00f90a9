"""Finding input columns that alone give the target away."""

import numpy as np
import torch

from bnnrun.data.schema import RowInputs
from bnnrun.data.splits import Split
from bnnrun.errors import some
from bnnrun.fitted import FittedModel

SUSPICIOUS = 0.88
MOST_ROWS = 5000
MOST_NUMBERS = 5_000_000
FEWEST_PAIRS = 20


def giveaways(model: FittedModel, train: Split) -> dict[str, float]:
    """The share of the target that each suspicious column explains, the largest first.

    With the rows sorted by such a column, neighbours have nearly the same target, whatever form the relation has.
    """
    inputs = model.schema.inputs
    if not isinstance(inputs, RowInputs) or len(set(inputs.feature_names)) < 2:
        return {}
    count = min(MOST_ROWS, MOST_NUMBERS // len(inputs.mean))
    rows = train.select(torch.from_numpy(np.random.RandomState(0).permutation(len(train))[:count]))
    found: dict[str, float] = {}
    for name, values in zip(inputs.feature_names, rows.examples().T, strict=True):
        order = values.argsort(stable=True)
        apart = rows.units[order].diff() != 0  # rows of one unit agree for another reason
        if apart.sum() >= FEWEST_PAIRS:
            share = model.likelihood.agreement(rows.y, order[:-1][apart], order[1:][apart])
            if share >= found.get(name, SUSPICIOUS):
                found[name] = share
    return dict(sorted(found.items(), key=lambda item: -item[1]))


def giveaway_warnings(model: FittedModel, found: dict[str, float]) -> list[str]:
    if not found:
        return []
    shares = some((f"{name} ({share:.0%})" for name, share in found.items()), 3)
    remedy = " with dataset.drop" if getattr(model.schema.inputs, "columns", None) else ""
    return [
        f"One column alone explains nearly all of the target: {shares}. "
        f"Unless it is known before the target is, it gives the target away: leave it out{remedy}."
    ]
