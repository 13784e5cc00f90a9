"""Finding the columns that tie a table's rows together: groups, such as patients, and a time."""

import re
from collections.abc import Collection, Iterator

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from bnnrun.data.dependence import linked
from bnnrun.data.tables.cells import Cells, as_text, distinct, spread_over
from bnnrun.data.tables.columns import IDENTIFIER, spelling_of
from bnnrun.data.tables.labels import key_of
from bnnrun.data.tables.notation import Notation, looks_like_number
from bnnrun.data.tables.table import Table
from bnnrun.errors import UsageError

PERSON = "(patient|subject|participant|respondent|person|customer|client|user|student|employee|speaker|donor)"
OWNER = (
    f"({PERSON}|pat|pt|subj|usubj|cust|individual|member|account|household|animal|player|driver|device|machine|engine)"
)
THING = "(serial|unit|session|order|invoice|case|batch|lot|store|shop|site|policy|loan)"
ENDING = " ?(id|no|nr|num|number|code|key|name|email|ref|#)"
COUNTER = "(day|week|month|year|period|visit|trial|round|step|cycle|floor)"
# Matched against a name's words, the likeliest group first. "Reynolds number" and "zip code" are inputs.
IDENTIFIERS = [
    re.compile(rf"(.+ )?{OWNER}{ENDING}|id {OWNER}|{PERSON}|mrn|pid|eid"),
    re.compile(rf"(.+ )?(id|uid|uuid|guid|identifier)|id .+|{THING}{ENDING}"),
    re.compile(rf"(?!{COUNTER} ).+ (no|nr|#)"),
]
NUMERIC_DATE = re.compile(r"(.+ )?(date|datetime)")
TIMESTAMP = re.compile(r"(.+ )?(timestamp|time stamp)|unix time")
# A spreadsheet's serial days, YYYYMM, YYYYMMDD, and seconds or less since 1970.
DATE_NUMBERS = ((20_000, 80_000), (190_001, 210_012), (19_000_101, 21_001_231), (1e8, 1e19))
OF_A_LIFE = re.compile(r"birth|\b(born|dob|built|founded)\b")
PLANNED = re.compile(r"expir|\b(due|deadline|maturity|until|renewal|next|end)\b")
FEWEST_GROUPS = 5  # with fewer values, an identifier is a category
FEWEST_JOINED_GROUPS = 20
FEWEST_TIMES = 4
MOST_AT_ONE_TIME = 0.5
NEARLY_ALL = 0.9
MOST_UNDATED = 0.2
KIND_ROWS = 500
FRACTION = r"^[^a-zA-Z]*\d[.,]\d*[1-9]\d*(e[+-]?\d+)?$"


def find_groups(
    table: Table, rows: np.ndarray, passed_over: Collection[int], notation: Notation
) -> tuple[list[int], list[int]]:
    """Of the identifiers whose values repeat, those that make the groups and those that cut across them.

    The likeliest comes first, and others join it while enough groups remain.
    """
    found, ranks = {}, {}
    for index, name in enumerate(table.header):
        rank = next((rank for rank, names in enumerate(IDENTIFIERS) if names.fullmatch(_words(name))), None)
        if index not in passed_over and rank is not None and not _has_fractions(table.columns[index]):
            codes, named = _group_codes(table, index, rows, notation)
            if named >= FEWEST_GROUPS and codes.max() + 1 < len(rows):
                found[index], ranks[index] = codes, (rank, -named)
    chosen: list[int] = []
    groups = np.arange(len(rows))
    for index in sorted(found, key=ranks.__getitem__):
        wider, count = linked(groups, found[index]), groups.max() + 1
        # An identifier with the odd repeat must not shut out the one that really gathers the rows.
        if wider.max() + 1 >= (FEWEST_GROUPS if count > len(rows) / 1.5 else min(FEWEST_JOINED_GROUPS, count)):
            chosen, groups = [*chosen, index], wider
    return chosen, [index for index in found if index not in chosen]


def group_numbers(table: Table, indices: list[int], rows: np.ndarray, notation: Notation) -> np.ndarray:
    groups = np.arange(len(rows))
    for index in indices:
        groups = linked(groups, _group_codes(table, index, rows, notation)[0])
    return groups


