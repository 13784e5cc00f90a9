"""What every dataset gives, and the options that all of them have."""

import os
from abc import abstractmethod
from pathlib import Path
from typing import Annotated, Literal

import platformdirs
from pydantic import Field

from bnnrun.data.fitting import fit_images, fit_target
from bnnrun.data.schema import Schema
from bnnrun.data.splits import Data, Split, hold_out
from bnnrun.data.streams import as_stream
from bnnrun.errors import UsageError
from bnnrun.options import FilePath, Fraction, Positive, Section, Seed

Splits = tuple[Split, Split | None, Split]


class DatasetOptions(Section):
    kind: str  # the file in data/sources that loads it
    name: Annotated[str, Field(pattern=r"^[\w-]+$")]  # also a folder's name
    root: FilePath | None
    seed: Seed
    val_fraction: Fraction
    limit: Annotated[int, Field(ge=2)] | None
    stream: Literal["permuted", "split"] | None
    tasks: Annotated[int, Field(ge=2, le=100)]

    def load(self, schema: Schema | None = None) -> Data:
        data = self.read(schema)
        return data if self.stream is None else as_stream(data, self.stream, self.tasks, self.seed)

    @abstractmethod
    def read(self, schema: Schema | None) -> Data:
        """The splits, preprocessed by a run's stored `schema` or else by one fitted on the training rows."""

    @property
    def augments(self) -> bool:
        return False

    def probes(self, schema: Schema) -> dict[str, Split]:
        """Out-of-distribution inputs that this dataset brings with it, by name."""
        return {}

    def data_folder(self) -> Path:
        return Path(self.root or os.environ.get("BNNRUN_DATA") or platformdirs.user_cache_dir("bnnrun")).expanduser()

    def divide(self, pool: Split, test: Split | float, val: Split | None = None) -> Splits:
        """Take from `pool` the splits that were not given: `test` may be a share. Then apply `limit`."""
        if not isinstance(test, Split):
            pool, test = hold_out(pool, min(max(round(test * len(pool)), 1), len(pool)), self.seed)
        if val is None and self.val_fraction > 0:
            pool, val = hold_out(pool, min(max(round(self.val_fraction * len(pool)), 1), len(pool)), self.seed)
        if len(pool) < 2:
            raise UsageError(f"{len(pool)} examples are left for training. Use more data, or hold out less of it.")
        val = None if val is None else val.sample(self.limit, self.seed)
        return pool.sample(self.limit, self.seed), val, test.sample(self.limit, self.seed)


class ImageDatasetOptions(DatasetOptions):
    augment: bool
    mean: list[float] | None
    std: list[Positive] | None

    @property
    def augments(self) -> bool:
        return self.augment

    def fit_schema(self, train: Split, classes: list[str]) -> Schema:
        return Schema(inputs=fit_images(train, self.mean, self.std), target=fit_target(train, classes))
