"""A table as it was read: a header, and the cells of each column."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bnnrun.data.tables.cells import Cells, as_text, from_arrow, from_series
from bnnrun.errors import UsageError, suggest


def tidy(text: str) -> str:
    """Spellings that differ only in spacing or the Unicode form of a letter become the same."""
    return " ".join(unicodedata.normalize("NFKC", text).split())


def fold(text: str) -> str:
    return tidy(text).casefold()


def fold_name(name: str) -> str:
    return re.sub(r"[ _]+", " ", fold(name))


@dataclass(frozen=True)
class Table:
    source: str  # what messages call it
    header: list[str]
    columns: list[Cells]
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

    def text(self, index: int, rows: np.ndarray | None = None) -> Cells:
        cells = self.columns[index]
        return pc.utf8_trim_whitespace(as_text(cells if rows is None else cells.take(rows)))

    def row(self, position: int) -> list[str]:
        return [as_text(cells[position : position + 1])[0].as_py().strip() for cells in self.columns]

    def select(self, rows: np.ndarray | slice) -> "Table":
        """By a slice, or by a mask."""
        if isinstance(rows, np.ndarray) and rows.all():
            return self
        columns = [cells[rows] if isinstance(rows, slice) else cells.filter(rows) for cells in self.columns]
        return replace(self, columns=columns, row_numbers=self.row_numbers[rows])

    def place(self, index: int, position: int) -> str:
        """The start of a message about one cell."""
        cell = self.text(index, np.array([position]))[0].as_py()[:40]
        return f"{self.source}, row {self.row_numbers[position]}, column {self.header[index].strip()!r}: {cell!r}"


def joined(blocks: Sequence[Table]) -> Table:
    by_column = zip(*(block.columns for block in blocks), strict=True)
    columns = [
        pa.chunked_array([chunk for part in parts for chunk in part.chunks], parts[0].type) for parts in by_column
    ]
    return replace(blocks[0], columns=columns, row_numbers=np.concatenate([block.row_numbers for block in blocks]))


def of_arrays(source: str, header: list[str], columns: Sequence[pa.Array | Cells], first_row: int = 1) -> Table:
    return Table(
        source, header, list(map(from_arrow, columns)), first_row + np.arange(len(columns[0]) if columns else 0)
    )


def of_frame(frame: pd.DataFrame) -> Table:
    columns = [from_series(cells) for _, cells in frame.items()]
    return Table("the table", [str(name) for name in frame.columns], columns, 1 + np.arange(len(frame)))
