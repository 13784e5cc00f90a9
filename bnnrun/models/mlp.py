"""A fully connected ReLU network. Images are flattened."""

import math
from typing import Annotated

from pydantic import Field
from torch import nn

from bnnrun.models.base import ModelOptions, Shape, dropout_layer


class Options(ModelOptions):
    hidden: Annotated[int, Field(ge=1, le=65_536)]
    layers: Annotated[int, Field(ge=0, le=1000)]

    def build(self, input_shape: Shape, outputs: int) -> nn.Module:
        width = math.prod(input_shape)
        modules: list[nn.Module] = [nn.Flatten()]
        for _ in range(self.layers):
            modules += [nn.Linear(width, self.hidden), nn.ReLU(), dropout_layer(self.dropout)]
            width = self.hidden
        return nn.Sequential(*modules, nn.Linear(width, outputs))
