"""A network for small images that learns in few epochs, on the ideas of airbench (Jordan; arXiv 2404.00498)."""

from typing import Annotated

import torch
from pydantic import Field
from torch import nn
from torch.nn import functional as F

from bnnrun.data.schema import ImageInputs, Inputs, Schema
from bnnrun.data.splits import Split
from bnnrun.models.base import ImageModelOptions, dropout_layer
from bnnrun.nn.fixed import Filters, Scale
from bnnrun.nn.pooling import MaxPool

PATCH = 2
FITTED_NUMBERS = 3_000_000
LEAST_VARIANCE = 5e-4  # added to each direction's, or whitening would blow up the rounding of pixels
HEAD_SCALE = 1 / 3


class Options(ImageModelOptions):
    widths: Annotated[list[Annotated[int, Field(ge=1, le=4096)]], Field(min_length=1, max_length=8)]

    def completed(self, schema: Schema, train: Split) -> Schema:
        """With the filters that whiten the training images' patches."""
        self.require_images(schema.inputs.shape)
        sample = train.sample(max(FITTED_NUMBERS // train.source[0].numel(), 16)).examples()
        patches = F.unfold(schema.inputs.preprocessor()(sample), PATCH, stride=PATCH).mT.flatten(0, 1).double()
        variances, directions = torch.linalg.eigh(patches.T @ patches / len(patches))
        filters = (directions / (variances + LEAST_VARIANCE).sqrt()).T.float()
        return schema.model_copy(update={"inputs": schema.inputs.model_copy(update={"whitening": filters.tolist()})})

    def build_for(self, inputs: Inputs, outputs: int) -> nn.Module:
        assert isinstance(inputs, ImageInputs)
        filters = Filters(torch.tensor(inputs.whitening).unflatten(1, (-1, PATCH, PATCH)))
        _, height, width = inputs.shape
        layers = self.build((len(filters.kernels), height, width), outputs).children()
        return nn.Sequential(filters, *layers).to(memory_format=torch.channels_last)

    def layers(self, channels: int, outputs: int) -> list[nn.Module]:
        modules: list[nn.Module] = []
        for width in self.widths:
            # Rounding down gives 15, 7 and 3 pixels on CIFAR, which is a fifth less work than 16, 8 and 4.
            modules += [_convolution(channels, width), MaxPool(rounds_up=False), *_activation(width)]
            modules += [_convolution(width, width), *_activation(width)]
            channels = width
        pooled = [nn.AdaptiveMaxPool2d(1), nn.Flatten(), dropout_layer(self.dropout), Scale(HEAD_SCALE)]
        return [*modules, *pooled, nn.Linear(channels, outputs, bias=False)]


def _convolution(inputs: int, width: int) -> nn.Conv2d:
    """As many filters as can start as the identity."""
    layer = nn.Conv2d(inputs, width, 3, padding=1, bias=False)
    nn.init.dirac_(layer.weight[:inputs])
    return layer


def _activation(width: int) -> list[nn.Module]:
    norm = nn.BatchNorm2d(width, momentum=0.2)
    norm.weight.requires_grad_(False)
    return [norm, nn.ReLU(inplace=True)]
