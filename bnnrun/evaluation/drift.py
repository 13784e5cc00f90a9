"""How errors grow with the time that lies between a row and the rows that were learned.

What the inputs do not explain is taken to wander like a random walk. Its variance then grows in step with the horizon:
the time to the nearest training row outside the training period, and that of a bridge between two of them.
"""

import math

import torch
from torch import Tensor

from bnnrun.data.schema import RowInputs
from bnnrun.data.splits import Split
from bnnrun.fitted import FittedModel

MOST_KNOTS = 512
SPELLS_A_FOLD = 4
FEWEST_IN_SPELL = 8
CLEAR_DRIFT = 2  # standard errors
NOTABLE_GROWTH = 0.5  # of the variance, over one fold


def knots(times: Tensor) -> Tensor:
    """Enough of a copy's training times to show where it has none."""
    distinct = times.unique()
    return distinct[torch.linspace(0, len(distinct) - 1, min(len(distinct), MOST_KNOTS)).round().long()]


def horizons(times: Tensor, known: Tensor) -> Tensor:
    edge = known.new_full((1,), math.inf)
    padded, following = torch.cat([-edge, known, edge]), torch.searchsorted(known, times) + 1
    return 1 / (1 / (times - padded[following - 1]) + 1 / (padded[following] - times))


def drift_rate(errors: Tensor, held: Split, horizon: Tensor, ahead: Tensor, folds: int) -> float:
    """The variance that a unit of horizon adds, as a share of that within a short spell.

    Drift is an error that the rows of a spell share. A smooth one shows only ahead, so those rows count alone too.
    """
    assert held.time is not None
    count = min(SPELLS_A_FOLD * folds, len(held) // FEWEST_IN_SPELL)
    if count == 0:
        return 0.0
    spells = held.time.argsort(stable=True).tensor_split(count)
    within = torch.stack([errors[rows].var() for rows in spells])
    sizes = torch.tensor([len(held.units[rows].unique()) for rows in spells])
    shared = torch.stack([errors[rows].mean().square() for rows in spells]) - within / sizes
    reach = torch.stack([horizon[rows].mean() for rows in spells])
    is_ahead = torch.stack([ahead[rows].double().mean() > 0.5 for rows in spells])
    rates = [0.0]
    for chosen in (reach >= 0, is_ahead):
        by_chance = (2 * (within / sizes)[chosen].square().sum()).sqrt()
        if shared[chosen].sum() > CLEAR_DRIFT * by_chance and reach[chosen].sum() > 0:
            rates.append((shared[chosen].sum() / reach[chosen].sum() / within.mean()).item())
    return max(rates)


def drift_warnings(model: FittedModel) -> list[str]:
    drift = model.calibration and model.calibration.drift
    if not drift or torch.tensor(drift.rate).max() * drift.longest < NOTABLE_GROWTH:
        return []
    return [
        "The target drifts: errors grow with the time since the last training row. "
        "Train again as new rows come; dataset.test_fraction=0 learns from the latest ones too."
    ]


def growth(model: FittedModel, raw: Tensor) -> Tensor | float:
    """What multiplies each row's spread. A row whose time is not known counts as the furthest that was held out."""
    if model.calibration is None or (drift := model.calibration.drift) is None:
        return 1.0
    times = _times(model, raw)
    nearest = torch.stack([horizons(times.nan_to_num(), known) for known in drift.knots]).amin(0)
    horizon = nearest.masked_fill(times.isnan(), drift.longest)
    # Further ahead than was ever checked, the error may as well be a wrong trend, whose variance grows with the square.
    rate = torch.tensor(drift.rate, dtype=horizon.dtype)[..., None]
    return (1 + rate * horizon * (horizon / drift.longest).clamp(min=1)).sqrt()


def time_feature(model: FittedModel) -> int | None:
    """None where the time is no input."""
    inputs, name = model.schema.inputs, getattr(model.config.dataset, "time", None)
    if isinstance(inputs, RowInputs) and any(own.name == name and not own.categories for own in inputs.columns):
        return inputs.feature_names.index(str(name))
    return None


def _times(model: FittedModel, raw: Tensor) -> Tensor:
    """From the inputs alone, so that `test` and `predict` agree."""
    inputs = model.schema.inputs
    assert isinstance(inputs, RowInputs)
    if (feature := time_feature(model)) is None:
        return torch.full_like(raw[:, 0], math.nan, dtype=torch.float64)
    return raw[:, feature].double() * inputs.std[feature] + inputs.mean[feature]
