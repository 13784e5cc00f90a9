"""Setting the least important weights to zero, over the whole network at once and with no retraining."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from bnnrun.nn.mean_field import MeanField

SPARSITIES = (0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.97, 0.98, 0.99)
MAGNITUDE, SIGNAL_TO_NOISE = "magnitude", "signal_to_noise"


class Pruner:
    """Weight matrices and kernels are pruned. Biases, normalisation layers and iBNN's noise are left."""

    def __init__(self, method: nn.Module) -> None:
        self.weights = [
            p for name, p in method.named_parameters() if p.dim() > 1 and "weight" in name.rpartition(".")[2]
        ]
        posteriors = [module for module in method.modules() if isinstance(module, MeanField)]
        self.scales: dict[Tensor, Tensor] = {mean: scale for own in posteriors for mean, scale in own.pairs()}
        self.log_scale = any(posterior.log_scale for posterior in posteriors)
        if posteriors:
            self.weights = [weight for weight in self.weights if weight in self.scales]

    @property
    def criteria(self) -> list[str]:
        return [SIGNAL_TO_NOISE, MAGNITUDE] if self.scales else [MAGNITUDE]

    def each(self, criterion: str, sparsities: Sequence[float] = SPARSITIES) -> Iterator[float]:
        """Yields each of the rising `sparsities` with the network pruned that far, and restores it at the end."""
        changed = [*self.weights, *self.scales.values()]
        originals = [tensor.detach().clone() for tensor in changed]
        order = torch.cat([self._importance(weight, criterion).flatten() for weight in self.weights]).argsort(
            stable=True
        )
        try:
            for sparsity in sparsities:
                pruned = torch.zeros_like(order, dtype=torch.bool).index_fill_(
                    0, order[: round(sparsity * len(order))], True
                )
                for weight, mask in zip(self.weights, pruned.split([w.numel() for w in self.weights]), strict=True):
                    weight.data.masked_fill_(mask.view(weight.shape), 0)
                    if self.scales:  # a weight that is gone makes no noise either
                        self.scales[weight].data.masked_fill_(
                            mask.view(weight.shape), -math.inf if self.log_scale else 0
                        )
                yield sparsity
        finally:
            for tensor, original in zip(changed, originals, strict=True):
                tensor.data.copy_(original)

    def _importance(self, weight: Tensor, criterion: str) -> Tensor:
        if criterion == MAGNITUDE:
            return weight.detach().abs()
        scale = self.scales[weight].detach()
        return weight.detach().abs() / (scale.exp() if self.log_scale else scale)
