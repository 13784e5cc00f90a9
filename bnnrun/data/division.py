"""Dividing rows between training, folds and testing, so that held-out rows are as new as those to come.

Rows are gathered in blocks that stay together, the blocks are put in order, and every split is a stretch of that order.
RandomState's stream is frozen, so a run finds the same split under any later numpy.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch

from bnnrun.data.splits import Fold, Split, Splits
from bnnrun.errors import UsageError
from bnnrun.likelihoods.targets import strata

USUAL_FOLDS = 5
USUAL_VAL_FRACTION = 0.1


@dataclass(frozen=True)
class Division:
    test_fraction: float
    val_fraction: float | None
    folds: int | None  # None follows the data
    most_cross_fitted: int  # examples; with more, one validation split is large enough
    limit: int | None
    seed: int

    def divide(self, parts: dict[str, Split]) -> Splits:
        """Take from the part `train` the splits that were not given."""
        pool, val, test = parts["train"], parts.get("val"), parts.get("test")
        is_panel = False
        if test is None and self.test_fraction > 0:
            rest, test = hold_out(pool, self.test_fraction, self.seed)
            if is_panel := val is None and self.val_fraction != 0 and _overlap_in_time(rest, test):
                by_time = hold_out(replace(pool, grouped=False), self.test_fraction, self.seed)
                rest, test = (replace(split, grouped=True) for split in by_time)
            pool = rest
        count = self._fold_count(pool, val, test)
        if count > 1:
            pool = self._capped(pool)
            folds = cross_fit(pool, count, self.seed)
        else:
            fraction = USUAL_VAL_FRACTION if self.val_fraction is None else self.val_fraction
            if val is None and fraction > 0:
                pool, val = hold_out(pool, fraction, self.seed)
            pool = self._capped(pool)
            folds = (Fold(pool, None if val is None else self._capped(val)),)
        for fold in folds:
            _require_training_rows(len(fold.train), pool)
        if test is None and folds[0].held is None:
            raise UsageError("with no test rows and no validation rows, nothing can be measured. Keep one of them.")
        if test is not None and is_panel:
            test = _with_judges(test, folds)
        return Splits(pool, folds, None if test is None else self._capped(test))

    def _capped(self, split: Split) -> Split:
        return split.sample(self.limit, self.seed)

    def _fold_count(self, pool: Split, val: Split | None, test: Split | None) -> int:
        if self.folds is None:
            small = min(len(pool), self.limit or len(pool)) <= self.most_cross_fitted
            return USUAL_FOLDS if val is None and self.val_fraction is None and (small or test is None) else 1
        if self.folds > 1 and val is not None:
            raise UsageError(f"trainer.folds={self.folds} would leave your validation data unused. Keep one of them.")
        return self.folds


def hold_out(split: Split, fraction: float, seed: int) -> tuple[Split, Split]:
    """The rest, and about that share: the latest rows if there is a time. Classes keep their shares."""
    block = _ordered_blocks(split, seed)
    kept = len(split) - min(max(round(fraction * len(split)), 1), len(split))
    _require_training_rows(kept if block.max() > 0 else 0, split)
    is_held = torch.from_numpy(_stretches(block, [kept]) == 1)
    return split.select(~is_held), split.select(is_held)


def cross_fit(split: Split, count: int, seed: int) -> tuple[Fold, ...]:
    """Every row is held out once. With a time the folds are stretches of it, and the last one lies ahead."""
    _require_training_rows(len(split), split)
    block = _ordered_blocks(split, seed)
    count = min(count, block.max() + 1)
    fold = torch.from_numpy(_stretches(block, [len(split) * index / count for index in range(1, count)]))
    return folds_of(split, fold, count)


def folds_of(split: Split, fold: torch.Tensor, count: int) -> tuple[Fold, ...]:
    """`fold` says which copy holds each row out."""
    folds = [Fold(split.select(fold != index), split.select(fold == index)) for index in range(count)]
    train, held = folds[-1]
    if split.grouped and split.time is not None and train.time is not None and train:
        # Groups overlap in time. One copy is kept from the latest rows, or no error would be that of a forecast.
        earlier = train.time < split.time.sort().values[len(split) * (count - 1) // count]
        if earlier.sum() > len(train) / 2:
            folds[-1] = Fold(train.select(earlier), held)
    return tuple(folds)


def portions(split: Split, shares: list[float], seed: int) -> torch.Tensor:
    """For each row, which of the shares it falls in. The last has the latest rows, if there are times enough."""
    if split.time is not None and len(split.time.unique()) < len(shares):
        split = replace(split, time=None)
    block = _ordered_blocks(split, seed)
    if block.max() + 1 < len(shares):
        return torch.from_numpy(np.random.RandomState(seed).choice(len(shares), len(shares), False, shares)[block])
    return torch.from_numpy(_stretches(block, (len(split) * np.cumsum(shares[:-1])).tolist()))


def _overlap_in_time(rest: Split, test: Split) -> bool:
    """Whether even the latest groups are no later than the others, as with shops that all report every week."""
    if not rest.grouped or rest.time is None or test.time is None:
        return False
    return bool(np.median(test.time.numpy()) <= np.quantile(rest.time.numpy(), 0.9))


def _with_judges(test: Split, folds: tuple[Fold, ...]) -> Split:
    """The test rows are later rows of the training groups, so each goes to a copy that never saw its group."""
    judge = torch.where(torch.isin(test.units, folds[0].train.units), -1, test.units % len(folds))
    for index, held in enumerate(fold.held for fold in folds):
        assert held is not None
        judge[torch.isin(test.units, held.units)] = index
    if (judge < 0).all():
        raise UsageError("no test row is both later and of a held-out group. Leave dataset.val_fraction out.")
    return replace(test, judge=judge).select(judge >= 0)


def _ordered_blocks(split: Split, seed: int) -> np.ndarray:
    """For each row, the place of its block."""
    if split.time is not None and not split.grouped:
        return np.unique(split.time.numpy(), return_inverse=True)[1]
    unit = np.arange(len(split)) if split.unit is None else np.unique(split.unit.numpy(), return_inverse=True)[1]
    random = np.random.RandomState(seed)
    order = random.permutation(unit.max() + 1)
    if split.time is not None:
        mean_time = np.bincount(unit, split.time.numpy()) / np.bincount(unit)
        order = order[np.argsort(mean_time[order], kind="stable")]
    elif len(sizes := np.bincount(stratum := strata(split.y).numpy())) > 1:
        rarest_first = np.lexsort((sizes[stratum], unit))
        of_unit = stratum[rarest_first[np.unique(unit[rarest_first], return_index=True)[1]]]
        order = _interleaved(order, of_unit[order], random)
    return np.argsort(order)[unit]


def _interleaved(order: np.ndarray, stratum: np.ndarray, random: np.random.RandomState) -> np.ndarray:
    """Each stratum is spread evenly, and has one member at the very start, which is never tested on."""
    sizes = np.bincount(stratum)
    rank = np.arange(len(stratum)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    position = np.where(rank == 0, 0, (rank + random.random_sample(len(rank))) / np.repeat(sizes, sizes))
    return order[np.argsort(stratum, kind="stable")][np.argsort(position, kind="stable")]


def _stretches(block: np.ndarray, cuts: list[float]) -> np.ndarray:
    """For each row, its stretch. Each cut, given in rows, moves to the nearest block's end; no stretch is empty."""
    ends = np.bincount(block).cumsum()
    last_blocks = [-1]
    for done, cut in enumerate(cuts):
        nearest = int(np.abs(ends - cut).argmin())
        last_blocks.append(min(max(nearest, last_blocks[-1] + 1), len(ends) - 1 - len(cuts) + done))
    return np.searchsorted(last_blocks[1:], block)


def _require_training_rows(count: int, split: Split) -> None:
    if count < 2:
        kept_whole = "dataset.group=none" if split.grouped else "" if split.time is None else "dataset.time=none"
        other = f", or add {kept_whole}" if kept_whole else ""
        raise UsageError(f"{count} examples are left for training. Use more data, or hold out less of it{other}.")
