"""The layers of an implicit BNN: y = W(x ⊙ z) + b·z_b (Trinh, Kaski, Heinonen; arXiv 2010.13498)."""

import math
import warnings
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bnnrun.nn.surgery import rebuild_as, replace_layers

# These scale each feature and have no weight matrix for z to act through.
NORMALIZATIONS = (nn.modules.batchnorm._NormBase, nn.LayerNorm, nn.GroupNorm, nn.RMSNorm)


class StoLayer(nn.Module):
    """Holds the K-component posterior of one layer's z. With a bias, the last column is z_b."""

    weight: Tensor
    bias: Tensor | None

    def add_posterior(self, inputs: int, components: int, prior_std: float, spread: float) -> None:
        shape = (components, inputs + (self.bias is not None))
        std = torch.normal(0.05, 0.02, shape).abs().clamp(min=1e-6)
        self.z_mean = nn.Parameter(torch.normal(1.0, spread, shape).to(self.weight))
        self.z_rho = nn.Parameter(std.expm1().log().to(self.weight))
        self.prior_std = prior_std
        self.given_z: Tensor | None = None
        self.next_component = 0

    def z_for(self, x: Tensor) -> Tensor:
        """One z a row: the one that ImplicitNetwork drew for all layers at once, or else a draw of its own."""
        if self.given_z is not None:
            if len(self.given_z) != len(x):
                raise ValueError("iBNN needs the batch to be the first dimension of every Linear and Conv2d input")
            return self.given_z
        component = (torch.arange(len(x), device=x.device) + self.next_component) % len(self.z_mean)
        self.next_component = (self.next_component + len(x)) % len(self.z_mean)
        return _draw(self.z_mean, self.z_rho, component)


class StoLinear(StoLayer, nn.Linear):  # type: ignore[misc]
    """nn.Linear with multiplicative input noise. Rows go to the components in turn, across calls."""

    def __init__(
        self, *args: Any, components: int = 4, prior_std: float = 0.3, spread: float = 0.5, **kwargs: Any
    ) -> None:
        nn.Linear.__init__(self, *args, **kwargs)
        self.add_posterior(self.in_features, components, prior_std, spread)

    def forward(self, x: Tensor) -> Tensor:
        z = self.z_for(x).to(x.dtype)
        if x.dim() > 2:
            z = z.reshape(len(x), *[1] * (x.dim() - 2), -1)
        if self.bias is None:
            return F.linear(x * z, self.weight)
        z_input, z_bias = z.split([self.in_features, 1], dim=-1)
        return F.linear(x * z_input, self.weight).addcmul_(z_bias, self.bias)


class StoConv2d(StoLayer, nn.Conv2d):
    """nn.Conv2d with multiplicative noise on each input channel. Rows go to the components in turn, across calls."""

    def __init__(
        self, *args: Any, components: int = 4, prior_std: float = 0.3, spread: float = 0.5, **kwargs: Any
    ) -> None:
        nn.Conv2d.__init__(self, *args, **kwargs)
        self.add_posterior(self.in_channels, components, prior_std, spread)

    def forward(self, x: Tensor) -> Tensor:
        z = self.z_for(x).to(x.dtype)[:, :, None, None]
        if self.bias is None:
            return self._conv_forward(x * z, self.weight, None)
        z_input, z_bias = z.split([self.in_channels, 1], dim=1)
        return self._conv_forward(x * z_input, self.weight, None).add_(z_bias * self.bias[:, None, None])


