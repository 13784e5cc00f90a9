"""Reading a target, and telling classes from numbers."""

import re
from collections import Counter
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from bnnrun.data.limits import MOST_CLASSES
from bnnrun.data.schema import Target
from bnnrun.data.tables.columns import FEW, KIND_ROWS, category_keys, is_yes_no, spelling_of
from bnnrun.data.tables.notation import GAP_WORDS, Notation, looks_like_number
from bnnrun.data.tables.table import Table, distinct, fold
from bnnrun.errors import UsageError, some

Task = Literal["auto", "classification", "regression"]
REMEDY = "Correct or empty the cell, list its word in dataset.missing, or add dataset.task=classification."


class Labels(NamedTuple):
    y: np.ndarray  # numbers, or positions in the target's classes; NaN where a row has no target
    target: Target


def read_target(table: Table, index: int, task: Task, notation: Notation, are_codes: bool = False) -> Labels:
    """`are_codes` says that whole numbers stand for classes, however many there are."""
    cells, name = table.cells(index), table.header[index].strip()
    task = "classification" if task == "auto" and are_codes else task
    present = cells.filter(~notation.gaps(cells))
    spelling = spelling_of(present[:: len(present) // KIND_ROWS + 1], notation)
    if task == "auto" and spelling == "date":
        raise UsageError(f"the target {name!r} holds dates. Predict a number, such as days from some start.")
    if task == "classification" and spelling == "number" and not looks_like_number(present).all():
        spelling = "text"
    if task == "regression" or spelling == "number":
        y = notation.numbers(table, index, REMEDY)
        values = np.unique(y[~np.isnan(y)])
        are_few_codes = (values == values.round()).all() and len(values) <= min(FEW, len(present) / 5)
        if task == "regression" or (task == "auto" and not are_few_codes):
            return Labels(y, Target(classes=None, name=name))
        classes = [np.format_float_positional(value, trim="-") for value in values[: MOST_CLASSES + 1]]
        return _classes(np.where(np.isnan(y), np.nan, np.searchsorted(values, y)), classes, name)
    return _classes(*_text_classes(cells, notation), name)


def match_target(table: Table, index: int, target: Target, notation: Notation) -> np.ndarray:
    """The targets of another file, under the training file's reading."""
    if (classes := target.classes) is None:
        return notation.numbers(table, index, REMEDY)
    cells, yes_no = table.cells(index), is_yes_no([fold(name) for name in classes])
    texts, position = distinct(cells)
    codes: dict[str, float] = {key: code for code, key in enumerate(category_keys(classes, (), yes_no))}
    gaps = notation.gaps(pa.chunked_array([texts]))
    found = [
        codes.get(key, codes.get(re.sub(r"[.,]0*$", "", key), np.nan if gap else -1))
        for key, gap in zip(category_keys(texts, notation.missing, yes_no), gaps, strict=True)
    ]
    y = np.array(found, np.float64)[position]
    if (y == -1).any():
        raise UsageError(f"{table.place(index, int((y == -1).argmax()))} is not a class of the training data.")
    return y


def as_tensor(y: np.ndarray, target: Target) -> Tensor:
    """Rows × targets."""
    return torch.tensor(y[:, None], dtype=torch.float64 if target.classes is None else torch.long)


def strata(y: Tensor) -> Tensor:
    """For each row, the kind that splits and sets are fair to: its class. Numbers are all of one kind."""
    return torch.zeros(len(y), dtype=torch.long) if y.is_floating_point() else y[:, 0]


def fit_target(target: Target, y: Tensor) -> Target:
    if target.classes is not None:
        return target
    if y.min() == y.max():
        raise UsageError(
            f"the target {target.name!r} has one value in all training rows, so there is nothing to learn."
        )
    return target.model_copy(update={"mean": y.mean().item(), "std": y.std(correction=0).item()})


def require_classes(target: Target, setting: str) -> list[str]:
    if target.classes is None:
        raise UsageError(f"{setting} needs a dataset with classes, and this one has numbers.")
    return target.classes


def describe_target(target: Target) -> str:
    name, classes = target.name, target.classes
    if classes is None:
        return f"Target {name}: a number (dataset.task=classification makes it classes)"
    doubtful = [label for label in classes if fold(label) in GAP_WORDS]
    hint = f"; if {doubtful[0]} marks a gap, add dataset.missing={doubtful[0]}" if doubtful else ""
    if all(label.isdecimal() for label in classes):
        hint = "; dataset.task=regression makes it a number"
    return f"Target {name}: {len(classes)} classes ({some(classes)}){hint}"


def _classes(y: np.ndarray, classes: list[str], name: str) -> Labels:
    count, rows = len(classes), int((~np.isnan(y)).sum())
    if count < 2:
        raise UsageError(f"the target {name!r} has {'one value' if count else 'no values'}: there is nothing to learn.")
    if count > MOST_CLASSES:
        raise UsageError(f"the target {name!r} has over {MOST_CLASSES:,} classes, which is the limit.")
    if count > max(FEW, rows / 2):
        raise UsageError(f"the target {name!r} has {count:,} classes in {rows:,} rows. Is it the right one?")
    return Labels(y, Target(classes=classes, name=name))


def natural_order(name: str) -> list[tuple[int, str]]:
    return [(len(part.lstrip("0")) if part.isdecimal() else 1000, part) for part in re.findall(r"\d+|\D+", fold(name))]


def _text_classes(cells: pa.ChunkedArray, notation: Notation) -> tuple[np.ndarray, list[str]]:
    """Each class is named by its most common spelling."""
    texts, position = distinct(cells)
    keys = category_keys(texts, notation.missing, is_yes_no(category_keys(texts, notation.missing, yes_no=False)))
    names: dict[str, str] = {}
    for spelling, _ in Counter(dict(enumerate(np.bincount(position)))).most_common():
        names.setdefault(keys[spelling], texts[spelling])
    order = sorted(names.keys() - {""}, key=natural_order)
    codes = {key: code for code, key in enumerate(order)}
    return np.array([codes.get(key, np.nan) for key in keys])[position], [names[key] for key in order]
