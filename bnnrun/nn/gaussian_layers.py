"""Layers with Gaussian weights, each with its own way to estimate the gradients of μ and σ."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bnnrun.nn.noise import normal_noise


class GaussianLayer(nn.Module):
    """A layer that adds its own noise while MeanField lends it a σ, and is the plain layer otherwise."""

    weight_sigma: Tensor | None = None
    bias_sigma: Tensor | None = None


class LocalLinear(GaussianLayer, nn.Linear):
    """Every example gets noise of its own."""

    def forward(self, x: Tensor) -> Tensor:
        if self.weight_sigma is None:
            return F.linear(x, self.weight, self.bias)
        if x.dim() != 2:
            return F.linear(x, self.weight, self.bias) + self._sign_flips(x, self.weight_sigma)
        operands = [x, self.weight, self.weight_sigma, self.bias, self.bias_sigma]
        if not torch.is_autocast_enabled(x.device.type):
            return _LocalDraw.apply(*operands)
        # Autocast does not reach a written-out gradient. On a CPU, converting μ and σ costs more than it saves.
        dtype = self.weight.dtype if x.is_cpu else torch.get_autocast_dtype(x.device.type)
        with torch.autocast(x.device.type, enabled=False):
            return _LocalDraw.apply(*(None if operand is None else operand.to(dtype) for operand in operands))

    def _sign_flips(self, x: Tensor, sigma: Tensor) -> Tensor:
        """For weights that an example uses at several positions, where independent outputs would be wrong."""
        positions = [1] * (x.dim() - 2)
        flipped = x * _signs(x, len(x), *positions, self.in_features)
        noise = F.linear(flipped, sigma * torch.randn_like(sigma))
        noise = noise * _signs(noise, len(x), *positions, self.out_features)
        if self.bias_sigma is None:
            return noise
        return noise + self.bias_sigma * x.new_empty(len(x), *positions, self.out_features).normal_()


class WeightsLinear(GaussianLayer, nn.Linear):
    """x is `copies` batches, one after another, and each meets its own draw of the weights.

    `paired` uses each ε twice, as ε and −ε. A layer that `opens` the network gets its one batch unrepeated.
    """

    copies = 1
    paired = False
    opens = False

    def forward(self, x: Tensor) -> Tensor:
        if self.weight_sigma is None:
            return F.linear(x, self.weight, self.bias)
        offsets = self._offsets(self.weight_sigma)
        bias_offsets = None if self.bias_sigma is None else self._offsets(self.bias_sigma)
        if self.opens and self.copies > 1:
            # All draws share the product with μ, and a pair shares its product with σε.
            rows = x.reshape(-1, self.in_features)
            noise = F.linear(rows, offsets.flatten(0, 1), None if bias_offsets is None else bias_offsets.flatten())
            noise = noise.unflatten(1, (len(offsets), -1)).transpose(0, 1)
            out = self._around(F.linear(rows, self.weight, self.bias), noise)
        else:
            out = torch.bmm(x.reshape(self.copies, -1, self.in_features), self._around(self.weight, offsets).mT)
            if bias_offsets is not None:
                out = out + self._around(self.bias, bias_offsets)[:, None]
        return out.reshape(-1, *x.shape[1:-1], self.out_features)

    def _offsets(self, sigma: Tensor) -> Tensor:
        return _Offsets.apply(sigma, self.copies // (1 + self.paired))

    def _around(self, mean: Tensor, offsets: Tensor) -> Tensor:
        return torch.cat([mean + offsets, mean - offsets]) if self.paired else mean + offsets


class LocalConv2d(GaussianLayer, nn.Conv2d):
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


class _LocalDraw(torch.autograd.Function):
    """Each row's output is drawn from N(xμᵀ + μ_b, x²(σ²)ᵀ + σ_b²) (Kingma, Salimans, Welling; arXiv 1506.02557).

    The gradient is written out, because autograd's takes three times as many operations.
    """

    @staticmethod
    def forward(
        context: Any, x: Tensor, mean: Tensor, sigma: Tensor, bias: Tensor | None, bias_sigma: Tensor | None
    ) -> Tensor:
        x_squared, variance = x * x, sigma * sigma
        # The root has an infinite slope at 0, which a row of zeros reaches where there is no bias.
        std = (
            F.linear(x_squared, variance, None if bias_sigma is None else bias_sigma * bias_sigma)
            .clamp_(min=1e-16)
            .sqrt_()
        )
        noise = normal_noise(std.shape, std)
        out = torch.addcmul(F.linear(x, mean, bias), std, noise)
        context.save_for_backward(x, x_squared, mean, sigma, variance, bias_sigma, torch.div(noise, std, out=std))
        return out

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, x_squared, mean, sigma, variance, bias_sigma, noise_per_std = context.saved_tensors
        of_variance = gradient * noise_per_std  # twice ∂L/∂variance
        of_x = (gradient @ mean).addcmul_(x, of_variance @ variance) if context.needs_input_grad[0] else None
        of_bias = (None, None) if bias_sigma is None else (gradient.sum(0), of_variance.sum(0).mul_(bias_sigma))
        return of_x, gradient.T @ x, (of_variance.T @ x_squared).mul_(sigma), *of_bias


class _Offsets(torch.autograd.Function):
    """`count` draws of σε, stacked. Autograd would keep two more stacks of this size, and fall out of the cache."""

    @staticmethod
    def forward(context: Any, sigma: Tensor, count: int) -> Tensor:
        offsets = sigma.new_empty(count, *sigma.shape).normal_().mul_(sigma)
        context.save_for_backward(sigma, offsets)
        return offsets

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        sigma, offsets = context.saved_tensors
        total = gradient[0] * offsets[0]
        for own, offset in zip(gradient[1:], offsets[1:], strict=True):
            total.addcmul_(own, offset)
        return total.div_(sigma), None


def _signs(like: Tensor, *shape: int) -> Tensor:
    return torch.randint(0, 2, shape, dtype=like.dtype, device=like.device) * 2 - 1
