"""VGG16 (Simonyan, Zisserman; arXiv 1409.1556) with the 512-wide head that is usual for CIFAR."""

from torch import nn

from bnnrun.models.base import ImageModelOptions, dropout_layer
from bnnrun.nn.pooling import MaxPool

STAGES = ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))


class Options(ImageModelOptions):
    batch_norm: bool

    def layers(self, channels: int, outputs: int) -> list[nn.Module]:
        modules: list[nn.Module] = []
        for width, repeats in STAGES:
            for _ in range(repeats):
                convolution = nn.Conv2d(channels, width, 3, padding=1)
                nn.init.kaiming_normal_(convolution.weight, mode="fan_out", nonlinearity="relu")
                assert convolution.bias is not None
                nn.init.zeros_(convolution.bias)
                norm = nn.BatchNorm2d(width) if self.batch_norm else nn.Identity()
                modules += [convolution, norm, nn.ReLU(inplace=True)]
                channels = width
            modules.append(MaxPool())
        modules += [nn.AdaptiveAvgPool2d(1), nn.Flatten()]
        for _ in range(2):
            modules += [dropout_layer(self.dropout), nn.Linear(channels, channels), nn.ReLU(inplace=True)]
        return [*modules, nn.Linear(channels, outputs)]
