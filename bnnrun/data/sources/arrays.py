"""A user's own .npz file of images or feature rows."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import torch

from bnnrun.data.arrays import Arrays, as_examples, checked_block, pixel_range
from bnnrun.data.fitting import fit_images, fit_rows, fit_target
from bnnrun.data.schema import ImageInputs, RowInputs, Schema
from bnnrun.data.sources.base import ImageDatasetOptions
from bnnrun.data.splits import Data, Split, fingerprint
from bnnrun.data.tables.notation import Notation
from bnnrun.data.tables.table import Table, from_arrow
from bnnrun.data.tables.target import Task, match_target, read_target
from bnnrun.errors import UsageError
from bnnrun.options import FilePath, Share


class Options(ImageDatasetOptions):
    path: FilePath
    test_fraction: Share
    task: Task

    def read(self, schema: Schema | None) -> Data:
        arrays, notation = Arrays(Path(self.path)), Notation("dataset.")
        x, y = _examples(arrays, "train")
        task = "classification" if self.task == "auto" and x.ndim == 4 and y.dtype.kind in "iu" else self.task
        labels = read_target(_as_table(y, "y_train"), 0, task, notation)
        given = {"train": _split(x, labels.y, labels.classes, "y_train")}
        for part in ("val", "test"):
            if f"x_{part}" in arrays or f"y_{part}" in arrays:
                other_x, other_y = _examples(arrays, part)
                if other_x.shape[1:] != x.shape[1:] or (x.ndim == 4 and other_x.dtype != x.dtype):
                    raise UsageError(f"the examples of x_{part} differ from those of x_train in shape or type.")
                matched = match_target(_as_table(other_y, f"y_{part}"), 0, labels.classes, notation)
                given[part] = _split(other_x, matched, labels.classes, f"y_{part}")
        train, val, test = self.divide(given["train"], given.get("test", self.test_fraction), given.get("val"))
        schema = schema or Schema(inputs=self._fit_inputs(train), target=fit_target(train, labels.classes))
        content = fingerprint(*(tensor for split in given.values() for tensor in (split.source, split.y)))
        reading = "a number" if labels.classes is None else f"{len(labels.classes)} classes"
        data = Data(train, val, test, schema, content, (f"Target: {reading} (dataset.task overrides this)",))
        return data.standardized() if x.ndim == 2 else data

    def _fit_inputs(self, train: Split) -> ImageInputs | RowInputs:
        if train.source.dim() == 4:
            return fit_images(train, self.mean, self.std, *pixel_range(train.sample(5000).raw().numpy()))
        if self.augment:
            raise UsageError("dataset.augment crops and mirrors images, and x_train holds feature rows.")
        return fit_rows(train)


def _examples(arrays: Arrays, part: str) -> tuple[np.ndarray, np.ndarray]:
    x, y = checked_block(as_examples(arrays[f"x_{part}"], f"x_{part}"), f"x_{part}"), arrays[f"y_{part}"]
    if y.shape not in ((len(x),), (len(x), 1)):
        raise UsageError(f"y_{part} has shape {y.shape}. It needs one label or number for each of {len(x)} examples.")
    return x, y.reshape(-1)


def _as_table(y: np.ndarray, name: str) -> Table:
    return from_arrow(name, ["y"], [pa.array(y.astype(str))], first_row=0)


def _split(x: np.ndarray, y: np.ndarray, classes: list[str] | None, name: str) -> Split:
    if np.isnan(y).any():
        raise UsageError(f"{name}[{int(np.isnan(y).argmax())}] is missing.")
    return Split.whole(torch.from_numpy(x), torch.tensor(y, dtype=torch.float64 if classes is None else torch.long))
