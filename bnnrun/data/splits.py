"""Examples held as tensors, and their division into training, validation and test rows."""

import hashlib
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from bnnrun.data.schema import RowInputs, Schema


@dataclass(frozen=True)
class Split:
    """The `rows` of `source`, which splits share and which may be mapped from disk. `y` has one entry a row."""

    source: Tensor
    rows: Tensor
    y: Tensor

    @classmethod
    def whole(cls, x: Tensor, y: Tensor | None = None) -> "Split":
        return cls(x, torch.arange(len(x)), torch.zeros(len(x)) if y is None else y)

    def __len__(self) -> int:
        return len(self.rows)

    def raw(self, index: Tensor | slice = slice(None)) -> Tensor:
        return self.source.index_select(0, self.rows[index])

    def select(self, index: Tensor | slice) -> "Split":
        return replace(self, rows=self.rows[index], y=self.y[index])

    def sample(self, limit: int | None, seed: int = 0) -> "Split":
        """At most `limit` examples, in their own order."""
        if limit is None or limit >= len(self):
            return self
        return self.select(torch.from_numpy(np.sort(np.random.RandomState(seed).permutation(len(self))[:limit])))

    def resident_on(self, device: torch.device) -> "Split":
        """On the device if it takes under a quarter of the memory there; otherwise batches are copied over."""
        if device.type != "cuda" or self.source.nbytes > torch.cuda.mem_get_info(device)[1] / 4:
            return self
        return replace(self, source=self.source.to(device), rows=self.rows.to(device), y=self.y.to(device))


@dataclass(frozen=True)
class Data:
    train: Split
    val: Split | None
    test: Split
    schema: Schema
    fingerprint: str  # of the data before it was split, so that it does not depend on dataset.seed
    notes: tuple[str, ...] = ()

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
