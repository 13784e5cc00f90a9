"""Measuring how many numbers a pass holds."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks

from bnnrun.nn.surgery import tensors_in


@dataclass
class Footprint:
    widest: int = 1  # the most numbers that a layer takes or gives
    work: int = 0  # multiplications


@contextmanager
def measuring(network: nn.Module) -> Iterator[Footprint]:
    """Of the passes that are made within."""
    footprint = Footprint()

    def count(layer: nn.Module, arguments: Any, outputs: Any) -> None:
        sizes = [tensor.numel() for tensor in tensors_in((arguments, outputs))]
        footprint.widest = max([footprint.widest, *sizes])
        for name, weight in layer.named_parameters(recurse=False):
            if "weight" in name and weight.dim() > 1 and sizes:  # each output takes a row of it
                footprint.work += sizes[-1] * weight[0].numel()

    layers = [module for module in network.modules() if not isinstance(module, nn.Identity | nn.Flatten)]
    hooks = [layer.register_forward_hook(count) for layer in layers if not list(layer.children()) or layer._parameters]
    try:
        yield footprint
    finally:
        for hook in hooks:
            hook.remove()


@contextmanager
def saving_for_backward() -> Iterator[dict[int, int]]:
    """Yields the bytes of each block of memory that autograd keeps, in order."""
    sizes: dict[int, int] = {}
    kept = []  # so that no address is used twice

    def note(tensor: Tensor) -> None:
        kept.append(storage := tensor.untyped_storage())
        sizes[storage.data_ptr()] = storage.nbytes()

    with saved_tensors_hooks(note, lambda nothing: nothing):
        yield sizes
