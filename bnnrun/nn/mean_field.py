"""A Gaussian N(μ, σ²) on every parameter of a network, with θ = μ + σε inside the autograd graph."""

import math
from typing import Literal

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional as F

from bnnrun.nn.surgery import rebuild_as, replace_layers

Estimator = Literal["weights", "local"]


class GaussianLayer(nn.Module):
    """A layer that adds its own noise while MeanField lends it a σ, and is the plain layer otherwise."""

    weight_sigma: Tensor | None = None
    bias_sigma: Tensor | None = None


class GaussianLinear(GaussianLayer, nn.Linear):
    local = True
    paired = False
    copies = 1

    def forward(self, x: Tensor) -> Tensor:
        if self.weight_sigma is None:
            return F.linear(x, self.weight, self.bias)
        if not self.local:
            return self._weight_draws(x, self.weight_sigma)
        mean = F.linear(x, self.weight, self.bias)
        if x.dim() > 2:
            return mean + self._sign_flips(x, self.weight_sigma)
        bias_variance = None if self.bias_sigma is None else self.bias_sigma.square()
        variance = F.linear(x.square(), self.weight_sigma.square(), bias_variance)
        # The root has an infinite slope at 0, which a row of zeros reaches where there is no bias.
        return torch.addcmul(mean, (variance + 1e-16).sqrt(), torch.randn_like(mean))

    def _weight_draws(self, x: Tensor, sigma: Tensor) -> Tensor:
        """x is `copies` batches, one after another; each meets its own draw of the weights."""
        blocks = x.reshape(self.copies, -1, self.in_features)
        out = torch.bmm(blocks, self._draws(self.weight, sigma).mT)
        if self.bias_sigma is not None:
            out = out + self._draws(self.bias, self.bias_sigma)[:, None]
        return out.reshape(*x.shape[:-1], self.out_features)

    def _draws(self, mean: Tensor, sigma: Tensor) -> Tensor:
        if not self.paired:
            return torch.addcmul(mean, sigma, mean.new_empty(self.copies, *mean.shape).normal_())
        offset = sigma * mean.new_empty(self.copies // 2, *mean.shape).normal_()
        return torch.cat([mean + offset, mean - offset])

    def _sign_flips(self, x: Tensor, sigma: Tensor) -> Tensor:
        """For weights that an example uses at several positions, where independent outputs would be wrong."""
        positions = [1] * (x.dim() - 2)
        flipped = x * _signs(x, len(x), *positions, self.in_features)
        noise = F.linear(flipped, sigma * torch.randn_like(sigma))
        noise = noise * _signs(noise, len(x), *positions, self.out_features)
        if self.bias_sigma is None:
            return noise
        return noise + self.bias_sigma * x.new_empty(len(x), *positions, self.out_features).normal_()


class GaussianConv2d(GaussianLayer, nn.Conv2d):
    """Flipout (Wen et al.; arXiv 1803.04386): one draw of the kernel, with signs flipped anew for each example."""

    def forward(self, x: Tensor) -> Tensor:
        mean = self._conv_forward(x, self.weight, self.bias)
        if self.weight_sigma is None:
            return mean
        kernel = self.weight_sigma * torch.randn_like(self.weight_sigma)
        noise = self._conv_forward(x * _signs(x, len(x), self.in_channels, 1, 1), kernel, None)
        out = mean.addcmul_(noise, _signs(noise, len(x), self.out_channels, 1, 1))
        if self.bias_sigma is None:
            return out
        return out.add_((self.bias_sigma * x.new_empty(len(x), self.out_channels).normal_())[:, :, None, None])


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
        if estimator not in ("weights", "local"):
            raise ValueError(f"estimator must be 'weights' or 'local', not {estimator!r}")
        kinds: dict[type, type[GaussianLayer]] = {nn.Linear: GaussianLinear}
        if estimator == "local":
            kinds[nn.Conv2d] = GaussianConv2d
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
        self.owners = [self.network.get_submodule(name.rpartition(".")[0]) for name in self.names]
        self.linears = [module for module in self.network.modules() if isinstance(module, GaussianLinear)]
        for layer in self.linears:
            layer.local = estimator == "local"

    def sigmas(self) -> list[Tensor]:
        return [scale.exp() if self.log_scale else scale for scale in self.scales]

    def mean_sigma(self) -> float:
        return sum(sigma.sum().item() for sigma in self.sigmas()) / sum(mean.numel() for mean in self.means)

    def pairs(self) -> list[tuple[nn.Parameter, nn.Parameter]]:
        """Each mean with its scale parameter: what the BGD optimizer takes."""
        return list(zip(self.means, self.scales, strict=True))

    def can_batch_draws(self) -> bool:
        """Whether several draws may share a pass: every parameter is in a Linear, and no layer mixes rows."""
        mixes_rows = any(isinstance(module, nn.modules.batchnorm._BatchNorm) for module in self.network.modules())
        return not mixes_rows and all(isinstance(owner, GaussianLinear) for owner in self.owners)

    def forward(self, x: Tensor, copies: int = 1, paired: bool = False) -> Tensor:
        """The outputs of `copies` draws, one batch after another. `paired` uses each ε twice, as ε and −ε."""
        drawn, lent = {}, []
        for name, owner, mean, sigma in zip(self.names, self.owners, self.means, self.sigmas(), strict=True):
            if self.training and isinstance(owner, GaussianLayer):
                lent.append((owner, f"{name.rpartition('.')[2]}_sigma"))
                # Straight into the instance: nn.Module would register σ as a second parameter.
                vars(owner)[lent[-1][1]] = sigma
            else:
                drawn[name] = torch.addcmul(mean, sigma, mean.new_empty(mean.shape).normal_())
        if copies > 1:
            if drawn:
                raise ValueError("this network takes one draw a pass")
            x = x.repeat(copies, *[1] * (x.dim() - 1))
        for layer in self.linears:
            vars(layer).update(copies=copies, paired=paired and copies % 2 == 0)
        try:
            return functional_call(self.network, drawn, (x,)) if drawn else self.network(x)
        finally:
            for owner, attribute in lent:
                vars(owner)[attribute] = None


def _signs(like: Tensor, *shape: int) -> Tensor:
    return torch.randint(0, 2, shape, dtype=like.dtype, device=like.device) * 2 - 1
