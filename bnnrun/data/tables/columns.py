"""Deciding what each input column holds, from training rows, and turning any rows into numbers that way."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bnnrun.data.limits import MOST_CATEGORIES
from bnnrun.data.schema import Column
from bnnrun.data.tables.notation import YEAR_AND_MONTH, Notation, looks_like_date, looks_like_number
from bnnrun.data.tables.table import Table, distinct, fold
from bnnrun.errors import UsageError, some

YES_NO = dict.fromkeys(("yes", "y", "true", "t", "1"), "yes") | dict.fromkeys(("no", "n", "false", "f", "0"), "no")
SAVED_INDEX = re.compile(r"|unnamed: \d+(_level_\d+)?|__index_level_\d+__|\.\.\.1", re.IGNORECASE)
IDENTIFIER = re.compile(r"(?i:(.*[ _.-])?id|key|index|(row|record)[ _]?(no|number)?)|.*[a-z]I[dD]")
NEEDLESS_ENDING = re.compile(r"(?<=\d)[.,]0$|(?<=.)\.$")  # as in "3.0" and "yes."
FEW = 20  # so many different values are categories, whatever the number of rows
KIND_ROWS = 5000
CYCLES = {"time of day": 1.0, "weekday": 7.0, "season": 365.2425}  # in days


def spelling_of(cells: pa.ChunkedArray, notation: Notation) -> str:
    """Whether the cells are meant as a "number", a "date" or "text". A few stray words do not change it."""
    texts, position = distinct(cells.filter(~notation.gaps(cells)))
    if not texts:
        return "text"
    values, counts = pa.chunked_array([texts]), np.bincount(position)

    def prevails(matches: np.ndarray) -> bool:
        return bool(2 * counts[matches].sum() > counts.sum() or matches.sum() > 5 * (~matches).sum())

    if prevails(looks_like_number(values)):
        is_code = pc.any(pc.match_substring_regex(values, r"^0\d+$")).as_py()
        has_fractions = pc.any(pc.match_substring_regex(values, r"\d[.,]\d")).as_py()
        return "text" if is_code and not has_fractions else "number"
    if all(map(YEAR_AND_MONTH.fullmatch, texts)):  # all, since seasons are written 2011-12 and 2012-13
        return "date"
    return "date" if prevails(np.array([looks_like_date(text) for text in texts])) else "text"


def fit_column(table: Table, index: int, train: np.ndarray, notation: Notation, forced: str | None) -> Column | str:
    """How to read the column, or else why it is left out. `forced` is the user's "number" or "text"."""
    name, cells = table.header[index].strip(), table.cells(index).take(train)
    if SAVED_INDEX.fullmatch(name):
        return "a saved index, or a column without a name"
    sample = cells.filter(~notation.gaps(cells))
    if len(sample) == 0 and forced != "text":
        return "empty"
    spelling = forced or spelling_of(sample.take(np.arange(0, len(sample), len(sample) // KIND_ROWS + 1)), notation)
    if spelling == "text":
        return _fit_categories(table.source, name, cells, notation, forced is not None)
    read = notation.numbers if spelling == "number" else notation.days
    values = read(table, index, _remedy(notation))[train]
    present = values[~np.isnan(values)]
    if len(present) == 0 or (present.min() == present.max() and len(present) == len(values)):
        return "constant"
    if spelling == "date":
        return Column(name=name, kind="date", cycles=[cycle for cycle in CYCLES if _repeats(present, cycle)])
    if forced is None and (present == present.round()).all():
        if len(present) > FEW and len(table.header) > 2 and _counts(values, table.row_numbers[train]):
            return "an identifier: it counts the rows"
        if IDENTIFIER.fullmatch(name):  # its size means nothing, though a few shared values may
            return _fit_categories(table.source, name, cells, notation, forced=False)
    return Column(name=name, kind="number")


def encode(table: Table, columns: Sequence[Column], notation: Notation) -> np.ndarray:
    """One row of features for each row. A category is its code, or −1 if training did not see it."""
    indices = [table.find(column.name) for column in columns]
    if absent := [repr(column.name) for column, index in zip(columns, indices, strict=True) if index is None]:
        raise UsageError(
            f"{table.source} lacks columns that the run needs: {some(absent)}. It has: {some(table.header)}."
        )
    features = np.empty((len(table), sum(len(column.feature_categories) for column in columns)), order="F")
    start = 0
    for column, index in zip(columns, indices, strict=True):
        assert index is not None
        for feature in _features(table, index, column, notation):
            features[:, start] = feature
            start += 1
    return features


def describe(column: Column) -> str:
    if column.kind == "category":
        return f"{len(column.categories)} categories"
    return f"date, with its {' and '.join(column.cycles)}" if column.cycles else column.kind


def category_keys(texts: Sequence[str], missing: Collection[str], yes_no: bool) -> list[str]:
    gaps = set(map(fold, missing))
    keys = ["" if key in gaps else NEEDLESS_ENDING.sub("", key) for key in map(fold, texts)]
    return [YES_NO.get(key, key) for key in keys] if yes_no else keys


def is_yes_no(keys: Collection[str]) -> bool:
    return {YES_NO.get(key) for key in keys if key} == {"yes", "no"}


def _fit_categories(source: str, name: str, cells: pa.ChunkedArray, notation: Notation, forced: bool) -> Column | str:
    texts, position = distinct(cells)
    gap_keys = {fold(text) for text, gap in zip(texts, notation.gaps(pa.chunked_array([texts])), strict=True) if gap}
    keys = category_keys(texts, notation.missing, yes_no=False)
    yes_no = is_yes_no(set(keys) - gap_keys)
    counts: Counter[str] = Counter()
    for key, count in zip(category_keys(keys, (), yes_no), np.bincount(position), strict=True):
        counts[key] += count
    labels = [key for key in counts if key not in gap_keys]
    if len(counts) == 1:
        return "constant"
    if not forced:
        wordy = sum(len(key.split()) for key in labels) >= 4 * len(labels)
        if wordy and 3 * sum(counts[key] == 1 for key in labels) >= len(labels):
            return "free text"
        if len(labels) > max(FEW, sum(counts[key] for key in labels) / 2):
            return "an identifier or free text: most rows have their own value"
    if len(counts) > MOST_CATEGORIES:
        raise UsageError(
            f"{source}: column {name!r} has {len(counts):,} categories, and the limit is {MOST_CATEGORIES:,}. "
            "Leave it out with dataset.drop."
        )
    return Column(name=name, kind="yes/no" if yes_no else "category", categories=list(counts))


def _features(table: Table, index: int, column: Column, notation: Notation) -> list[np.ndarray]:
    if column.kind == "number":
        return [notation.numbers(table, index, _remedy(notation))]
    if column.kind == "date":
        days = notation.days(table, index, _remedy(notation))
        angles = [2 * np.pi * (days % CYCLES[cycle]) / CYCLES[cycle] for cycle in column.cycles]
        return [days, *(wave(angle).round(9) for angle in angles for wave in (np.sin, np.cos))]
    texts, position = distinct(table.cells(index))
    codes = {key: code for code, key in enumerate(column.categories)}
    # A spreadsheet or pandas saves NA as an empty cell.
    seen_gap = next((codes[key] for key in ("", "na") if key in codes), -1)
    keys = category_keys(texts, notation.missing, column.kind == "yes/no")
    return [np.array([codes.get(key, seen_gap if key == "" else -1) for key in keys])[position]]


def _counts(values: np.ndarray, row_numbers: np.ndarray) -> bool:
    """Whether the values number the rows from 0 or 1. Empty rows may have been skipped between them."""
    steps, rows_passed = np.diff(values), np.diff(row_numbers)
    return bool(values[0] <= row_numbers[0] and values[0] >= 0 and ((steps >= 1) & (steps <= rows_passed)).all())


def _repeats(days: np.ndarray, cycle: str) -> bool:
    """A cycle can be learned where the dates cover it twice, at different phases."""
    return bool(np.ptp(days) >= 2 * CYCLES[cycle] and np.ptp(days % CYCLES[cycle]) > 1e-6)


def _remedy(notation: Notation) -> str:
    if notation.option != "dataset.":
        return "Correct the cell, or empty it."
    return "Correct or empty the cell, list its word in dataset.missing, or list the column in dataset.categorical."
