"""CSV and TSV. The first lines show the separator and the header, and pyarrow parses the rest."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice

import pyarrow as pa
import pyarrow.csv

from bnnrun.data.tables.layout import HEADER_WITHIN, Reading, find_header, trimmed_header, uneven
from bnnrun.data.tables.table import Table, of_arrays
from bnnrun.errors import UsageError

SEPARATORS = ",;\t|"
SPARE_COLUMNS = 8  # for separators at the end of a row
BYTES_PER_GRID = 8 << 20


def text_grids(source: str, opened: Callable[[], pa.NativeFile], reading: Reading) -> Iterator[Table]:
    encoding = reading.encoding or "utf-8"
    with io.TextIOWrapper(opened(), encoding, newline="") as file:
        head = list(islice(file, HEADER_WITHIN))
    head[:1] = [line.removeprefix("\ufeff") for line in head[:1]]
    tops = {mark: _split(head, mark) for mark in SEPARATORS}
    found = {mark: find_header(top, reading.wanted) for mark, top in tops.items()}
    separator = max(found, key=lambda mark: found[mark][0])
    top, position = tops[separator], found[separator][1]
    if not (header := trimmed_header(source, top[position] if top else [])):
        return
    stream, padded_quote = opened(), re.compile(f'((?:^|[\r\n{separator}])) +"')
    if padded_quote.search("".join(head)):  # which pyarrow would take for a part of the cell
        stream = pa.BufferReader(padded_quote.sub(r'\1"', stream.read().decode(encoding)).encode())
        encoding = "utf-8"
    names, too_long = list(map(str, range(max(map(len, top)) + SPARE_COLUMNS))), []
    done, last = 0, None
    try:
        for batch in pyarrow.csv.open_csv(
            stream,
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=BYTES_PER_GRID, column_names=names, encoding=encoding
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                pad_short_rows=True,
                invalid_row_handler=lambda row: too_long.append(row) or "error",  # type: ignore[func-returns-value]
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        ):
            grid = replace(of_arrays(source, header, batch.columns, done + 1), separator=separator)
            yield grid.select(slice(min(max(position + 1 - done, 0), len(grid)), None))
            done += len(grid)
            last = grid if len(grid) else last
    except pa.ArrowInvalid as error:
        if too_long:
            raise uneven(source, too_long[0].number, too_long[0].actual_columns, len(header)) from None
        if "invalid UTF8" in str(error):
            raise UnicodeError from None
        raise _open_quote(source, done + 1) if "straddl" in str(error) else error from None
    if last is not None and _swallows_rows(last):
        raise _open_quote(source, done)


def _split(lines: list[str], separator: str) -> list[list[str]]:
    rows: list[list[str]] = []
    try:
        rows.extend(csv.reader(lines, delimiter=separator, skipinitialspace=True))
    except csv.Error:  # a cell that is far too long, as under the wrong separator
        rows.append([])
    return rows


def _swallows_rows(grid: Table) -> bool:
    """A quotation mark that is left open makes the rest of the file one cell, of lines that are whole rows."""
    last = next(cells[-1].as_py() for cells in reversed(grid.columns) if cells[-1].is_valid)
    lines = [line for line in re.split(r"[\r\n]+", last)[1:] if line]
    whole = sum(line.count(grid.separator or ",") >= len(grid.header) - 1 for line in lines)
    return 2 * whole > len(lines) and (len(grid.header) > 1 or last.endswith("\n"))


def _open_quote(source: str, row: int) -> UsageError:
    return UsageError(f"{source}, row {row}: a quotation mark is left open, or a cell is far too long.")
