"""A reservoir of a stream's past examples. Like the batches, it follows from the seed and the step alone."""

import torch
from torch import Tensor

from bnnrun.devices import stream_seed


def replayed_rows(size: int, batch_size: int) -> int:
    """How many join each batch."""
    return min(size, -(-batch_size // 4))


class Reservoir:
    """Each example has a random rank, and of those seen so far the lowest are kept: every one has the same chance."""

    def __init__(self, size: int, examples: int, seed: int) -> None:
        self.size, self.seed, self.generator = size, seed, torch.Generator()
        self.ranks = torch.randperm(examples, generator=self.generator.manual_seed(stream_seed(seed, "reservoir")))
        self.kept = self.ranks[:0]

    def restart(self, seen: Tensor) -> None:
        self.kept = seen[:0]
        self.add(seen)

    def add(self, examples: Tensor) -> None:
        both = torch.cat([self.kept, examples])
        self.kept = both[self.ranks[both].topk(min(self.size, len(both)), largest=False).indices]

    def sample(self, count: int, step: int) -> Tensor:
        self.generator.manual_seed(stream_seed(self.seed, "replay", index=step))
        return self.kept[torch.randperm(len(self.kept), generator=self.generator)[:count]]
