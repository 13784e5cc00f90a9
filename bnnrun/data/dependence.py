"""Which rows are not independent of each other, and so must never be on both sides of a split."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from bnnrun.data.splits import Split

# A row that makes up more of the data than this is a common case, which new data will hold too.
COMMON_SHARE = 0.05
COMMON_COUNT = 5


def find_repeats(columns: Iterable[np.ndarray]) -> np.ndarray | None:
    """A number for each row, which its copies share; None if there are no copies.

    Where columns have few values, rows coincide by chance. Those are no copies: new rows will coincide as often.
    """
    key, sharing = np.zeros(1, np.int64), []
    for values in columns:
        codes = pd.factorize(values, use_na_sentinel=False)[0]
        key = pd.factorize(key * (codes.max() + 1) + codes)[0]
        if key.max() + 1 == len(key):
            return None
        sharing.append(np.bincount(codes).astype(np.int32)[codes])
    copies = np.bincount(key)[key]
    others = np.maximum(len(key) - copies, 1)
    by_chance = others.astype(np.float64)  # the twins that a row would have if the columns were independent
    for count in sharing:
        by_chance *= (count - copies) / others
    copied = (copies > 1) & (by_chance < 1) & (copies <= max(COMMON_SHARE * len(key), COMMON_COUNT))
    return np.where(copied, key, len(key) + np.arange(len(key))) if copied.any() else None


def linked(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """A number for each row, shared by all rows that a chain of equal values in either array connects."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    size = first.max() + second.max() + 2
    graph = coo_array((np.ones(len(first), bool), (first, first.max() + 1 + second)), shape=(size, size))
    return connected_components(graph, directed=False)[1][first].astype(np.int64)


def with_repeats(split: Split, columns: Iterable[np.ndarray], notes: list[str]) -> Split:
    """`split`, with the copies of a row in one unit."""
    if (repeats := find_repeats(columns)) is None:
        return split
    if split.part == "train":
        count = len(repeats) - len(np.unique(repeats))
        notes.append(f"Repeats: {count:,} examples copy another, and stay with it (dataset.repeats=none parts them)")
    return replace(split, unit=torch.from_numpy(repeats if split.unit is None else linked(split.unit.numpy(), repeats)))
