"""Figures and tables as text."""

import csv
import io
import math
import re
from collections.abc import Sequence
from typing import Any

# A spreadsheet reads a cell that starts with one of these as a formula, unless the cell is just a number.
FORMULA_START = r"^(\s*[=+\-@]|[\t\r])"
PLAIN_NUMBER = r"^ *[+-]?(\d[\d.,]*|[.,]\d+)([eE][+-]?\d+)?%? *$"


def spreadsheet_text(text: str) -> str:
    return f"'{text}" if re.match(FORMULA_START, text) and not re.match(PLAIN_NUMBER, text) else text


def as_csv(rows: list[dict[str, Any]]) -> str:
    def cell(value: Any) -> Any:
        return spreadsheet_text(value) if isinstance(value, str) else None if value != value else value

    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerows(map(cell, row) for row in (rows[0], *(own.values() for own in rows)))
    return text.getvalue()


def number(value: Any) -> str:
    if value is None or (isinstance(value, float) and not math.isfinite(value)):
        return "-"
    if not isinstance(value, float):
        return str(value)
    if abs(value) >= 1000:
        return f"{value:.6g}"
    return f"{value:.4f}" if abs(value) >= 0.001 or value == 0 else f"{value:.2e}"


def table(header: Sequence[str], rows: Sequence[Sequence[Any]], text_columns: int = 1) -> str:
    cells = [list(header), *([number(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    aligned = [
        [cell.ljust(width) if i < text_columns else cell.rjust(width) for i, (cell, width) in enumerate(line)]
        for line in (zip(row, widths, strict=True) for row in cells)
    ]
    return "\n".join(("  " + "  ".join(row)).rstrip() for row in aligned)
