"""A user's own network: `model.source=FILE.py:NAME`, called as NAME(input_shape, outputs)."""

import inspect
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from bnnrun.data.schema import Inputs
from bnnrun.errors import UsageError
from bnnrun.models.base import ModelOptions, Shape
from bnnrun.models.foreign import try_out
from bnnrun.own_code import OwnCode, blaming


class Options(OwnCode, ModelOptions):
    section = "model"

    def build_for(self, inputs: Inputs, outputs: int) -> nn.Module:
        return self.build(inputs.shape, outputs, getattr(inputs, "are_codes", False))

    def build(self, input_shape: Shape, outputs: int, are_codes: bool = False) -> nn.Module:
        with blaming([self], "The network is built as NAME(input_shape, outputs), and called with one batch."):
            factory = self.factory()
            extra = (
                {"dropout": self.dropout} if self.dropout and "dropout" in inspect.signature(factory).parameters else {}
            )
            network = factory(input_shape, outputs, **extra)
            if not isinstance(network, nn.Module) or not list(network.parameters()):
                raise UsageError(f"{self.own_name}(input_shape, outputs) should return an nn.Module with parameters.")
            wrapped = nn.Sequential(entry := _Entry(), network, _MainOutput())
            try:
                try_out(wrapped, input_shape, outputs)
            except RuntimeError:
                if not are_codes:
                    raise
                entry.dtype = torch.long  # as nn.Embedding needs
                try_out(wrapped, input_shape, outputs)
        return wrapped


class _Entry(nn.Module):
    """Batches of images are channels-last, on which `.view` fails."""

    dtype: torch.dtype | None = None

    def forward(self, x: Tensor) -> Tensor:
        return x.to(dtype=self.dtype).contiguous()


class _MainOutput(nn.Module):
    """Of several, the first, or the one called `logits`. Auxiliary heads are not trained."""

    def forward(self, outputs: Any) -> Any:
        if isinstance(outputs, Mapping):
            return outputs.get("logits", outputs)
        return outputs[0] if isinstance(outputs, tuple | list) and outputs else outputs
