"""A user's own table: delimited text, JSON lines, a workbook or Parquet."""

import os
from dataclasses import replace
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from pydantic import BeforeValidator

from bnnrun.data.fitting import fit_rows
from bnnrun.data.limits import MOST_INPUTS
from bnnrun.data.schema import Column, Inputs, RowInputs, Target
from bnnrun.data.sources.base import Encoded, Examples, OwnDataOptions
from bnnrun.data.splits import Split, Splits, files_fingerprint
from bnnrun.data.tables import structure
from bnnrun.data.tables.cells import Spelling
from bnnrun.data.tables.columns import encode, fit_column
from bnnrun.data.tables.files import parquet_files, read_blocks
from bnnrun.data.tables.layout import Reading
from bnnrun.data.tables.notation import Notation
from bnnrun.data.tables.remarks import File, column_notes, idle_gap_words, overlap_warnings, unlabelled_notes
from bnnrun.data.tables.table import joined, of_frame
from bnnrun.data.tables.target_names import listed_names, one_spelling, target_columns
from bnnrun.data.tables.ties import tied
from bnnrun.data.tables.totals import without_totals
from bnnrun.data.wild import Screen
from bnnrun.errors import UsageError, some
from bnnrun.files import file_digest
from bnnrun.likelihoods.targets import Task, as_tensor, describe_target, match_targets, read_targets
from bnnrun.options import FilePath, Text


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


Names = Annotated[list[Text], BeforeValidator(_listed)]


