"""A fully connected ReLU network. Images are flattened."""

import math
from typing import Annotated, Literal

from pydantic import Field
from torch import nn

from bnnrun.models.base import ModelOptions, Shape, dropout_layer


class Options(ModelOptions):
    hidden: Annotated[int, Field(ge=1, le=65_536)]
    layers: Annotated[int, Field(ge=0, le=1000)]
    init: Literal["torch", "he"]
    flattens = True

    def build(self, input_shape: Shape, outputs: int) -> nn.Module:
        width = math.prod(input_shape)
        modules: list[nn.Module] = [nn.Flatten()]
        for _ in range(self.layers):
            modules += [nn.Linear(width, self.hidden), nn.ReLU(inplace=True), dropout_layer(self.dropout)]
            width = self.hidden
        network = nn.Sequential(*modules, nn.Linear(width, outputs))
        for layer in network:
            if self.init == "he" and isinstance(layer, nn.Linear):
                nn.init.kaiming_normal_(layer.weight)
        return network
