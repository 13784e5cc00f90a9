"""Measuring how many numbers a pass holds."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks

from bnnrun.nn.surgery import tensors_in


@contextmanager
def counting_numbers(network: nn.Module) -> Iterator[list[int]]:
    """Yields a list that gains, for each call of a layer, the size of its largest input or output."""
    counts: list[int] = []

    def count(layer: nn.Module, arguments: Any, outputs: Any) -> None:
        counts.append(max(map(Tensor.numel, tensors_in((arguments, outputs))), default=0))

    layers = [module for module in network.modules() if not isinstance(module, nn.Identity | nn.Flatten)]
    hooks = [layer.register_forward_hook(count) for layer in layers if not list(layer.children()) or layer._parameters]
    try:
        yield counts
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
