"""A hash of each row that a run has met, and the part that it played. By it they are known again in another file."""

import hashlib
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from bnnrun.data.schema import Schema
from bnnrun.data.splits import Data, Split

# A role is one of these, or the fold that holds the row out.
LEARNED, TESTED, LEFT_OUT, UNKNOWN = -1, -2, -3, -4
NUMBERS_AT_ONCE = 4_000_000
BEYOND_CHANCE = 4  # standard deviations


@dataclass(frozen=True)
class Record:
    """The rows of the first data, then those of each update."""

    keys: Tensor
    groups: Tensor  # rows × group columns
    roles: Tensor
    serials: Tensor  # a row's own place, or that of the earlier row which it is
    sizes: list[int]
    categories: list[int]  # of each feature at first; keys must not change when an update takes more in
    is_panel: bool  # whether test rows are later rows of the training groups
    baseline: Tensor
    schema: Schema

    @classmethod
    def of(cls, data: Data, baseline: Tensor) -> "Record":
        splits, roles = parts_and_roles(data)
        categories = getattr(data.schema.inputs, "categories", [])
        keys = torch.cat([row_keys(split, categories) for split in splits])
        width = 0 if data.train.groups is None else data.train.groups.shape[1]
        groups = torch.cat([groups_of(split, width) for split in splits])
        is_panel = data.test is not None and data.test.judge is not None
        return cls(
            keys, groups, roles, torch.arange(len(keys)), [len(keys)], categories, is_panel, baseline, data.schema
        )

    def to_values(self) -> dict[str, Any]:
        return vars(self) | {"schema": self.schema.model_dump()}

    @classmethod
    def from_values(cls, values: dict[str, Any]) -> "Record":
        return replace(cls(**values), schema=Schema.model_validate(values["schema"]))

    def extended(self, split: Split, roles: Tensor, found: Tensor) -> "Record":
        own = {
            "keys": row_keys(split, self.categories),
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

    def find(self, split: Split) -> Tensor:
        """The place of each example, or −1 for a new one. A recorded row is found once, and a test row first."""
        places = self.firsts[(self.roles[self.firsts] != TESTED).argsort(stable=True)]
        known, keys = self.keys[places].numpy(), row_keys(split, self.categories).numpy()
        if _coincide(known, keys):
            return torch.full((len(split),), -1)
        found = torch.from_numpy(_numbered(known).get_indexer(_numbered(keys)))
        return places[found].where(found >= 0, -1)

    def roles_of_groups(self, split: Split) -> Tensor:
        """Examples × group columns."""
        rows = self.firsts[self.roles[self.firsts] != TESTED] if self.is_panel else self.firsts
        rows = rows[(self.roles[rows] == TESTED).argsort(stable=True)]  # a test file may share a training group
        groups = groups_of(split, self.groups.shape[1])
        roles = torch.full(groups.shape, UNKNOWN, dtype=torch.int8)
        for column, (known, own) in enumerate(zip(self.groups[rows].T.numpy(), groups.T.numpy(), strict=True)):
            names, first = np.unique(known, return_index=True)
            found = torch.from_numpy(np.where(own == 0, -1, pd.Index(names).get_indexer(own)))
            roles[:, column] = self.roles[rows[first]][found].where(found >= 0, UNKNOWN)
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


def row_keys(split: Split, categories: list[int]) -> Tensor:
    step, counts, digests = max(NUMBERS_AT_ONCE // split.source[0].numel(), 1), torch.tensor(categories), []
    for start in range(0, len(split), step):
        x, y = split.examples(rows := slice(start, start + step)), split.y[rows].float() + 0
        if categories:
            x = x.masked_fill((counts > 0) & (x >= counts), -1).nan_to_num(math.inf) + 0  # which makes −0 plain 0
        cells = np.concatenate([own.flatten(1).numpy().view(np.uint8) for own in (x, y.contiguous())], axis=1)
        digests += [hashlib.blake2b(row.tobytes(), digest_size=8).digest() for row in cells]
    return torch.from_numpy(np.frombuffer(b"".join(digests), "<i8").astype(np.int64))


def _numbered(keys: np.ndarray) -> pd.Index:
    """With the second and third of equal keys told apart."""
    return pd.Index(keys ^ pd.Series(keys).groupby(keys).cumcount().to_numpy())


def _coincide(known: np.ndarray, keys: np.ndarray) -> bool:
    """Whether new rows would match as often by chance, as they do where columns have few values.

    The rows that were seen twice tell how often one that was seen once will come again (Good; Biometrika, 1953).
    """
    values, counts = np.unique(known, return_counts=True)
    once = values[counts == 1]
    if len(once) == len(values):
        return False
    chance = -math.expm1(-2 * (counts == 2).sum() / max(len(once), 1) * len(keys) / len(known))
    spread = math.sqrt(len(once) * chance * (1 - chance))
    return bool(np.isin(once, keys).sum() <= len(once) * chance * (1.5 - 0.5 * chance) + BEYOND_CHANCE * spread)
