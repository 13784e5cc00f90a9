"""A deep ensemble: M networks from independent starts (Lakshminarayanan, Pritzel, Blundell; arXiv 1612.01474)."""

from functools import cached_property
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from bnnrun.methods.base import GradientMethod, GradientOptions, Loss, Problem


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
        losses = torch.stack([self.likelihood.nll(member(x), y) for member in self.members])
        return Loss(losses.sum(), losses.mean())

    @cached_property
    def clipped_together(self) -> list[list[nn.Parameter]]:
        return [list(member.parameters()) for member in self.members]

    def draw(self, x: Tensor, index: int) -> Tensor:
        return self.members[index % self.components](x)
