"""Examples held as tensors: the rows that train, those that each fold holds out, and the test rows."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from bnnrun.data.schema import Schema

CLOCK_CORRELATION = 0.95
PER_ROW = ("rows", "y", "unit", "groups", "time", "judge", "stage")


@dataclass(frozen=True)
class Split:
    """The `rows` of `source`, which splits share and which may be mapped from disk. `y` is rows × targets."""

    source: Tensor
    rows: Tensor
    y: Tensor
    part: str = "train"  # which of the user's files the rows are from: train, val or test
    unit: Tensor | None = None  # rows of one unit are not independent: one group's, or copies of each other
    grouped: bool = False  # whether units are groups, and not only copies
    groups: Tensor | None = None  # a hash of each group column's cell, the same in every file; 0 for a gap
    time: Tensor | None = None
    judge: Tensor | None = None  # of test rows whose groups were trained on: the copy that never saw each
    stage: Tensor | None = None  # in a stream, the task that each row belongs to
    shuffles: Tensor | None = None  # for each stage, the order in which the network gets the input's numbers

    @classmethod
    def whole(cls, x: Tensor, y: Tensor | None = None, part: str = "train") -> "Split":
        return cls(x, torch.arange(len(x)), torch.zeros(len(x), 1) if y is None else y.reshape(len(x), -1), part)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def units(self) -> Tensor:
        return self.rows if self.unit is None else self.unit

    def examples(self, index: Tensor | slice = slice(None)) -> Tensor:
        """As they are stored: before one-hot codes are made, or pixels are normalised."""
        return self.source.index_select(0, self.rows[index])

    def select(self, index: Tensor | slice) -> "Split":
        return replace(self, **{name: own[index] for name in PER_ROW if (own := getattr(self, name)) is not None})

    def by_stage(self, stages: int) -> list["Split"]:
        return [self] if self.stage is None else [self.select(self.stage == stage) for stage in range(stages)]

    def permuted(self, x: Tensor, index: slice) -> Tensor:
        """`x`, the network's inputs for the examples at `index`, as their stages of a stream present them."""
        if self.stage is None or self.shuffles is None:
            return x
        return x.flatten(1).gather(1, self.shuffles[self.stage[index]].to(x.device)).view(x.shape)

    def sample(self, limit: int | None, seed: int = 0) -> "Split":
        """At most `limit` examples, in their own order."""
        if limit is None or limit >= len(self):
            return self
        return self.select(torch.from_numpy(np.sort(np.random.RandomState(seed).permutation(len(self))[:limit])))

    def rises_with_time(self, points: Tensor) -> Tensor:
        """For each column of `points`, which has a row for each example: whether it is a clock, such as the year."""
        if self.time is None:
            return torch.zeros(points.shape[1], dtype=torch.bool)
        time, order = self.time.sort(stable=True)
        points = points[order].double()
        never_falls = (points.diff(dim=0) >= 0).all(0) & (points[-1] > points[0])
        correlation = F.cosine_similarity(points - points.mean(0), (time - time.mean())[:, None], dim=0)
        return never_falls | (correlation > CLOCK_CORRELATION)

    def resident_on(self, device: torch.device) -> "Split":
        """On the device if it takes under a quarter of the memory there; otherwise batches are copied over."""
        if device.type != "cuda" or self.source.nbytes > torch.cuda.mem_get_info(device)[1] / 4:
            return self
        moved: dict[str, Any] = {name: own.to(device) for name, own in vars(self).items() if isinstance(own, Tensor)}
        return replace(self, **moved)


def joined(splits: list[Split]) -> Split:
    """Of splits that share a source."""
    first = splits[0]
    present = [name for name in PER_ROW if getattr(first, name) is not None]
    whole: dict[str, Any] = {name: torch.cat([getattr(split, name) for split in splits]) for name in present}
    return replace(first, **whole)


class Fold(NamedTuple):
    """One copy of the network learns from `train`, and is stopped and calibrated on `held`."""

    train: Split
    held: Split | None


@dataclass(frozen=True)
class Splits:
    train: Split  # every row that some copy learns from
    folds: tuple[Fold, ...]
    test: Split | None

    @property
    def held(self) -> list[Split]:
        return [fold.held for fold in self.folds if fold.held is not None]

    @property
    def every_split(self) -> list[Split]:
        return [self.train, *self.held, *([] if self.test is None else [self.test])]

    @property
    def split_fingerprint(self) -> str:
        return fingerprint(*(split.rows for split in self.every_split))

    def map(self, change: Callable[[Split], Split]) -> Self:
        folds = tuple(Fold(change(train), None if held is None else change(held)) for train, held in self.folds)
        test = None if self.test is None else change(self.test)
        return replace(self, train=change(self.train), folds=folds, test=test)


@dataclass(frozen=True)
class Data(Splits):
    schema: Schema
    fingerprint: str  # of the data before it was split, so that it does not depend on dataset.seed
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()  # why the figures may flatter
    settled: dict[str, Any] = field(default_factory=dict)  # what the dataset's `auto` options came to
    stages: int = 1
    absent: int = 0  # rows that the model has learned or held out before, and that are not among these


def fingerprint(*tensors: Tensor) -> str:
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(np.ascontiguousarray(tensor.numpy()).data)
    return digest.hexdigest()


def files_fingerprint(digests: Iterable[bytes], labels: str = "") -> str:
    return hashlib.sha256(labels.encode() + b"".join(digests)).hexdigest()
