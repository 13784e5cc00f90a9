"""A Gaussian N(μ, σ²) on every parameter of a network, with θ = μ + σε inside the autograd graph."""

import math
from typing import Literal

import torch
from torch import Tensor, nn
from torch.func import functional_call

from bnnrun.nn.gaussian_layers import GaussianLayer, LocalConv2d, LocalLinear, WeightsLinear
from bnnrun.nn.surgery import rebuild_as, replace_layers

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
        owners = [id(parameter) for module in network.modules() for parameter in module.parameters(recurse=False)]

        def convert(layer: nn.Module) -> nn.Module:
            # A weight shared between two layers must be drawn once for both.
            own = all(p.requires_grad and owners.count(id(p)) == 1 for p in layer.parameters(recurse=False))
            return rebuild_as(kinds[type(layer)], layer) if type(layer) in kinds and own else layer

        self.network = replace_layers(network, convert)
        self.log_scale = log_scale
        trained = {name: mean for name, mean in self.network.named_parameters() if mean.requires_grad}
        self.names, self.means = list(trained), list(trained.values())
        start = math.log(sigma0) if log_scale else sigma0
        self.scales = nn.ParameterList(torch.full_like(mean, start) for mean in self.means)
        self.scale_list = list(self.scales)  # going through a ParameterList is slow for a small network's step
        paths = [name.rpartition(".") for name in self.names]
        self.places = [(self.network.get_submodule(owner), f"{leaf}_sigma") for owner, _, leaf in paths]
        self.batching = [module for module in self.network.modules() if isinstance(module, WeightsLinear)]
        uses = [module for _, module in self.network.named_modules(remove_duplicate=False)]
        if isinstance(first := _opening_layer(self.network), WeightsLinear) and uses.count(first) == 1:
            first.opens = True

    def sigmas(self) -> list[Tensor]:
        return [scale.exp() if self.log_scale else scale for scale in self.scale_list]

    def mean_sigma(self) -> float:
        return sum(sigma.sum().item() for sigma in self.sigmas()) / sum(mean.numel() for mean in self.means)

    def pairs(self) -> list[tuple[nn.Parameter, nn.Parameter]]:
        """Each mean with its scale parameter: what the BGD optimizer takes."""
        return list(zip(self.means, self.scales, strict=True))

    def can_batch_draws(self) -> bool:
        """Whether several draws may share a pass: every parameter is in a Linear, and no layer mixes rows."""
        mixes_rows = any(isinstance(module, nn.modules.batchnorm._BatchNorm) for module in self.network.modules())
        return not mixes_rows and all(isinstance(owner, LocalLinear | WeightsLinear) for owner, _ in self.places)

    def portable_draw(self, x: Tensor) -> Tensor:
        """One draw of θ whose noise is made on the CPU, so that a seed names the same network on every device."""
        drawn = {
            name: torch.addcmul(mean, sigma, torch.empty(mean.shape, dtype=mean.dtype).normal_().to(mean.device))
            for name, mean, sigma in zip(self.names, self.means, self.sigmas(), strict=True)
        }
        return functional_call(self.network, drawn, (x,))

    def forward(self, x: Tensor, copies: int = 1, paired: bool = False) -> Tensor:
        """The outputs of `copies` draws, one batch after another. `paired` uses each ε twice, as ε and −ε."""
        drawn, lent = {}, []
        for name, (owner, slot), mean, sigma in zip(self.names, self.places, self.means, self.sigmas(), strict=True):
            if self.training and isinstance(owner, GaussianLayer):
                # Straight into the instance: nn.Module would register σ as a second parameter.
                vars(owner)[slot] = sigma
                lent.append((owner, slot))
            else:
                drawn[name] = torch.addcmul(mean, sigma, mean.new_empty(mean.shape).normal_())
        for layer in self.batching:
            vars(layer).update(copies=copies, paired=paired and copies % 2 == 0)
        try:
            if copies > 1 and drawn:
                raise ValueError("this network takes one draw a pass")
            if copies > 1 and not any(layer.opens for layer in self.batching):
                x = x.repeat(copies, *[1] * (x.dim() - 1))
            return functional_call(self.network, drawn, (x,)) if drawn else self.network(x)
        finally:
            for owner, slot in lent:
                vars(owner)[slot] = None


def _opening_layer(network: nn.Module) -> nn.Module:
    """The layer through which alone the input enters, as far as the structure shows it."""
    while type(network) is nn.Sequential:
        network = next((layer for layer in network if not isinstance(layer, nn.Flatten)), nn.Identity())
    return network
