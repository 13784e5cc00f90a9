"""Finding the table in a sheet or text file: its header, and the rows under it that hold no data."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow.compute as pc

from bnnrun.data.limits import MOST_COLUMNS
from bnnrun.data.tables.cells import Cells, as_text, words
from bnnrun.data.tables.moments import looks_like_date
from bnnrun.data.tables.notation import GAP_WORDS, looks_like_number
from bnnrun.data.tables.table import Table, fold, fold_name, joined
from bnnrun.errors import UsageError, some

HEADER_WITHIN = 100  # rows
FOOTER_WITHIN = 100
UNITS_ABOVE = 3  # rows, at least
CELLS_PER_BLOCK = 4_000_000
TOTALS = ("total", "totals", "sum", "grand total")


@dataclass(frozen=True)
class Reading:
    wanted: Sequence[str]  # column names, which show the header and the sheet
    option: str  # how this command's options begin
    say: Callable[[str], object]  # is told what was left out
    encoding: str | None = None
    sheet: str | None = None
    likely_sheet: str | None = None  # decides between sheets that would all do
    keeps_empty_rows: bool = False  # those between rows of data, whose cells are there and empty


def find_header(top: list[list[str]], wanted: Sequence[str]) -> tuple[tuple[int, ...], int]:
    """How well the best row would serve as the header, and its position. A title is narrower than the table."""
    names, widths = set(map(fold_name, wanted)), [sum(bool(cell.strip()) for cell in row) for row in top]
    if not any(widths):
        return (-1,), 0
    enough = max(2, max(widths) / 2)
    ranks = [(len(names & set(map(fold_name, row))), n >= enough, n > 0) for row, n in zip(top, widths, strict=True)]
    best = ranks.index(max(ranks))
    too_long = sum(len(row) > len(top[best]) for row in top[best:])
    return (*ranks[best], -too_long, widths[best]), best


def trimmed_header(source: str, row: list[str]) -> list[str]:
    header = row[: max((index + 1 for index, cell in enumerate(row) if cell.strip()), default=0)]
    if len(header) > MOST_COLUMNS:
        raise UsageError(f"{source} has {len(header):,} columns, and the limit is {MOST_COLUMNS:,}.")
    return header


def data_rows(grids: Iterator[Table], reading: Reading) -> Iterator[Table]:
    """A grid is all that lies under the header, and may be wider. It is null where a row has no cell."""
    held: list[Table] = []
    for grid in grids:
        grid = _without_fillers(grid, reading)
        if not any(held) and _starts_with_units(grid):
            reading.say(f"{grid.source}, row {grid.row_numbers[0]}: left out, as the columns' units")
            grid = grid.select(slice(1, None))
        held.append(grid)
        if sum(map(len, held)) * len(grid.columns) > CELLS_PER_BLOCK:
            block = joined(held)
            if (cut := _end_of_data(block) - FOOTER_WITHIN) > 0:  # the last rows may turn out to be a footer
                yield _checked(block.select(slice(cut)))
                held = [block.select(slice(cut, None))]
    if held and (end := _end_of_data(block := joined(held))):
        if reading.keeps_empty_rows and end < len(block):
            reading.say(f"{block.source}: left out, as empty at the end: rows {some(block.row_numbers[end:])}")
        while end > 1 and _is_footer(block, end - 1, reading):
            reading.say(f"{block.source}, row {block.row_numbers[end - 1]}: left out, as a total or a remark")
            end = _end_of_data(block.select(slice(end - 1)))
        yield _checked(block.select(slice(end)))


def _without_fillers(grid: Table, reading: Reading) -> Table:
    """Empty rows, and the header again where files were joined."""
    width, repeats = len(grid.header), np.arange(len(grid))
    for index, name in enumerate(grid.header):
        if len(repeats):
            repeats = repeats[pc.equal(as_text(grid.columns[index].take(repeats)), name).to_numpy()]
    if len(repeats):
        reading.say(f"{grid.source}: left out, as they repeat the header: rows {some(grid.row_numbers[repeats])}")
    dropped = ~_filled(grid.columns, len(grid))
    if reading.keeps_empty_rows and grid.separator is not None:
        # A blank line has an empty cell in every column, the spare one too.
        is_blank = grid.columns[-1].is_valid().to_numpy() & (width > 1)
        dropped &= is_blank | grid.columns[width - 1].is_null().to_numpy()
    if reading.keeps_empty_rows and dropped[: _end_of_data(grid)].any():
        reading.say(f"{grid.source}: left out, as blank: rows {some(grid.row_numbers[dropped])}")
    dropped[repeats] = True
    return grid.select(~dropped)


def _starts_with_units(grid: Table) -> bool:
    """A first row with words above numbers, and with neither a number nor a label of the rows below."""
    if len(grid) <= UNITS_ABOVE:
        return False
    has_unit = False
    for index in range(len(grid.header)):
        first, *below = (text := pc.utf8_trim_whitespace(as_text(grid.columns[index][:HEADER_WITHIN]))).to_pylist()
        is_number = looks_like_number(text)
        if is_number[0] or looks_like_date(first) or (fold(first) not in GAP_WORDS and first in below):
            return False
        has_unit |= fold(first) not in GAP_WORDS and is_number[1:].mean() > 0.5
    return has_unit


def _filled(columns: Sequence[Cells], count: int) -> np.ndarray:
    empty = np.arange(count)
    for cells in columns:
        if len(empty) and cells.null_count < count:
            empty = empty[pc.equal(pc.utf8_trim_whitespace(as_text(cells.take(empty))), "").to_numpy()]
    return ~np.isin(np.arange(count), empty)


def _end_of_data(grid: Table) -> int:
    return int(np.flatnonzero(_filled(grid.columns, len(grid))).max(initial=-1)) + 1


def _is_footer(grid: Table, position: int, reading: Reading) -> bool:
    """A remark under the table, or a line that calls itself a total. A row with a label of those above is neither."""
    first, *rest = row = grid.row(position)
    is_remark = len(grid.header) > 2 and not any(rest)
    if grid.separator is None or grid.columns[min(1, len(rest))][position].is_valid:
        # A row to predict may hold nothing but a long name.
        is_name = reading.keeps_empty_rows and len(first.split()) < 5 and not re.search(r"[:*©(\d]|\.$", first)
        is_remark &= len(first.split()) > 2 and not is_name
    if not (is_remark or fold(first).rstrip(":") in TOTALS):
        return False
    for cell, cells in zip(row, grid.columns, strict=True):
        above = words(cells[: max(position - 1, 0)])
        if (
            above is not None
            and fold(cell) not in GAP_WORDS
            and any(map(str.isalpha, cell))
            and cell in above.to_pylist()
        ):
            return False
    return True


def _checked(grid: Table) -> Table:
    width = len(grid.header)
    wrong = _filled(grid.columns[width:], len(grid))
    if grid.separator is not None:
        wrong |= grid.columns[width - 1].is_null().to_numpy()
    if wrong.any():
        position = int(wrong.argmax())
        if grid.separator is None:
            raise UsageError(f"{grid.source}, row {grid.row_numbers[position]}: a cell has no column name above it.")
        count = max(index + 1 for index, cells in enumerate(grid.columns) if cells[position].is_valid)
        raise uneven(grid.source, grid.row_numbers[position], count, width)
    return replace(grid, columns=grid.columns[:width])


def uneven(source: str, row: int | None, cells: int, width: int) -> UsageError:
    return UsageError(
        f"{source}, row {row}: {cells} cells under a header of {width}. "
        "Is a separator or a column name missing, or a quotation mark?"
    )
