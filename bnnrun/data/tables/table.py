"""A table whose cells are all still text."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bnnrun.errors import UsageError, suggest


def fold(text: str) -> str:
    """Spellings that differ only in case, spacing or the Unicode form of a letter fold to the same key."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def fold_name(name: str) -> str:
    return re.sub(r"[ _]+", " ", fold(name))


@dataclass(frozen=True)
class Table:
    source: str  # what messages call it
    header: list[str]
    columns: list[pa.ChunkedArray]
    row_numbers: np.ndarray  # as a spreadsheet would show them
    separator: str | None = None  # of a text file

    def __len__(self) -> int:
        return len(self.row_numbers)

    @cached_property
    def _positions(self) -> dict[Callable[[str], str], dict[str, list[int]]]:
        found: dict[Callable[[str], str], dict[str, list[int]]] = {str.strip: {}, fold_name: {}}
        for spelling, positions in found.items():
            for index, name in enumerate(self.header):
                positions.setdefault(spelling(name), []).append(index)
        return found

    def find(self, name: str) -> int | None:
        """The column of that name; failing that, the one whose name folds to the same."""
        for spelling, positions in self._positions.items():
            found = positions.get(spelling(name), [])
            if len(found) > 1:
                raise UsageError(f"{self.source} has {len(found)} columns called {name!r}. Rename all but one.")
            if found:
                return found[0]
        return None

    def require(self, name: str) -> int:
        if (index := self.find(name)) is None:
            raise UsageError(f"{self.source} has no column {name!r}. {suggest(name, filter(None, self.header))}")
        return index

    def cells(self, index: int) -> pa.ChunkedArray:
        return pc.utf8_trim_whitespace(self.columns[index])

    def place(self, index: int, position: int) -> str:
        """The start of a message about one cell."""
        cell = self.columns[index][position].as_py().strip()[:40]
        return f"{self.source}, row {self.row_numbers[position]}, column {self.header[index].strip()!r}: {cell!r}"


def joined(blocks: Sequence[Table]) -> Table:
    by_column = zip(*(block.columns for block in blocks), strict=True)
    columns = [pa.chunked_array([chunk for part in parts for chunk in part.chunks]) for parts in by_column]
    return replace(blocks[0], columns=columns, row_numbers=np.concatenate([block.row_numbers for block in blocks]))


def from_arrow(source: str, header: list[str], columns: Sequence[pa.Array], first_row: int = 1) -> Table:
    """Typed columns become text too, so that one set of rules reads every kind of file."""
    texts = []
    for column in columns:
        try:
            texts.append(column.cast(pa.string()))
        except (pa.ArrowNotImplementedError, pa.ArrowInvalid):  # lists, structures and raw bytes
            texts.append(pa.array([None if cell is None else str(cell) for cell in column.to_pylist()], pa.string()))
    filled = [pa.chunked_array([text.fill_null("")]) for text in texts]
    return Table(source, header, filled, first_row + np.arange(len(columns[0]) if columns else 0))


def from_frame(frame: pd.DataFrame) -> Table:
    columns = [
        pa.array(cells.astype("string").to_numpy(object, na_value=None), pa.string()) for _, cells in frame.items()
    ]
    return from_arrow("the table", [str(name) for name in frame.columns], columns)


def distinct(cells: pa.ChunkedArray) -> tuple[list[str], np.ndarray]:
    """The different cells in order of first appearance, and each cell's position among them."""
    values = cells.unique()
    return values.to_pylist(), pc.index_in(cells, values).to_numpy()
