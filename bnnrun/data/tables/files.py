"""Reading CSV, TSV, xlsx and Parquet files a block of rows at a time."""

import csv
import logging
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bnnrun.data.limits import MOST_COLUMNS
from bnnrun.data.tables.table import Table, fold, fold_name, from_arrow
from bnnrun.errors import UsageError, first_line

log = logging.getLogger(__name__)

SEPARATORS = ",;\t|"
HEADER_WITHIN = 100  # rows
ROWS_PER_BLOCK = 4096
CELLS_PER_BLOCK = 4_000_000
TOTALS = ("total", "totals", "sum", "grand total")
UNREAD = (".xls", ".ods", ".numbers", ".json", ".gz", ".zip", ".pkl", ".feather")

Row = list[str]
Numbered = tuple[int, Row]


def read_blocks(path: Path, wanted: Sequence[str], encoding: str | None, option: str) -> Iterator[Table]:
    """The `wanted` column names show which row is the header. `option` is how this command's options begin."""
    names, suffix = {fold_name(name) for name in wanted}, path.suffix.lower()
    if not path.is_file():
        raise UsageError(f"there is no file {path}.")
    if suffix in UNREAD:
        raise UsageError(f"{path.name}: {suffix} files are not read. Save the table as CSV, xlsx or Parquet.")
    try:
        if suffix in (".parquet", ".pq"):
            blocks = _parquet_blocks(path)
        elif suffix in (".xlsx", ".xlsm"):
            blocks = _workbook_blocks(path, names)
        else:
            blocks = _text_blocks(path, names, encoding)
        if (first := next(blocks, None)) is None:
            raise UsageError(f"{path.name} has no rows of data.")
        yield first
        yield from blocks
    except UnicodeError:
        raise UsageError(
            f"{path.name} is not {encoding or 'UTF-8'} text. Save it as UTF-8, or name its encoding, "
            f"such as {option}encoding=cp1252 or {option}encoding=utf-16."
        ) from None
    except (OSError, LookupError, SyntaxError, zipfile.BadZipFile, pa.ArrowException) as error:
        raise UsageError(f"cannot read {path.name}: {first_line(error)}") from None


def _parquet_blocks(path: Path) -> Iterator[Table]:
    with pq.ParquetFile(path) as file:
        header, done = file.schema_arrow.names, 0
        for batch in file.iter_batches(_block_rows(path.name, len(header))):
            yield from_arrow(path.name, header, batch.columns, done + 1)
            done += len(batch)


def _workbook_blocks(path: Path, names: set[str]) -> Iterator[Table]:
    """From the first sheet that has the most of the wanted columns."""
    import openpyxl

    with path.open("rb") as file:
        sheets = []
        for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
            sheet.reset_dimensions()  # some programs store wrong ones
            texts = (["" if cell is None else str(cell) for cell in row] for row in sheet.iter_rows(values_only=True))
            rows = _filled(enumerate(texts, start=1))
            sheets.append((list(islice(rows, HEADER_WITHIN)), rows))
        top, rest = max(sheets, key=lambda sheet: _find_header(sheet[0], names)[0][0])
        yield from _blocks(path.name, chain(top[_find_header(top, names)[1] :], rest), None)


def _text_blocks(path: Path, names: set[str], encoding: str | None) -> Iterator[Table]:
    with path.open(newline="", encoding=encoding or "utf-8-sig") as file:
        head = list(islice(file, HEADER_WITHIN))
        head[:1] = [line.removeprefix("\ufeff") for line in head[:1]]
        found = {
            mark: _find_header(list(_filled(_split(path.name, head, mark, whole=False))), names) for mark in SEPARATORS
        }
        separator = max(found, key=lambda mark: found[mark][0])
        rows = _filled(_split(path.name, chain(head, file), separator, whole=True))
        yield from _blocks(path.name, islice(rows, found[separator][1], None), separator)


def _split(source: str, lines: Iterable[str], separator: str, whole: bool) -> Iterator[Numbered]:
    """A quotation mark that is left open swallows the rest of the file, and so the empty line that is added here."""
    number, row = 0, [""]
    try:
        for row in csv.reader(chain(lines, ["\n"]), delimiter=separator, skipinitialspace=True):
            number += 1
            yield number, row
    except csv.Error:
        number, row = number + 1, [""]
    if row and whole:
        raise UsageError(f"{source}, row {number}: a quotation mark is left open, or a cell is far too long.")


def _filled(rows: Iterator[Numbered]) -> Iterator[Numbered]:
    return ((number, row) for number, row in rows if any(map(str.strip, row)))


def _find_header(top: list[Numbered], names: set[str]) -> tuple[tuple[int, ...], int]:
    """How well the best row would serve as the header, and its position. A title is narrower than the table."""
    if not top:
        return (-1,), 0
    widths = [sum(bool(cell.strip()) for cell in row) for _, row in top]
    enough = max(2, max(widths) / 2)
    ranks = [(len(names & set(map(fold_name, row))), n >= enough) for (_, row), n in zip(top, widths, strict=True)]
    best = ranks.index(max(ranks))
    too_long = sum(len(row) > len(top[best][1]) for _, row in top[best:])
    return (*ranks[best], -too_long, widths[best]), best


def _blocks(source: str, rows: Iterator[Numbered], separator: str | None) -> Iterator[Table]:
    _, header = next(rows, (0, []))
    while header and not header[-1].strip():
        header.pop()
    width = len(header)
    body = ((number, row) for number, row in rows if row != header)  # files that were joined repeat their header
    size = _block_rows(source, width)
    block = list(islice(body, size))
    while block:
        following = list(islice(body, size))
        while not following and len(block) > 1 and _is_footer(block[-1][1], width):
            log.warning("%s, row %d: left out, as a total or a remark under the table.", source, block.pop()[0])
        for number, row in block:
            if len(row) != width:
                if any(map(str.strip, row[width:])) or (separator and len(row) < width):
                    raise UsageError(
                        f"{source}, row {number}: {len(row)} cells under a header of {width}. "
                        "Is a separator or a column name missing, or a quotation mark?"
                    )
                row[:] = row[:width] + [""] * (width - len(row))
        columns = [pa.chunked_array([cells], pa.string()) for cells in zip(*(row for _, row in block), strict=True)]
        yield Table(source, header, columns, np.array([number for number, _ in block]), separator)
        block = following


def _is_footer(row: Row, width: int) -> bool:
    """A line of totals, or a remark under the table."""
    remark = width > 2 and not any(map(str.strip, row[1:])) and (len(row) == 1 or len(row[0].split()) > 2)
    return remark or fold(row[0]).rstrip(":") in TOTALS


def _block_rows(source: str, width: int) -> int:
    if width > MOST_COLUMNS:
        raise UsageError(f"{source} has {width:,} columns, and the limit is {MOST_COLUMNS:,}.")
    return min(ROWS_PER_BLOCK, CELLS_PER_BLOCK // max(width, 1))
