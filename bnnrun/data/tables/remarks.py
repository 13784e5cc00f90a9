"""What the log and the warnings say of a training table and the files beside it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bnnrun.data.schema import Column
from bnnrun.data.splits import Split
from bnnrun.data.tables import structure
from bnnrun.data.tables.columns import describe
from bnnrun.data.tables.notation import Notation, is_marked
from bnnrun.data.tables.table import Table
from bnnrun.errors import some

SERIAL_DAYS_HINT = " (if these are a spreadsheet's dates, save them as dates)"


@dataclass(frozen=True)
class File:
    table: Table
    notation: Notation


def unlabelled_notes(table: Table, targets: list[int], y: np.ndarray) -> Iterator[str]:
    for index, gaps in zip(targets, np.isnan(y).T, strict=True):
        if len(rows := np.flatnonzero(gaps)) == 0:
            continue
        words = [word for word in table.text(index, rows).unique().to_pylist() if word]
        target = table.header[index].strip() if y.shape[1] > 1 else "a target"
        where = f"{table.source}, row{'s' * (len(rows) > 1)} {some(table.row_numbers[rows])}"
        marked = f"; marked {some(words)}" * bool(words)
        yield f"Rows without {target}: {len(rows):,}, left out ({where}{marked})"


def column_notes(
    file: File, readings: dict[int, Column | str], numbers: dict[str, dict[str, np.ndarray]]
) -> Iterator[str]:
    for index, own in readings.items():
        if isinstance(own, Column):
            gaps = (
                file.notation.gaps(file.table.columns[index])
                if own.categories
                else np.isnan(numbers[own.name]["train"])
            )
            hint = SERIAL_DAYS_HINT * (own.kind == "number" and structure.may_be_days(numbers[own.name]["train"]))
            yield f"  {own.name}: {describe(own, int(gaps.sum()))}{hint}"
        else:
            yield f"  {file.table.header[index].strip() or f'column {index + 1}'}: left out ({own})"


def idle_gap_words(files: dict[str, File], missing: list[str]) -> Iterator[str]:
    for word in missing:
        if not any(
            word in file.notation.matched or any(is_marked(cells, [word]).any() for cells in file.table.columns)
            for file in files.values()
        ):
            yield f"dataset.missing={word} matches no cell."


def overlap_warnings(parts: dict[str, Split], files: dict[str, File], groups: list[str]) -> Iterator[str]:
    """Of the user's own validation and test files."""
    main, learned = files["train"], parts["train"].time
    for part, file in files.items():
        if part == "train":
            continue
        for name in groups:
            if (index := file.table.find(name)) is not None:
                known = structure.group_names(main.table, main.table.require(name), main.notation)
                if shared := known & structure.group_names(file.table, index, file.notation):
                    yield (
                        f"{file.table.source} shares {len(shared):,} values of {name} with the training file: "
                        "its figures will not hold for new groups."
                    )
        if (own := parts[part].time) is not None and learned is not None and own.median() < learned.max():
            yield f"{file.table.source} is not later than the training file: its figures will not hold for a forecast."
