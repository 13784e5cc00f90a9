"""What every model gives: a plain network, built from an input shape and an output count."""

from abc import abstractmethod
from typing import ClassVar

import torch
from torch import nn

from bnnrun.arithmetic import LEAST_SHARED_WORK
from bnnrun.data.schema import Inputs, Schema
from bnnrun.data.splits import Split
from bnnrun.errors import UsageError
from bnnrun.models.frozen import FrozenNetwork
from bnnrun.options import Fraction
from bnnrun.own_code import Keeping

Shape = tuple[int, ...]
SMALLEST_IMAGE = 8


class ModelOptions(Keeping):
    name: str
    dropout: Fraction
    flattens: ClassVar[bool] = False  # whether every input has weights of its own
    takes_any_size: ClassVar[bool] = False  # of image, with the same weights
    least_shared_work: ClassVar[int] = LEAST_SHARED_WORK

    def own_side(self) -> int | None:
        """Of the images that this model was made for."""
        return None

    def description(self, inputs: Inputs) -> list[str]:
        """For the log."""
        return []

    @property
    def may_skip_weights(self) -> bool:
        """Whether a pass may leave some weight without a gradient."""
        return self.is_users_code

    def frozen(self, inputs: Inputs, device: torch.device) -> FrozenNetwork | None:
        """What turns images into the inputs of the network that learns."""
        return None

    def input_shape(self, inputs: Inputs) -> Shape:
        """Of the network that learns."""
        return inputs.shape

    def completed(self, schema: Schema, train: Split) -> Schema:
        """With whatever else this model must know of the training rows."""
        return schema

    def build_for(self, inputs: Inputs, outputs: int) -> nn.Module:
        """For a model that needs more than a shape, such as which inputs are categories."""
        return self.build(inputs.shape, outputs)

    def require_images(self, input_shape: Shape) -> None:
        if len(input_shape) != 3:
            raise UsageError(
                f"model={self.name} needs images, and this dataset has rows of numbers. Use model=tabular."
            )
        if min(input_shape[1:]) < SMALLEST_IMAGE:
            raise UsageError(f"model={self.name} needs images of 8 × 8 pixels or more. Use model=mlp.")

    @abstractmethod
    def build(self, input_shape: Shape, outputs: int) -> nn.Module:
        """`input_shape` is (features,) or (channels, height, width)."""


class ImageModelOptions(ModelOptions):
    takes_any_size = True

    @abstractmethod
    def layers(self, channels: int, outputs: int) -> list[nn.Module]: ...

    def build(self, input_shape: Shape, outputs: int) -> nn.Module:
        self.require_images(input_shape)
        network = nn.Sequential(*self.layers(input_shape[0], outputs))
        return network.to(memory_format=torch.channels_last)


def dropout_layer(rate: float) -> nn.Module:
    """Identity at rate 0, so that parameter names do not depend on the rate."""
    return nn.Dropout(rate) if rate else nn.Identity()
