"""A wide residual network (Zagoruyko, Komodakis; arXiv 1605.07146), 28 deep and 10 wide by default."""

from typing import Annotated

from pydantic import Field, field_validator
from torch import Tensor, nn

from bnnrun.errors import UsageError
from bnnrun.models.base import ImageModelOptions, dropout_layer


class Block(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int, dropout: float) -> None:
        super().__init__()
        self.residual = nn.Sequential(
            nn.BatchNorm2d(inputs),
            nn.ReLU(inplace=True),
            nn.Conv2d(inputs, width, 3, padding=1),
            dropout_layer(dropout),
            nn.BatchNorm2d(width),
            nn.ReLU(inplace=True),
            nn.Conv2d(width, width, 3, stride, padding=1),
        )
        self.shortcut = nn.Identity() if (inputs, stride) == (width, 1) else nn.Conv2d(inputs, width, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return self.residual(x) + self.shortcut(x)


class Options(ImageModelOptions):
    depth: Annotated[int, Field(ge=10, le=1000)]
    width: Annotated[int, Field(ge=1, le=64)]

    @field_validator("depth")
    @classmethod
    def _whole_blocks(cls, depth: int) -> int:
        if depth % 6 != 4:
            raise UsageError(f"model.depth={depth}: the depth must be 6n + 4, such as 16, 22 or 28.")
        return depth

    def layers(self, channels: int, outputs: int) -> list[nn.Module]:
        modules: list[nn.Module] = [nn.Conv2d(channels, 16, 3, padding=1)]
        channels = 16
        for base, stride in ((16, 1), (32, 2), (64, 2)):
            for block in range((self.depth - 4) // 6):
                modules.append(Block(channels, base * self.width, stride if block == 0 else 1, self.dropout))
                channels = base * self.width
        modules += [nn.BatchNorm2d(channels), nn.ReLU(inplace=True), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
        return [*modules, nn.Linear(channels, outputs)]