class Options(OwnDataOptions):
    target: Text  # one column, or several as a,b
    val_path: FilePath | None
    test_path: FilePath | None
    task: Task
    group: Names  # or [auto], [none]
    time: Text  # or auto, none
    drop: Names
    categorical: Names
    numeric: Names
    missing: Names
    sheet: Text | None
    totals: Literal["auto", "keep"]
    wild: Literal["auto", "keep"]
    encoding: str | None
    decimal: Literal["point", "comma"] | None
    date_order: Literal["dmy", "mdy"] | None

    def read(self, target: Target | None) -> Examples:
        notes: list[str] = []
        files = {"train": (main := self._read(self.path, {}, notes))}
        indices, targets = target_columns(main.table, self.target), {}
        if target is None:
            are_labels = not set(indices).isdisjoint(map(main.table.find, self.categorical))
            targets["train"], target = read_targets(
                main.table, indices, self.task, main.notation, self.case, are_labels
            )
        else:
            targets["train"] = match_targets(main.table, indices, target, main.notation)
        for part, path in (("val", self.val_path), ("test", self.test_path)):
            if path:
                files[part] = file = self._read(path, main.notation.shown, notes)
                targets[part] = match_targets(
                    file.table, target_columns(file.table, self.target), target, file.notation
                )
        notes += [describe_target(target)]
        parts, places = {}, {part: target_columns(file.table, self.target) for part, file in files.items()}
        for part, y in targets.items():
            notes += unlabelled_notes(files[part].table, places[part], y)
            if len(rows := np.flatnonzero(~np.isnan(y).any(1))) == 0:
                which = "every" if target.several else "the"
                raise UsageError(f"no row of {files[part].table.source} has a value in {which} target column.")
            # The features come later, once the training rows have said how to read them.
            parts[part] = Split(torch.empty(0), torch.from_numpy(rows), as_tensor(y[rows], target), part)
        groups, time = self._structure(main, parts["train"].rows.numpy(), notes)
        parts = {part: tied(own, files[part], places[part], groups, time, self, notes) for part, own in parts.items()}
        warnings = list(overlap_warnings(parts, files, groups))
        digests = [digest for path in self.paths.values() for digest in _digests(path)]
        content = files_fingerprint(digests or [pd.util.hash_pandas_object(self._given, index=False).to_numpy().data])
        settled: dict[str, Any] = {"group": groups or ["none"], "time": time or "none"}
        if target.several:  # in one spelling, so that runs on the same targets compare
            settled["target"] = one_spelling([part.name for part in target.several])
        encoder = partial(self._encode, files, groups, notes, warnings)
        return Examples(parts, target, content, encoder, notes, settled, warnings)

    def _read(self, path: str | None, usual: dict[str, str], notes: list[str]) -> File:
        sheet = self.sheet if path == self.path else None
        reading = Reading(
            [self.target, *listed_names(self.target)],
            "dataset.",
            notes.append,
            self.encoding,
            sheet,
            likely_sheet=self.sheet,
        )
        table = of_frame(self._given) if path is None else joined(list(read_blocks(Path(path), reading)))
        notation = Notation(lambda: [table], "dataset.", self.decimal, self.date_order, self.missing, usual)
        if self.totals == "auto":
            table = without_totals(table, notation, notes.append)
        return File(table, notation)

    def _structure(self, file: File, rows: np.ndarray, notes: list[str]) -> tuple[list[str], str | None]:
        """The names of the group columns, and of the time column."""
        table, targets = file.table, set(target_columns(file.table, self.target))
        inputs = {*targets, *map(table.require, self.categorical)}
        if self.time == "auto":
            time = structure.find_time(table, rows, inputs, file.notation)
        else:
            time = None if self.time == "none" else table.require(self.time)
        if self.group == ["auto"]:
            inputs |= {*map(table.require, self.numeric), *([] if time is None else [time])}
            groups, crossing = structure.find_groups(table, rows, inputs, file.notation)
        else:
            groups, crossing = [] if self.group == ["none"] else list(map(table.require, self.group)), []
        if targets & {*groups, time}:
            raise UsageError(f"the target {self.target!r} cannot also be dataset.group or dataset.time.")
        names = [name.strip() for name in table.header]
        if groups:
            count = structure.group_numbers(table, groups, rows, file.notation).max() + 1
            notes.append(
                f"Groups: {some(names[index] for index in groups)} ({count:,}). Held-out rows are of groups that were "
                "not learned (dataset.group=none or =COLUMN overrules this)"
            )
        else:
            notes.append("Groups: none (dataset.group=COLUMN keeps a patient's or customer's rows together)")
        if crossing:
            notes.append(f"Not taken as a group, though it repeats too: {some(names[index] for index in crossing)}")
        if time is None:
            notes.append("Time: none (dataset.time=COLUMN tests on the latest rows)")
        else:
            tested = ", and the latest rows are tested on" if self.test_fraction and not self.test_path else ""
            notes.append(f"Time: {names[time]}. Splits follow it{tested} (dataset.time=none or =COLUMN overrules this)")
        return [names[index] for index in groups], None if time is None else names[time]

    def _encode(
        self,
        files: dict[str, File],
        groups: list[str],
        notes: list[str],
        warnings: list[str],
        splits: Splits,
        inputs: Inputs | None,
    ) -> Encoded:
        assert inputs is None or isinstance(inputs, RowInputs)
        shown = files["train"].notation.shown
        readings = {} if inputs else self._fit_columns(files["train"], groups, splits.train)
        columns = inputs.columns if inputs else [own for own in readings.values() if isinstance(own, Column)]
        features = {part: encode(file.table, columns, file.notation) for part, file in files.items()}
        warnings += idle_gap_words(files, self.missing)
        starts = accumulate((len(column.feature_categories) for column in columns), initial=0)
        numbers = {
            column.name: {part: values[:, start] for part, values in features.items()}
            for column, start in zip(columns, starts, strict=False)
            if not column.categories
        }
        notes += ["Columns:", *column_notes(files["train"], readings, numbers)]
        if self.wild == "auto":

            def place(part: str, row: int, name: str) -> str:
                return files[part].table.place(files[part].table.require(name), row)

            main = files["train"].table
            targets = [main.header[index] for index in target_columns(main, self.target)]
            splits = Screen(place, notes, warnings, takes_gap_words=True)(splits, targets, numbers)
        for file in files.values():  # the text takes more memory than anything that follows
            file.table.columns.clear()
        pa.default_memory_pool().release_unused()
        if inputs is None:
            train = replace(splits.train, source=torch.from_numpy(features["train"]))
            inputs = fit_rows(train, [count for column in columns for count in column.feature_categories])
            if inputs.shape[0] > MOST_INPUTS:
                raise UsageError(f"the columns give over {MOST_INPUTS:,} inputs, which is the limit. Use dataset.drop.")
            inputs = inputs.model_copy(update={"columns": columns, "notation": shown})
            if squashed := [inputs.feature_names[feature] for feature in inputs.knees]:
                notes.append(f"Scaled by the bulk of their values, with far ones drawn in: {some(squashed, 20)}")
        return Encoded(inputs, {part: inputs.standardize(values) for part, values in features.items()}, splits)

    def _fit_columns(self, file: File, groups: list[str], train: Split) -> dict[int, Column | str]:
        """For each column but the targets, how it is read or why it is left out."""
        table, targets = file.table, target_columns(file.table, self.target)
        left_out = {table.require(name): "dataset.drop" for name in self.drop}
        left_out |= {table.require(name): "it names the groups" for name in groups}
        forced: dict[int, Spelling] = {table.require(name): "text" for name in self.categorical}
        forced |= {table.require(name): "number" for name in self.numeric}
        readings = {
            index: left_out.get(index)
            or fit_column(table, index, train.rows.numpy(), file.notation, forced.get(index), self.case)
            for index in range(len(table.header))
            if index not in targets
        }
        if not any(isinstance(own, Column) for own in readings.values()):
            reasons = (line.strip() for line in column_notes(file, readings, {}))
            raise UsageError(f"{table.source} has no column to learn from. {some(reasons)}")
        return readings


def _digests(path: Path) -> list[bytes]:
    """In a folder of Parquet files, the subfolders' names hold columns too."""
    if not path.is_dir():
        return [file_digest(path)]
    return [os.fsencode(file.parent.relative_to(path)) + file_digest(file) for file in parquet_files(path)]
