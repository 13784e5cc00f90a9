"""Muon (Jordan et al., 2024): a layer's step is its averaged gradient, made orthogonal.

torch's own takes matrices alone, one at a time, and computes in bf16 even where that is emulated.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, cast

import torch
from torch import Tensor, nn

from bnnrun.arithmetic import has_native_bf16
from bnnrun.nn.optimizers import AdamW, look_ahead

POLYNOMIAL = (3.4445, -4.775, 2.0315)
ITERATIONS = 4
MOMENTUM = 0.9
STEP_SIZE = 0.3  # in rates, of a square layer's entries: about Adam's, so that one rate serves both


class Muon(AdamW):
    """Muon for the `hidden` weights, and AdamW for all other parameters."""

    def __init__(self, groups: Iterable[dict[str, Any]], hidden: Iterable[Tensor], **settings: Any) -> None:
        super().__init__(groups, betas=(MOMENTUM, 0.95), **settings)
        self.hidden = set(hidden)

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            alike = defaultdict(list)
            for weight in group["params"]:
                if weight in self.hidden and weight.grad is not None:
                    alike[weight.shape].append(weight)
            for weights in alike.values():
                self._move(weights, group["lr"], group["weight_decay"])
        super().step()

    def _move(self, weights: list[Tensor], rate: float, decay: float) -> None:
        """Clears the gradients, so that AdamW passes these weights over."""
        for weight in weights:
            if "average" not in self.state[weight]:  # AdamW looks for a step in every state that it loads
                self.state[weight] = {"average": torch.zeros_like(weight), "step": weight.new_zeros(())}
        averages = [self.state[weight]["average"] for weight in weights]
        gradients = [cast(Tensor, weight.grad) for weight in weights]
        look_ahead(gradients, averages, MOMENTUM)
        steps = orthogonal(torch.stack(gradients).flatten(2))
        size = STEP_SIZE * math.sqrt(len(weights[0]))
        for weight, step in zip(weights, steps, strict=True):
            weight.mul_(1 - rate * decay).sub_(step.reshape(weight.shape), alpha=rate * size)
            weight.grad = None


def orthogonal(matrices: Tensor) -> Tensor:
    """With every singular value near 1, by Newton-Schulz iterations."""
    is_tall, (first, third, fifth) = matrices.shape[1] > matrices.shape[2], POLYNOMIAL
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    x = (x.mT if is_tall else x).to(torch.bfloat16 if has_native_bf16(x.device) else x.dtype)
    for _ in range(ITERATIONS):
        square = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(square, square, square, beta=third, alpha=fifth), x, beta=first)
    return (x.mT if is_tall else x).to(matrices.dtype)


def hidden_weights(network: nn.Module) -> list[Tensor]:
    """Of its Linear and convolution layers but the last, whose outputs differ in scale."""
    layers = [module for module in network.modules() if isinstance(module, nn.Linear | nn.modules.conv._ConvNd)]
    return [layer.weight for layer in layers[:-1]]
