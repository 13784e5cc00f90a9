"""Comparing an exported file with `predict`, on made-up inputs: ordinary and far ones, gaps and unseen categories."""

from typing import Any

import numpy as np
import onnxruntime
import pandas as pd
import torch
from torch.nn import functional as F

from bnnrun.data.new_inputs import Reader
from bnnrun.data.schema import ImageInputs, RowInputs
from bnnrun.errors import RunFailed, first_line
from bnnrun.evaluation.columns import Asked, predict_blocks
from bnnrun.evaluation.prediction import Passes
from bnnrun.exporting.numbers import example_inputs
from bnnrun.fitted import FittedModel

ROWS, IMAGES = 200, 8
TOLERANCE = 1e-3
MOST_TIPPED = 0.01  # of the rows, or one: a class, a flag or a count may lie on its very edge
ODD_SHARE = 0.1  # of the rows, for each kind of odd cell


def largest_difference(file: bytes, model: FittedModel, asked: Asked, n: int | None) -> float:
    """As a share of the column's spread, or of the target's. Raises if the two disagree."""
    inputs, random = model.schema.inputs, np.random.default_rng(0)
    source, given = _rows(inputs, random) if isinstance(inputs, RowInputs) else _images(model, inputs)
    blocks = predict_blocks(model, Reader(inputs, model.config.dataset).blocks(source), Passes(n), asked)
    expected = pd.concat([own for _, own in blocks])
    try:
        session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
        found = session.run(list(expected), {own.name: x for own, x in zip(session.get_inputs(), given, strict=True)})
    except Exception as error:  # onnxruntime's have no common kind
        raise RunFailed(
            f"onnxruntime cannot run the exported graph, so it was not written: {first_line(error)}"
        ) from None
    largest = 0.0
    for (name, wanted), values in zip(expected.items(), found, strict=True):
        if values.dtype.kind == "f":
            unit = max(part.std for part in model.schema.target.parts)  # 1 for classes
            scale = np.maximum(
                (wanted - wanted.median()).abs(), max(wanted.std(), min(wanted.abs().max(), unit), 1e-4 * unit)
            )
            gaps = np.nan_to_num(np.abs(values - wanted) / scale, nan=np.inf)
        else:
            gaps = (values != wanted.to_numpy()).astype(float)
        if (is_off := gaps > TOLERANCE).sum() > max(MOST_TIPPED * len(gaps), 1):
            raise RunFailed(
                f"the exported graph differs from predict in {name}, on {is_off.sum()} of {len(gaps)} inputs, "
                "so it was not written."
            )
        largest = max(largest, gaps[~is_off].max())
    return largest


def _images(model: FittedModel, inputs: ImageInputs) -> tuple[np.ndarray, list[np.ndarray]]:
    channels, *size = inputs.shape
    blots = torch.rand(IMAGES, channels, 6, 6, generator=torch.Generator().manual_seed(0))
    x = F.interpolate(blots, size, mode="bilinear").permute(0, 2, 3, 1).contiguous()
    is_bytes = example_inputs(model)["image"].dtype == torch.uint8
    images = ((255 * x).byte() if is_bytes else inputs.black + x * (inputs.white - inputs.black)).numpy()
    return images, [images]


def _rows(inputs: RowInputs, random: np.random.Generator) -> tuple[Any, list[np.ndarray]]:
    def odd() -> np.ndarray:
        return random.random(ROWS) < ODD_SHARE / len(inputs.mean)

    def numbers(feature: int) -> np.ndarray:
        if inputs.are_codes:
            return np.zeros(ROWS)
        values = inputs.mean[feature] + inputs.std[feature] * random.normal(size=ROWS) * np.where(odd(), 4, 0.7)
        return np.where(odd(), np.nan, values)

    if not inputs.columns:
        x = np.stack(list(map(numbers, range(len(inputs.mean)))), axis=1)
        return x, [x]
    frame, given = {}, []
    for column in inputs.columns:
        if column.categories:
            texts = random.choice(np.array([*column.categories, *column.spellings], object), ROWS)
            frame[column.name] = values = np.where(odd(), "\N{SNOWMAN} unseen", texts)
        else:
            frame[column.name] = values = numbers(inputs.feature_names.index(column.name))
        if column.kind in ("date", "duration"):
            day = 86_400 if column.kind == "date" else 1
            seconds = (values * day).round()
            frame[column.name], values = seconds.astype("M8[s]" if column.kind == "date" else "m8[s]"), seconds / day
        given.append(values)
    return pd.DataFrame(frame), given
