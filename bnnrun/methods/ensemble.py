"""A deep ensemble: M networks from independent starts (Lakshminarayanan, Pritzel, Blundell; arXiv 1612.01474)."""

from collections.abc import Iterable
from functools import partial
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.func import functional_call

from bnnrun.methods.base import GradientMethod, GradientOptions, Loss, Problem
from bnnrun.nn.noise import of_draw


class Options(GradientOptions):
    members: Annotated[int, Field(ge=1, le=1024)]

    def build(self, problem: Problem) -> "Ensemble":
        return Ensemble(self, problem)


class Ensemble(GradientMethod[Options]):
    random_draws = False

    def __init__(self, options: Options, problem: Problem) -> None:
        super().__init__(options, problem)
        self.components = options.members
        self.members = nn.ModuleList(problem.new_network() for _ in range(options.members))

    def forward(self, x: Tensor, y: Tensor, positions: Tensor) -> Loss:
        """The sum gives each member the gradient that it would get alone."""
        objectives, nlls = zip(*(self.likelihood.training_loss(member(x), y) for member in self.members), strict=True)
        return Loss(torch.stack(objectives).sum(), torch.stack(nlls).mean())

    def networks(self) -> Iterable[nn.Module]:
        return self.members

    def draw(self, x: Tensor, index: int) -> Tensor:
        state = self.members[index % self.components].state_dict(keep_vars=True)
        return functional_call(
            self.members[0], {name: of_draw(partial(state.__getitem__, name)) for name in state}, (x,)
        )
