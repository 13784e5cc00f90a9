"""A user's own .npz file of images or feature rows."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import torch

from bnnrun.data.arrays import Arrays, as_examples, checked_block, pixel_range
from bnnrun.data.dependence import stored_columns, with_repeats
from bnnrun.data.fitting import fit_images, fit_rows
from bnnrun.data.schema import Inputs, RowInputs, Target
from bnnrun.data.sources.base import (
    MOST_CROSS_FITTED_IMAGES,
    MOST_CROSS_FITTED_ROWS,
    Encoded,
    Examples,
    ImageDatasetOptions,
    OwnDataOptions,
)
from bnnrun.data.splits import Split, Splits, fingerprint
from bnnrun.data.tables.notation import Notation
from bnnrun.data.tables.table import Table, from_arrow
from bnnrun.errors import UsageError
from bnnrun.likelihoods.targets import Task, as_tensor, describe_target, match_target, read_target


class Options(ImageDatasetOptions, OwnDataOptions):
    task: Task

    def read(self) -> Examples:
        arrays, notation = Arrays(Path(self.path)), Notation("dataset.")
        x, y = _examples(arrays, "train")
        labels_images = x.ndim == 4 and y.dtype.kind in "iu"
        values, target = read_target(_as_table(y, "y_train"), 0, self.task, notation, are_codes=labels_images)
        parts, notes = {"train": _split(x, values, target, "train")}, [describe_target(target)]
        for part in ("val", "test"):
            if f"x_{part}" in arrays or f"y_{part}" in arrays:
                other_x, other_y = _examples(arrays, part)
                if other_x.shape[1:] != x.shape[1:] or (x.ndim == 4 and other_x.dtype != x.dtype):
                    raise UsageError(f"the examples of x_{part} differ from those of x_train in shape or type.")
                matched = match_target(_as_table(other_y, f"y_{part}"), 0, target, notation)
                parts[part] = _split(other_x, matched, target, part)
        if self.repeats == "auto":
            parts = {name: with_repeats(split, stored_columns(split), notes) for name, split in parts.items()}

        def encode(splits: Splits, inputs: Inputs | None) -> Encoded:
            inputs = inputs or self._fit_inputs(splits.train)
            if isinstance(inputs, RowInputs):
                return inputs, {name: inputs.standardize(split.source.numpy()) for name, split in parts.items()}
            return inputs, {name: split.source for name, split in parts.items()}

        content = fingerprint(*(tensor for split in parts.values() for tensor in (split.source, split.y)))
        most = MOST_CROSS_FITTED_ROWS if x.ndim == 2 else MOST_CROSS_FITTED_IMAGES
        return Examples(parts, target, content, encode, notes, most_cross_fitted=most)

    def _fit_inputs(self, train: Split) -> Inputs:
        if train.source.dim() == 4:
            return fit_images(train, self.mean, self.std, *pixel_range(train.sample(5000).examples().numpy()))
        if given := next((key for key in ("augment", "mean", "std") if getattr(self, key)), None):
            raise UsageError(f"dataset.{given} is for images, and x_train holds feature rows. Leave it out.")
        return fit_rows(train)


def _examples(arrays: Arrays, part: str) -> tuple[np.ndarray, np.ndarray]:
    x, y = checked_block(as_examples(arrays[f"x_{part}"], f"x_{part}"), f"x_{part}"), arrays[f"y_{part}"]
    if y.shape not in ((len(x),), (len(x), 1)):
        raise UsageError(f"y_{part} has shape {y.shape}. It needs one label or number for each of {len(x)} examples.")
    return x, y.reshape(-1)


def _as_table(y: np.ndarray, name: str) -> Table:
    return from_arrow(name, ["y"], [pa.array(y.astype(str))], first_row=0)


def _split(x: np.ndarray, y: np.ndarray, target: Target, part: str) -> Split:
    if np.isnan(y).any():
        raise UsageError(f"y_{part}[{int(np.isnan(y).argmax())}] is missing.")
    return Split.whole(torch.from_numpy(x), as_tensor(y, target), part)
