"""What an input's distance from the training data is measured on."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F

from bnnrun.data.schema import RowInputs
from bnnrun.fitted import FittedModel
from bnnrun.methods.base import Method

Features = Callable[[int, Tensor], Tensor | None]  # of a copy, for a batch


def views(model: FittedModel, x: Tensor, features: Features | None = None) -> list[dict[str, Tensor]]:
    """For each copy: the row itself; or an image's pixels, and what enters the network's last Linear layer."""
    if isinstance(model.schema.inputs, RowInputs):
        return [{"row": x.cpu().double()}] * len(model.copies)
    if model.frozen is not None:
        return [_of_features(x)] * len(model.copies)
    pixels = F.adaptive_avg_pool2d(x.cpu(), (min(x.shape[2], 32), min(x.shape[3], 32))).flatten(1).double()

    def computed(index: int, x: Tensor) -> Tensor | None:
        with model.evaluating(), model.in_own_precision():
            return last_features(model, model.copies[index], x)

    return [{"pixels": pixels} | _of_network(model, features or computed, own, x) for own in range(len(model.copies))]


def last_features(model: FittedModel, method: Method[Any], x: Tensor) -> Tensor | None:
    """None where the network has no Linear layer."""
    last: list[Tensor] = []

    def keep(layer: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        if arguments and arguments[0].shape[0] == x.shape[0]:
            last[:] = arguments[:1]

    hooks = [module.register_forward_pre_hook(keep) for module in method.modules() if isinstance(module, nn.Linear)]
    try:
        method.draws(x, range(1)) if _are_drawn(model) else method.noiseless(x)
    finally:
        for hook in hooks:
            hook.remove()
    return last[0].flatten(1).cpu().float() if last else None


def _are_drawn(model: FittedModel) -> bool:
    """As a run of format 1 has them."""
    return model.familiarity is not None and "drawn features" in model.familiarity.clouds[0]


def _of_network(model: FittedModel, features: Features, index: int, x: Tensor) -> dict[str, Tensor]:
    if (found := features(index, x)) is None:
        return {}
    if _are_drawn(model):
        return {"drawn features": found.double()}
    mirrored = features(index, x.flip(3)) if model.config.trainer.mirror else None
    return _of_features(found if mirrored is None else found.double() + mirrored)


def _of_features(features: Tensor) -> dict[str, Tensor]:
    """At length 1, since a foreign image's are often short, and so near the centre of the cloud."""
    return dict.fromkeys(("features", "neighbours"), F.normalize(features.cpu().double()))
