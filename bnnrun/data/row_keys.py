"""Hashes by which a row is known again, and whether a match of them could be chance."""

import hashlib
import math
from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from bnnrun.data.dependence import COMMON_COUNT, COMMON_SHARE
from bnnrun.data.schema import Target
from bnnrun.data.splits import Split

INPUTS, WHOLE = 0, 1  # a row's two keys: of its inputs alone, and with its target
STEPS = 1024  # in a standard deviation; a file that is saved again may lose finer digits
NUMBERS_AT_ONCE = 4_000_000
MOST_CHANCE_MATCHES = 0.01  # of new rows


def row_keys(split: Split, categories: list[int], target: Target) -> Tensor:
    """Rows × 2. A code past `categories` counts as unseen."""
    step, digests = max(NUMBERS_AT_ONCE // split.source[0].numel(), 1), []
    for start in range(0, len(split), step):
        part = split.select(slice(start, start + step))
        x = _rounded(part.examples(), torch.tensor(categories)) if categories else part.examples().flatten(1)
        digests += [hashlib.blake2b(row.tobytes(), digest_size=8).digest() for row in x.numpy()]
    of_inputs = whole = np.frombuffer(b"".join(digests), "<i8").astype(np.int64)
    for values in _targets(split, target):
        whole = pd.util.hash_array(whole ^ pd.util.hash_array(values).view(np.int64)).view(np.int64)
    return torch.from_numpy(np.stack([of_inputs, whole], axis=1))


def are_telling(splits: list[Split], keys: Tensor, categories: list[int], target: Target, earlier: int = 0) -> Tensor:
    """Rows × 2: whether another row with that key must be a copy. Where columns have few values, it need not be."""

    def inputs() -> Iterator[np.ndarray]:
        for feature, count in enumerate(categories):
            values = torch.cat([split.source[split.rows, feature] for split in splits])
            yield _rounded(values, torch.tensor(count)).numpy()

    size, by_inputs, copies = len(keys), *(_sharing(own)[0] for own in keys.T.numpy())
    targets = map(np.concatenate, zip(*(_targets(split, target) for split in splits), strict=True))
    matches, telling = np.full(size, float(size + earlier) if categories else 0.0), []
    for columns, own in ((inputs(), by_inputs), (targets, copies)):
        for values in columns:
            if matches.max() < MOST_CHANCE_MATCHES:
                break
            sharing, distinct = _sharing(values)
            rarest = 1 / (max(distinct, STEPS) if 2 * distinct > size else distinct)
            matches *= np.maximum((sharing - own) / np.maximum(size - own, 1), rarest)
        telling.append((matches < MOST_CHANCE_MATCHES) & (own <= max(COMMON_SHARE * size, COMMON_COUNT)))
    # Inputs that came with several targets are measured again and again.
    return torch.from_numpy(np.stack([telling[INPUTS] & (by_inputs == copies), telling[WHOLE]], axis=1))


def _sharing(values: np.ndarray) -> tuple[np.ndarray, int]:
    """How many rows have each row's value, and how many values there are."""
    codes, distinct = pd.factorize(values)
    return np.bincount(codes)[codes], len(distinct)


def _rounded(x: Tensor, counts: Tensor) -> Tensor:
    x = x.masked_fill((counts > 0) & (x >= counts), -1)
    return (x * STEPS).round().nan_to_num(math.inf) + 0  # which makes −0 plain 0


def _targets(split: Split, target: Target) -> list[np.ndarray]:
    parts = zip(target.parts, split.y.T.numpy(), strict=True)
    return [((values - part.mean) / part.std * STEPS).round() + 0 for part, values in parts]
