"""Laplace: a Gaussian on the trained network's last layer, from its curvature (Daxberger et al.; arXiv 2106.14806)."""

from collections.abc import Iterator
from itertools import chain, islice
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from bnnrun.errors import UsageError
from bnnrun.methods.base import Clock, GradientOptions, Problem, noise_of_draws
from bnnrun.methods.sgd import Plain
from bnnrun.nn.noise import of_draw
from bnnrun.options import Positive

MOST_EXAMPLES = 20_000
MOST_SIDE = 5000  # inputs or outputs of the last layer
NUMBERS_AT_ONCE = 2**24
CHECKED_BATCHES, CHECKED_DRAWS, MOST_RAISES = 16, 8, 30
MOST_EXCESS = 3  # times the rise in the training loss that the curvature foretells
NO_HEAD = "method=laplace needs a network whose outputs are those of its last nn.Linear layer."


class Options(GradientOptions):
    prior_precision: Positive | None
    full_up_to: Annotated[int, Field(ge=0, le=MOST_SIDE)]

    def build(self, problem: Problem) -> "Laplace":
        return Laplace(self, problem)


class Laplace(Plain):
    """A draw adds `output_basis` · (`stds` ⊙ ε) · `input_basis`ᵀ to the layer's weights and bias.

    A full matrix is the same with one output, and all the layer's parameters for inputs.
    """

    options: Options
    random_draws = True
    output_basis: Tensor
    input_basis: Tensor
    stds: Tensor

    def __init__(self, options: Options, problem: Problem) -> None:
        super().__init__(options, problem)
        names = [name for name, layer in self.network.named_modules() if isinstance(layer, nn.Linear)]
        self.head_name = names[-1] if names else ""
        if not names or self.head.out_features != self.likelihood.outputs:
            raise UsageError(NO_HEAD)
        outputs, inputs = self._head_weights().shape
        if max(outputs, inputs) > MOST_SIDE:
            raise UsageError(f"method=laplace takes a last layer of at most {MOST_SIDE:,} inputs and outputs.")
        self.is_full = outputs * inputs <= options.full_up_to
        rows, columns = (1, outputs * inputs) if self.is_full else (outputs, inputs)
        for name, shape in {
            "output_basis": (rows, rows),
            "input_basis": (columns, columns),
            "stds": (rows, columns),
        }.items():
            self.register_buffer(name, torch.zeros(shape))

    @property
    def head(self) -> nn.Linear:
        return self.network.get_submodule(self.head_name)  # type: ignore[return-value]

    def begin_step(self, clock: Clock) -> None:
        if clock.step == 0:  # an update starts from a fitted one
            self.stds.zero_()

    @torch.no_grad()
    def after_training(self, batches: Iterator[tuple[Tensor, Tensor]]) -> None:
        self.eval()
        passes = ((*self._pass(x), y) for x, y in batches)
        first = list(islice(passes, CHECKED_BATCHES))
        output_factor, input_factor = self._curvature(chain(first, passes))
        (by_output, output_basis), (by_input, input_basis) = map(torch.linalg.eigh, (output_factor, input_factor))
        curvatures = by_output.clamp(min=0).outer(by_input.clamp(min=0))
        prior = self.options.prior_precision or _likeliest_precision(
            curvatures, self._head_weights().square().sum().item()
        )
        self.output_basis.copy_(output_basis)
        self.input_basis.copy_(input_basis)
        checked = [torch.cat(own) for own in zip(*first, strict=True)]
        for _ in range(MOST_RAISES):
            self.stds.copy_((curvatures + prior).rsqrt())
            expected = (curvatures / (curvatures + prior)).sum().item() / (2 * self.train_size)
            if self.options.prior_precision or self._rise_in_nll(*checked) <= MOST_EXCESS * expected:
                break
            prior *= 2  # where classes separate, the loss is flat at its minimum and steep a little further out

    def draw(self, x: Tensor, index: int) -> Tensor:
        return self.draws(x, range(index, index + 1))[0]

    def draws(self, x: Tensor, indices: range, together: int | None = None) -> Tensor:
        """They share one pass through the body."""
        features, outputs = self._pass(x)
        with torch.autocast(x.device.type, enabled=False):
            return outputs.float() + features.float() @ of_draw(lambda: self._offsets(indices)).mT

    def noiseless(self, x: Tensor) -> Tensor:
        return self.network(x)

    def _rise_in_nll(self, features: Tensor, outputs: Tensor, y: Tensor) -> float:
        """That the draws cause. They come in opposite pairs, which leaves out the slope."""
        changes, nll = features @ self._offsets(range(CHECKED_DRAWS)).mT, self.likelihood.nll
        drawn = (outputs + torch.cat([changes, -changes])).flatten(0, 1)
        return (nll(drawn, y.repeat(2 * CHECKED_DRAWS, 1)) - nll(outputs, y)).item()

    def _offsets(self, indices: range) -> Tensor:
        noise, weights = noise_of_draws(indices, self.stds.shape, self.stds), self._head_weights()
        offsets = self.output_basis @ (self.stds * noise) @ self.input_basis.T
        return offsets.reshape(-1, *weights.shape) * (weights != 0)  # a pruned weight stays 0

    def _head_weights(self) -> Tensor:
        """With the bias as a last column."""
        return self.head.weight if self.head.bias is None else torch.cat([self.head.weight, self.head.bias[:, None]], 1)

    def _pass(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """What enters the last layer, with a 1 for the bias, and what leaves it."""
        seen: list[Tensor] = []
        with self.head.register_forward_hook(lambda layer, given, output: seen.extend([given[0], output])):
            outputs = self.network(x)
        if not seen or seen[-1] is not outputs:
            raise UsageError(NO_HEAD)
        return seen[-2] if self.head.bias is None else F.pad(seen[-2], (0, 1), value=1), outputs

    def _curvature(self, passes: Iterator[tuple[Tensor, Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
        """Two matrices whose Kronecker product is the Gauss-Newton matrix of the whole training set."""
        (outputs, inputs), count = self._head_weights().shape, 0
        of_outputs, of_inputs = (
            torch.zeros_like(own, dtype=torch.float64) for own in (self.output_basis, self.input_basis)
        )
        for batch in passes:
            step = max(NUMBERS_AT_ONCE // (max(outputs, inputs * self.is_full) ** 2), 1)
            for features, logits, encoded in zip(*(own.split(step) for own in batch), strict=True):
                bends = self.likelihood.curvature(logits, encoded)
                if self.is_full:
                    of_inputs += torch.einsum(
                        "nab,nij->aibj", bends, features[:, :, None] * features[:, None]
                    ).reshape_as(of_inputs)
                else:
                    of_outputs += bends.sum(0)
                    of_inputs += features.T @ features
            if (count := count + len(batch[0])) >= MOST_EXAMPLES:
                break
        of_outputs = torch.ones_like(of_outputs) if self.is_full else of_outputs / count
        return of_outputs.cpu(), of_inputs.cpu() * self.train_size / count


def _likeliest_precision(curvatures: Tensor, squared_norm: float) -> float:
    """The marginal likelihood peaks where precision · ‖w‖² is the number of parameters that the data determines."""
    precision = 1.0
    for _ in range(50):
        precision = max((curvatures / (curvatures + precision)).sum().item() / max(squared_norm, 1e-12), 1e-4)
    return precision
