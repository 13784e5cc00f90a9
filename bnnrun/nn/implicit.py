"""Making a network an implicit BNN, and its KL term."""

import math
import warnings
from collections.abc import Collection, Iterable
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bnnrun.nn.columns import ColumnEmbedding
from bnnrun.nn.implicit_layers import Dealer, StoConv1d, StoConv2d, StoConv3d, StoLayer, StoLinear, Z, draw
from bnnrun.nn.noise import normal_noise
from bnnrun.nn.surgery import has_own_forward, lend_again_in_backward, lending, switch_off_fused_paths

KINDS: dict[type, type[StoLayer]] = {
    nn.Linear: StoLinear,
    nn.Conv1d: StoConv1d,
    nn.Conv2d: StoConv2d,
    nn.Conv3d: StoConv3d,
}
# These scale each feature and have no weight matrix for z to act through.
NORMALIZATIONS = (nn.modules.batchnorm._NormBase, nn.LayerNorm, nn.GroupNorm, nn.RMSNorm)
FEWEST_DRAWN_APART = 50_000  # numbers; with fewer, one operation for all layers is quicker
Network = TypeVar("Network", bound=nn.Module)


class ImplicitNetwork(nn.Module):
    """For the trainer: the noise of all layers is drawn in one go, and given with the input."""

    def __init__(
        self, network: nn.Module, components: int, prior_std: float, spread: float, kinds: Collection[type] = KINDS
    ) -> None:
        super().__init__()
        self.network, self.embedding = network, None
        if type(network) is nn.Sequential and isinstance(next(iter(network), None), ColumnEmbedding):
            self.embedding, self.network = network[0], network[1:]
        self.layers = _convert(network, components, prior_std, spread, kinds)
        self.widths = [width for layer in self.layers for width in layer.widths]
        self.may_recompute = has_own_forward(network)

    def embed(self, x: Tensor) -> Tensor:
        """What comes before `forward`. It has no noise, so all draws share it."""
        return x if self.embedding is None else self.embedding(x)

    def draw_z(self, component: Tensor, noise: Tensor | None = None) -> Tensor:
        """All layers' z side by side, one row for each entry of `component`."""
        return draw(*_posterior(self.layers), component, noise)

    def draw_in_turn(self, component: Tensor) -> list[Tensor]:
        """The parts of each layer's z, for rows that go to the components in turn."""
        rows, count = len(component), len(self.layers[0].z_mean)
        if rows % count or rows * sum(self.widths) < FEWEST_DRAWN_APART or not component.is_cpu:
            return list(self.draw_z(component).split(self.widths, dim=1))
        # Broadcasting saves gathering a row of the posterior for each example, and scattering its gradient.
        mean, rho = (part.index_select(0, component[:count]) for part in _posterior(self.layers))
        parts = zip(mean.split(self.widths, dim=1), F.softplus(rho).split(self.widths, dim=1), strict=True)
        return [_Drawn.apply(own, std, normal_noise((rows // count, *own.shape), own)) for own, std in parts]

    def forward(self, x: Tensor, z: Tensor | list[Tensor]) -> Tensor:
        parts = iter(z.split(self.widths, dim=1) if isinstance(z, Tensor) else z)
        given = [(layer, Z(next(parts), None if layer.bias is None else next(parts))) for layer in self.layers]
        with lending(loans := [(vars(layer), "given_z", own) for layer, own in given]):
            outputs = self.network(x)
        if self.may_recompute:
            lend_again_in_backward(outputs, loans)
        return outputs

    def kl(self) -> Tensor:
        return _kl(self.layers)

    def mean_z(self) -> Tensor:
        return _posterior(self.layers)[0].mean(0, keepdim=True)

    def entropy(self) -> Tensor:
        """A lower bound on the mixture's, from the Bhattacharyya distances between its components."""
        mean, rho = _posterior(self.layers)
        std = F.softplus(rho)
        pooled, log_stds = std.square() + std.square()[:, None], std.log().sum(1)
        distances = ((mean - mean[:, None]).square() / (4 * pooled) + 0.5 * (pooled / 2).log()).sum(2)
        distances = distances - 0.5 * (log_stds + log_stds[:, None])
        own = log_stds + 0.5 * mean.shape[1] * math.log(2 * math.pi * math.e)
        return (own - (-distances).logsumexp(1)).mean() + math.log(len(mean))


class _Drawn(torch.autograd.Function):
    """mean + std · noise, a row for each of the noise's rounds through the components."""

    @staticmethod
    def forward(context: Any, mean: Tensor, std: Tensor, noise: Tensor) -> Tensor:
        context.save_for_backward(noise)
        return torch.addcmul(mean, std, noise).flatten(0, 1)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        (noise,) = context.saved_tensors
        gradient = gradient.reshape(noise.shape)
        return gradient.sum(0), (gradient * noise).sum(0), None


def to_implicit(network: Network, components: int = 4, prior_std: float = 0.3, spread: float = 0.5) -> Network:
    """Convert `network` in place and return it. Warns of layers that stay deterministic."""
    dealer = Dealer()
    for layer in _convert(network, components, prior_std, spread, KINDS):
        layer.dealer = dealer
    network.register_forward_pre_hook(dealer.begin)
    network.register_forward_hook(dealer.end, always_call=True)
    if names := uncovered(network):
        warnings.warn(f"these layers get no noise: {', '.join(names)}", stacklevel=2)
    return network


def uncovered(network: nn.Module) -> list[str]:
    """The layers that have weights and get no noise."""
    return [
        f"{name or 'the network itself'} ({type(module).__name__})"
        for name, module in network.named_modules()
        if list(module.parameters(recurse=False)) and not isinstance(module, (StoLayer, *NORMALIZATIONS))
    ]


def implicit_kl(network: nn.Module) -> Tensor:
    """The KL of the components' average from the prior, summed over every stochastic layer in `network`."""
    return _kl(_sto_layers(network))


def parameter_groups(network: nn.Module, variational_lr: float) -> list[dict[str, Any]]:
    """Optimizer groups: the weights, then the posterior with its own rate and no weight decay."""
    posterior = [parameter for layer in _sto_layers(network) for parameter in (layer.z_mean, layer.z_rho)]
    known = set(posterior)
    weights = [parameter for parameter in network.parameters() if parameter not in known]
    return [{"params": weights}, {"params": posterior, "lr": variational_lr, "weight_decay": 0.0}]


def _convert(
    network: nn.Module, components: int, prior_std: float, spread: float, kinds: Collection[type]
) -> list[StoLayer]:
    """A layer only changes its class, and so keeps its hooks, its attributes and every reference to it."""
    for layer in network.modules():
        if type(layer) in kinds:
            layer.__class__ = KINDS[type(layer)]
            assert isinstance(layer, StoLayer)
            layer.add_posterior(components, prior_std, spread)
    if not (layers := _sto_layers(network)):
        raise ValueError("iBNN needs a network with at least one nn.Linear or convolution layer")
    switch_off_fused_paths(network)
    return layers


def _sto_layers(network: nn.Module) -> list[StoLayer]:
    return [module for module in network.modules() if isinstance(module, StoLayer)]


def _posterior(layers: Iterable[StoLayer]) -> tuple[Tensor, Tensor]:
    means, rhos = zip(*[(layer.z_mean, layer.z_rho) for layer in layers], strict=True)
    return torch.cat(means, dim=1), torch.cat(rhos, dim=1)


def _kl(layers: list[StoLayer]) -> Tensor:
    terms = []
    for prior_std in sorted({layer.prior_std for layer in layers}):
        mean, rho = _posterior([layer for layer in layers if layer.prior_std == prior_std])
        std, offset = F.softplus(rho), mean.mean(0) - 1
        variance = (std * std).mean(0) / len(mean)
        spread = torch.addcmul(variance, offset, offset).sub(variance.log(), alpha=prior_std**2).sum()
        terms.append(spread / (2 * prior_std**2) + len(offset) * (math.log(prior_std) - 0.5))
    return sum(terms[1:], terms[0])