def group_names(table: Table, index: int, notation: Notation) -> set[str]:
    text = table.text(index)
    return set(map(key_of, text.filter(~notation.gaps(text)).unique().to_pylist()))


def group_keys(table: Table, index: int, rows: np.ndarray, notation: Notation) -> np.ndarray:
    """A hash of each row's group, and 0 for a gap."""
    texts, position = distinct(cells := table.text(index, rows))
    keys = pd.util.hash_array(np.array([key_of(text).lstrip("0") for text in texts], object)).view(np.int64)
    return keys[position] * ~notation.gaps(cells)


def find_time(table: Table, rows: np.ndarray, passed_over: Collection[int], notation: Notation) -> int | None:
    """Of several dates the latest is taken: a sale comes after the customer joined, and is when the row was made."""
    typical = {}
    for index, name in enumerate(table.header):
        words = _words(name)
        if index in passed_over or OF_A_LIFE.search(words):
            continue
        is_date = _spelling(table, index, notation) == "date"
        if not (is_date or TIMESTAMP.fullmatch(words) or NUMERIC_DATE.fullmatch(words)):
            continue
        try:
            values = _read_times(table, index, notation)[rows]
        except UsageError:  # if the column is an input, reading it as one will say what is wrong
            continue
        known, counts = np.unique(values[~np.isnan(values)], return_counts=True)
        if len(known) < FEWEST_TIMES or counts.sum() < (1 - MOST_UNDATED) * len(rows):
            continue
        in_order = (
            is_date or TIMESTAMP.fullmatch(words) or any(a <= known[0] and known[-1] <= b for a, b in DATE_NUMBERS)
        )
        if in_order and counts.max() <= MOST_AT_ONE_TIME * len(rows):
            typical[index] = (not PLANNED.search(words), is_date, np.nanmedian(values))
    return max(typical, key=typical.__getitem__, default=None)


def may_be_days(values: np.ndarray) -> bool:
    """Whether all are whole numbers that a spreadsheet would show as days from 2000 to 2049."""
    present = values[~np.isnan(values)]
    return bool(
        len(present) and present.min() >= 36_526 and present.max() < 54_789 and (present == present.round()).all()
    )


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
        cells = table.text(index, rows)
        values = cells.unique()
        may_be_key = len(values) > NEARLY_ALL * len(rows) and not _has_fractions(cells)
        is_plain_number = looks_like_number(cells[:KIND_ROWS]).all() and not IDENTIFIER.fullmatch(
            table.header[index].strip()
        )
        if index in always or not may_be_key or (is_plain_number and len(values) < len(rows)):
            yield pc.index_in(cells, values).to_numpy()


def _group_codes(table: Table, index: int, rows: np.ndarray, notation: Notation) -> tuple[np.ndarray, int]:
    """Each row's group, and how many groups have a name. A row with a gap is a group of its own."""
    cells = table.text(index, rows)
    texts, position = distinct(cells)
    codes = pd.factorize(np.array(list(map(key_of, texts)), object))[0][position]
    gaps = notation.gaps(cells)
    return pd.factorize(np.where(gaps, -1 - np.arange(len(rows)), codes))[0], len(np.unique(codes[~gaps]))


def _read_times(table: Table, index: int, notation: Notation) -> np.ndarray:
    remedy, spelling = "dataset.time needs a column of dates or numbers.", _spelling(table, index, notation)
    if spelling == "date":
        return notation.days(table, index, remedy)
    return (notation.seconds if spelling == "duration" else notation.numbers)(table, index, remedy)


def _spelling(table: Table, index: int, notation: Notation) -> str:
    return spelling_of(spread_over(table.columns[index], KIND_ROWS), notation)


def _has_fractions(cells: Cells) -> bool:
    return bool(pc.any(pc.match_substring_regex(pc.utf8_trim_whitespace(as_text(cells[:KIND_ROWS])), FRACTION)).as_py())


def _words(name: str) -> str:
    """`CustomerNo`, `customer_no` and `Customer No.` all give "customer no"."""
    return " ".join(re.findall(r"[^\W_]+|#", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()))
