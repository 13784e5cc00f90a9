"""Deciding what each input column holds, from training rows, and turning any rows into numbers that way."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from bnnrun.data.limits import MOST_CATEGORIES
from bnnrun.data.schema import Column
from bnnrun.data.tables.cells import Cells, Spelling, as_text, distinct, parted, type_of
from bnnrun.data.tables.labels import YES_NO, Case, codes_of, fit_keys, is_yes_no, key_of, with_new_labels
from bnnrun.data.tables.moments import CLOCK, YEAR_AND_MONTH, looks_like_date, zones_of
from bnnrun.data.tables.notation import Notation, is_marked, looks_like_number
from bnnrun.data.tables.table import Table
from bnnrun.errors import UsageError, some

SAVED_INDEX = re.compile(r"|unnamed: \d+(_level_\d+)?|__index_level_\d+__|\.\.\.1", re.IGNORECASE)
IDENTIFIER = re.compile(r"(?i:(.*[ _.-])?id|key|index|(row|record)[ _]?(no|number)?)|.*[a-z]I[dD]")
FEW = 20  # so many different values are categories, whatever the number of rows
KIND_ROWS = 5000
CYCLES = {"time of day": 1.0, "weekday": 7.0, "season": 365.2425}  # in days


def spelling_of(cells: Cells, notation: Notation) -> Spelling:
    """What the cells are meant as. A few stray words do not change it."""
    if (known := type_of(cells)) is not None:
        return known
    texts, position = distinct(pc.utf8_trim_whitespace(as_text(cells.filter(~notation.gaps(cells)))))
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
    if all(map(CLOCK.fullmatch, texts)) or (
        len(texts) > FEW and prevails(np.array([bool(CLOCK.fullmatch(text)) for text in texts]))
    ):
        return "duration"
    return "date" if prevails(np.array([looks_like_date(text) for text in texts])) else "text"


def fit_column(
    table: Table, index: int, train: np.ndarray, notation: Notation, forced: Spelling | None, case: Case
) -> Column | str:
    """How to read the column, or else why it is left out. `forced` is the user's word."""
    name, cells = table.header[index].strip(), table.columns[index]
    if SAVED_INDEX.fullmatch(name):
        return "a saved index, or a column without a name"
    filled = (spread := train[:: len(train) // KIND_ROWS + 1])[~notation.gaps(cells.take(spread))]
    if 2 * len(filled) < len(spread):
        filled = train[~notation.gaps(cells)[train]]
    if len(filled) == 0 and forced != "text":
        return "empty"
    sample = cells.take(filled[:: len(filled) // KIND_ROWS + 1])
    spelling = forced if forced == "text" else spelling_of(sample, notation)
    spelling = forced if forced and spelling != "duration" else spelling
    if spelling == "text":
        return _fit_categories(table.source, name, table.text(index, train), notation, forced is not None, case)
    column = Column(name=name, kind=spelling, zones=zones_of(*parted(sample, "date")) if spelling == "date" else [])
    values = _features(table, index, column, notation)[0][train]
    present = values[~np.isnan(values)]
    if len(present) == 0 or (present.min() == present.max() and len(present) == len(values)):
        return "constant"
    if spelling == "date":
        return column.model_copy(update={"cycles": [cycle for cycle in CYCLES if _repeats(present, cycle)]})
    if spelling == "number" and forced is None and (present == present.round()).all():
        if len(present) > FEW and len(table.header) > 2 and _counts(values, table.row_numbers[train]):
            return "an identifier: it counts the rows"
        if IDENTIFIER.fullmatch(name):  # its size means nothing, though a few shared values may
            return _fit_categories(table.source, name, table.text(index, train), notation, False, case)
    return column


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


def waves(days: Tensor, cycles: list[str]) -> list[Tensor]:
    """Rounded, so that the sine of half a turn is 0."""
    periods = [days.new_tensor(CYCLES[cycle]) for cycle in cycles]
    angles = [2 * np.pi * (days % period) / period for period in periods]
    return [(wave(angle) * 1e9).round() / 1e9 for angle in angles for wave in (torch.sin, torch.cos)]


def category_codes(texts: list[str], column: Column, notation: Notation) -> list[int]:
    return codes_of(_as_labels(texts, column, notation), column.categories)


def with_new_categories(table: Table, column: Column, rows: np.ndarray, notation: Notation) -> Column:
    if not column.categories:
        return column
    texts = distinct(table.text(table.require(column.name), rows))[0]
    added = with_new_labels(column.categories, _as_labels(texts, column, notation))[len(column.categories) :]
    categories = list(dict.fromkeys([*column.categories, *map(key_of, added)]))
    _require_few_enough(table.source, column.name, len(categories))
    spellings = _spellings([*column.spellings, *texts], categories)
    return column.model_copy(update={"categories": categories, "spellings": spellings})


def describe(column: Column, gaps: int) -> str:
    parts = [
        {"category": f"{len(column.categories)} categories", "duration": "time, in seconds"}.get(
            column.kind, column.kind
        )
    ]
    if cased := [label for label in column.categories if label != label.casefold()]:
        parts.append(f"in which case matters ({some(cased, 3)})")
    if column.cycles:
        parts.append(f"with its {' and '.join(column.cycles)}")
    if column.zones:
        offsets = [zone for zone in column.zones if zone[0] in "+-"]
        parts.append(f"in the zone {some(offsets or column.zones, 2)}")
    return ", ".join(parts) + f"; {gaps:,} gap{'s' * (gaps > 1)}" * bool(gaps)


def _fit_categories(source: str, name: str, text: Cells, notation: Notation, forced: bool, case: Case) -> Column | str:
    texts, position = distinct(text)
    listed, sizes = pa.chunked_array([texts]), np.bincount(position).tolist()
    keys = fit_keys(_unmarked(texts, notation), sizes, case)
    gap_keys = {key for key, gap in zip(keys, notation.gaps(listed), strict=True) if gap}
    yes_no = is_yes_no(set(keys) - gap_keys)
    counts: Counter[str] = Counter()
    for key, count in zip(keys, sizes, strict=True):
        counts[YES_NO.get(key, key) if yes_no else key] += count
    labels = [key for key in counts if key not in gap_keys]
    if len(counts) == 1:
        return "constant"
    if not forced:
        wordy = sum(len(key.split()) for key in labels) >= 4 * len(labels)
        if wordy and 3 * sum(counts[key] == 1 for key in labels) >= len(labels):
            return "free text"
        if len(labels) > max(FEW, sum(counts[key] for key in labels) / 2):
            return "an identifier or free text: most rows have their own value"
    _require_few_enough(source, name, len(counts))
    kind: Literal["yes/no", "category"] = "yes/no" if yes_no else "category"
    return Column(name=name, kind=kind, categories=list(counts), spellings=_spellings(texts, counts))


def _spellings(texts: list[str], categories: Iterable[str]) -> list[str]:
    return sorted(set(texts) - set(categories))


def _require_few_enough(source: str, name: str, count: int) -> None:
    if count > MOST_CATEGORIES:
        raise UsageError(
            f"{source}: column {name!r} has {count:,} categories, and the limit is {MOST_CATEGORIES:,}. "
            "Leave it out with dataset.drop."
        )


def _features(table: Table, index: int, column: Column, notation: Notation) -> list[np.ndarray]:
    if column.kind == "number":
        return [notation.numbers(table, index, _remedy(notation))]
    if column.kind == "duration":
        return [notation.seconds(table, index, _remedy(notation))]
    if column.kind == "date":
        days = notation.days(table, index, _remedy(notation), column.zones)
        return [days, *(wave.numpy() for wave in waves(torch.tensor(days), column.cycles))]
    texts, position = distinct(table.text(index))
    return [np.array(category_codes(texts, column, notation))[position]]


def _as_labels(texts: list[str], column: Column, notation: Notation) -> list[str]:
    texts = _unmarked(texts, notation)
    if column.kind == "yes/no":
        texts = [YES_NO.get(key_of(text), text) for text in texts]
    # A spreadsheet or pandas saves NA as an empty cell.
    gap = next((word for word in ("", "na", "n/a", "none", "null", "nan") if word in column.categories), "")
    return [text or gap for text in texts]


def _unmarked(texts: list[str], notation: Notation) -> list[str]:
    """With the user's words for a gap made empty."""
    marked = is_marked(pa.chunked_array([texts], pa.string()), notation.missing)
    return ["" if gap else text for text, gap in zip(texts, marked, strict=True)]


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
