"""Examples held as tensors, and their division into training, validation and test rows."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from bnnrun.data.schema import RowInputs, Schema
from bnnrun.errors import UsageError


@dataclass(frozen=True)
class Split:
    """The `rows` of `source`, which splits share and which may be mapped from disk. `y` has one entry a row."""

    source: Tensor
    rows: Tensor
    y: Tensor
    task: Tensor | None = None  # of each row, in a stream
    shuffles: Tensor | None = None  # for each task, the order in which the network gets the input's numbers

    @classmethod
    def whole(cls, x: Tensor, y: Tensor | None = None) -> "Split":
        return cls(x, torch.arange(len(x)), torch.zeros(len(x)) if y is None else y)

    def __len__(self) -> int:
        return len(self.rows)

    def raw(self, index: Tensor | slice = slice(None)) -> Tensor:
        return self.source.index_select(0, self.rows[index])

    def select(self, index: Tensor | slice) -> "Split":
        return replace(
            self, rows=self.rows[index], y=self.y[index], task=None if self.task is None else self.task[index]
        )

    def by_task(self, tasks: int) -> list["Split"]:
        return [self] if self.task is None else [self.select(self.task == task) for task in range(tasks)]

    def arranged(self, x: Tensor, index: slice) -> Tensor:
        """`x`, the network's inputs for the examples at `index`, as their tasks present them."""
        if self.task is None or self.shuffles is None:
            return x
        return x.flatten(1).gather(1, self.shuffles[self.task[index]].to(x.device)).view(x.shape)

    def sample(self, limit: int | None, seed: int = 0) -> "Split":
        """At most `limit` examples, in their own order."""
        if limit is None or limit >= len(self):
            return self
        return self.select(torch.from_numpy(np.sort(np.random.RandomState(seed).permutation(len(self))[:limit])))

    def resident_on(self, device: torch.device) -> "Split":
        """On the device if it takes under a quarter of the memory there; otherwise batches are copied over."""
        if device.type != "cuda" or self.source.nbytes > torch.cuda.mem_get_info(device)[1] / 4:
            return self
        return replace(self, **{name: value.to(device) for name, value in vars(self).items() if value is not None})


@dataclass(frozen=True)
class Data:
    train: Split
    val: Split | None
    test: Split
    schema: Schema
    fingerprint: str  # of the data before it was split, so that it does not depend on dataset.seed
    notes: tuple[str, ...] = ()
    tasks: int = 1

    @property
    def split_fingerprint(self) -> str:
        splits = [split for split in (self.train, self.val, self.test) if split is not None]
        return fingerprint(*(split.rows for split in splits))

    def standardized(self) -> "Data":
        """The same splits of rows, moved from the data's own units into the schema's."""
        inputs = self.schema.inputs
        assert isinstance(inputs, RowInputs)
        sources = {id(split.source): split.source for split in (self.train, self.val, self.test) if split is not None}
        moved = {key: inputs.standardize(source.numpy()) for key, source in sources.items()}

        def move(split: Split) -> Split:
            return replace(split, source=moved[id(split.source)])

        val = None if self.val is None else move(self.val)
        return replace(self, train=move(self.train), val=val, test=move(self.test))


def fingerprint(*tensors: Tensor) -> str:
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(np.ascontiguousarray(tensor.numpy()).data)
    return digest.hexdigest()


def file_fingerprint(paths: Iterable[Path], labels: str = "") -> str:
    digest = hashlib.sha256(labels.encode())
    for path in paths:
        try:
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        except OSError as error:
            raise UsageError(f"cannot read {path}: {error.strerror}.") from None
    return digest.hexdigest()


def hold_out(split: Split, count: int, seed: int) -> tuple[Split, Split]:
    """The rest, and `count` held-out examples. Classes keep their shares, and each leaves an example in the rest.

    RandomState's stream is frozen, so a run finds the same split under any later numpy.
    """
    random = np.random.RandomState(seed)
    order = random.permutation(len(split))
    if not split.y.is_floating_point():
        labels = split.y.numpy()[order]
        by_class = np.argsort(labels, kind="stable")
        sizes = np.bincount(labels)
        rank = np.arange(len(labels)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        position = np.where(rank == 0, 0, (rank + random.random_sample(len(rank))) / np.repeat(sizes, sizes))
        order = order[by_class][np.argsort(position, kind="stable")]
    rest, held = np.split(order, [len(order) - count])
    return split.select(torch.from_numpy(np.sort(rest))), split.select(torch.from_numpy(np.sort(held)))
