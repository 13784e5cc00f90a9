"""Changing the layers of an existing network while its `forward` stays as it is."""

import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

# A value for one key of a module's attributes or parameters.
Loan = tuple[dict[str, Any], str, Any]
_ABSENT = object()


def replace_layers(network: nn.Module, convert: Callable[[nn.Module], nn.Module]) -> nn.Module:
    """Pass every module through `convert`, in place. A layer that is used twice stays one layer."""
    converted: dict[nn.Module, nn.Module] = {}

    def visit(module: nn.Module) -> nn.Module:
        if module not in converted:
            for name, child in list(module._modules.items()):
                if child is not None:
                    setattr(module, name, visit(child))
            converted[module] = convert(module)
        return converted[module]

    return visit(network)


def switch_off_fused_paths(network: nn.Module) -> None:
    """In evaluation, torch's encoder layer bypasses its own sublayers unless it has a hook."""
    for module in network.modules():
        if isinstance(module, nn.TransformerEncoderLayer):
            module.register_forward_pre_hook(_do_nothing)
        elif isinstance(module, nn.TransformerEncoder):
            module.use_nested_tensor = False


def batch_norms(network: nn.Module) -> list[_BatchNorm]:
    return [module for module in network.modules() if isinstance(module, _BatchNorm)]


def has_own_forward(network: nn.Module) -> bool:
    return not all(type(module).__module__.startswith(("torch.nn.", "bnnrun.")) for module in network.modules())


@contextmanager
def lending(loans: Sequence[Loan]) -> Iterator[None]:
    usual = _held(loans)
    _put(loans)
    try:
        yield
    finally:
        _put(usual)


def lend_again_in_backward(outputs: Any, loans: Sequence[Loan]) -> None:
    """Gradient checkpointing runs parts of `forward` again during the backward pass, and must meet the same draw."""
    usual = _held(loans)

    def lend(gradient: Tensor) -> None:
        def give_back() -> None:
            _put(usual)

        _put(loans)
        weakref.finalize(give_back, _put, usual)  # a pass that fails drops its callbacks
        torch.autograd.Variable._execution_engine.queue_callback(give_back)

    for output in tensors_in(outputs):
        if output.grad_fn is not None:
            output.register_hook(lend)


def tensors_in(value: Any, depth: int = 6) -> Iterator[Tensor]:
    """In containers, and in objects such as dataclasses and distributions."""
    if isinstance(value, Tensor):
        yield value
    elif depth and not isinstance(value, nn.Module | type):
        parts = value.values() if isinstance(value, Mapping) else value if isinstance(value, list | tuple) else ()
        fields = (getattr(value, name) for name in getattr(value, "__dataclass_fields__", ()))
        for part in parts or [*getattr(value, "__dict__", {}).values()] or fields:
            yield from tensors_in(part, depth - 1)


def _held(loans: Sequence[Loan]) -> list[Loan]:
    return [(place, key, place.get(key, _ABSENT)) for place, key, _ in loans]


def _put(loans: Sequence[Loan]) -> None:
    for place, key, value in loans:
        if value is _ABSENT:
            place.pop(key, None)
        else:
            place[key] = value


def _do_nothing(module: nn.Module, arguments: Any) -> None:
    pass
