"""Spreadsheets: which sheet holds the table, and its cells as they are shown."""

import io
import re
import zipfile
from collections.abc import Iterator
from typing import Any

import numpy as np
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from bnnrun.data.tables.cells import from_values
from bnnrun.data.tables.layout import HEADER_WITHIN, Reading, find_header, trimmed_header
from bnnrun.data.tables.table import Table, fold
from bnnrun.errors import UsageError, first_line, some, suggest

Rows = list[list[Any]]
BLANK_FORMULA = re.compile(rb"(</f>|<f [^>]*/>)\s*(<v ?/>|<v>0?</v>|</c>)")


def sheet_grids(file: str, contents: bytes, reading: Reading) -> Iterator[Table]:
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(contents))
        sheet = _chosen_sheet(file, book, not file.lower().endswith(".ods"), reading)
    except CalamineError as error:
        raise UsageError(f"cannot read {file}: {first_line(error)}") from None
    rows = _rows(sheet)
    _require_computed(file, contents, sheet.name, rows)
    position = find_header(_texts(rows[:HEADER_WITHIN]), reading.wanted)[1]
    if not (header := trimmed_header(file, _texts(rows[position : position + 1])[0] if rows else [])):
        return
    if not file.lower().endswith(".ods"):
        _fill_merged(rows, sheet.merged_cell_ranges, position)
        header = trimmed_header(file, _texts([rows[position]])[0])
    body = rows[position + 1 :]
    columns = [from_values(cells) for cells in zip(*body, strict=True)]
    if body:
        yield Table(file, header, columns, position + 2 + np.arange(len(body)))


def _chosen_sheet(file: str, book: CalamineWorkbook, merges: bool, reading: Reading) -> CalamineSheet:
    """Of the visible sheets, the one whose header has the most of the wanted columns."""
    listed = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    names = [sheet.name for sheet in listed if sheet.visible == SheetVisibleEnum.Visible]
    if reading.sheet is not None:
        names = [sheet.name for sheet in listed if fold(sheet.name) == fold(reading.sheet)]
    if not names:
        raise UsageError(
            f"{file} has no sheet {reading.sheet!r}. {suggest(str(reading.sheet), (sheet.name for sheet in listed))}"
        )
    sheets, ranks = {}, {}
    for name in names:
        sheets[name] = book.get_sheet_by_name(name, load_merged_cells=merges)
        top = _texts(_rows(sheets[name], HEADER_WITHIN))
        score, position = find_header(top, reading.wanted)
        # A sheet that explains the columns lists their names downwards, in rows that all look alike.
        width, below = score[-1], [row for row in top[position + 1 :] if any(row)]
        is_list = width < 2 or any(sum(map(bool, row)) >= width > 1 for row in top[:position][-1:])
        ranks[name] = (bool(below) and score[0] > 0, not is_list, score[0], name == reading.likely_sheet)
    best = [name for name in names if ranks[name] == max(ranks.values())]
    if len(best) > 1 and ranks[best[0]][0]:
        raise UsageError(
            f"{file} has {len(best)} sheets that could be the table: {some(best)}.\n"
            f"Name one with {reading.option}sheet={best[0]}, or put their rows on one sheet."
        )
    others = [sheet.name for sheet in listed if sheet.name != best[0]]
    reading.say(f"{file}: sheet {best[0]}" + f" (not read: {some(others)})" * bool(others))
    return sheets[best[0]]


def _rows(sheet: CalamineSheet, count: int | None = None) -> Rows:
    rows = sheet.to_python(skip_empty_area=False, nrows=count, preserve_errors=True, empty_as_none=True)
    return [[cell.value if isinstance(cell, CellError) else cell for cell in row] for row in rows]


def _texts(rows: Rows) -> list[list[str]]:
    def text(cell: Any) -> str:
        return "" if cell is None else str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)

    return [list(map(text, row)) for row in rows]


def _fill_merged(rows: Rows, ranges: list[tuple[tuple[int, int], tuple[int, int]]], header: int) -> None:
    """Downwards only: a cell that is merged across columns is a heading or a remark."""
    for (top, left), (bottom, _) in ranges:
        if bottom >= header and top < len(rows) and left < len(rows[top]):
            last = header if top <= header else min(bottom, len(rows) - 1)
            for row in rows[top + 1 : last + 1]:
                row[left] = rows[top][left]


def _require_computed(file: str, contents: bytes, sheet: str, rows: Rows) -> None:
    """A program that writes formulas stores no value, or a 0 with a request to compute them all."""
    if not file.lower().endswith((".xlsx", ".xlsm")):
        return
    with zipfile.ZipFile(io.BytesIO(contents)) as archive:
        parts = [name for name in archive.namelist() if "worksheets/" in name]
        if not any(BLANK_FORMULA.search(archive.read(name)) for name in parts):
            return
        blanks = (None, 0) if re.search(rb'fullCalcOnLoad="[1t]', archive.read("xl/workbook.xml")) else (None,)
    import openpyxl  # calamine does not give formulas

    formulas = openpyxl.load_workbook(io.BytesIO(contents), read_only=True)[sheet]
    formulas.reset_dimensions()  # some programs store wrong ones
    for cell in (cell for row in formulas.iter_rows() for cell in row if cell.data_type == "f"):
        row = rows[cell.row - 1] if cell.row <= len(rows) else []
        if (row[cell.column - 1] if cell.column <= len(row) else None) in blanks:
            raise UsageError(
                f"{file}, cell {cell.coordinate}: the formula has no stored value. "
                "Open the workbook in a spreadsheet program, and save it."
            )
