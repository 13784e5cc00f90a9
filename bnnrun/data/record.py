"""A hash of each row that a run has met, and the part that it played. By it they are known again in another file."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from bnnrun.data.row_keys import INPUTS, WHOLE, are_telling, row_keys
from bnnrun.data.schema import Schema
from bnnrun.data.splits import Data, Split

# A role is one of these, or the fold that holds the row out.
LEARNED, TESTED, LEFT_OUT, UNKNOWN = -1, -2, -3, -4
FEWEST_SURE = 5


@dataclass(frozen=True)
class Record:
    """The rows of the first data, then those of each update."""

    keys: Tensor
    telling: Tensor
    groups: Tensor  # rows × group columns
    roles: Tensor
    serials: Tensor  # a row's own place, or that of the earlier row which it is
    sizes: list[int]
    categories: list[int]  # of each feature at first; keys must not change when an update takes more in
    is_panel: bool  # whether test rows are later rows of the training groups
    baseline: Tensor
    schema: Schema

    @classmethod
    def of(cls, data: Data, baseline: Tensor, has_copies: bool) -> "Record":
        """Unless the data `has_copies`, equal rows are independent."""
        splits, roles = parts_and_roles(data)
        categories = getattr(data.schema.inputs, "categories", [])
        keys = torch.cat([row_keys(split, categories, data.schema.target) for split in splits])
        telling = are_telling(splits, keys, categories, data.schema.target) & has_copies
        width = 0 if data.train.groups is None else data.train.groups.shape[1]
        groups = torch.cat([groups_of(split, width) for split in splits])
        is_panel = data.test is not None and data.test.judge is not None
        return cls(
            keys,
            telling,
            groups,
            roles,
            torch.arange(len(keys)),
            [len(keys)],
            categories,
            is_panel,
            baseline,
            data.schema,
        )

    def to_values(self) -> dict[str, Any]:
        return vars(self) | {"schema": self.schema.model_dump()}

    @classmethod
    def from_values(cls, values: dict[str, Any]) -> "Record":
        return replace(cls(**values), schema=Schema.model_validate(values["schema"]))

    def extended(self, split: Split, roles: Tensor, found: Tensor, has_copies: bool) -> "Record":
        own = {
            "keys": (keys := self.keys_of([split])),
            "telling": are_telling([split], keys, self.categories, self.schema.target, len(self.keys)) & has_copies,
            "groups": groups_of(split, self.groups.shape[1]),
            "roles": roles,
            "serials": found.where(found >= 0, len(self.keys) + torch.arange(len(split))),
        }
        longer: dict[str, Any] = {name: torch.cat([getattr(self, name), values]) for name, values in own.items()}
        return replace(self, **longer, sizes=[*self.sizes, len(split)])

    @property
    def firsts(self) -> Tensor:
        """The place of each row that was used, once."""
        return ((self.serials == torch.arange(len(self.keys))) & (self.roles != LEFT_OUT)).nonzero()[:, 0]

    def keys_of(self, splits: list[Split]) -> Tensor:
        return torch.cat([row_keys(split, self.categories, self.schema.target) for split in splits])

    def find(self, split: Split) -> tuple[Tensor, Tensor]:
        """The place of the recorded row that each example is, or −1; and the role of any that it is or copies.

        A recorded row is found once, and a test row first. One with another target, as after a correction, is a copy.
        """
        places, keys = self.firsts[(self.roles[self.firsts] != TESTED).argsort(stable=True)], self.keys_of([split])
        found = torch.from_numpy(_numbered(self.keys[places, WHOLE]).get_indexer(_numbered(keys[:, WHOLE])))
        found = places[found].where(found >= 0, -1)
        found = found.where(self._are_copies(found)[found], -1)
        roles = self.roles[found].where(found >= 0, UNKNOWN)
        for kind in (WHOLE, INPUTS):
            telling = places.flip(0)[self.telling[places.flip(0), kind]]
            roles = roles.where(roles != UNKNOWN, self._roles_by(self.keys[telling, kind], telling, keys[:, kind]))
        return found, roles

    def _are_copies(self, found: Tensor) -> Tensor:
        """For each recorded row, whether a match is more than chance: by itself, or since its file is there."""
        is_matched, is_used = (torch.zeros(len(self.keys), dtype=torch.bool) for _ in range(2))
        is_matched[found[found >= 0]], is_used[self.firsts] = True, True
        are_copies = self.telling.any(1)
        for matched, used, sure in zip(
            *(own.split(self.sizes) for own in (is_matched, is_used, are_copies)), strict=True
        ):
            if matched[used].all() or (
                (sure & used).sum() >= FEWEST_SURE and matched[sure & used].float().mean() > 0.5
            ):
                sure.fill_(True)
        return are_copies

    def _roles_by(self, known: Tensor, rows: Tensor, keys: Tensor) -> Tensor:
        """That of the first of the `rows` that has each key."""
        names, first = np.unique(known.numpy(), return_index=True)
        roles = torch.cat([self.roles[rows[first]], self.roles.new_tensor([UNKNOWN])])
        return roles[pd.Index(names).get_indexer(keys.numpy())]

    def roles_of_groups(self, split: Split) -> Tensor:
        """Examples × group columns."""
        rows = self.firsts[self.roles[self.firsts] != TESTED] if self.is_panel else self.firsts
        rows = rows[(self.roles[rows] == TESTED).argsort(stable=True)]  # a test file may share a training group
        groups = groups_of(split, self.groups.shape[1])
        roles = torch.full(groups.shape, UNKNOWN, dtype=torch.int8)
        for column, own in enumerate(groups.T):
            roles[:, column] = self._roles_by(self.groups[rows, column], rows, own).where(own != 0, UNKNOWN)
        return roles

    def with_judges(self, test: Split, copies: int) -> Split:
        """In a panel, each row goes to a copy that never saw its group, and is dropped if there is none."""
        if not self.is_panel:
            return test
        role = self.roles_of_groups(test).amax(1).long()
        judge = role.where(role != UNKNOWN, test.units % copies)
        return replace(test, judge=judge).select(judge >= 0)


def parts_and_roles(data: Data) -> tuple[list[Split], Tensor]:
    parts = [(data.train, LEARNED)] if len(data.folds) == 1 else []
    parts += [(held, index) for index, held in enumerate(data.held)]
    parts += [] if data.test is None else [(data.test, TESTED)]
    roles = [torch.full((len(split),), role, dtype=torch.int8) for split, role in parts]
    return [split for split, _ in parts], torch.cat(roles)


def groups_of(split: Split, width: int) -> Tensor:
    return torch.zeros(len(split), width, dtype=torch.long) if split.groups is None else split.groups


def _numbered(keys: Tensor) -> pd.Index:
    """With the second and third of equal keys told apart."""
    return pd.Index(keys.numpy() ^ pd.Series(keys.numpy()).groupby(keys.numpy()).cumcount().to_numpy())
