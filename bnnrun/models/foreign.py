"""Trying out a network that bnnrun did not write, so that methods know which of its layers they can cover."""

from typing import Any

import torch
from torch import Tensor, nn

from bnnrun.errors import UsageError
from bnnrun.models.base import Shape
from bnnrun.nn.implicit import KINDS
from bnnrun.nn.shared_dropout import DROPOUTS

TRIAL_ROWS = (3, 2)


def try_out(network: nn.Module, input_shape: Shape, outputs: int) -> None:
    """Check the output's shape, and see where each layer has its batch, by what changes with the number of rows."""
    layers = [module for module in network.modules() if type(module) in KINDS or isinstance(module, DROPOUTS)]
    shapes: dict[nn.Module, dict[int, list[torch.Size]]] = {
        layer: {rows: [] for rows in TRIAL_ROWS} for layer in layers
    }

    def note(layer: nn.Module, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        shapes[layer][rows].append([*arguments, *keywords.values()][0].shape)

    hooks = [layer.register_forward_pre_hook(note, with_kwargs=True) for layer in layers]
    try:
        for rows in TRIAL_ROWS:
            with torch.no_grad():
                result = network.eval()(torch.zeros(rows, *input_shape))
            if not isinstance(result, Tensor) or result.shape != (rows, outputs):
                found = tuple(result.shape) if isinstance(result, Tensor) else f"a {type(result).__name__}"
                raise UsageError(f"the network returns {found} for {rows} examples; ({rows}, {outputs}) is needed.")
    finally:
        network.train()
        for hook in hooks:
            hook.remove()
    for layer, seen in shapes.items():
        if isinstance(layer, DROPOUTS):
            pairs = (
                pair for calls in zip(*seen.values(), strict=False) for pair in enumerate(zip(*calls, strict=False))
            )
            vars(layer)["batch_axes"] = {axis for axis, (size, other) in pairs if size != other}
        elif not all(len(calls) == 1 and len(calls[0]) > 1 and calls[0][0] == rows for rows, calls in seen.items()):
            # Methods change the exact types alone. A subclass gets weight noise, or is named as not covered.
            layer.__class__ = type(f"{type(layer).__name__} that is not called once on the batch", (type(layer),), {})
