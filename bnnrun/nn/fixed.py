"""Layers that learn nothing, and so get no method's noise."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Scale(nn.Module):
    """Before the last layer, it sets how fast that learns beside the others."""

    def __init__(self, factor: float) -> None:
        super().__init__()
        self.factor = factor

    def forward(self, x: Tensor) -> Tensor:
        return x * self.factor


class Filters(nn.Module):
    """A convolution with these kernels and their negatives, so that the ReLU after it loses nothing."""

    kernels: Tensor

    def __init__(self, kernels: Tensor) -> None:
        super().__init__()
        self.register_buffer("kernels", torch.cat([kernels, -kernels]))

    def forward(self, x: Tensor) -> Tensor:
        return F.conv2d(x, self.kernels).relu_()
