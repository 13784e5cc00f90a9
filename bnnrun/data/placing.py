"""Giving the rows of an update their roles, so that nothing a copy has learned is held out or tested on."""

from dataclasses import replace

import torch
from torch import Tensor

from bnnrun.data.division import portions
from bnnrun.data.labelled import Labelled
from bnnrun.data.record import LEARNED, LEFT_OUT, TESTED, UNKNOWN, Record
from bnnrun.data.splits import Fold, Split, Splits
from bnnrun.data.wild import Screen


def new_roles(
    new: Labelled, earlier: Tensor, record: Record, tested: float, trained: dict[int, float], seed: int
) -> Tensor:
    """A row that is in the record keeps its `earlier` role, and so do its copies and its group.

    Of the rest, a share is `tested`, and `trained` divides what remains among the other roles.
    """
    split = new.split
    ties = record.roles_of_groups(split)
    roles = _of_units(split, ties if record.is_panel else torch.cat([ties, earlier[:, None]], dim=1))
    roles[new.is_test], tested = TESTED, 0 if new.is_test.any() else tested
    if record.is_panel and tested and (is_open := earlier == UNKNOWN).any():
        by_time = replace(split.select(is_open), grouped=False, unit=None)
        roles[is_open] = roles[is_open].where(portions(by_time, [1 - tested, tested], seed) == 0, TESTED)
        tested = 0
    shares = {role: share * (1 - tested) for role, share in trained.items()} | ({TESTED: tested} if tested else {})
    if (is_open := (roles == UNKNOWN) & (earlier == UNKNOWN)).any():
        chosen = portions(split.select(is_open), list(shares.values()), seed)
        roles[is_open] = torch.tensor(list(shares), dtype=roles.dtype)[chosen]
    return roles.where(earlier == UNKNOWN, earlier)


def training_shares(record: Record, copies: int) -> dict[int, float]:
    if copies > 1:
        return dict.fromkeys(range(copies), 1 / copies)
    held, learned = (int((record.roles == role).sum()) for role in (0, LEARNED))
    share = min(held / (held + learned), 0.5)
    return {LEARNED: 1 - share} | ({0: share} if held else {})


def without_wild(new: Labelled, roles: Tensor, is_new: Tensor, notes: list[str]) -> Tensor:
    """The new rows are judged among themselves, as those of a first training are."""
    train, test = (new.split.select(is_new & own) for own in (roles >= LEARNED, roles == TESTED))
    screen = Screen(lambda part, row, name: new.place(row, name), notes, [])
    numbers = {name: {train.part: values} for name, values in new.numbers.items()}
    screen(Splits(train, (Fold(train, None),), test), [part.name for part in new.target.parts], numbers)
    return roles.masked_fill(torch.isin(new.split.rows, torch.tensor([row for _, row in screen.found])), LEFT_OUT)


def _of_units(split: Split, ties: Tensor) -> Tensor:
    """The role that a row's unit is tied to. One that is tied to several would leak between them, and is left out."""
    unit = split.units.unique(return_inverse=True)[1]

    def over_unit(values: Tensor, how: str) -> Tensor:
        return values.new_zeros(len(values)).scatter_reduce(0, unit, values, how, include_self=False)[unit]

    highest = over_unit(ties.amax(1), "amax")
    lowest = over_unit(ties.where(ties != UNKNOWN, highest[:, None]).amin(1), "amin")
    return highest.where(lowest == highest, LEFT_OUT)
