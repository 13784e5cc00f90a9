"""This process's place among the ranks of a run. With one rank, every exchange is the identity."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from bnnrun.errors import UsageError

T = TypeVar("T")


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    count: int = 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def share(self, size: int) -> slice:
        """This rank's part of `size` things. The parts are in order and never overlap; some may be empty."""
        return slice(size * self.rank // self.count, size * (self.rank + 1) // self.count)

    def sum(self, tensor: Tensor) -> Tensor:
        if self.count > 1:
            dist.all_reduce(tensor)
        return tensor

    def any(self, *flags: bool) -> list[bool]:
        """For each flag, whether any rank raised it. This goes through the host and never waits for a GPU."""
        if self.count == 1:
            return list(flags)
        return self.sum(torch.tensor(flags, dtype=torch.int32)).bool().tolist()

    def gather(self, value: T) -> list[T]:
        if self.count == 1:
            return [value]
        values: list[Any] = [None] * self.count
        dist.all_gather_object(values, value)
        return values

    def from_leader(self, work: Callable[[], T]) -> T:
        """Do `work` on rank 0 alone; every rank gets its result, or its refusal."""
        if self.count == 1:
            return work()
        box: list[Any] = [None]
        if self.leads:
            try:
                box = [work()]
            except UsageError as refusal:
                box = [refusal]
        dist.broadcast_object_list(box)
        if isinstance(box[0], UsageError):
            raise box[0]
        return box[0]


ALONE = Ranks()
