"""Dropout that stays on in evaluation."""

import torch
from torch import Tensor, nn

from bnnrun.nn.noise import of_draw

DROPOUTS = (nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d)


class AlwaysOn(nn.Module):
    """In evaluation mode all rows share one mask: a draw is one network, whatever else is in the batch.

    The batch is the first dimension, unless the layer's `batch_axes` say otherwise.
    """

    is_on = True

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, input: Tensor) -> Tensor:
        if self.training:
            return self.layer(input)
        if not self.is_on:
            return input
        axes = getattr(self.layer, "batch_axes", {0})
        shape = [1 if axis in axes else size for axis, size in enumerate(input.shape)]
        return input * of_draw(lambda: self.layer.train()(torch.ones(shape))).to(input.device, input.dtype)
