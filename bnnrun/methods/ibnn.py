"""Implicit BNN: loss = mean NLL + β·KL / N (Trinh, Kaski, Heinonen; arXiv 2010.13498)."""

from typing import Annotated, Any, Literal

import torch
from pydantic import Field
from torch import Tensor

from bnnrun.errors import UsageError
from bnnrun.methods.base import GradientOptions, Loss, Problem, VariationalMethod, noise_of_draws
from bnnrun.nn.implicit import KINDS, ImplicitNetwork, parameter_groups, uncovered
from bnnrun.nn.noise import of_draw
from bnnrun.options import NonNegative, Positive


class Options(GradientOptions):
    components: Annotated[int, Field(ge=1, le=1024)]
    samples: Annotated[int, Field(ge=1, le=1024)]
    prior_std: Positive
    spread: NonNegative
    entropy: NonNegative
    layers: list[Literal["Linear", "Conv1d", "Conv2d", "Conv3d"]]
    variational_lr_per_component: Positive

    def build(self, problem: Problem) -> "ImplicitBNN":
        return ImplicitBNN(self, problem)


class ImplicitBNN(VariationalMethod[Options]):
    def __init__(self, options: Options, problem: Problem) -> None:
        super().__init__(options, problem)
        self.components = options.components
        network, kinds = problem.new_network(), [kind for kind in KINDS if kind.__name__ in options.layers]
        try:
            self.posterior = ImplicitNetwork(network, options.components, options.prior_std, options.spread, kinds)
        except ValueError as error:
            raise UsageError(f"{error}. method=bgd covers any layer.") from None

    def parameter_groups(self) -> list[dict[str, Any]]:
        return parameter_groups(self.posterior, self.options.variational_lr_per_component * self.components)

    def forward(self, x: Tensor, y: Tensor, positions: Tensor) -> Loss:
        x = self.posterior.embed(x)
        if (samples := self.options.samples) > 1:
            x, y = _repeat_rows(x, samples), y.repeat_interleave(samples, dim=0)
            positions = (positions[:, None] * samples + torch.arange(samples, device=x.device)).flatten()
        outputs = self.posterior(x, self.posterior.draw_in_turn(positions % self.components))
        penalty = self.posterior.kl()
        if self.options.entropy:
            penalty = penalty - self.options.entropy * self.posterior.entropy()
        return self.penalized(self.likelihood.training_loss(outputs, y), penalty)

    def noiseless(self, x: Tensor) -> Tensor:
        return self.posterior(self.posterior.embed(x), self.posterior.mean_z())

    def draw(self, x: Tensor, index: int) -> Tensor:
        return self.draws(x, range(index, index + 1))[0]

    def draws(self, x: Tensor, indices: range, together: int | None = None) -> Tensor:
        """Draws share a pass, so that a small batch still fills the device."""
        x, z = self.posterior.embed(x), of_draw(lambda: self._z(indices))
        return torch.cat([self._pass(x, own) for own in z.split(together or len(z))])

    def _z(self, indices: range) -> Tensor:
        component = torch.arange(indices.start, indices.stop, device=self.beta.device) % self.components
        return self.posterior.draw_z(component, noise_of_draws(indices, [sum(self.posterior.widths)], self.beta))

    def _pass(self, x: Tensor, z: Tensor) -> Tensor:
        if len(z) == 1:
            return self.posterior(x, z)[None]
        outputs = self.posterior(_repeat_rows(x, len(z)), z.repeat(len(x), 1))
        return outputs.unflatten(0, (len(x), len(z))).transpose(0, 1)

    def diagnostics(self, optimizer: Any, steps: int) -> dict[str, float]:
        return {"kl": self.posterior.kl().item()}

    def uncovered(self) -> list[str]:
        return uncovered(self.posterior.network)


def _repeat_rows(x: Tensor, times: int) -> Tensor:
    """repeat_interleave that keeps images channels-last."""
    return x.movedim(1, -1).repeat_interleave(times, dim=0).movedim(-1, 1)
