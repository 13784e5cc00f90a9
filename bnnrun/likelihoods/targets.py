"""Reading a target, and telling classes from numbers."""

import re
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from bnnrun.data.arrays import as_table
from bnnrun.data.limits import MOST_CLASSES, MOST_TARGETS
from bnnrun.data.schema import LabelType, Target
from bnnrun.data.tables.cells import Cells, as_text, distinct, spread_over, type_of
from bnnrun.data.tables.columns import FEW, KIND_ROWS, spelling_of
from bnnrun.data.tables.labels import (
    YES_NO,
    Case,
    codes_of,
    fit_keys,
    is_yes_no,
    key_of,
    natural_order,
    with_new_labels,
)
from bnnrun.data.tables.notation import GAP_WORDS, Notation, is_marked, looks_like_number
from bnnrun.data.tables.table import Table, fold
from bnnrun.errors import UsageError, some

Task = Literal["auto", "classification", "regression"]
CLASSES, NUMBERS = "classification", "regression"
REMEDY = "Correct or empty the cell, list its word in dataset.missing, or add dataset.task=classification."
NO_LABEL = ("na", "n/a", "#n/a", "nan", "null", "<na>", "?", "#ref!", "#value!", "#div/0!", "#name?", "#num!", "#null!")
COUNT_NAME = re.compile(r"^(n|num|number|total) .|\b(counts?|cnt|qty|quantity|visits|claims|goals|children)$| per ")
CLASS_NAME = re.compile(r"\b(class|label|type|category|code|id|cluster|group|digit|species|status|outcome|diagnosis)$")
LARGEST_FEW_COUNT = 200
MOST_MISSED = 5  # rows
PLAIN_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d*[1-9])?")


class Labels(NamedTuple):
    y: np.ndarray  # numbers, or positions in the target's classes; NaN where a row has no target
    target: Target


def read_targets(
    table: Table, indices: list[int], task: Task, notation: Notation, case: Case = "auto", are_labels: bool = False
) -> Labels:
    """Rows × targets. Several must all be numbers."""
    if len(indices) == 1:
        y, target = read_target(table, indices[0], task, notation, case, are_labels)
        return Labels(y[:, None], target)
    if len(indices) > MOST_TARGETS:
        raise UsageError(f"there are {len(indices):,} targets, and the limit is {MOST_TARGETS}.")
    for index in indices:
        cells = table.columns[index]
        spelling = spelling_of(spread_over(cells.filter(~notation.gaps(cells)), KIND_ROWS), notation)
        if task == "classification" or are_labels or (task == "auto" and spelling not in ("number", "duration")):
            raise UsageError(
                f"several targets must all be numbers, and {table.header[index].strip()!r} is not read as one.\n"
                "Train a run of its own for it."
            )
    values, parts = zip(*(read_target(table, index, "regression", notation) for index in indices), strict=True)
    y, name = np.stack(values, axis=1), ", ".join(part.name for part in parts)
    if task == "auto" and np.isin(y, (0, 1)).all() and (y.sum(1) == 1).all():
        raise UsageError(f"{table.source}: the target looks one-hot. Give each example's class in one column.")
    return Labels(y, Target(classes=None, name=name, several=list(parts)))


def match_targets(table: Table, indices: list[int], target: Target, notation: Notation) -> np.ndarray:
    if len(indices) != len(target.parts):
        raise UsageError(f"{table.source} has {len(indices)} targets, where {len(target.parts)} are needed.")
    parts = zip(indices, target.parts, strict=True)
    return np.stack([match_target(table, index, part, notation) for index, part in parts], axis=1)


def read_target(
    table: Table,
    index: int,
    task: Task,
    notation: Notation,
    case: Case = "auto",
    are_labels: bool = False,
) -> Labels:
    """`are_labels` says that every value is a class: whole numbers, however many there are, and words such as NA."""
    cells, name = table.columns[index], table.header[index].strip()
    task = "classification" if task == "auto" and are_labels else task
    present = cells.filter(~notation.gaps(cells))
    spelling = spelling_of(spread_over(present, KIND_ROWS), notation)
    if task == "auto" and spelling == "date":
        raise UsageError(f"the target {name!r} holds dates. Predict a number, such as days from some start.")
    if spelling == "duration" and task != "classification":
        return Labels(notation.seconds(table, index, REMEDY), Target(classes=None, name=name, unit="seconds"))
    if spelling == "number" and task != "regression" and _are_names(present if task != "auto" else present[:100], task):
        spelling = "text"
    if task == "regression" or spelling == "number":
        y = notation.numbers(table, index, REMEDY)
        values = np.unique(y[~np.isnan(y)])
        are_few = (values == values.round()).all() and len(values) <= min(FEW, len(present) / 5)
        if task == "regression" or (task == "auto" and (not are_few or _are_counts(y[~np.isnan(y)], name))):
            return Labels(y, Target(classes=None, name=name))
        classes = [np.format_float_positional(value, trim="-") for value in values[: MOST_CLASSES + 1]]
        codes = np.where(np.isnan(y), np.nan, np.searchsorted(values, y))
        return _classes(codes, classes, name, _label_type(cells, classes, table.separator is not None))
    codes, classes = _text_classes(table, index, notation, case, are_labels)
    return _classes(codes, classes, name, _label_type(cells, classes, table.separator is not None))


