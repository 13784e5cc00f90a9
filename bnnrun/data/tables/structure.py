"""Finding the columns that tie a table's rows together: groups, such as patients, and a time."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bnnrun.data.dependence import linked
from bnnrun.data.tables.columns import category_keys, spelling_of
from bnnrun.data.tables.notation import Notation
from bnnrun.data.tables.table import Table, distinct
from bnnrun.errors import UsageError

ENTITY = (
    "(patient|subject|subj|participant|respondent|person|individual|customer|cust|client|user|member|account|employee"
    "|student|household|donor|animal|speaker|player|driver|device|machine|engine|serial|unit|session|order|invoice"
    "|case|batch|lot|store|shop|site|policy|loan)"
)
# Matched against a name's words. "Reynolds number" and "zip code" are inputs, so such endings need an entity.
IDENTIFIES = re.compile(
    rf"(.+ )?(id|uid|uuid|guid|identifier)|id .+|.+ (no|nr|#)|{ENTITY} ?(id|no|nr|num|number|code|key|name|ref)"
    "|patient|subject|participant|respondent|customer|client|user|speaker|mrn|pid"
)
NUMERIC_DATE = re.compile(r"(.+ )?(date|datetime|timestamp|time stamp)|unix time")
NOT_WHEN_RECORDED = re.compile(r"birth|\bborn\b|\bdob\b|\bbuilt\b|\bfounded\b")
FEWEST_GROUPS = 5  # with fewer values, an identifier is a category
FEWEST_JOINED_GROUPS = 20
FEWEST_TIMES = 6  # a test set and five folds
MOST_UNDATED = 0.2
KIND_ROWS = 500
FRACTION = r"^[^a-zA-Z]*\d[.,]\d*[1-9]\d*(e[+-]?\d+)?$"


def find_groups(table: Table, rows: np.ndarray, passed_over: Collection[int], notation: Notation) -> list[int]:
    """The identifiers whose values repeat. The finest comes first; others join it while enough groups remain."""
    found = {}
    for index, name in enumerate(table.header):
        if index not in passed_over and IDENTIFIES.fullmatch(_words(name)) and not _has_fractions(table.cells(index)):
            codes, named = _group_codes(table, index, rows, notation)
            if named >= FEWEST_GROUPS and codes.max() + 1 < len(rows):
                found[index] = codes
    chosen: list[int] = []
    groups = np.arange(len(rows))
    for index in sorted(found, key=lambda index: -found[index].max()):
        wider = linked(groups, found[index])
        # An identifier with the odd repeat must not shut out the one that really gathers the rows.
        fewest = FEWEST_GROUPS if len(np.unique(groups)) > len(rows) / 1.5 else FEWEST_JOINED_GROUPS
        if len(np.unique(wider)) >= fewest:
            chosen, groups = [*chosen, index], wider
    return chosen


def group_numbers(table: Table, indices: list[int], rows: np.ndarray, notation: Notation) -> np.ndarray:
    groups = np.arange(len(rows))
    for index in indices:
        groups = linked(groups, _group_codes(table, index, rows, notation)[0])
    return groups


def group_names(table: Table, index: int, notation: Notation) -> set[str]:
    cells = table.cells(index)
    return set(category_keys(cells.filter(~notation.gaps(cells)).unique().to_pylist(), (), yes_no=False))


def find_time(table: Table, rows: np.ndarray, passed_over: Collection[int], notation: Notation) -> int | None:
    """Of several dates the latest is taken: a sale comes after the customer joined, and is when the row was made."""
    typical = {}
    for index, name in enumerate(table.header):
        if index in passed_over or NOT_WHEN_RECORDED.search(_words(name)):
            continue
        is_date = _spelling(table, index, notation) == "date"
        if is_date or NUMERIC_DATE.fullmatch(_words(name)):
            with suppress(UsageError):  # if the column is an input, reading it as one will say what is wrong
                values = _read_times(table, index, notation)[rows]
                known = values[~np.isnan(values)]
                if len(known) >= (1 - MOST_UNDATED) * len(values) and len(np.unique(known)) >= FEWEST_TIMES:
                    typical[index] = (is_date, np.median(known))
    return max(typical, key=typical.__getitem__, default=None)


def times(table: Table, index: int, rows: np.ndarray, notation: Notation) -> np.ndarray:
    """A row without a time counts as one of the earliest, so that it is never taken for the future."""
    values = _read_times(table, index, notation)[rows]
    if np.isnan(values).all():
        raise UsageError(f"{table.source}: the time column {table.header[index].strip()!r} is empty.")
    return np.where(np.isnan(values), np.nanmin(values), values)


def compared_columns(
    table: Table, indices: list[int], rows: np.ndarray, always: Collection[int]
) -> Iterator[np.ndarray]:
    """What makes two rows the same. Copies often differ in a row number or a key, so those are not compared."""
    for index in indices:
        cells = table.cells(index).take(rows)
        values = cells.unique()
        if index in always or len(values) < len(rows) or _has_fractions(cells):
            yield pc.index_in(cells, values).to_numpy()


def _group_codes(table: Table, index: int, rows: np.ndarray, notation: Notation) -> tuple[np.ndarray, int]:
    """Each row's group, and how many groups have a name. A row with a gap is a group of its own."""
    cells = table.cells(index).take(rows)
    texts, position = distinct(cells)
    codes = pd.factorize(np.array(category_keys(texts, (), yes_no=False), object))[0][position]
    gaps = notation.gaps(cells)
    return pd.factorize(np.where(gaps, -1 - np.arange(len(rows)), codes))[0], len(np.unique(codes[~gaps]))


def _read_times(table: Table, index: int, notation: Notation) -> np.ndarray:
    read = notation.days if _spelling(table, index, notation) == "date" else notation.numbers
    return read(table, index, "dataset.time needs a column of dates or numbers.")


def _spelling(table: Table, index: int, notation: Notation) -> str:
    sample = table.columns[index].take(np.arange(0, len(table), len(table) // KIND_ROWS + 1))
    return spelling_of(pc.utf8_trim_whitespace(sample), notation)


def _has_fractions(cells: pa.ChunkedArray) -> bool:
    return bool(pc.any(pc.match_substring_regex(cells[:KIND_ROWS], FRACTION)).as_py())


def _words(name: str) -> str:
    """`CustomerNo`, `customer_no` and `Customer No.` all give "customer no"."""
    return " ".join(re.findall(r"[^\W_]+|#", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()))
