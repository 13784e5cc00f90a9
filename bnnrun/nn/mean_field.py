"""A Gaussian N(μ, σ²) on every parameter of a network, with θ = μ + σε inside the autograd graph."""

import math
from collections import Counter
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.func import functional_call

from bnnrun.nn.gaussian_layers import GaussianLayer, LocalConv2d, LocalLinear, WeightsLinear
from bnnrun.nn.noise import of_draw
from bnnrun.nn.surgery import (
    Loan,
    batch_norms,
    has_own_forward,
    lend_again_in_backward,
    lending,
    switch_off_fused_paths,
)

Estimator = Literal["weights", "local"]
LAYERS: dict[str, dict[type, type[GaussianLayer]]] = {
    "weights": {nn.Linear: WeightsLinear},
    "local": {nn.Linear: LocalLinear, nn.Conv2d: LocalConv2d},
}


class MeanField(nn.Module):
    """Wraps a network, in place. Its parameters become the means, and each call draws afresh.

    `weights` draws θ itself. `local` gives every example its own noise in Linear and Conv2d layers, which
    estimates the same gradients with less variance; other layers draw θ. In evaluation mode both draw θ.
    With `log_scale` the trained parameter is log σ, which suits a gradient optimizer; BGD needs σ itself.
    """

    def __init__(
        self, network: nn.Module, sigma0: float = 0.05, estimator: Estimator = "local", log_scale: bool = False
    ) -> None:
        super().__init__()
        if estimator not in LAYERS:
            raise ValueError(f"estimator must be 'weights' or 'local', not {estimator!r}")
        kinds = LAYERS[estimator]
        owners = Counter(
            id(parameter) for module in network.modules() for parameter in module.parameters(recurse=False)
        )
        for layer in network.modules():
            own = dict(layer.named_parameters(recurse=False))
            # A weight shared between two layers must be drawn once for both, and a computed one has no σ of its own.
            is_plain = "weight" in own and own.keys() <= {"weight", "bias"}
            if type(layer) in kinds and is_plain and all(p.requires_grad and owners[id(p)] == 1 for p in own.values()):
                layer.__class__ = kinds[type(layer)]
        switch_off_fused_paths(network)
        self.network, self.log_scale, self.may_recompute = network, log_scale, has_own_forward(network)
        self.names = [name for name, mean in network.named_parameters() if mean.requires_grad]
        paths = [name.rpartition(".") for name in self.names]
        self.places = [(network.get_submodule(owner), leaf) for owner, _, leaf in paths]
        start = math.log(sigma0) if log_scale else sigma0
        self.scales = nn.ParameterList(torch.full_like(mean, start) for mean in self.means)
        self.batching = [module for module in self.network.modules() if isinstance(module, WeightsLinear)]
        uses = [module for _, module in self.network.named_modules(remove_duplicate=False)]
        if isinstance(first := _opening_layer(self.network), WeightsLinear) and uses.count(first) == 1:
            first.opens = True

    @property
    def means(self) -> list[Any]:
        """Looked up each time, since loading a state may put other tensors in their places."""
        return [owner._parameters[leaf] for owner, leaf in self.places]

    def sigmas(self) -> list[Tensor]:
        scales: Any = self.scales._parameters.values()  # going through a ParameterList is slow for a small step
        return [scale.exp() if self.log_scale else scale for scale in scales]

    def mean_sigma(self) -> float:
        return sum(sigma.sum().item() for sigma in self.sigmas()) / sum(mean.numel() for mean in self.means)

    def pairs(self) -> list[tuple[nn.Parameter, nn.Parameter]]:
        """Each mean with its scale parameter: what the BGD optimizer takes."""
        return list(zip(self.means, self.scales, strict=True))

    def can_batch_draws(self) -> bool:
        """Whether several draws may share a pass: every parameter is in a Linear, and no layer mixes rows."""
        return not batch_norms(self.network) and all(
            isinstance(owner, LocalLinear | WeightsLinear) for owner, _ in self.places
        )

    def portable_draw(self, x: Tensor) -> Tensor:
        """One draw of θ whose noise is made on the CPU, so that a seed names the same network on every device."""
        parts = zip(self.names, self.means, self.sigmas(), strict=True)
        drawn = {name: of_draw(partial(_portable, mean, sigma)) for name, mean, sigma in parts}
        return functional_call(self.network, drawn, (x,))

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """The network's own outputs for its own arguments, under one draw."""
        return self._pass(args, kwargs, [])

    def several(self, x: Tensor, copies: int, paired: bool) -> Tensor:
        """The outputs of `copies` draws, one batch after another. `paired` uses each ε twice, as ε and −ε."""
        if copies == 1:
            return self._pass((x,), {}, [])
        if not self.training:
            raise ValueError("in evaluation mode a pass takes one draw")
        if not any(layer.opens for layer in self.batching):
            x = x.repeat(copies, *[1] * (x.dim() - 1))
        settings = {"copies": copies, "paired": paired and copies % 2 == 0}
        return self._pass((x,), {}, [(vars(layer), *item) for layer in self.batching for item in settings.items()])

    def _pass(self, args: tuple[Any, ...], kwargs: dict[str, Any], loans: list[Loan]) -> Any:
        drawn = {}
        for name, (owner, leaf), mean, sigma in zip(self.names, self.places, self.means, self.sigmas(), strict=True):
            if self.training and isinstance(owner, GaussianLayer):
                # Straight into the instance: nn.Module would register σ as a second parameter.
                loans.append((vars(owner), f"{leaf}_sigma", sigma))
            else:
                drawn[name] = torch.addcmul(mean, sigma, mean.new_empty(mean.shape).normal_())
        with lending(loans):
            outputs = functional_call(self.network, drawn, args, kwargs) if drawn else self.network(*args, **kwargs)
        if self.may_recompute and torch.is_grad_enabled():
            of_mean = {
                id(mean): drawn[name] for name, mean in zip(self.names, self.means, strict=True) if name in drawn
            }
            places = [
                (module._parameters, *item) for module in self.network.modules() for item in module._parameters.items()
            ]
            lend_again_in_backward(
                outputs, loans + [(own, key, of_mean[id(mean)]) for own, key, mean in places if id(mean) in of_mean]
            )
        return outputs


def _portable(mean: Tensor, sigma: Tensor) -> Tensor:
    return torch.addcmul(mean, sigma, torch.empty(mean.shape, dtype=mean.dtype).normal_().to(mean.device))


def _opening_layer(network: nn.Module) -> nn.Module:
    """The layer through which alone the input enters, as far as the structure shows it."""
    while type(network) is nn.Sequential:
        network = next((layer for layer in network if not isinstance(layer, nn.Flatten)), nn.Identity())
    return network
