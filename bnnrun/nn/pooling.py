"""Halving an image."""

import torch
from torch import Tensor, nn


class MaxPool(nn.MaxPool2d):
    """Over 2 × 2 pixels. On a CPU torch notes where each maximum was, even when no gradient will ask."""

    def __init__(self) -> None:
        super().__init__(2, ceil_mode=True)

    def forward(self, input: Tensor) -> Tensor:
        if input.requires_grad or not input.is_cpu or input.shape[2] % 2 or input.shape[3] % 2 or input.shape[3] < 8:
            return super().forward(input)
        rows = torch.maximum(input[:, :, ::2], input[:, :, 1::2])
        return torch.maximum(rows[..., ::2], rows[..., 1::2])
