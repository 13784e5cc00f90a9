"""A small convolutional network that learns CIFAR-10 in minutes on a CPU."""

from torch import nn

from bnnrun.models.base import ImageModelOptions, dropout_layer
from bnnrun.nn.pooling import MaxPool

WIDTHS = (32, 64, 128, 128)


class Options(ImageModelOptions):
    def layers(self, channels: int, outputs: int) -> list[nn.Module]:
        modules: list[nn.Module] = []
        for width in WIDTHS:
            # Pooling first leaves BatchNorm and ReLU a quarter of the work.
            convolution = nn.Conv2d(channels, width, 3, padding=1, bias=False)
            modules += [convolution, MaxPool(), nn.BatchNorm2d(width), nn.ReLU(inplace=True)]
            channels = width
        head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), dropout_layer(self.dropout), nn.Linear(channels, outputs)]
        return modules + head
