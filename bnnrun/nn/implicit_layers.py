"""The layers of an implicit BNN: y = W(x ⊙ z) + b·z_b (Trinh, Kaski, Heinonen; arXiv 2010.13498)."""

import random
import warnings
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.compiler import is_exporting
from torch.nn import functional as F

REMEMBERED_CALLS = 256
FEWEST_DENSE_ROWS = 32


class Z(NamedTuple):
    """One layer's, with a row for each example or one for all."""

    input: Tensor
    bias: Any = None  # a column, where the layer has a bias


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
    given_z: Z | None = None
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

    def z_for(self, x: Tensor) -> Z:
        """One z a row: the one that was drawn for all layers at once, or else a draw of its own."""
        if self.given_z is not None:
            if len(self.given_z.input) not in (1, x.shape[0]):
                raise ValueError("iBNN needs the batch to be the first dimension of every layer's input")
            return self.given_z
        first, step = self._turn(len(x))
        component = (first + step * torch.arange(len(x), device=x.device)) % len(self.z_mean)
        return Z(*draw(self.z_mean, self.z_rho, component).split(self.widths, dim=1))

    @property
    def widths(self) -> list[int]:
        """Of the parts of z."""
        return [self.z_mean.shape[1]] if self.bias is None else [self.z_mean.shape[1] - 1, 1]

    def folds(self, z: Z, x: Tensor) -> bool:
        """Where all rows share z, it may be quicker to scale the weights than the rows.

        In bf16 the two round differently, so there the number of rows must not decide.
        """
        if is_exporting():  # the draws then share the weights
            return False
        return len(z.input) == 1 and (x.numel() > self.weight.numel() or torch.is_autocast_enabled(x.device.type))

    def scaled_weights(self, z: Z) -> tuple[Tensor, Tensor | None]:
        weight, groups = self.weight, getattr(self, "groups", 1)
        by_input = z.input.view(groups, -1).repeat_interleave(len(weight) // groups, dim=0) if groups > 1 else z.input
        return weight * by_input[..., *[None] * (weight.dim() - 2)], None if self.bias is None else self.bias * z.bias[
            0
        ]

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
        if self.folds(z, input):
            return F.linear(input, *self.scaled_weights(z))
        positions = [None] * (input.dim() - 2)
        out = F.linear(input * z.input.to(input.dtype)[:, *positions], self.weight)
        return out if self.bias is None else out.addcmul_(z.bias.to(input.dtype)[:, *positions], self.bias)


class _StoConv(StoLayer):
    """Multiplicative noise on each input channel. Rows go to the components in turn."""

    _conv_forward: Any

    def forward(self, input: Tensor) -> Tensor:
        if input.dim() < self.weight.dim():
            return self.forward(input[None])[0]
        z = self.z_for(input)
        if self.folds(z, input):
            return self._conv_forward(input, *self.scaled_weights(z))
        out = self._conv_forward(_ScaleChannels.apply(input, z.input.to(input.dtype)), self.weight, None)
        return (
            out if self.bias is None else out.add_((z.bias * self.bias).to(out.dtype)[..., *[None] * (out.dim() - 2)])
        )


class _ScaleChannels(torch.autograd.Function):
    """Autograd's own gradient leaves the channels-last layout, and every layer around then pays for copies."""

    @staticmethod
    def forward(context: Any, x: Tensor, z: Tensor) -> Tensor:
        context.save_for_backward(x, z)
        return x * z[..., *[None] * (x.dim() - 2)]

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor]:
        x, z = context.saved_tensors
        of_x = gradient * z[..., *[None] * (x.dim() - 2)] if context.needs_input_grad[0] else None
        return of_x, (gradient * x).sum(list(range(2, x.dim())))


class StoConv1d(_StoConv, nn.Conv1d):
    pass


class StoConv2d(_StoConv, nn.Conv2d):
    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """On 2 × 2 pixels most of a padded 3 × 3 kernel meets zeros. One dense product does the rest far sooner."""
        is_plain = (self.kernel_size, self.stride, self.padding, self.dilation) == ((3, 3), (1, 1), (1, 1), (1, 1))
        is_plain &= self.groups == 1 and self.padding_mode == "zeros"
        gains = (
            input.is_cpu
            and not is_exporting()
            and (len(input) >= FEWEST_DENSE_ROWS or torch.is_autocast_enabled("cpu"))
        )
        if not (is_plain and gains and input.shape[2:] == (2, 2)):
            return nn.Conv2d._conv_forward(self, input, weight, bias)
        taps = weight.permute(0, 2, 3, 1).to(input.dtype)
        dense = torch.cat([taps[:, 1 - row : 3 - row, 1 - column : 3 - column] for row in (0, 1) for column in (0, 1)])
        out = F.linear(input.permute(0, 2, 3, 1).flatten(1), dense.flatten(1), None if bias is None else bias.repeat(4))
        return out.view(-1, 2, 2, len(weight)).permute(0, 3, 1, 2).clone()  # what follows works in place


class StoConv3d(_StoConv, nn.Conv3d):
    pass


def draw(mean: Tensor, rho: Tensor, component: Tensor, noise: Tensor | None = None) -> Tensor:
    # index_select, unlike plain indexing, sums its gradient in a fixed order on a CPU.
    std = F.softplus(rho).index_select(0, component)
    return torch.addcmul(mean.index_select(0, component), std, torch.randn_like(std) if noise is None else noise)
