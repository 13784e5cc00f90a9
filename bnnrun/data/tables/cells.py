"""A column's cells. They keep the type that their file gave them, and become text only where text is wanted.

A column with typed cells and words among them is a struct of `value` and `text`.
"""

import datetime
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

Cells: TypeAlias = pa.ChunkedArray
Spelling = Literal["number", "date", "duration", "text"]
FAMILIES: dict[type, pa.DataType] = {
    int: pa.float64(),
    float: pa.float64(),
    datetime.date: pa.timestamp("us"),
    datetime.datetime: pa.timestamp("us"),
    datetime.time: pa.time64("us"),
    datetime.timedelta: pa.duration("us"),
}


def from_arrow(column: pa.Array | Cells) -> Cells:
    kind = column.type
    if pa.types.is_decimal(kind):
        column = column.cast(pa.string()).cast(pa.float64())  # a direct cast is off in the last digit
    elif pa.types.is_float16(kind):
        column = column.cast(pa.float32())
    elif pa.types.is_large_string(kind) or pa.types.is_string_view(kind) or pa.types.is_null(kind):
        column = column.cast(pa.string())
    elif not (type_of(column) or pa.types.is_string(kind) or pa.types.is_boolean(kind)):  # such as lists
        column = pa.array([None if cell is None else str(cell) for cell in column.to_pylist()], pa.string())
    return column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])


def from_series(series: pd.Series) -> Cells:
    if isinstance(getattr(series.dtype, "categories", None), pd.IntervalIndex | pd.PeriodIndex):
        series = series.cat.rename_categories(str)
    if series.dtype != object and not isinstance(series.dtype, pd.PeriodDtype):
        with suppress(pa.ArrowException, TypeError):  # such as sparse values, or categories of mixed types
            return from_arrow(pa.array(series))
    values = [None if gap else cell for cell, gap in zip(series, series.isna(), strict=True)]
    return from_values([cell.item() if isinstance(cell, np.number) else cell for cell in values])


def from_values(values: Sequence[Any]) -> Cells:
    """Of Python objects, with None for a gap. Those of the commonest type keep it."""
    types = Counter(map(type, values))
    types.pop(type(None), None)
    if len(types) == 1 and types.keys() <= {str, bool, float, datetime.date}:
        return from_arrow(pa.array(values))
    family = next((FAMILIES[kind] for kind, _ in types.most_common() if kind in FAMILIES), None)
    kept = [cell if _keeps(cell, family) else None for cell in values]
    text = pa.array(
        [str(cell) if own is None and cell is not None else "" for cell, own in zip(values, kept, strict=True)]
    )
    if family is None:
        return from_arrow(text)
    typed = pa.array(pd.to_datetime(kept).as_unit("us") if pa.types.is_timestamp(family) else kept, family)
    has_words = pc.any(pc.not_equal(text, "")).as_py()
    return pa.chunked_array([pa.StructArray.from_arrays([typed, text], ["value", "text"]) if has_words else typed])


def type_of(cells: Cells) -> Spelling | None:
    """What the file says that the cells are. Text may still spell numbers or dates."""
    kind = cells.type
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        return "number"
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return "date"
    if pa.types.is_duration(kind) or pa.types.is_time(kind):
        return "duration"
    return "text" if pa.types.is_dictionary(kind) else None


def parted(cells: Cells, wanted: Spelling) -> tuple[Cells | None, Cells | None]:
    """The cells that have the `wanted` type, and the others as text."""
    if wanted == "number" and pa.types.is_boolean(cells.type):
        return cells.cast(pa.int8()), None
    if type_of(cells) == wanted:
        return cells, None
    if pa.types.is_struct(cells.type) and type_of(typed := pc.struct_field(cells, "value")) == wanted:
        return typed, words(cells)
    return None, pc.utf8_trim_whitespace(as_text(cells))


def words(cells: Cells) -> Cells | None:
    """The cells that were text in the file."""
    if pa.types.is_struct(cells.type):
        cells = pc.struct_field(cells, "text")
    return pc.utf8_trim_whitespace(cells.fill_null("")) if pa.types.is_string(cells.type) else None


def as_text(cells: Cells) -> Cells:
    kind = cells.type
    if pa.types.is_dictionary(kind):
        return as_text(from_arrow(cells.cast(kind.value_type)))
    if pa.types.is_struct(kind):
        typed, text = cells.flatten()
        return pc.if_else(typed.is_valid(), as_text(typed), text)
    if pa.types.is_duration(kind):
        values = cells.drop_null().unique()
        return from_arrow(
            pa.array(map(str, values.to_pylist()), pa.string()).take(pc.index_in(cells, values))
        ).fill_null("")
    text = cells.cast(pa.string())
    if pa.types.is_floating(kind):  # Arrow writes a long whole number with an exponent
        whole = pc.and_(pc.equal(pc.round(cells), cells), pc.less(pc.abs(cells), 2.0**53))
        text = pc.if_else(whole, pc.if_else(whole, cells, 0).cast(pa.int64()).cast(pa.string()), text)
        text = pc.if_else(pc.is_nan(cells), "", text)
    elif pa.types.is_temporal(kind):
        text = pc.replace_substring_regex(text, r"\.0+(\D|$)", r"\1")
    return text.fill_null("") if text.null_count else text


def distinct(cells: Cells) -> tuple[list[str], np.ndarray]:
    """The different texts in order of first appearance, and each cell's position among them."""
    values = cells.unique()
    return values.to_pylist(), pc.index_in(cells, values).to_numpy()


def spread_over(cells: Cells, most: int) -> Cells:
    return cells.take(np.arange(0, len(cells), len(cells) // most + 1))


def _keeps(cell: Any, family: pa.DataType | None) -> bool:
    """A time zone, or the last digits of a long whole number, survive as text alone."""
    if family is None or FAMILIES.get(type(cell)) != family:
        return False
    return abs(cell) < 2**53 if type(cell) is int else getattr(cell, "tzinfo", None) is None
