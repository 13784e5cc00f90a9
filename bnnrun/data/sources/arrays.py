"""A user's own .npz file of images or feature rows."""

from pathlib import Path
from typing import Literal

import numpy as np
import torch

from bnnrun.data.arrays import Arrays, as_table, checked_block, pixel_range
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
from bnnrun.data.tables.ties import in_groups
from bnnrun.data.wild import Screen
from bnnrun.errors import UsageError
from bnnrun.likelihoods.targets import Task, as_tensor, describe_target, match_targets, read_targets


class Options(ImageDatasetOptions, OwnDataOptions):
    task: Task
    standardize: bool
    wild: Literal["auto", "keep"]

    def read(self, target: Target | None) -> Examples:
        arrays, notation = Arrays(Path(self.path) if self.path else self._given or {}), Notation(list, "dataset.")
        x, y, are_whole = _examples(arrays, "train")
        if target is None:
            are_labels = x.ndim == 4 and y.dtype.kind in "iu" and y.shape[1] == 1
            values, target = read_targets(*as_table(y, "y_train"), self.task, notation, self.case, are_labels)
        else:
            values = match_targets(*as_table(y, "y_train"), target, notation)
        parts, notes, warnings = {"train": _split(x, values, target, "train")}, [describe_target(target)], list[str]()
        for part in ("val", "test"):
            if f"x_{part}" in arrays or f"y_{part}" in arrays:
                other_x, other_y, _ = _examples(arrays, part)
                if other_x.shape[1:] != x.shape[1:] or (x.ndim == 4 and other_x.dtype != x.dtype):
                    raise UsageError(f"the examples of x_{part} differ from those of x_train in shape or type.")
                matched = match_targets(*as_table(other_y, f"y_{part}"), target, notation)
                parts[part] = _split(other_x, matched, target, part)
        for part, split in parts.items():
            if (groups := arrays.groups([f"_{part}"])) is not None:
                parts[part] = in_groups(split, groups)
        if self.repeats == "auto":
            parts = {name: with_repeats(split, stored_columns(split), notes) for name, split in parts.items()}

        def encode(splits: Splits, inputs: Inputs | None) -> Encoded:
            if self.wild == "auto":
                screened = range(x.shape[1] if x.ndim == 2 and self.standardize else 0)
                numbers = {str(i): {name: own.source.numpy()[:, i] for name, own in parts.items()} for i in screened}
                splits = Screen(_place, notes, warnings)(splits, [part.name for part in target.parts], numbers)
            inputs = inputs or self._fit_inputs(splits.train, are_whole)
            sources = {name: split.source for name, split in parts.items()}
            if isinstance(inputs, RowInputs):
                sources = {name: inputs.standardize(source.numpy()) for name, source in sources.items()}
            return Encoded(inputs, sources, splits)

        content = fingerprint(*(tensor for split in parts.values() for tensor in (split.source, split.y)))
        most = MOST_CROSS_FITTED_ROWS if x.ndim == 2 else MOST_CROSS_FITTED_IMAGES
        return Examples(parts, target, content, encode, notes, warnings=warnings, most_cross_fitted=most)

    def _fit_inputs(self, train: Split, are_whole: bool) -> Inputs:
        width = train.source.shape[-1]
        if train.source.dim() == 4:
            black, white = pixel_range(train.sample(5000).examples().numpy())
            untouched = [-black / (white - black)] * width, [1 / (white - black)] * width
            return fit_images(train, *((self.mean, self.std) if self.standardize else untouched), black, white)
        if given := next((key for key in ("augment", "mean", "std") if getattr(self, key)), None):
            raise UsageError(f"dataset.{given} is for images, and x_train holds feature rows. Leave it out.")
        untouched_rows = {"mean": [0.0] * width, "std": [1.0] * width, "knees": {}, "are_codes": are_whole}
        return fit_rows(train).model_copy(update={} if self.standardize else untouched_rows)


def _place(part: str, row: int, column: str) -> str:
    if column.startswith("y"):
        return f"y_{part}[{row}{', ' * (column != 'y')}{column[1:]}]"
    return f"x_{part}[{row}, {column}]"


def _examples(arrays: Arrays, part: str) -> tuple[np.ndarray, np.ndarray, bool]:
    """The inputs, the targets, and whether the inputs were stored as whole numbers."""
    stored, y = arrays.labelled(f"x_{part}", f"y_{part}")
    return checked_block(stored, f"x_{part}"), y, stored.dtype.kind in "iu"


def _split(x: np.ndarray, y: np.ndarray, target: Target, part: str) -> Split:
    if np.isnan(y).any():
        raise UsageError(f"y_{part}[{int(np.isnan(y).any(1).argmax())}] is missing.")
    return Split.whole(torch.from_numpy(x), as_tensor(y, target), part)
