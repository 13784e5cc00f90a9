"""Carrying a posterior over to a network with more categories, gap markers or classes. Their weights start afresh."""

from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from bnnrun.config import Config
from bnnrun.data.schema import RowInputs, Schema
from bnnrun.devices import CPU
from bnnrun.errors import UsageError
from bnnrun.fitted import FittedModel, new_copy


def carried_state(config: Config, start: FittedModel, schema: Schema, fold: int) -> dict[str, Any]:
    """One kind is added at a time, so that an axis that has grown can only be of that kind."""
    state, earlier = start.copies[fold].state_dict(), start.schema
    for later, places in _stages(earlier, schema):
        if later != earlier:
            fresh = new_copy(config, later, 1, CPU, fold).state_dict()
            state, earlier = {name: _placed(state[name].cpu(), own, places) for name, own in fresh.items()}, later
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
