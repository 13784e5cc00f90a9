"""SWAG: a Gaussian over the weights that the last half of training visits (Maddox et al.; arXiv 1902.02476)."""

import math
from collections.abc import Iterator
from itertools import islice
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor
from torch.func import functional_call
from torch.optim import Optimizer

from bnnrun.methods.base import Clock, GradientOptions, Problem, rate_factor, seed_draw
from bnnrun.methods.sgd import Plain
from bnnrun.nn.noise import of_draw
from bnnrun.nn.surgery import batch_norms, lending

START = 0.5  # of the run
MEASURED_BATCHES = 20


class Options(GradientOptions):
    flat_rate: Annotated[float, Field(gt=0, le=1)]
    snapshots: Annotated[int, Field(ge=2, le=1_000_000)]
    rank: Annotated[int, Field(ge=2, le=1000)]
    members: Annotated[int, Field(ge=1, le=1024)]

    def build(self, problem: Problem) -> "Swag":
        return Swag(self, problem)


class Swag(Plain):
    """BatchNorm's statistics are measured for each draw, so a network that has them gets a fixed set of `members`."""

    options: Options
    keeps_last_epoch = True
    mean: Tensor
    squares: Tensor  # of the deviations, summed
    deviations: Tensor
    count: Tensor
    is_fitted: Tensor
    statistics: Tensor

    def __init__(self, options: Options, problem: Problem) -> None:
        super().__init__(options, problem)
        self.weights = {name: own for name, own in self.network.named_parameters() if own.requires_grad}
        self.tracked = {name: own.numel() for name, own in self.network.named_buffers() if ".running_" in f".{name}"}
        self.tracked = self.tracked if batch_norms(self.network) else {}
        self.random_draws, self.components = not self.tracked, options.members if self.tracked else 1
        size = sum(own.numel() for own in self.weights.values())
        shapes = {"mean": (size,), "squares": (size,), "deviations": (options.rank, size), "count": ()}
        shapes |= {"is_fitted": (), "statistics": (self.components, sum(self.tracked.values()))}
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape))

    def begin_step(self, clock: Clock) -> None:
        if clock.step == 0:  # an update starts from a fitted one
            for own in self.buffers(recurse=False):
                own.zero_()

    def rate(self, progress: float) -> float:
        flat = self.options.flat_rate
        return self.options.lr * (flat + (1 - flat) * rate_factor(min(progress / START, 1), self.options.schedule))

    @torch.no_grad()
    def update(self, optimizer: Optimizer, clock: Clock) -> None:
        super().update(optimizer, clock)
        # The counts live in the optimizer's settings, where they are saved and need no read from the device.
        kept, due = optimizer.param_groups[0], (clock.progress - START) / (1 - START) * self.options.snapshots
        if due >= kept.get("next_snapshot", 0):
            kept["next_snapshot"], kept["snapshots"] = math.floor(due) + 1, (count := kept.get("snapshots", 0) + 1)
            now = torch.cat([own.flatten() for own in self.weights.values()])
            step = now - self.mean
            self.mean.add_(step, alpha=1 / count)
            self.squares.addcmul_(step, torch.sub(now, self.mean, out=self.deviations[(count - 1) % self.options.rank]))
            self.count.fill_(count)

    @torch.no_grad()
    def after_training(self, batches: Iterator[tuple[Tensor, Tensor]]) -> None:
        for weight, mean in zip(self.weights.values(), self._apart(self.mean), strict=True):
            weight.copy_(mean if self.count else weight)
        self.is_fitted.fill_(1)
        if self.tracked:
            inputs = [x for x, _ in islice(batches, MEASURED_BATCHES)]
            for member in range(self.components):
                seed_draw(member)
                self.statistics[member] = self._measured(self._drawn_weights(), inputs)
            self._measured({}, inputs)  # those of the mean stay in the network

    def draw(self, x: Tensor, index: int) -> Tensor:
        if not self.is_fitted_now:
            return self.network(x)
        if self.tracked:
            seed_draw(index % self.components)
        drawn = self._drawn_weights()
        statistics = of_draw(lambda: self.statistics[index % self.components]) if self.tracked else None
        if statistics is not None:
            drawn |= zip(self.tracked, statistics.split(list(self.tracked.values())), strict=True)
        return functional_call(self.network, drawn, (x,))

    def noiseless(self, x: Tensor) -> Tensor:
        return self.network(x)

    @property
    def is_fitted_now(self) -> bool:
        return torch.compiler.is_exporting() or bool(self.is_fitted)

    def _drawn_weights(self) -> dict[str, Tensor]:
        """With half of the diagonal covariance and half of the low-rank one. A pruned weight stays 0."""

        def flat() -> Tensor:
            count = max(int(self.count), 1)
            own, shared = (torch.randn(size).to(self.mean.device) for size in (len(self.mean), self.options.rank))
            low_rank = shared @ self.deviations / math.sqrt(max(min(count, self.options.rank) - 1, 1))
            offsets = (own * (self.squares / count).clamp(min=0).sqrt() + low_rank) / math.sqrt(2)
            centre = torch.cat([weight.flatten() for weight in self.weights.values()])
            return centre + offsets * (centre != 0)

        with torch.autocast(self.mean.device.type, enabled=False):
            return dict(zip(self.weights, self._apart(of_draw(flat)), strict=True))

    def _apart(self, flat: Tensor) -> list[Tensor]:
        parts = flat.split([weight.numel() for weight in self.weights.values()])
        return [part.view(weight.shape) for part, weight in zip(parts, self.weights.values(), strict=True)]

    def _measured(self, weights: dict[str, Tensor], inputs: list[Tensor]) -> Tensor:
        norms = batch_norms(self.network.eval())
        for count, x in enumerate(inputs, 1):
            settings = {"training": True, "momentum": 1 / count}
            with lending([(vars(own), key, value) for own in norms for key, value in settings.items()]):
                functional_call(self.network, weights, (x,))
        return torch.cat([self.network.get_buffer(name) for name in self.tracked])