class ImplicitNetwork(nn.Module):
    """A network whose Linear and Conv2d layers were made stochastic in place. Their noise is drawn in one go."""

    def __init__(self, network: nn.Module, components: int, prior_std: float, spread: float) -> None:
        super().__init__()
        kinds: dict[type, type[StoLayer]] = {nn.Linear: StoLinear, nn.Conv2d: StoConv2d}

        def convert(layer: nn.Module) -> nn.Module:
            if type(layer) not in kinds:
                return layer
            return rebuild_as(kinds[type(layer)], layer, components=components, prior_std=prior_std, spread=spread)

        self.network = replace_layers(network, convert)
        self.layers = _sto_layers(self.network)
        if not self.layers:
            raise ValueError("iBNN needs a network with at least one nn.Linear or nn.Conv2d layer")
        for module in self.network.modules():
            if isinstance(module, nn.TransformerEncoderLayer):
                # Its fused path for evaluation bypasses its Linear layers, and any hook switches that path off.
                module.register_forward_pre_hook(_do_nothing)
        self.components = components
        self.widths = [layer.z_mean.shape[1] for layer in self.layers]
        self.next_component = 0

    def uncovered(self) -> list[str]:
        """The layers that have weights and get no noise."""
        return [
            f"{name or 'the network itself'} ({type(module).__name__})"
            for name, module in self.network.named_modules()
            if list(module.parameters(recurse=False)) and not isinstance(module, (StoLayer, *NORMALIZATIONS))
        ]

    def draw_z(self, component: Tensor, noise: Tensor | None = None) -> Tensor:
        """All layers' z side by side, one row for each entry of `component`."""
        return _draw(*_posterior(self.layers), component, noise)

    def forward(self, x: Tensor, z: Tensor | None = None) -> Tensor:
        if z is None:
            z = self.draw_z((torch.arange(len(x), device=x.device) + self.next_component) % self.components)
            self.next_component = (self.next_component + len(x)) % self.components
        for layer, part in zip(self.layers, z.split(self.widths, dim=1), strict=True):
            layer.given_z = part
        try:
            return self.network(x)
        finally:
            for layer in self.layers:
                layer.given_z = None

    def kl(self) -> Tensor:
        return _kl(self.layers)


def to_implicit(
    network: nn.Module, components: int = 4, prior_std: float = 0.3, spread: float = 0.5
) -> ImplicitNetwork:
    """Convert `network` in place, keeping its weights. Warns of layers that stay deterministic."""
    converted = ImplicitNetwork(network, components, prior_std, spread)
    if uncovered := converted.uncovered():
        warnings.warn(f"these layers get no noise: {', '.join(uncovered)}", stacklevel=2)
    return converted


def implicit_kl(network: nn.Module) -> Tensor:
    """The KL of the components' average from the prior, summed over every stochastic layer in `network`."""
    return _kl(_sto_layers(network))


def parameter_groups(network: nn.Module, variational_lr: float) -> list[dict[str, Any]]:
    """Optimizer groups: the weights, then the posterior with its own rate and no weight decay."""
    posterior = [parameter for layer in _sto_layers(network) for parameter in (layer.z_mean, layer.z_rho)]
    known = set(posterior)
    weights = [parameter for parameter in network.parameters() if parameter not in known]
    return [{"params": weights}, {"params": posterior, "lr": variational_lr, "weight_decay": 0.0}]


def _do_nothing(module: nn.Module, arguments: Any) -> None:
    pass


def _sto_layers(network: nn.Module) -> list[StoLayer]:
    return [module for module in network.modules() if isinstance(module, StoLayer)]


def _posterior(layers: Iterable[StoLayer]) -> tuple[Tensor, Tensor]:
    means, rhos = zip(*[(layer.z_mean, layer.z_rho) for layer in layers], strict=True)
    return torch.cat(means, dim=1), torch.cat(rhos, dim=1)


def _draw(mean: Tensor, rho: Tensor, component: Tensor, noise: Tensor | None = None) -> Tensor:
    # index_select, unlike plain indexing, sums its gradient in a fixed order on a CPU.
    std = F.softplus(rho).index_select(0, component)
    return torch.addcmul(mean.index_select(0, component), std, torch.randn_like(std) if noise is None else noise)


def _kl(layers: list[StoLayer]) -> Tensor:
    terms = []
    for prior_std in sorted({layer.prior_std for layer in layers}):
        mean, rho = _posterior([layer for layer in layers if layer.prior_std == prior_std])
        variance = F.softplus(rho).square().sum(0) / len(mean) ** 2
        distance = (variance + (mean.mean(0) - 1).square()) / prior_std**2
        terms.append(0.5 * (distance - variance.log() + (2 * math.log(prior_std) - 1)).sum())
    return sum(terms[1:], terms[0])