def match_target(table: Table, index: int, target: Target, notation: Notation) -> np.ndarray:
    """The targets of a file, under a reading that is already settled."""
    if (classes := target.classes) is None:
        remedy = REMEDY if notation.option == "dataset." else "Correct the cell, or empty it."
        return (notation.seconds if target.unit == "seconds" else notation.numbers)(table, index, remedy)
    y = _matched(table, index, classes, notation)[0]
    if (y == -1).any():
        raise UsageError(f"{table.place(index, int((y == -1).argmax()))} is not a class of the training data.")
    return y


def with_new_classes(table: Table, index: int, target: Target, notation: Notation) -> Target:
    if target.classes is None or not (unknown := _matched(table, index, target.classes, notation)[1]):
        return target
    classes = with_new_labels(target.classes, unknown)
    if len(classes) - len(target.classes) > max(FEW, len(table) / 2) or len(classes) > MOST_CLASSES:
        raise UsageError(f"{table.source} would give {target.name!r} {len(classes):,} classes. Is it the right column?")
    label_type = target.label_type if target.label_type == "text" else _label_type(table.columns[index], classes, True)
    return target.model_copy(update={"classes": classes, "label_type": label_type})


def class_codes(labels: np.ndarray, target: Target) -> np.ndarray:
    """Of each label, or −1."""
    table = as_table(labels[:, None], "y")[0]
    return np.nan_to_num(_matched(table, 0, require_classes(target, "a label"), Notation(list, ""))[0], nan=-1).astype(
        int
    )


def _matched(table: Table, index: int, classes: list[str], notation: Notation) -> tuple[np.ndarray, list[str]]:
    """Each row's class, with −1 for one that is unknown; and the labels of those."""
    cells = table.columns[index]
    gaps = notation.gaps(cells)
    if all(map(PLAIN_NUMBER.fullmatch, classes)) and _are_numbers(cells.filter(~gaps)):
        values, position = np.unique(notation.numbers(table, index, REMEDY), return_inverse=True)
        texts = [np.format_float_positional(value, trim="-") for value in values]
    else:
        texts, position = distinct(table.text(index))
    y = np.array(codes_of(texts, classes), np.float64)[position]
    is_no_label = np.array([fold(text) in NO_LABEL for text in texts])[position]
    y[is_marked(cells, notation.missing) | ((y == -1) & (gaps | is_no_label))] = np.nan
    return y, [texts[spelling] for spelling in np.unique(position[y == -1])]


def as_tensor(y: np.ndarray, target: Target) -> Tensor:
    """Rows × targets."""
    return torch.tensor(y.reshape(len(y), -1), dtype=torch.float64 if target.classes is None else torch.long)


def strata(y: Tensor) -> Tensor:
    """For each row, the kind that splits and sets are fair to: its class. Numbers are all of one kind."""
    return torch.zeros(len(y), dtype=torch.long) if y.is_floating_point() else y[:, 0]


def measured(y: Tensor) -> np.ndarray:
    """Rows × those targets that are numbers."""
    return y.numpy()[:, : y.shape[1] * y.is_floating_point()]


def require_classes(target: Target, setting: str) -> list[str]:
    if target.classes is None:
        raise UsageError(f"{setting} needs a dataset with classes, and this one has numbers.")
    return target.classes


def typed_classes(target: Target) -> list[Any] | None:
    """The classes as the training data had them."""
    kinds: dict[str, Any] = {"text": str, "whole": int, "number": float, "boolean": lambda name: fold(name) == "true"}
    return target.classes and list(map(kinds[target.label_type], target.classes))


def describe_target(target: Target) -> str:
    name, classes = target.name, target.classes
    if target.several:
        return f"Targets {some((part.name for part in target.several), 20)}: numbers, of which none is an input"
    if classes is None:
        kind = f"a number of {target.unit}" if target.unit else "a number"
        return f"Target {name}: {kind} (dataset.task=classification makes it classes)"
    doubtful = [label for label in classes if fold(label) in GAP_WORDS]
    hint = f"; if {doubtful[0]} marks a gap, add dataset.missing={doubtful[0]}" if doubtful else ""
    if all(label.isdecimal() for label in classes):
        hint = "; dataset.task=regression makes it a number"
    return f"Target {name}: {len(classes)} classes ({some(classes)}){hint}"


def _are_numbers(cells: Cells) -> bool:
    return type_of(cells) == "number" or bool(looks_like_number(pc.utf8_trim_whitespace(as_text(cells))).all())


