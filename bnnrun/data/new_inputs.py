"""Inputs that a run has not seen, brought to its own form a block at a time. No training data is needed."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from torch import Tensor

from bnnrun.data.arrays import Arrays, as_examples, checked_block, pixel_range
from bnnrun.data.images import SUFFIXES, decode_all, image_files
from bnnrun.data.schema import ImageInputs, Inputs, RowInputs, conform_images
from bnnrun.data.sources.base import DatasetOptions
from bnnrun.data.tables.columns import encode
from bnnrun.data.tables.files import read_blocks
from bnnrun.data.tables.notation import Notation
from bnnrun.data.tables.table import Table, from_arrow, from_frame
from bnnrun.errors import UsageError, some

NUMBERS_PER_BLOCK = 4_000_000
Source: TypeAlias = Path | pd.DataFrame | np.ndarray


@dataclass(frozen=True)
class Block:
    own: Table  # what identifies each input: its own columns, its file or its row
    raw: Tensor


@dataclass(frozen=True)
class Reader:
    """The last three settle what a table leaves ambiguous."""

    inputs: Inputs
    dataset: DatasetOptions
    encoding: str | None = None
    decimal: str | None = None
    date_order: str | None = None

    def blocks(self, source: Source) -> Iterator[Block]:
        if isinstance(source, pd.DataFrame):
            return self._table(iter([from_frame(source)]))
        if isinstance(source, np.ndarray):
            return self._array(source, "the array")
        if not source.exists():
            raise UsageError(f"there is no file or folder {source}.")
        if source.is_dir():
            return self._images(image_files(source), source)
        if source.suffix.lower() in SUFFIXES:
            return self._images([source], source.parent)
        if source.suffix.lower() in (".npz", ".npy"):
            return self._array(Arrays(source).new_inputs(), source.name)
        names = [column.name for column in self._table_inputs().columns]
        return self._table(read_blocks(source, names, self.encoding or getattr(self.dataset, "encoding", None), "--"))

    def _table_inputs(self) -> RowInputs:
        if isinstance(self.inputs, ImageInputs):
            raise UsageError("this run takes images: give an image, a folder of them, or an .npz or .npy file.")
        if not self.inputs.columns:
            raise UsageError("this run was trained on arrays, which have no column names: give an .npz or .npy file.")
        return self.inputs

    def _table(self, tables: Iterator[Table]) -> Iterator[Block]:
        inputs = self._table_inputs()
        notation = Notation("--", self.decimal, self.date_order, getattr(self.dataset, "missing", ()), inputs.notation)
        for table in tables:
            if len(table) == 0:
                raise UsageError(f"{table.source} has no rows of data.")
            yield Block(table, inputs.standardize(encode(table, inputs.columns, notation)))

    def _images(self, files: list[Path], root: Path) -> Iterator[Block]:
        if not isinstance(self.inputs, ImageInputs):
            raise UsageError("this run takes rows of a table, not images.")
        if not files:
            raise UsageError(f"there are no images under {root} ({some(SUFFIXES)}).")
        step = max(NUMBERS_PER_BLOCK // int(np.prod(self.inputs.shape)), 1)
        for start in range(0, len(files), step):
            part = files[start : start + step]
            pixels = torch.from_numpy(np.stack(list(decode_all(part, self.inputs.shape))))
            names = pa.array([path.relative_to(root).as_posix().encode(errors="replace").decode() for path in part])
            yield Block(from_arrow(str(root), ["file"], [names]), conform_images(pixels, (0, 255), self.inputs))

    def _array(self, x: np.ndarray, name: str) -> Iterator[Block]:
        inputs = self.inputs
        x = as_examples(x[None] if _is_one_example(x, inputs) else x, name)
        if isinstance(inputs, ImageInputs):
            if x.ndim != 4:
                raise UsageError(f"this run takes images, and {name} has shape {x.shape}.")
            own, found = (inputs.black, inputs.white), pixel_range(x)
            # The two usual scales are told apart. Any other values are taken to be on the training data's scale.
            scale = found if {own, found} == {(0, 1), (0, 255)} and (x.dtype.kind == "f") == (found[1] == 1) else own
        elif any(column.kind != "number" for column in inputs.columns):
            raise UsageError("this run has columns that are not numbers: give a table with column names.")
        elif x.shape[1:] != (len(inputs.mean),):
            raise UsageError(f"this run takes rows of {len(inputs.mean)} numbers, and {name} has shape {x.shape}.")
        step = max(NUMBERS_PER_BLOCK // x[0].size, 1)
        for start in range(0, len(x), step):
            part = checked_block(x[start : start + step], name, start)
            rows = from_arrow(name, ["row"], [pa.array(np.arange(start, start + len(part)))])
            if isinstance(inputs, ImageInputs):
                yield Block(rows, conform_images(torch.from_numpy(part), scale, inputs))
            else:
                yield Block(rows, inputs.standardize(part))


def _is_one_example(x: np.ndarray, inputs: Inputs) -> bool:
    if isinstance(inputs, RowInputs):
        return x.ndim == 1 and len(inputs.mean) > 1
    channels, height, width = inputs.shape
    return x.shape == (height, width) or (x.ndim == 3 and (x.shape[2] == 3 or x.shape[0] == channels == 3))
