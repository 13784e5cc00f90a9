"""New examples with their targets, read as a run reads its own: a table, class folders, or arrays."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from bnnrun.data.arrays import Arrays, as_table
from bnnrun.data.dependence import stored_columns, with_repeats
from bnnrun.data.new_inputs import Reader
from bnnrun.data.schema import Column, ImageInputs, Inputs, RowInputs, Target
from bnnrun.data.sources.base import Given
from bnnrun.data.sources.images import add_files, class_folders, part_folders
from bnnrun.data.splits import Split
from bnnrun.data.tables.columns import encode, with_new_categories
from bnnrun.data.tables.labels import with_new_labels
from bnnrun.data.tables.notation import Notation
from bnnrun.data.tables.remarks import unlabelled_notes
from bnnrun.data.tables.ties import in_groups, tied
from bnnrun.errors import UsageError
from bnnrun.likelihoods.targets import as_tensor, match_targets, require_classes, with_new_classes

ARRAY_PARTS = ("", "_train", "_val", "_test")


@dataclass(frozen=True)
class Labelled:
    split: Split
    target: Target
    is_test: Tensor  # the examples that the file itself sets apart
    place: Callable[[int, str], str]  # names the cell in a row of the source
    numbers: dict[str, np.ndarray] = field(default_factory=dict)  # of each column that has them, in its own units
    columns_after: Callable[[np.ndarray], list[Column]] | None = None  # with the categories of those rows

    def inputs_after(self, inputs: Inputs, learned: Split) -> Inputs:
        """With the categories and gaps of these rows. The scales stay, since the weights rest on them."""
        if not isinstance(inputs, RowInputs):
            return inputs
        columns = self.columns_after(learned.rows.numpy()) if self.columns_after else []
        categories = [count for column in columns for count in column.feature_categories] or inputs.categories
        gaps = learned.examples().isnan().any(0).nonzero()[:, 0].tolist()
        flagged = sorted({*inputs.flag_missing, *gaps})
        return inputs.model_copy(update={"columns": columns, "categories": categories, "flag_missing": flagged})


def read_labelled(
    source: Path | Given, reader: Reader, target: Target, notes: list[str], may_add: bool = False
) -> Labelled:
    """A class that the run does not know is refused, unless the file `may_add` to them."""
    if isinstance(source, Path) and not source.exists():
        raise UsageError(f"there is no file or folder {source}.")
    if isinstance(source, dict) or (isinstance(source, Path) and source.suffix.lower() in (".npz", ".npy")):
        found = _arrays(Arrays(source), reader, target, may_add)
    elif isinstance(reader.inputs, ImageInputs):
        if not (isinstance(source, Path) and source.is_dir()):
            raise UsageError("this run takes images: give a folder with one folder a class, or an .npz file.")
        found = _images(source, reader, target, notes, may_add)
    else:
        return _table(source, reader, target, notes, may_add)
    if not reader.dataset.has_copies:
        return found
    return replace(found, split=with_repeats(found.split, stored_columns(found.split), notes))


def _table(source: Path | pd.DataFrame, reader: Reader, target: Target, notes: list[str], may_add: bool) -> Labelled:
    inputs, names = reader.table_inputs(), [part.name for part in target.parts]
    file = reader.whole_table(source, names)
    table, notation = file.table, file.notation
    indices = list(map(table.require, names))
    features = encode(table, inputs.columns, notation)
    target = with_new_classes(table, indices[0], target, notation) if may_add else target
    y = match_targets(table, indices, target, notation)
    if len(rows := np.flatnonzero(~np.isnan(y).any(1))) == 0:
        raise UsageError(f"no row of {table.source} has a value of {target.name}. For unlabelled rows, use predict.")
    notes += unlabelled_notes(table, indices, y)
    split = Split(inputs.standardize(features), torch.from_numpy(rows), as_tensor(y[rows], target))
    groups = [name for name in getattr(reader.dataset, "group", ()) if name != "none"]
    if may_add and (absent := [name for name in groups if table.find(name) is None]):
        raise UsageError(f"{table.source} lacks {absent[0]!r}, by which the run keeps a group's rows together.")
    time = getattr(reader.dataset, "time", "none")
    return Labelled(
        tied(split, file, indices, groups, None if time == "none" else time, reader.dataset, notes),
        target,
        torch.zeros(len(rows), dtype=torch.bool),
        lambda row, name: table.place(table.require(name), row),
        {own.name: features[:, inputs.feature_names.index(own.name)] for own in inputs.columns if not own.categories},
        lambda rows: [with_new_categories(table, own, rows, notation) for own in inputs.columns],
    )


def _arrays(arrays: Arrays, reader: Reader, target: Target, may_add: bool) -> Labelled:
    parts = [part for part in ARRAY_PARTS if f"y{part}" in arrays]
    if not parts:
        raise UsageError(f"{arrays.name} has no labels. Save the examples as x and y in an .npz file.")
    given = [arrays.labelled(f"x{part}", f"y{part}") for part in parts]
    if len({(x.shape[1:], y.shape[1]) for x, y in given}) > 1:
        raise UsageError(f"the parts of {arrays.name} differ in shape.")
    x, y = (np.concatenate(own) for own in zip(*given, strict=True))
    (table, indices), notation = as_table(y, f"y{parts[0]}" if len(parts) == 1 else "y"), Notation(list, reader.option)
    target = with_new_classes(table, 0, target, notation) if may_add else target
    if np.isnan(values := match_targets(table, indices, target, notation)).any():
        raise UsageError(f"{table.source}[{int(np.isnan(values).any(1).argmax())}] is missing.")
    raw = torch.cat([block.raw for block in reader.array_blocks(x, f"x{parts[0]}")])
    split = Split.whole(raw, as_tensor(values, target))
    if (groups := arrays.groups(parts)) is not None:
        split = in_groups(split, groups)
    is_test = np.repeat([part == "_test" for part in parts], [len(y) for _, y in given])
    screened = x.shape[1] if x.ndim == 2 and getattr(reader.dataset, "standardize", True) else 0
    numbers = {f"x[{index}]": x[:, index].astype(float) for index in range(screened)}
    return Labelled(split, target, torch.from_numpy(is_test), lambda row, name: f"row {row}, {name}", numbers)


def _images(root: Path, reader: Reader, target: Target, notes: list[str], may_add: bool) -> Labelled:
    classes, folders = require_classes(target, "a folder of images"), part_folders(root)
    by_part = {part: class_folders(folder, notes) for part, folder in folders.items()}
    if may_add:
        classes = with_new_labels(classes, [name for own in by_part.values() for name in own])
    files: list[Path] = []
    parts = [add_files(files, by_part[part], classes, folder, part) for part, folder in folders.items()]
    raw = torch.cat([block.raw for block in reader.image_blocks(files, root)])
    is_test = torch.cat([torch.full((len(part),), part.part == "test") for part in parts])
    split = Split.whole(raw, torch.cat([part.y for part in parts]))
    return Labelled(split, target.model_copy(update={"classes": classes}), is_test, lambda row, name: str(files[row]))
