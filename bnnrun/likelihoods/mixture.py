"""A mixture of Gaussians: the distribution that a number's draws make together, on its own scale or a warped one."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.compiler import is_exporting
from torch.nn import functional as F

from bnnrun.likelihoods.numbers import Bounds, NumberPredictive

HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)
FARTHEST_IN_FLOAT32 = 4.5
TOLERANCE = 1e-3  # of a quantile's last step, in standard deviations; its error is about the square
MOST_ITERATIONS = 60
REACH, CELLS, GRIDS = 7, 12, 6
MOST_FULLY_PAIRED, PARTNERS = 100, 8  # draws, for the CRPS
NUMBERS_AT_ONCE = 2**16
# The variance between copies that is usual near the training data, as a share of that within one.
USUAL_DISAGREEMENT = 0.25


@dataclass(frozen=True)
class Mixture(NumberPredictive):
    """Components × examples. With `upper`, probabilities count from the top, which keeps their digits in that tail."""

    means: Tensor
    stds: Tensor
    copy_count: int = 1
    slack: float = 1.0
    bounds: Bounds = (-math.inf, math.inf)
    weights: Tensor | None = None  # whose mean is 1; without them, the components are equally likely

    def by_copy(self) -> "Mixture":
        """Each copy's own mixture, with the examples once for each copy."""

        def apart(values: Tensor) -> Tensor:
            return values.unflatten(0, (self.copy_count, -1)).transpose(0, 1).flatten(1)

        weights = None if self.weights is None else apart(self.weights)
        return Mixture(
            apart(self.means), apart(self.stds), weights=None if weights is None else weights / weights.mean(0)
        )

    @cached_property
    def mean(self) -> Tensor:
        return _average(self.means, self.weights)

    def variances(self) -> tuple[Tensor, Tensor]:
        return self._variances

    @cached_property
    def _variances(self) -> tuple[Tensor, Tensor]:
        return _average(self.stds.square(), self.weights), _average((self.means - self.mean).square_(), self.weights)

    def log_prob(self, y: Tensor) -> Tensor:
        own = -gaussian_nll(y[:, 0], self.means, self.stds)
        return (own if self.weights is None else own + self.weights.log()).logsumexp(0) - math.log(len(self.means))

    def cdf(self, y: Tensor, upper: bool = False) -> Tensor:
        z = (self.means - y[:, 0]) / (math.sqrt(2) * self.stds)
        return _average((-z if upper else z).erfc(), self.weights) / 2

    def chances(self, y: Tensor) -> tuple[Tensor, float, Tensor]:
        return self.cdf(y), 0.0, self.cdf(y, upper=True)

    def at(self, pick: Tensor, normal: Tensor, rows: slice = slice(None)) -> Tensor:
        count = len(self.means)
        if self.weights is None:
            component = (pick * count).long()
        else:
            component = torch.searchsorted(self.weights[:, rows].cumsum(0).T.contiguous(), pick * count)
        means, stds = (own[:, rows].T.gather(1, component.clamp_(max=count - 1)) for own in (self.means, self.stds))
        return means.addcmul_(stds, normal)

    @cached_property
    def _centre(self) -> Tensor:
        """A skewed mixture's mean may lie outside its interval, which a stretch about it would then shift."""
        return self.mean if self.weights is None else self.quantile(0.5)

    def interval(self, tails: Sequence[float | Tensor]) -> tuple[Tensor, Tensor]:
        """As wide as a typical copy's, on which the `tails` were found; wider where they disagree unusually.

        The pool's own far quantiles would follow its one widest draw.
        """
        copies, centre, layout = self.by_copy() if self.copy_count > 1 else self, self._centre, (self.copy_count, -1)
        lower, upper = (
            copies.quantile(tail.repeat(self.copy_count) if isinstance(tail, Tensor) else tail, side).view(layout)
            for tail, side in zip(tails, (False, True), strict=True)
        )
        # The stretch is the same at every level, so that intervals nest.
        variances, means = torch.add(*copies.variances()).view(layout), copies.mean.view(layout)
        between = (means - means.mean(0)).square().mean(0)
        unusual, widths = (between / variances.mean(0) - USUAL_DISAGREEMENT).clamp(min=0), variances.sqrt()
        stretch = self.slack * (1 + unusual).sqrt() * widths.log().mean(0).exp() / widths.mean(0)
        return centre + stretch * (lower.mean(0) - centre), centre + stretch * (upper.mean(0) - centre)

    def quantile(self, probability: float | Tensor, upper: bool = False) -> Tensor:
        """By Newton's method on the probit scale, where a mixture is nearly a line. A step that leaves the bracket
        of the components' own quantiles, as it closes in, gives way to bisection."""
        sign = -1 if upper else 1
        spread = torch.add(*self.variances()).sqrt()
        if is_exporting():
            return self.mean + sign * spread * self._on_grids(probability, sign * spread)
        goal = torch.special.ndtri(torch.as_tensor(probability, dtype=torch.float64))
        # In these units float32 has digits enough, but for the far tails.
        kind = torch.float32 if goal.abs().max() < FARTHEST_IN_FLOAT32 else torch.float64
        means, stds = ((self.means - self.mean) / (sign * spread)).to(kind), (self.stds / spread).to(kind)
        goal, weights = goal.to(kind).expand(len(spread)), None if self.weights is None else self.weights.to(kind)
        own, scale = torch.addcmul(means, stds, goal), stds.reciprocal()
        low, high = own.amin(0), own.amax(0)
        x, found, open_rows = goal.clamp(low, high), torch.empty_like(low), torch.arange(len(low))
        for _ in range(MOST_ITERATIONS):
            z = (means - x).mul_(scale)
            density = _average(_bell(z).mul_(scale), weights)
            probit = torch.special.ndtri(_average(z.mul_(math.sqrt(0.5)).erfc_(), weights) / 2)
            low, high = torch.where(probit < goal, x, low), torch.where(probit < goal, high, x)
            newton = x + (goal - probit) * _bell(probit) / density
            is_close = (goal - probit).abs() < TOLERANCE
            # Between two far modes the density is nearly 0, and a last step could land anywhere.
            within = (low <= newton) & (newton <= high) & ~(is_close & ((newton - x).abs() > 10 * TOLERANCE))
            goes_on = ~is_close & (high - low > TOLERANCE**2)
            found[open_rows] = x = torch.where(within, newton, torch.where(is_close, x, (low + high) / 2))
            if not goes_on.any():
                break
            if goes_on.double().mean() < 0.5:
                x, goal, low, high, open_rows = (values[goes_on] for values in (x, goal, low, high, open_rows))
                means, scale = means[:, goes_on], scale[:, goes_on]
                weights = None if weights is None else weights[:, goes_on]
        return self.mean + sign * spread * found

    def _on_grids(self, probability: float | Tensor, unit: Tensor) -> Tensor:
        """The quantile in a fixed number of steps, as a graph needs: each grid spans one cell of the last."""
        means, stds = ((self.means - self.mean) / unit).float(), (self.stds / unit.abs()).float()
        weights = None if self.weights is None else self.weights.float()[:, None]
        goal = 2 * (probability.float() if isinstance(probability, Tensor) else probability)
        low = (means - REACH * stds).amin(0)
        step, points = (means + REACH * stds).amax(0) - low, torch.arange(1, CELLS).float()[:, None]
        for _ in range(GRIDS):
            step = step / CELLS
            twice = _average(
                ((means[:, None] - (low + points * step)) / (math.sqrt(2) * stds[:, None])).erfc(), weights
            )
            low = low + step * (twice < goal).sum(0)
        return (low + step / 2).double()

    def crps(self, y: Tensor) -> Tensor:
        """E|X − y| − ½·E|X − X′|, which has a closed form for a mixture of Gaussians."""
        if self.weights is not None:
            return super().crps(y)
        unit, count = self.stds.mean(0), len(self.means)
        # The pairs are many, and in this unit float32 has digits enough.
        means, variances = ((self.means - self.mean) / unit).float(), (self.stds / unit).square().float()
        between = self.stds.sum(0) / math.sqrt(math.pi)
        pairs = torch.triu_indices(count, count, 1)
        if count > MOST_FULLY_PAIRED:  # each draw meets as many others, so the sample errs far less than the draws do
            order = torch.randperm(count, generator=torch.Generator().manual_seed(0))
            pairs = torch.cat([torch.stack([order, order.roll(lag)]) for lag in range(1, PARTNERS + 1)], dim=1)
        weight = unit * math.comb(count, 2) / max(pairs.shape[1], 1)
        for first, second in pairs.split(max(NUMBERS_AT_ONCE // len(unit), 1), dim=1) if count > 1 else ():
            gaps = means.index_select(0, first).sub_(means.index_select(0, second))
            spreads = variances.index_select(0, first).add_(variances.index_select(0, second)).sqrt_()
            between += weight * _mean_absolute(gaps, spreads).sum(0)
        return _mean_absolute(self.means - y[:, 0], self.stds).mean(0) - between / count**2


def _average(values: Tensor, weights: Tensor | None) -> Tensor:
    return (values if weights is None else values * weights).mean(0)


def _mean_absolute(mean: Tensor, std: Tensor) -> Tensor:
    """E|X| for X ~ N(mean, std²). GELU is z·Φ(z), and several times as fast as erf."""
    z = (mean / std).abs_()
    return F.gelu(z).mul_(2).sub_(z).add_(_bell(z), alpha=math.sqrt(2 / math.pi)).mul_(std)


def _bell(z: Tensor) -> Tensor:
    """exp(−z² / 2). exp2 is four times as fast."""
    return (z * z).mul_(-0.5 / math.log(2)).exp2_()


def gaussian_nll(y: Tensor, mean: Tensor, std: Tensor) -> Tensor:
    return 0.5 * ((y - mean) / std).square() + (std.log() + HALF_LOG_2PI)
