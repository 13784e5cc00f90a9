"""Halving an image."""

import torch
from torch import Tensor, nn
from torch.compiler import is_exporting
from torch.nn import functional as F

FEWEST_ROUNDED_DOWN = 4  # pixels a side


class MaxPool(nn.Module):
    """Over 2 × 2 pixels. On a CPU torch notes where each maximum was, even when no gradient will ask."""

    def __init__(self, rounds_up: bool = True) -> None:
        super().__init__()
        self.rounds_up = rounds_up

    def forward(self, input: Tensor) -> Tensor:
        height, width = input.shape[2:]
        rounds_up = self.rounds_up or min(height, width) < FEWEST_ROUNDED_DOWN
        if (
            input.requires_grad
            or not input.is_cpu
            or is_exporting()
            or (rounds_up and (height % 2 or width % 2))
            or width < 8
        ):
            return F.max_pool2d(input, 2, ceil_mode=rounds_up)
        rows = torch.maximum(input[:, :, :-1:2], input[:, :, 1::2])
        return torch.maximum(rows[..., :-1:2], rows[..., 1::2])
