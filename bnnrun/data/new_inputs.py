"""Inputs that a run has not seen, brought to its own form a block at a time. No training data is needed."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from torch import Tensor

from bnnrun.data.arrays import Arrays, as_examples, checked_block, pixel_range
from bnnrun.data.images import FULL_DEPTH, SUFFIXES, decode_all, image_files, say_skipped
from bnnrun.data.schema import ImageInputs, Inputs, RowInputs, conform_images
from bnnrun.data.sources.base import DatasetOptions
from bnnrun.data.tables.columns import encode
from bnnrun.data.tables.files import read_blocks
from bnnrun.data.tables.layout import Reading
from bnnrun.data.tables.notation import Notation
from bnnrun.data.tables.remarks import File
from bnnrun.data.tables.table import Table, joined, of_arrays, of_frame
from bnnrun.data.tables.totals import without_totals
from bnnrun.errors import UsageError, some

log = logging.getLogger(__name__)

NUMBERS_PER_BLOCK = 4_000_000
Source: TypeAlias = Path | pd.DataFrame | np.ndarray


@dataclass(frozen=True)
class Block:
    own: Table  # what identifies each input: its own columns, its file or its row
    raw: Tensor


@dataclass(frozen=True)
class Reader:
    """The last four settle what a table leaves open, and `option` is how the user would write them."""

    inputs: Inputs
    dataset: DatasetOptions
    option: str = "--"
    sheet: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    date_order: str | None = None

    def __post_init__(self) -> None:
        for name, known in {"decimal": ("point", "comma"), "date_order": ("dmy", "mdy")}.items():
            if getattr(self, name) not in (None, *known):
                raise UsageError(f"{name}={getattr(self, name)!r}: choose {' or '.join(known)}.")

    def blocks(self, source: Source) -> Iterator[Block]:
        if isinstance(source, pd.DataFrame):
            table = of_frame(source)
            return self._table(iter([table]), self._notation(lambda: [table]))
        if isinstance(source, np.ndarray):
            return self.array_blocks(source, "the array")
        if not source.exists():
            raise UsageError(f"there is no file or folder {source}.")
        if source.is_dir() and isinstance(self.inputs, ImageInputs):
            images, others = image_files(source)
            say_skipped(others, source, "as no known kind of image", log.warning)
            return self.image_blocks(images, source)
        if source.suffix.lower() in SUFFIXES:
            return self.image_blocks([source], source.parent)
        if source.suffix.lower() in (".npz", ".npy"):
            return self.array_blocks(Arrays(source).new_inputs(), source.name)
        return self._table_file(source)

    def whole_table(self, source: Path | pd.DataFrame, targets: list[str]) -> File:
        if isinstance(source, Path):
            reading = replace(self._reading(), keeps_empty_rows=False)
            table = joined(list(read_blocks(source, replace(reading, wanted=[*targets, *reading.wanted]))))
        else:
            table = of_frame(source)
        notation = self._notation(lambda: [table])
        has_totals = getattr(self.dataset, "totals", None) == "auto"
        return File(without_totals(table, notation, log.warning) if has_totals else table, notation)

    def _reading(self) -> Reading:
        names = [column.name for column in self.table_inputs().columns]
        encoding, likely = getattr(self.dataset, "encoding", None), getattr(self.dataset, "sheet", None)
        return Reading(names, self.option, log.warning, self.encoding or encoding, self.sheet, likely, True)

    def _table_file(self, path: Path) -> Iterator[Block]:
        reading = self._reading()
        notation = self._notation(lambda: read_blocks(path, replace(reading, say=lambda note: None)))
        tables = read_blocks(path, reading)
        first = list(islice(tables, 2))
        if len(first) == 1 and getattr(self.dataset, "totals", None) == "auto":  # sums need the whole table at once
            first = [without_totals(first[0], notation, log.warning)]
        return self._table(chain(first, tables), notation)

    def _notation(self, blocks: Callable[[], Iterable[Table]]) -> Notation:
        missing, usual = getattr(self.dataset, "missing", ()), self.table_inputs().notation
        return Notation(blocks, self.option, self.decimal, self.date_order, missing, usual)

    def table_inputs(self) -> RowInputs:
        if isinstance(self.inputs, ImageInputs):
            raise UsageError("this run takes images: give an image, a folder of them, or an .npz or .npy file.")
        if not self.inputs.columns:
            raise UsageError("this run was trained on arrays, which have no column names: give an .npz or .npy file.")
        return self.inputs

    def _table(self, tables: Iterator[Table], notation: Notation) -> Iterator[Block]:
        inputs = self.table_inputs()
        for table in tables:
            if len(table) == 0:
                raise UsageError(f"{table.source} has no rows of data.")
            yield Block(table, inputs.standardize(encode(table, inputs.columns, notation)))

    def image_blocks(self, files: list[Path], root: Path) -> Iterator[Block]:
        if not isinstance(self.inputs, ImageInputs):
            raise UsageError("this run takes rows of a table, not images.")
        if not files:
            raise UsageError(f"there are no images under {root} ({some(SUFFIXES)}).")
        step = max(NUMBERS_PER_BLOCK // int(np.prod(self.inputs.shape)), 1)
        for start in range(0, len(files), step):
            part = files[start : start + step]
            pixels = torch.from_numpy(np.stack(list(decode_all(part, self.inputs.shape, self.inputs.deep_range))))
            names = pa.array([path.relative_to(root).as_posix().encode(errors="replace").decode() for path in part])
            yield Block(of_arrays(str(root), ["file"], [names]), conform_images(pixels, (0, 255), self.inputs))

    def array_blocks(self, x: np.ndarray, name: str) -> Iterator[Block]:
        inputs = self.inputs
        x = as_examples(x[None] if _is_one_example(x, inputs) else x, name)
        if isinstance(inputs, ImageInputs):
            if x.ndim != 4:
                raise UsageError(f"this run takes images, and {name} has shape {x.shape}.")
            own, found = (inputs.black, inputs.white), pixel_range(x)
            # The two usual scales are told apart. Any other values are taken to be on the training data's scale.
            scale = found if {own, found} == {(0, 1), (0, 255)} and (x.dtype.kind == "f") == (found[1] == 1) else own
            if (
                self.dataset.kind == "images"
                and x.dtype != np.uint8
                and (x.max() > 255 or inputs.deep_range != FULL_DEPTH)
            ):
                scale = (inputs.deep_range[0], inputs.deep_range[1])
        elif any(column.kind not in ("number", "duration") for column in inputs.columns):
            raise UsageError("this run has columns that are not numbers: give a table with column names.")
        elif x.shape[1:] != (len(inputs.mean),):
            raise UsageError(f"this run takes rows of {len(inputs.mean)} numbers, and {name} has shape {x.shape}.")
        step = max(NUMBERS_PER_BLOCK // x[0].size, 1)
        for start in range(0, len(x), step):
            part = checked_block(x[start : start + step], name, start)
            rows = of_arrays(name, ["row"], [pa.array(np.arange(start, start + len(part)))])
            if isinstance(inputs, ImageInputs):
                yield Block(rows, conform_images(torch.from_numpy(part), scale, inputs))
            else:
                yield Block(rows, inputs.standardize(part))


def _is_one_example(x: np.ndarray, inputs: Inputs) -> bool:
    if isinstance(inputs, RowInputs):
        return x.ndim == 1 and len(inputs.mean) > 1
    channels, height, width = inputs.shape
    return x.shape == (height, width) or (x.ndim == 3 and (x.shape[2] == 3 or x.shape[0] == channels == 3))
