"""Carrying a posterior into an update. The weights of new categories, gap markers and classes start afresh."""

from collections.abc import Callable
from itertools import accumulate

import torch
from torch import Tensor, nn

from bnnrun.config import Config
from bnnrun.data.schema import RowInputs, Schema
from bnnrun.data.splits import Data
from bnnrun.devices import CPU
from bnnrun.errors import UsageError
from bnnrun.fitted import FittedModel, new_copy

State = dict[str, Tensor]


def carried_state(config: Config, start: FittedModel, schema: Schema, fold: int) -> State:
    return _carried(start.copies[fold].state_dict(), config, start, schema, fold, lambda fresh: fresh)


def paces(config: Config, start: FittedModel, data: Data) -> State:
    """The share of its step that each weight takes, where the earlier rows are gone.

    At full pace a network forgets thousands of rows for fifty. What is new has nothing to forget.
    """
    share = len(data.train) / (len(data.train) + data.absent)
    old = {name: torch.full(own.shape, share**2) for name, own in start.copies[0].state_dict().items()}
    return _carried(old, config, start, data.schema, 0, lambda fresh: torch.ones(fresh.shape))


class Brake:
    """Takes back a part of each step, whatever the method. Without paces it does nothing."""

    def __init__(self, method: nn.Module, paces: State) -> None:
        named = dict(method.named_parameters()) if paces else {}
        self.weights: list[Tensor] = list(named.values())
        self.paces = [paces[name].to(weight.device) for name, weight in named.items()]
        self.last = [weight.detach().clone() for weight in self.weights]

    @torch.no_grad()
    def apply(self) -> None:
        if self.weights:
            torch._foreach_lerp_(self.last, self.weights, self.paces)
            torch._foreach_copy_(self.weights, self.last)


def _carried(
    state: State, config: Config, start: FittedModel, schema: Schema, fold: int, filling: Callable[[Tensor], Tensor]
) -> State:
    """One kind is added at a time, so that an axis that has grown can only be of that kind."""
    earlier, size = start.schema, start.copies[fold].train_size
    for later, places in _stages(earlier, schema):
        if later != earlier:
            fresh = (copy := new_copy(config, later, size, CPU, fold)).state_dict()
            weights = dict(copy.named_parameters(recurse=False))
            # A method's own buffers, such as a covariance, are fitted anew.
            state = {
                name: _placed(state[name].cpu(), filling(own), places) if "." in name or name in weights else own
                for name, own in fresh.items()
            }
        earlier = later
    return state


def _stages(earlier: Schema, later: Schema) -> list[tuple[Schema, Tensor]]:
    """Each schema on the way, and where the leading entries of a grown axis go."""
    old, new, classes = earlier.inputs, later.inputs, torch.arange(len(earlier.target.classes or ()))
    if not (isinstance(old, RowInputs) and isinstance(new, RowInputs)):
        return [(later, classes)]
    counts = [(old if feature in old.embedded else new).categories[feature] for feature in range(len(new.mean))]
    markers = new.places_of(old)[: old.shape[0] - len(old.embedded)]
    firsts = accumulate((new.categories[feature] for feature in new.embedded), initial=0)
    codes = [first + code for own, first in zip(old.embedded, firsts, strict=False) for code in range(counts[own])]
    return [
        (Schema(inputs=new.model_copy(update={"categories": counts}), target=earlier.target), markers),
        (Schema(inputs=new, target=earlier.target), torch.tensor(codes, dtype=torch.long)),
        (later, classes),
    ]


def _placed(old: Tensor, fresh: Tensor, places: Tensor) -> Tensor:
    """What follows the leading entries, such as a bias, keeps its distance from the end."""
    grown = [axis for axis, (size, now) in enumerate(zip(old.shape, fresh.shape, strict=True)) if size != now]
    if not grown:
        return old
    size, now = old.shape[axis := grown[0]], fresh.shape[axis]
    if len(grown) > 1 or not len(places) <= size < now or places.max() >= now - size + len(places):
        raise UsageError("this network cannot take in the new categories or classes. Train a new run on all the rows.")
    return fresh.index_copy(axis, torch.cat([places, torch.arange(now - size + len(places), now)]), old)
