"""Finding rows of sums and averages by their numbers, whatever they are called.

A row is one if its numbers are those of the run of rows before it, or after it, too exactly for chance.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from bnnrun.data.tables.cells import spread_over
from bnnrun.data.tables.columns import spelling_of
from bnnrun.data.tables.notation import Notation
from bnnrun.data.tables.table import Table
from bnnrun.errors import UsageError, some

MOST_COLUMNS = 8
KIND_ROWS = 200
WINDOWS = (64, 20_000)  # rows after a run's start that are searched; the table's last rows always are
LAST_ROWS = 5
LONGEST_BLOCK = 1000  # of subtotals that are listed together
POSSIBLE, UNLIKELY, IMPOSSIBLE = 0.05, 1e-3, 1e-6  # chances that an ordinary row would match as well
SHORT_RUN, LONG_RUN = 5, 10
FEWEST_IN_CHAIN = 4
AVERAGE_DOUBT = 10  # ordinary rows lie near the mean, and far from the sum
MOST_FALSE_STARTS = 20


class Match(NamedTuple):
    row: int
    size: int  # of the run that it sums up
    chance: float


def without_totals(table: Table, notation: Notation, say: Callable[[str], object]) -> Table:
    last, columns = table.row(len(table) - 1), list[np.ndarray]()
    for index in sorted(range(len(last)), key=lambda index: (not last[index], -index)):
        if (
            len(columns) < MOST_COLUMNS
            and spelling_of(spread_over(table.columns[index], KIND_ROWS), notation) == "number"
        ):
            with suppress(UsageError):  # if the column is used, reading it will say what is wrong
                columns.append(notation.numbers(table, index, None))
    found = summary_rows(np.stack(columns, axis=1)) if columns else np.zeros(len(table), bool)
    if found.any():
        rows = f"row{'s' * int(found.sum() > 1)} {some(table.row_numbers[found], 10)}"
        say(f"{table.source}, {rows}: left out, as the sum or average of other rows")
    return table.select(~found)


def summary_rows(values: np.ndarray) -> np.ndarray:
    """`values` is rows × columns, with NaN for a gap."""
    found = np.zeros(len(values), bool)
    with np.errstate(all="ignore"):
        for direction in (1, -1):
            rows = np.flatnonzero(~found & ~np.isnan(values).all(1))[::direction]
            if len(rows) > 2:
                sums = _Sums(values[rows])
                found[rows[sums.block_of_subtotals() or sums.believed()]] = True
    return found


class _Sums:
    def __init__(self, values: np.ndarray) -> None:
        self.values, zeros = values, np.zeros((1, values.shape[1]))
        self.sums = np.concatenate([zeros, np.nan_to_num(values).cumsum(0)])
        self.counts = np.concatenate([zeros, (~np.isnan(values)).cumsum(0)])
        sample = values[:: len(values) // 1000 + 1]
        self.steps = np.array([_last_digit(column[~np.isnan(column)]) for column in sample.T])
        self.grains = np.maximum(self.steps, [_lattice(column[~np.isnan(column)]) for column in sample.T])
        self.spreads = np.array([_spread(column[~np.isnan(column)]) for column in sample.T])

    def believed(self) -> list[int]:
        """Subtotals lie end to end up to the last rows. Any other match must be beyond doubt by itself."""
        chain = self._chain()
        if chain and chain[-1].row >= len(self.values) - LAST_ROWS:
            sure = any(match.size >= SHORT_RUN and match.chance < UNLIKELY for match in chain)
            longer = sum(match.size > 1 for match in chain)
            if (sure or longer >= FEWEST_IN_CHAIN) and longer > len(chain) / 2:
                return [match.row for match in chain]
        return [match.row for match in chain if match.size >= LONG_RUN and match.chance < IMPOSSIBLE]

    def block_of_subtotals(self) -> list[int]:
        """The last rows, if together they sum up all the others. Their own total may follow them."""
        count, totals = len(self.values), self.sums[-1]
        starts = np.arange(count - min(count // 4, LONGEST_BLOCK), count - 1)
        for parts in (2, 3):
            sums, counts = self.sums[starts], self.counts[starts]
            rest = np.where(self.counts[-1] > counts, (totals - sums) / (parts - 1), np.nan)
            chances = self._chances(rest, sums, counts, np.zeros(len(starts), bool)) * len(starts)
            for start in starts[(chances < IMPOSSIBLE) & (starts < count + 1 - parts)]:
                # Rows that were copied to the end sum up nothing.
                if np.nanmean(np.abs(self.values[start:])) > 2 * np.nanmean(np.abs(self.values[:start])):
                    return list(range(start, count))
        return []

    def _chain(self) -> list[Match]:
        chain: list[Match] = []
        runs: list[np.ndarray] = []  # the sums, counts and size of each
        start = after = false_starts = 0
        while false_starts < MOST_FALSE_STARTS and (match := self._next(start, after)):
            run = np.stack([own[match.row] - own[start] for own in (self.sums, self.counts)])
            run = np.concatenate([run, np.full((1, run.shape[1]), match.size)])
            found = [match, *self._following(match.row + 1, [run, *runs[::-1]])]
            end = found[-1].row + 1
            is_sure = match.size >= LONG_RUN and match.chance < IMPOSSIBLE
            if not (is_sure or end > len(self.values) - LAST_ROWS or self._next(end, end)):
                after, false_starts = match.row, false_starts + 1
                continue
            chain, runs, start, after = chain + found, [*runs, run], end, end
            if len(chain) > MOST_FALSE_STARTS and sum(own.size == 1 for own in chain) > 0.75 * len(chain):
                return []  # rows that come in pairs
        return chain

    def _next(self, start: int, after: int) -> Match | None:
        """The first row past `after` that sums up those from `start`."""
        count = len(self.values)
        for window in WINDOWS:
            rows = np.arange(after + 1, min(start + window, count))
            if window == WINDOWS[-1]:
                rows = np.union1d(rows, np.arange(max(count - LAST_ROWS, after + 1), count))
            sums, counts = (own[rows] - own[start] for own in (self.sums, self.counts))
            chances = self._chances(self.values[rows], sums, counts, rows >= start + SHORT_RUN)
            for row, chance in zip(rows[chances < 1], chances[chances < 1], strict=True):
                largest = np.nan_to_num(np.abs(self.values[start:row])).max(0)
                if (
                    row >= count - LAST_ROWS
                    and row - start >= LONG_RUN
                    and (np.abs(self.values[row]) > 2 * largest).any()
                ):
                    chance *= UNLIKELY  # a sum of small whole numbers has few digits to match
                towers = row == start + 1 or (np.abs(self.values[row]) > largest).any()
                if chance < (POSSIBLE if towers else UNLIKELY if row >= count - LAST_ROWS else IMPOSSIBLE):
                    return Match(int(row), int(row - start), chance)
        return None

    def _following(self, row: int, runs: list[np.ndarray]) -> list[Match]:
        """The rows right after a total that give its average, or the total of several runs. The latest run is first."""
        sums, counts, sizes = np.cumsum(runs, axis=0).transpose(1, 0, 2)
        found: list[Match] = []
        while row < len(self.values) and len(found) < LAST_ROWS:
            chances = self._chances(self.values[[row] * len(runs)], sums, counts, np.ones(len(runs), bool))
            if chances[best := int(chances.argmin())] * len(runs) >= UNLIKELY or sizes[best, 0] < 2:
                break
            found, row = [*found, Match(row, int(sizes[best, 0]), chances[best] * len(runs))], row + 1
        return found

    def _chances(self, values: np.ndarray, sums: np.ndarray, counts: np.ndarray, may_average: np.ndarray) -> np.ndarray:
        """For each row, how likely so close a match is by chance; 1 where too few of its numbers match."""
        steps = self.steps
        off_sum, off_mean = np.abs(values - sums), np.abs(values - sums / counts)
        # The rows may have been rounded after they were summed, and the total may have fewer digits.
        is_sum = off_sum <= np.maximum(steps * (0.5 + np.sqrt(counts)), 2e-4 * np.abs(values))
        is_mean = off_mean <= np.maximum(steps, 2e-3 * self.spreads)
        of_sum = np.where(is_sum, np.fmin((2 * off_sum + self.grains) / np.abs(values), 1), 1)
        of_mean = np.where(is_mean, np.fmin((2 * off_mean + self.grains) / self.spreads, 1), 1)
        filled, is_long = (~np.isnan(values)).sum(1), counts.max(1) >= SHORT_RUN
        is_total = (of_sum < 1).any(1) & ((is_sum | is_mean).sum(1) >= filled / (1 + is_long))
        is_average = may_average & (is_mean.sum(1) == filled)
        chances = np.minimum(of_sum, of_mean).prod(1)
        return np.where(is_total, chances, np.where(is_average, AVERAGE_DOUBT * chances, 1))


def _spread(values: np.ndarray) -> float:
    """Of the ordinary rows, which the sums among them must not swell."""
    return float(np.subtract(*np.quantile(values, [0.75, 0.25]))) if len(values) else 0.0


def _lattice(values: np.ndarray) -> float:
    """The spacing of values that lie on a grid, such as multiples of a price; else 0."""
    spacings = np.diff(np.unique(values))
    if len(spacings) < 2:
        return float(spacings.sum())
    multiples = spacings / spacings.min()
    return float(spacings.min()) if (np.abs(multiples - multiples.round()) < 0.01).mean() > 0.8 else 0.0


def _last_digit(values: np.ndarray) -> float:
    """The largest power of ten of which nearly all the values are multiples."""
    if not len(sizes := np.abs(values[values != 0])):
        return 1.0
    powers = 10.0 ** (np.ceil(np.log10(np.median(sizes))) - np.arange(12))
    multiples = sizes[:, None] / powers
    fits = (np.abs(multiples - multiples.round()) <= 1e-7 * multiples).mean(0) >= 0.9
    return float(powers[fits.argmax() if fits.any() else -1])
