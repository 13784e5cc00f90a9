"""ResNet-18 (He et al.; arXiv 1512.03385) as is usual for CIFAR: a 3 × 3 first layer, and no pooling after it."""

from typing import Annotated

from pydantic import Field
from torch import Tensor, nn

from bnnrun.models.base import ImageModelOptions, dropout_layer


class Block(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.residual = nn.Sequential(
            *_normalized(inputs, width, 3, stride), nn.ReLU(inplace=True), *_normalized(width, width, 3, 1)
        )
        self.shortcut = nn.Identity() if stride == 1 else nn.Sequential(*_normalized(inputs, width, 1, stride))

    def forward(self, x: Tensor) -> Tensor:
        return (self.residual(x) + self.shortcut(x)).relu_()


class Options(ImageModelOptions):
    width: Annotated[int, Field(ge=1, le=1024)]

    def layers(self, channels: int, outputs: int) -> list[nn.Module]:
        modules = [*_normalized(channels, self.width, 3, 1), nn.ReLU(inplace=True)]
        channels = self.width
        for stage in range(4):
            width = self.width * 2**stage
            modules += [Block(channels, width, 2 if stage else 1), Block(width, width, 1)]
            channels = width
        head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), dropout_layer(self.dropout), nn.Linear(channels, outputs)]
        return modules + head


def _normalized(inputs: int, width: int, kernel: int, stride: int) -> list[nn.Module]:
    return [nn.Conv2d(inputs, width, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(width)]