def _are_counts(y: np.ndarray, name: str) -> bool:
    """Of a few whole numbers. The codes of classes come in any shares; counts rise to one peak and then die out."""
    name = " ".join(re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))
    distinct = len(np.unique(y))
    if distinct < 3 or y.min() < 0 or y.max() > LARGEST_FEW_COUNT:
        return False
    if COUNT_NAME.search(name):
        return True
    sizes = np.bincount(y.astype(int))[int(y.min()) :]
    has_peak = sizes.max() > sizes.mean() + 2 * sizes.mean() ** 0.5
    next_size = sizes[-1] * min(sizes[-1] / max(sizes[-2], 1), 1)  # which counts would have, and the codes lack
    dies_out = next_size <= MOST_MISSED and sizes[-1] <= max(sizes.max() / 10, 2)
    roots = np.sqrt(sizes[int(y.min() == 0) :])  # zeros may be a peak of their own; a root errs by a half
    slopes = (roots[roots.argmax() :], roots[roots.argmax() :: -1])
    is_smooth = all((side <= 1.15 * np.minimum.accumulate(side) + 2).all() for side in slopes)
    return bool(distinct > 3 and has_peak and dies_out and is_smooth and not CLASS_NAME.search(name))


def _are_names(cells: Cells, task: Task) -> bool:
    """Digits that would be lost if they were read as a number: those of a long id, or the last in section 1.10."""
    texts = pc.utf8_trim_whitespace(as_text(cells)).unique()
    if len(texts) <= FEW and all(re.fullmatch(r"\d{16,}", text) for text in texts.to_pylist()):
        return True
    if task != "classification":
        return False
    fractions = [text for text in texts.to_pylist() if re.fullmatch(r"\d+\.\d*[1-9]\d*", text)]
    return not _are_numbers(cells) or len(set(map(float, fractions))) < len(fractions)


def _label_type(cells: Cells, classes: list[str], is_text_file: bool) -> LabelType:
    """A text file has no types, so its labels have those that pandas would give them."""
    kind = cells.type.value_type if pa.types.is_dictionary(cells.type) else cells.type
    if not is_text_file and (pa.types.is_string(kind) or pa.types.is_large_string(kind)):
        return "text"
    if {fold(name) for name in classes} == {"true", "false"}:
        return "boolean"
    if all(map(PLAIN_NUMBER.fullmatch, classes)):
        return "number" if any("." in name for name in classes) else "whole"
    return "text"


def _classes(y: np.ndarray, classes: list[str], name: str, label_type: LabelType) -> Labels:
    count, rows = len(classes), int((~np.isnan(y)).sum())
    if count < 2:
        raise UsageError(f"the target {name!r} has {'one class' if count else 'no values'}: there is nothing to learn.")
    if count > MOST_CLASSES:
        raise UsageError(f"the target {name!r} has over {MOST_CLASSES:,} classes, which is the limit.")
    if count > max(FEW, rows / 2):
        raise UsageError(f"the target {name!r} has {count:,} classes in {rows:,} rows. Is it the right one?")
    return Labels(y, Target(classes=classes, name=name, label_type=label_type))


def _text_classes(
    table: Table, index: int, notation: Notation, case: Case, are_labels: bool
) -> tuple[np.ndarray, list[str]]:
    """Each class is named by its most common spelling."""
    texts, position = distinct(table.text(index))
    counts, marked = np.bincount(position), is_marked(pa.chunked_array([texts]), notation.missing)
    unlabelled = set() if are_labels else _words_for_no_label(texts)
    given = ["" if gap or fold(text) in unlabelled else text for text, gap in zip(texts, marked, strict=True)]
    keys = fit_keys(given, counts.tolist(), case, f"the target {table.header[index].strip()!r}")
    keys = [YES_NO.get(key, key) for key in keys] if is_yes_no(keys) else keys
    names: dict[str, str] = {}
    for spelling in np.argsort(-counts, kind="stable"):
        names.setdefault(keys[spelling], texts[spelling])
    order = sorted(names.keys() - {""}, key=natural_order)
    codes = {key: code for code, key in enumerate(order)}
    return np.array([codes.get(key, np.nan) for key in keys])[position], [names[key] for key in order]


def _words_for_no_label(texts: list[str]) -> set[str]:
    """Among codes such as EU, NA is one too. `None` and `-` are often labels, though not beside yes and no."""
    others = [text for text in texts if fold(text) not in (*GAP_WORDS, *NO_LABEL)]
    if is_yes_no([key_of(text) for text in others]):
        return {*GAP_WORDS, *NO_LABEL}
    if len({key_of(text) for text in texts if fold(text) not in (*NO_LABEL, "")}) < 2:
        return set()
    are_codes = all(re.fullmatch("[A-Z]{2,5}", text) for text in others) and any(len(text) == 2 for text in others)
    return set(NO_LABEL) - ({"na"} if are_codes else set())
