"""A Linear layer on a pretrained backbone, which stays frozen unless it is fine-tuned."""

import copy
import re
from functools import lru_cache
from pathlib import Path
from typing import Annotated

import torch
from pydantic import Field, field_validator
from torch import Tensor, nn
from torch.nn import functional as F

from bnnrun.data.limits import LARGEST_SIDE
from bnnrun.data.schema import ImageInputs, Inputs, Schema
from bnnrun.data.splits import Split
from bnnrun.devices import CPU, private_randomness
from bnnrun.errors import UsageError
from bnnrun.models import backbones
from bnnrun.models.base import ModelOptions, Shape, dropout_layer
from bnnrun.models.foreign import try_out
from bnnrun.models.frozen import FrozenNetwork
from bnnrun.nn.fixed import Scale
from bnnrun.options import Text

# DINOv2 learned nearly all at 224 pixels. Its weights are stored for 518, which has five times the patches.
DINO_SIDE, DINO_SMALL_SIDE, SMALL_IMAGE = 224, 168, 64
FINETUNED_HEAD_SCALE = 60  # the head starts from nothing, at a rate that must be low for the backbone's sake
FILE_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin")


class Options(ModelOptions):
    backbone: Text
    finetune: bool
    side: Annotated[int, Field(ge=32, le=LARGEST_SIDE)] | None

    @field_validator("backbone")
    @classmethod
    def _name_or_absolute_path(cls, backbone: str) -> str:
        if not Path(backbone).exists():
            backbone = re.sub("^(hf[-_]hub:)?timm/", "", backbone)  # as the hub writes it
        path = Path(backbone).expanduser()
        is_path = path.name != backbone or path.suffix.lower() in FILE_SUFFIXES or path.exists()
        return str(path.absolute()) if is_path else backbone

    def kept(self) -> bytes:
        if self._kept is None:
            self._kept = backbones.fetch(self.backbone)
        return self._kept

    def own_side(self, image_side: int = LARGEST_SIDE) -> int:
        own = backbones.describe(self.kept())
        if self.side or "dinov2" not in own.architecture:
            return self.side or own.side
        return DINO_SMALL_SIDE if image_side <= SMALL_IMAGE else DINO_SIDE

    def completed(self, schema: Schema, train: Split) -> Schema:
        self.require_images(shape := schema.inputs.shape)
        if shape[0] not in (1, 3):
            raise UsageError(f"model=pretrained needs grey or colour images, not {shape[0]} channels. Use quicknet.")
        if train.shuffles is not None:
            raise UsageError("a backbone knows nothing of permuted pixels. Use model=mlp, or dataset.stream=split.")
        return schema

    def description(self, inputs: Inputs) -> list[str]:
        architecture, side = backbones.describe(self.kept()).architecture, self.own_side(max(inputs.shape[1:]))
        return [f"Backbone: {architecture} at {side} pixels, {'fine-tuned' if self.finetune else 'frozen'}"]

    @property
    def may_skip_weights(self) -> bool:
        return self.finetune

    def frozen(self, inputs: Inputs, device: torch.device) -> FrozenNetwork | None:
        return None if self.finetune else self._body(inputs, device)

    def input_shape(self, inputs: Inputs) -> Shape:
        return inputs.shape if self.finetune else (self._body(inputs, CPU).width,)

    def build_for(self, inputs: Inputs, outputs: int) -> nn.Module:
        body = self._body(inputs, CPU)
        dropout, head = self.build((body.width,), outputs).children()
        if not self.finetune:
            return nn.Sequential(dropout, head)
        head.get_parameter("weight").data /= FINETUNED_HEAD_SCALE**2  # its first gradients would be noise
        network = copy.deepcopy(body.network).requires_grad_(True).train()
        return nn.Sequential(*network.children(), dropout, Scale(FINETUNED_HEAD_SCALE), head)

    def build(self, input_shape: Shape, outputs: int) -> nn.Module:
        """The head alone."""
        return nn.Sequential(dropout_layer(self.dropout), nn.Linear(input_shape[0], outputs))

    def _body(self, inputs: Inputs, device: torch.device) -> FrozenNetwork:
        assert isinstance(inputs, ImageInputs)
        side = self.own_side(max(inputs.height, inputs.width))
        return _body(self.kept(), side, tuple(inputs.mean), tuple(inputs.std), self.finetune, device)


@lru_cache(4)
def _body(
    kept: bytes, side: int, mean: tuple[float, ...], std: tuple[float, ...], learns: bool, device: torch.device
) -> FrozenNetwork:
    from timm.layers import freeze_batch_norm_2d

    backbone, width = backbones.build(kept, side)
    if learns:  # a few photos would spoil BatchNorm's statistics
        backbone = freeze_batch_norm_2d(backbone)
        with private_randomness(CPU):
            try_out(backbone, (3, side, side), width)
    entry, norm = _Entry(backbones.describe(kept), side, mean, std), nn.LayerNorm(width, elementwise_affine=False)
    return FrozenNetwork(nn.Sequential(entry, backbone, norm).to(device), width)


class _Entry(nn.Module):
    """From the dataset's size and normalisation to the backbone's. Grey becomes colour."""

    scale: Tensor
    shift: Tensor

    def __init__(self, own: backbones.Description, side: int, mean: tuple[float, ...], std: tuple[float, ...]) -> None:
        super().__init__()
        self.side, self.mode = side, "bicubic" if own.interpolation == "bicubic" else "bilinear"
        given_mean, given_std, own_mean, own_std = (
            torch.tensor(values)[:, None, None] for values in (mean, std, own.mean, own.std)
        )
        self.register_buffer("scale", given_std / own_std, persistent=False)
        self.register_buffer("shift", (given_mean - own_mean) / own_std, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        x = x.float()
        if x.shape[2:] != (self.side, self.side):
            x = F.interpolate(x, self.side, mode=self.mode, antialias=max(x.shape[2:]) > self.side)
        return torch.addcmul(self.shift, x, self.scale).contiguous(memory_format=torch.channels_last)
