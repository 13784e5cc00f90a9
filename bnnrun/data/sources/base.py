"""The three steps from a dataset to training data: read it, split it, and fit the schema on its training rows."""

import os
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self, TypeAlias

import numpy as np
import pandas as pd
import platformdirs
from pydantic import Field
from torch import Tensor

from bnnrun.data.dependence import leak_warnings
from bnnrun.data.division import Division
from bnnrun.data.fitting import fit_images
from bnnrun.data.schema import Inputs, Schema, Target
from bnnrun.data.splits import Data, Split, Splits
from bnnrun.data.streams import as_stream
from bnnrun.data.tables.labels import Case
from bnnrun.errors import UsageError
from bnnrun.likelihoods.auto import fit_target
from bnnrun.options import FilePath, Fraction, Positive, Section, Seed

PATH_KEYS = ("path", "val_path", "test_path")
MOST_CROSS_FITTED_ROWS = 30_000
MOST_CROSS_FITTED_IMAGES = 5_000
NOT_KEPT = "this run's rows came from Python, and were not kept. Name others with --data."
Given: TypeAlias = pd.DataFrame | dict[str, np.ndarray]
Augment = bool | Literal["light"]


class Encoded(NamedTuple):
    inputs: Inputs
    sources: dict[str, Tensor]  # under each part's name, what its rows point into
    splits: Splits | None = None  # if rows were left out


@dataclass(frozen=True)
class Examples:
    """What was read. `encode` takes the splits and a run's stored inputs, or None to fit them on the training rows."""

    parts: dict[str, Split]  # `train`, and `val` and `test` where the dataset has its own
    target: Target
    fingerprint: str
    encode: Callable[[Splits, Inputs | None], Encoded]
    notes: list[str] = field(default_factory=list)
    settled: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    most_cross_fitted: int = MOST_CROSS_FITTED_ROWS


class DatasetOptions(Section):
    kind: str  # the file in data/sources that loads it
    name: Annotated[str, Field(pattern=r"^[\w-]+$")]  # also a folder's name
    root: FilePath | None
    seed: Seed
    val_fraction: Fraction | None
    limit: Annotated[int, Field(ge=2)] | None
    stream: Literal["permuted", "split"] | None
    tasks: Annotated[int, Field(ge=2, le=100)]

    def load(self, folds: int | None = 1, schema: Schema | None = None) -> Data:
        """`folds=None` follows the data. Preprocessing is by a run's stored `schema`, or else is fitted."""
        examples = self.read(schema.target if schema else None)
        folds = 1 if folds is None and self.stream else folds
        division = Division(self.tested, self.val_fraction, folds, examples.most_cross_fitted, self.limit, self.seed)
        splits = division.divide(examples.parts)
        inputs, sources, kept = examples.encode(splits, schema.inputs if schema else None)
        splits = kept or splits
        schema = schema or Schema(inputs=inputs, target=self.fit_target(examples.target, splits.train))
        data = Data(
            **vars(splits.map(lambda split: replace(split, source=sources[split.part]))),
            schema=schema,
            fingerprint=examples.fingerprint,
            notes=tuple(examples.notes),
            warnings=tuple(examples.warnings),
            settled=examples.settled,
        )
        return data if self.stream is None else as_stream(data, self.stream, self.tasks, self.seed)

    def for_side(self, side: Callable[[], int | None]) -> Self:
        """For a model that was made for images of that side. Asking may take a download."""
        return self

    @abstractmethod
    def read(self, target: Target | None) -> Examples:
        """`target` is a run's stored reading of the labels, which then holds."""

    def fit_target(self, target: Target, train: Split) -> Target:
        return fit_target(target, train.y)

    @property
    def tested(self) -> float:
        """The share that is held out for testing where the dataset has no test part."""
        return 0.2

    @property
    def augments(self) -> Augment:
        return False

    @property
    def has_copies(self) -> bool:
        """Whether equal rows are copies of each other."""
        return getattr(self, "repeats", "auto") == "auto"

    @property
    def paths(self) -> dict[str, Path]:
        """The user's own files and folders, under their keys."""
        return {key: Path(path) for key in PATH_KEYS if (path := getattr(self, key, None))}

    def probes(self, schema: Schema) -> dict[str, Split]:
        """Out-of-distribution inputs that this dataset brings with it, by name."""
        return {}

    def data_folder(self) -> Path:
        return Path(self.root or os.environ.get("BNNRUN_DATA") or platformdirs.user_cache_dir("bnnrun")).expanduser()


class OwnRows(Section):
    """In a file, or else held in memory for as long as Python trains on them."""

    path: FilePath | None
    _given: Given | None = None

    def holding(self, given: Given | None) -> Self:
        copy = self.model_copy()
        copy._given = given
        return copy


class OwnDataOptions(OwnRows, DatasetOptions):
    test_fraction: Fraction
    repeats: Literal["auto", "none"]
    case: Case

    @property
    def tested(self) -> float:
        return self.test_fraction

    def load(self, folds: int | None = 1, schema: Schema | None = None) -> Data:
        if self.path is None and self._given is None:
            if schema is None:
                raise UsageError("dataset.path needs a value: add dataset.path=...")
            raise UsageError(NOT_KEPT)
        if self.val_fraction and folds not in (None, 1):
            raise UsageError(f"dataset.val_fraction asks for one split, and trainer.folds={folds} for folds. Keep one.")
        data = super().load(folds, schema)
        return replace(data, warnings=(*data.warnings, *leak_warnings(data)))


class ImageDatasetOptions(DatasetOptions):
    augment: Augment
    mean: list[float] | None
    std: list[Positive] | None

    @property
    def augments(self) -> Augment:
        return self.augment

    def in_memory(self, parts: dict[str, Split], classes: list[str], fingerprint: str) -> Examples:
        """For labelled images whose pixels, from 0 to 255, are already in the parts."""

        def encode(splits: Splits, inputs: Inputs | None) -> Encoded:
            sources = {name: part.source for name, part in parts.items()}
            return Encoded(inputs or fit_images(splits.train, self.mean, self.std), sources)

        target = Target(classes=classes, label_type="whole" if all(map(str.isdecimal, classes)) else "text")
        return Examples(parts, target, fingerprint, encode, most_cross_fitted=MOST_CROSS_FITTED_IMAGES)
