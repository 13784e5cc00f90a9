"""A running average of the weights, which has less of the last steps' noise than they have."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

EARLY_SHARE = 0.25  # of the steps so far, at most, so that the random start is soon forgotten


class Average:
    def __init__(self, method: nn.Module, steps: float | None, saved: list[Tensor] | None = None) -> None:
        """Over about the last `steps`. With None it does nothing."""
        self.weights: list[Tensor] = list(method.parameters()) if steps else []
        self.steps = max(steps or 1, 1)
        starts = zip(saved or self.weights, self.weights, strict=True)
        self.values = [start.detach().to(weight.device, copy=True) for start, weight in starts]

    @torch.no_grad()
    def update(self, step: int) -> None:
        if self.weights:
            torch._foreach_lerp_(self.values, self.weights, 1 / min(1 + EARLY_SHARE * step, self.steps))

    @torch.no_grad()
    def swap(self) -> None:
        for index, weight in enumerate(self.weights):
            own = weight.clone()
            weight.copy_(self.values[index])
            self.values[index] = own

    @contextmanager
    def in_place(self) -> Iterator[None]:
        self.swap()
        try:
            yield
        finally:
            self.swap()
