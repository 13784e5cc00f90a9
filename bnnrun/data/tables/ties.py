"""Marking each row with its group, its time and its copies."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from bnnrun.data.dependence import with_repeats
from bnnrun.data.splits import Split
from bnnrun.data.tables import structure
from bnnrun.data.tables.columns import SAVED_INDEX
from bnnrun.data.tables.notation import Notation
from bnnrun.data.tables.remarks import File
from bnnrun.data.tables.table import of_arrays


def tied(
    split: Split, file: File, targets: list[int], groups: list[str], time: str | None, dataset: Any, notes: list[str]
) -> Split:
    """A validation or test file need not have the group column."""
    table, rows = file.table, split.rows.numpy()
    split = _grouped(split, file, groups)
    always = set(targets)
    if time is not None and (index := table.find(time)) is not None:
        split = replace(split, time=torch.from_numpy(structure.times(table, index, rows, file.notation)))
        always.add(index)
    if getattr(dataset, "repeats", "none") == "none":
        return split
    ignored = set(map(table.find, [*groups, *dataset.drop])) - always
    compared = [i for i, name in enumerate(table.header) if not (i in ignored or SAVED_INDEX.fullmatch(name))]
    return with_repeats(split, structure.compared_columns(table, compared, rows, always), notes)


def in_groups(split: Split, names: np.ndarray) -> Split:
    """From a name for each row of the source."""
    table = of_arrays("groups", ["group"], [pa.array(names.astype(str))])
    return _grouped(split, File(table, Notation(list, "")), table.header)


def _grouped(split: Split, file: File, groups: list[str]) -> Split:
    table, rows, found = file.table, split.rows.numpy(), list(map(file.table.find, groups))
    if not (indices := [index for index in found if index is not None]):
        return split
    keys = [0 * rows if index is None else structure.group_keys(table, index, rows, file.notation) for index in found]
    unit = torch.from_numpy(structure.group_numbers(table, indices, rows, file.notation))
    return replace(split, unit=unit, grouped=True, groups=torch.from_numpy(np.stack(keys, axis=1)))
