"""A user's own table: CSV, TSV, xlsx or Parquet."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import pyarrow as pa
import torch
from pydantic import BeforeValidator

from bnnrun.data.fitting import fit_rows, fit_target
from bnnrun.data.limits import MOST_INPUTS
from bnnrun.data.schema import Column, RowInputs, Schema
from bnnrun.data.sources.base import DatasetOptions
from bnnrun.data.splits import Data, Split, file_fingerprint
from bnnrun.data.tables.columns import describe, encode, fit_column
from bnnrun.data.tables.files import read_blocks
from bnnrun.data.tables.notation import GAP_WORDS, Notation
from bnnrun.data.tables.table import Table, fold, joined
from bnnrun.data.tables.target import Task, match_target, read_target
from bnnrun.errors import UsageError, some
from bnnrun.options import FilePath, Share, Text


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


Names = Annotated[list[Text], BeforeValidator(_listed)]


class Options(DatasetOptions):
    path: FilePath
    target: Text
    test_path: FilePath | None
    test_fraction: Share
    task: Task
    drop: Names
    categorical: Names
    numeric: Names
    missing: Names
    encoding: str | None
    decimal: Literal["point", "comma"] | None
    date_order: Literal["dmy", "mdy"] | None

    def read(self, schema: Schema | None) -> Data:
        table, notation = self._read(self.path)
        target = table.require(self.target)
        labels = read_target(table, target, self.task, notation)
        pool, unlabelled = _labelled(labels.y, labels.classes), int(np.isnan(labels.y).sum())
        if self.test_path is None:
            train, val, test = self.divide(pool, self.test_fraction)
        else:
            test_table, test_notation = self._read(self.test_path)
            test_notation.usual = notation.shown
            test_y = match_target(test_table, test_table.require(self.target), labels.classes, test_notation)
            train, val, test = self.divide(pool, _labelled(test_y, labels.classes))
            unlabelled += int(np.isnan(test_y).sum())

        notes = [_describe_target(table.header[target].strip(), labels.classes), f"Rows without a target: {unlabelled}"]
        if schema is None:
            columns = self._fit_columns(table, target, train.rows.numpy(), notation, notes)
        else:
            assert isinstance(schema.inputs, RowInputs)
            columns = schema.inputs.columns
        features = torch.from_numpy(encode(table, columns, notation))
        target_name = table.header[target].strip()
        del table
        pa.default_memory_pool().release_unused()
        test_features = (
            features if self.test_path is None else torch.from_numpy(encode(test_table, columns, test_notation))
        )
        train, test = replace(train, source=features), replace(test, source=test_features)
        if schema is None:
            inputs = fit_rows(train, [count for column in columns for count in column.feature_categories])
            if inputs.shape[0] > MOST_INPUTS:
                raise UsageError(f"the columns give over {MOST_INPUTS:,} inputs, which is the limit. Use dataset.drop.")
            inputs = inputs.model_copy(update={"columns": columns, "notation": notation.shown})
            schema = Schema(inputs=inputs, target=fit_target(train, labels.classes, target_name))
        content = file_fingerprint(Path(path) for path in (self.path, self.test_path) if path)
        val = None if val is None else replace(val, source=features)
        return Data(train, val, test, schema, content, tuple(notes)).standardized()

    def _read(self, path: str) -> tuple[Table, Notation]:
        table = joined(list(read_blocks(Path(path), [self.target], self.encoding, "dataset.")))
        return table, Notation("dataset.", self.decimal, self.date_order, self.missing)

    def _fit_columns(
        self, table: Table, target: int, train: np.ndarray, notation: Notation, notes: list[str]
    ) -> list[Column]:
        dropped = set(map(table.require, self.drop))
        forced = {table.require(name): "text" for name in self.categorical}
        forced |= {table.require(name): "number" for name in self.numeric}
        columns = []
        for index, name in enumerate(table.header):
            if index == target:
                continue
            fitted = (
                "dataset.drop" if index in dropped else fit_column(table, index, train, notation, forced.get(index))
            )
            if isinstance(fitted, Column):
                columns.append(fitted)
            reading = describe(fitted) if isinstance(fitted, Column) else f"left out ({fitted})"
            notes.append(f"  {name.strip() or f'column {index + 1}'}: {reading}")
        if not columns:
            raise UsageError(f"{table.source} has no column to learn from. {some(map(str.strip, notes[2:]))}")
        return columns


def _labelled(y: np.ndarray, classes: list[str] | None) -> Split:
    """The rows that have a target. Their features come later, once the training rows have said how to read them."""
    rows = np.flatnonzero(~np.isnan(y))
    if len(rows) == 0:
        raise UsageError("no row has a value in the target column.")
    known = torch.from_numpy(y[rows])
    return Split(torch.empty(0), torch.from_numpy(rows), known if classes is None else known.long())


def _describe_target(name: str, classes: list[str] | None) -> str:
    if classes is None:
        return f"Target {name}: a number (dataset.task=classification makes it classes)"
    doubtful = [label for label in classes if fold(label) in GAP_WORDS]
    hint = f"; if {doubtful[0]} marks a gap, add dataset.missing={doubtful[0]}" if doubtful else ""
    if all(label.isdecimal() for label in classes):
        hint = "; dataset.task=regression makes it a number"
    return f"Target {name}: {len(classes)} classes ({some(classes)}){hint}"
