"""Cells so far from all others in their column that they must be mistakes, such as a slipped key or another unit."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch

from bnnrun.data.splits import Split, Splits
from bnnrun.errors import some
from bnnrun.likelihoods.targets import measured

FEWEST_CELLS = 12
WILD_INPUTS, WILD_TARGETS = 0.02, 0.05  # of a column, at most
# Wild cells lie this many times further from the median than all the rest, and more in a column with a long tail.
LEAST_LEAP, LEAP_BY_TAIL, ABSURD_LEAP = 5, 8, 1000
FEWEST_OF_A_CODE = 3  # a far value that comes so often is meant
LARGEST_CODE_SHARE = 0.3
MOST_NAMED = 20
MOST_LEFT_OUT = 0.05  # of the rows, for their inputs


def far_cells(values: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray]:
    """Those that a leap parts from the rest, and of them those that lie absurdly far."""
    distance, none = _distances(values), np.zeros(len(values), bool)
    count = int((~np.isnan(values)).sum())
    most, tail = max(int(share * count), min(3, count // 10)), int(np.clip(count // 10, 5, 30))
    if count < FEWEST_CELLS or len(far := distance[distance > 0]) <= tail:
        return none, none
    top = np.log(-np.sort(np.partition(-far, min(most + tail, len(far) - 1))[: most + tail]))
    leaps = -np.diff(top[: len(top) - tail + 1])
    for last in np.flatnonzero(leaps > math.log(LEAST_LEAP))[::-1]:
        below = top[last + 1 : last + 1 + tail]
        if leaps[last] > LEAP_BY_TAIL * (below[:-1] - below[-1]).mean():  # Hill's estimate of the tail's weight
            return distance > math.exp((top[last] + below[0]) / 2), distance > ABSURD_LEAP * math.exp(below[0])
    return none, none


def wild_cells(values: np.ndarray, is_target: bool = False) -> np.ndarray:
    """A network can learn what a far value that recurs means in an input, but must not predict a code such as −999."""
    is_code = np.isin(values, gap_codes(values) if is_target else [])
    wild, absurd = far_cells(np.where(is_code, np.nan, values), WILD_TARGETS if is_target else WILD_INPUTS)
    _, which, repeats = np.unique(values[wild], return_inverse=True, return_counts=True)
    wild[wild] = (repeats[which] < FEWEST_OF_A_CODE) | (absurd[wild] & is_target)
    return wild | is_code


def gap_codes(values: np.ndarray) -> list[float]:
    """Values such as −999 that stand well apart at an end of the column."""
    present, codes = values[~np.isnan(values)], []
    for end in {present.min(), present.max()} if len(present) >= FEWEST_CELLS else ():
        if re.fullmatch(r"-9{2,}(\.9+)?|9{3,}", f"{end:.12g}") and (present == end).mean() <= LARGEST_CODE_SHARE:
            distance = _distances(present)
            if distance[present == end][0] > 3 * distance[present != end].max() > 0:
                codes.append(float(end))
    return codes


@dataclass
class Screen:
    """Training rows are judged among themselves. Other rows are judged beside them, and so decide nothing."""

    place: Callable[[str, int, str], str]  # names a cell, from its part, its row and its column's name
    notes: list[str]
    warnings: list[str]
    takes_gap_words: bool = False
    found: dict[tuple[str, int], str] = field(default_factory=dict)

    def __call__(self, splits: Splits, targets: list[str], columns: dict[str, dict[str, np.ndarray]]) -> Splits:
        """Without the rows that have a wild cell. `columns` has each input's numbers, for each part's source."""
        train = splits.train
        judged = [train, *(split for split in splits.every_split[1:] if len(splits.folds) == 1 or split is splits.test)]
        for name, by_part in columns.items():
            values = [by_part[split.part][split.rows.numpy()] for split in judged]
            self._judge(name, judged, values, is_target=False)
            for code in gap_codes(values[0]) if self.takes_gap_words else ():
                self.notes.append(f"If {code:g} in {name} marks a gap, add dataset.missing={code:g}")
        if len(train) - len(self._without(train)) > max(MOST_LEFT_OUT * len(train), 3):
            self.notes.append(f"Far cells, too many to leave their rows out: {some(self.found.values(), 3, '; ')}")
            self.found.clear()
        for target, *values in zip(targets, *(measured(split.y).T for split in judged), strict=False):
            self._judge(target, judged, values, is_target=True)
            kept = np.where(wild_cells(values[0], is_target=True), np.nan, values[0])
            if len(rows := train.rows.numpy()[far_cells(kept, LARGEST_CODE_SHARE)[0]]):
                self.warnings.append(
                    f"{len(rows):,} targets lie far from all the others, and are taken as real "
                    f"({self.place(train.part, int(rows[0]), target)}). If they are not, correct them."
                )
        if not self.found:
            return splits
        count, cells = len(self.found), list(self.found.values())
        self.notes.append("Wild cells, whose rows are left out:\n  " + some(cells, MOST_NAMED, "\n  "))
        self.warnings.append(
            f"Left out of training and of these figures: {count:,} row{'s' * (count > 1)} with a wild cell "
            f"({some(cells, 1)}). If such values are real, add dataset.wild=keep."
        )
        return splits.map(lambda split: self._without(split) or split)

    def _judge(self, name: str, splits: list[Split], values: list[np.ndarray], is_target: bool) -> None:
        for index, (split, own) in enumerate(zip(splits, values, strict=True)):
            beside = np.concatenate([own, values[0]]) if index else own
            wild = wild_cells(beside, is_target)[: len(own)]
            for row in split.rows.numpy()[wild].tolist():
                self.found.setdefault((split.part, row), self.place(split.part, row, name))

    def _without(self, split: Split) -> Split:
        wild = torch.tensor([row for part, row in self.found if part == split.part], dtype=torch.long)
        return split.select(~torch.isin(split.rows, wild))


def _distances(values: np.ndarray) -> np.ndarray:
    present = values[~np.isnan(values)]
    return np.abs(np.nan_to_num(values / 2 - np.median(present) / 2)) if len(present) else np.zeros(len(values))
