"""Fitting a schema's numbers on the training split."""

import numpy as np
import torch

from bnnrun.data.schema import ImageInputs, RowInputs
from bnnrun.data.splits import Split
from bnnrun.errors import UsageError

PIXELS_FOR_STATISTICS = 10_000_000


def fit_images(
    train: Split, mean: list[float] | None, std: list[float] | None, black: float = 0.0, white: float = 255.0
) -> ImageInputs:
    """`mean` and `std` are measured where the config does not give them."""
    _, height, width, channels = train.source.shape
    sample = train.sample(max(PIXELS_FOR_STATISTICS // (height * width * channels), 16)).examples()
    pixels = (sample.reshape(-1, channels).double() - black) / (white - black)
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
    means, stds, flag_missing = [], [], []
    for feature, count in enumerate(categories):
        values = train.source.numpy()[train.rows.numpy(), feature].astype(np.float64)
        present = values[~np.isnan(values)]
        is_number = count == 0 and len(present) > 0
        means.append(float(present.mean()) if is_number else 0.0)
        stds.append(float(present.std()) if is_number and present.min() < present.max() else 1.0)
        if count == 0 and len(present) < len(values):
            flag_missing.append(feature)
    return RowInputs(mean=means, std=stds, categories=categories, flag_missing=flag_missing)
