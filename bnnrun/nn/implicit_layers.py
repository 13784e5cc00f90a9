"""The layers of an implicit BNN: y = W(x ⊙ z) + b·z_b (Trinh, Kaski, Heinonen; arXiv 2010.13498)."""

import random
import warnings
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

REMEMBERED_CALLS = 256


class Dealer:
    """Gives a row the same component in all of a network's layers. Each call starts the turns at a random one."""

    def __init__(self) -> None:
        self.first: int | None = None
        self.rows: int | None = None
        self.step = 1

    def begin(self, network: nn.Module, arguments: Any) -> None:
        self.first, self.rows = int(torch.randint(2**31, (), device="cpu")), None

    def end(self, network: nn.Module, arguments: Any, outputs: Any) -> None:
        self.first = None

    def deal(self, rows: int) -> tuple[int, int] | None:
        """The first row's component and the step to the next row's; None outside a call of the whole network."""
        if self.first is None:
            return None
        if self.rows not in (None, rows) and self.step:
            self.step = 0
            warnings.warn(
                "the layers differ in their first dimension: from now on, a call takes one component", stacklevel=2
            )
        self.rows = rows
        return self.first, self.step


class StoLayer(nn.Module):
    """Holds the K-component posterior of one layer's z. With a bias, the last column is z_b."""

    weight: Tensor
    bias: Tensor | None
    given_z: Tensor | None = None
    dealer: Dealer | None = None

    def __init__(
        self, *args: Any, components: int = 4, prior_std: float = 0.3, spread: float = 0.5, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self.add_posterior(components, prior_std, spread)

    def add_posterior(self, components: int, prior_std: float, spread: float) -> None:
        shape = (components, self.weight.shape[1] * getattr(self, "groups", 1) + (self.bias is not None))
        std = torch.normal(0.05, 0.02, shape).abs().clamp(min=1e-6)
        self.z_mean = nn.Parameter(torch.normal(1.0, spread, shape).to(self.weight))
        self.z_rho = nn.Parameter(std.expm1().log().to(self.weight))
        self.prior_std = prior_std
        self.calls = 0
        self.dealt: dict[int, tuple[int, int]] = {}

    def z_for(self, x: Tensor) -> Tensor:
        """One z a row: the one that was drawn for all layers at once, or else a draw of its own."""
        if self.given_z is not None:
            if len(self.given_z) not in (len(x), 1):
                raise ValueError("iBNN needs the batch to be the first dimension of every layer's input")
            return self.given_z
        first, step = self._turn(len(x))
        return draw(self.z_mean, self.z_rho, (first + step * torch.arange(len(x), device=x.device)) % len(self.z_mean))

    def scaled_weights(self, z: Tensor) -> tuple[Tensor, Tensor | None]:
        """The plain layer that one z makes of this one. Where all rows share z, it saves two passes over them."""
        weight, groups = self.weight, getattr(self, "groups", 1)
        by_input = z[: groups * weight.shape[1]].view(groups, -1)
        by_input = by_input.repeat_interleave(len(weight) // groups, dim=0) if groups > 1 else by_input
        return weight * by_input[..., *[None] * (weight.dim() - 2)], None if self.bias is None else self.bias * z[-1]

    def _turn(self, rows: int) -> tuple[int, int]:
        """Gradient checkpointing repeats a call with the same random numbers, by which it is known again."""
        ticket = int(torch.randint(2**62, (), device="cpu"))
        turn = (self.dealer and self.dealer.deal(rows)) or self.dealt.get(ticket)
        if turn is None:
            # Layers that are called equally often agree. A fixed order would tie a batch to one component for ever.
            lap, place = divmod(self.calls, count := len(self.z_mean))
            turn, self.calls = (random.Random(lap).sample(range(count), count)[place], 1), self.calls + 1
        self.dealt[ticket] = turn
        if len(self.dealt) > REMEMBERED_CALLS:
            del self.dealt[next(iter(self.dealt))]
        return turn


class StoLinear(StoLayer, nn.Linear):  # type: ignore[misc]
    """nn.Linear with multiplicative input noise. Rows go to the components in turn."""

    def forward(self, input: Tensor) -> Tensor:
        if input.dim() == 1:
            return self.forward(input[None])[0]
        z = self.z_for(input)
        if len(z) == 1 and input.numel() > self.weight.numel():
            return F.linear(input, *self.scaled_weights(z[0]))
        z = z.to(input.dtype)
        if input.dim() > 2:
            z = z.reshape(len(z), *[1] * (input.dim() - 2), z.shape[1])
        if self.bias is None:
            return F.linear(input * z, self.weight)
        z_input, z_bias = z.split([self.in_features, 1], dim=-1)
        return F.linear(input * z_input, self.weight).addcmul_(z_bias, self.bias)


class _StoConv(StoLayer):
    """Multiplicative noise on each input channel. Rows go to the components in turn."""

    in_channels: int
    _conv_forward: Any

    def forward(self, input: Tensor) -> Tensor:
        if input.dim() < self.weight.dim():
            return self.forward(input[None])[0]
        positions = [None] * (input.dim() - 2)
        z = self.z_for(input)
        if len(z) == 1 and input.numel() > self.weight.numel():
            return self._conv_forward(input, *self.scaled_weights(z[0]))
        z = z.to(input.dtype)[..., *positions]
        if self.bias is None:
            return self._conv_forward(input * z, self.weight, None)
        z_input, z_bias = z.split([self.in_channels, 1], dim=1)
        return self._conv_forward(input * z_input, self.weight, None).add_(z_bias * self.bias[:, *positions])


class StoConv1d(_StoConv, nn.Conv1d):
    pass


class StoConv2d(_StoConv, nn.Conv2d):
    pass


class StoConv3d(_StoConv, nn.Conv3d):
    pass


def draw(mean: Tensor, rho: Tensor, component: Tensor, noise: Tensor | None = None) -> Tensor:
    # index_select, unlike plain indexing, sums its gradient in a fixed order on a CPU.
    std = F.softplus(rho).index_select(0, component)
    return torch.addcmul(mean.index_select(0, component), std, torch.randn_like(std) if noise is None else noise)
