"""Fitting a schema's numbers on the training split."""

import numpy as np
import torch

from bnnrun.data.limits import LARGEST_VALUE
from bnnrun.data.schema import ImageInputs, RowInputs, Spread
from bnnrun.data.splits import Split
from bnnrun.errors import UsageError

PIXELS_FOR_STATISTICS = 3_000_000
BULK_REACH = 6  # times the distance from the median that three quarters of the other values keep to
LEAST_REACH = 0.01  # standard deviations
MOST_CROWDING = 4  # far values may stretch the scale by this factor before it is taken from the bulk


def fit_images(
    train: Split, mean: list[float] | None, std: list[float] | None, black: float = 0.0, white: float = 255.0
) -> ImageInputs:
    """`mean` and `std` are measured where the config does not give them."""
    _, height, width, channels = train.source.shape
    sample = train.sample(max(PIXELS_FOR_STATISTICS // (height * width * channels), 16)).examples()
    pixels = sample.reshape(-1, channels)[:: max(sample.numel() // PIXELS_FOR_STATISTICS, 1)]
    pixels = (pixels.double() - black) / (white - black)
    spread = pixels.std(0, correction=0)
    mean, std = mean or pixels.mean(0).tolist(), std or torch.where(spread > 0, spread, 1).tolist()
    if not len(mean) == len(std) == channels:
        raise UsageError(
            f"dataset.mean and dataset.std need one value a channel, and these images have {channels}. "
            "Add dataset.mean=null dataset.std=null to measure them."
        )
    return ImageInputs(height=height, width=width, black=black, white=white, mean=mean, std=std)


def fit_rows(train: Split, categories: list[int] | None = None) -> RowInputs:
    categories = categories or [0] * train.source.shape[1]
    means, stds, knees, flag_missing = [], [], {}, []
    for feature, count in enumerate(categories):
        values = train.source.numpy()[train.rows.numpy(), feature].astype(np.float64)
        present = values[~np.isnan(values)].clip(-LARGEST_VALUE, LARGEST_VALUE)
        mean, std, knee = _scale(present) if count == 0 and len(present) else (0.0, 1.0, None)
        means.append(mean)
        stds.append(std)
        if knee is not None:
            knees[feature] = knee
        if count == 0 and len(present) < len(values):
            flag_missing.append(feature)
    return RowInputs(mean=means, std=stds, categories=categories, flag_missing=flag_missing, knees=knees)


def fit_spread(values: np.ndarray, bins: int) -> Spread:
    """Of one standardised number. A value that many rows share, such as 0, must not use up the others' bins."""
    values = values[~np.isnan(values)].astype(np.float64) if not np.isnan(values).all() else np.zeros(1)
    low, centre, high = np.quantile(values, [0.25, 0.5, 0.75])
    reach = max(high - low, LEAST_REACH * values.std()) if high > low else values.std() or 1.0
    squashed = np.arcsinh((values - centre) / reach)
    mean, std = squashed.mean(), squashed.std() or 1.0
    distinct, counts = np.unique(((squashed - mean) / std).astype(np.float32), return_counts=True)
    reached = np.sqrt(counts.clip(max=max(len(values) / bins, 1))).cumsum()
    edges = np.unique(distinct[np.searchsorted(reached, np.linspace(reached[0], reached[-1], bins + 1))])
    return Spread(centre=float(centre), reach=float(reach), mean=float(mean), std=float(std), edges=edges.tolist())


def _scale(values: np.ndarray) -> tuple[float, float, float | None]:
    """The mean and standard deviation; those of the bulk, with a knee at its edge, if far values would crowd it."""
    if values.min() == values.max():
        return float(values[0]), 1.0, None
    sample = values[:: len(values) // 20_000 + 1]
    distances = np.abs(sample - (median := np.median(sample)))
    if distances.any():
        reach = BULK_REACH * np.quantile(distances[distances > 0], 0.75, method="lower")
        bulk = values.clip(median - reach, median + reach)
        if values.std() > MOST_CROWDING * values[bulk == values].std():
            return float(bulk.mean()), float(bulk.std()), float(reach / bulk.std())
    return float(values.mean()), float(values.std()), None
