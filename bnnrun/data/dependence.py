"""Which rows are not independent of each other, and so must never be on both sides of a split."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from bnnrun.data.splits import Split, Splits

# A row that makes up more of the data than this may be a common case, which new data will hold too.
COMMON_SHARE, DOMINANT_SHARE = 0.05, 0.2
COMMON_COUNT = 5
FEWEST_TELLING_COLUMNS = 3
LONGEST_CHAIN = 5  # of groups that repeats may link; more are coincidences, which would link all
ROWS_AT_ONCE = 256
PART_NAMES = {"val": "validation", "test": "test"}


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
    sizes = np.bincount(key)
    copies, others = sizes[key], np.maximum(len(key) - sizes[key], 1)
    by_chance = others.astype(np.float64)  # the twins that a row would have if the columns were independent
    telling = np.zeros(len(key), np.int32)  # its columns whose value no other row has
    for count in sharing:
        by_chance *= (count - copies) / others
        telling += count == copies
    common = (copies > max(COMMON_SHARE * len(key), COMMON_COUNT)) & (telling < FEWEST_TELLING_COLUMNS)
    dominant = copies > max(DOMINANT_SHARE * len(key), COMMON_COUNT, 2 * np.sort(sizes)[-2:][0])  # such as all zeros
    copied = (copies > 1) & (by_chance < 1) & ~common & ~dominant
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
    unit = repeats if split.unit is None else linked(split.unit.numpy(), repeats)
    if split.unit is not None and np.bincount(unit).max() > LONGEST_CHAIN * split.unit.bincount().max():
        return split
    if split.part == "train":
        count = len(repeats) - len(np.unique(repeats))
        notes.append(f"Repeats: {count:,} examples copy another, and stay with it (dataset.repeats=none parts them)")
    return replace(split, unit=torch.from_numpy(unit))


def stored_columns(*splits: Split) -> Iterator[np.ndarray]:
    """What makes two stored examples the same, for the splits one after another. An image is one column."""
    if splits[0].source.dim() == 2:
        for column in range(splits[0].source.shape[1]):
            yield torch.cat([split.source[split.rows, column] for split in splits]).numpy()
    else:
        blocks = (split.source[rows].numpy() for split in splits for rows in split.rows.split(ROWS_AT_ONCE))
        yield np.array([hash(image.tobytes()) for block in blocks for image in block])
    yield from torch.cat([split.y for split in splits]).numpy().T


def leak_warnings(splits: Splits) -> Iterator[str]:
    """Of the validation and test data that the user brought."""
    train = splits.train
    for split in splits.every_split:
        if split.part != train.part and (repeats := find_repeats(stored_columns(train, split))) is not None:
            count, kind = np.isin(repeats[len(train) :], repeats[: len(train)]).sum(), PART_NAMES[split.part]
            if count:
                yield f"{count:,} of the {len(split):,} {kind} examples repeat a training one, and flatter the figures."
