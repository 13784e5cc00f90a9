"""Swapping the layers of an existing network while its `forward` stays as it is."""

from collections.abc import Callable
from typing import Any, TypeVar

from torch import Tensor, nn

Layer = TypeVar("Layer", bound=nn.Module)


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


def rebuild_as(kind: type[Layer], layer: nn.Module, **extra: Any) -> Layer:
    """A `kind` (a subclass of the layer's own type) that takes over the layer's weight and bias."""
    if isinstance(layer, nn.Linear):
        names = ["in_features", "out_features"]
    else:
        names = "in_channels out_channels kernel_size stride padding dilation groups padding_mode".split()  # noqa: SIM905
    settings = {name: getattr(layer, name) for name in names}
    rebuilt = kind(**settings, bias=layer.bias is not None, **extra)
    weight = layer.weight
    assert isinstance(weight, Tensor)
    rebuilt.to(weight.device, weight.dtype).train(layer.training)
    rebuilt.weight, rebuilt.bias = weight, layer.bias
    return rebuilt
