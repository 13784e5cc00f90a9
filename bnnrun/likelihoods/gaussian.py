"""Numbers: each draw is a Gaussian, and the prediction is their mixture. Calibration is a spread factor."""

import math
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

import torch
from torch import Tensor
from torch.nn import functional as F

from bnnrun.data.schema import Target
from bnnrun.errors import UsageError
from bnnrun.likelihoods.base import AS_DRAWN, Correction, LikelihoodOptions, Noise
from bnnrun.likelihoods.numbers import NumberLikelihood, NumberPredictive

HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)
# In standardised units. It keeps the loss bounded where a network can fit its data exactly.
SMALLEST_NOISE = 1e-3
FARTHEST_IN_FLOAT32 = 4.5
TOLERANCE = 1e-3  # of a quantile's last step, in standard deviations; its error is about the square
MOST_ITERATIONS = 60
MOST_FULLY_PAIRED, PARTNERS = 100, 8  # draws, for the CRPS
NUMBERS_AT_ONCE = 2**16


class Options(LikelihoodOptions):
    def settled(self, target: Target, usual_noise: Noise) -> "Options":
        if target.classes is not None:
            raise UsageError(f"likelihood=gaussian is for a number, and {target.name!r} is read as classes.")
        return self.model_copy(update={"noise": self.noise or usual_noise})

    def build(self, target: Target) -> "Gaussian":
        assert self.noise is not None
        return Gaussian(target, self.noise)


class Gaussian(NumberLikelihood):
    """The noise is a second `output` of the network, the `residual` of the last epoch, or a number in data units."""

    noise_std: Tensor

    def __init__(self, target: Target, noise: Noise) -> None:
        super().__init__(target)
        self.mean, self.std, self.noise = target.mean, target.std, noise
        self.outputs = 2 if noise == "output" else 1
        self.register_buffer("noise_std", torch.tensor(1.0 if isinstance(noise, str) else noise / self.std))

    def encode(self, y: Tensor) -> Tensor:
        return ((y - self.mean) / self.std).float()

    def _mean_and_std(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        if self.noise == "output":
            mean, raw_noise = outputs.unbind(-1)
            return mean, F.softplus(raw_noise.contiguous()) + SMALLEST_NOISE
        return outputs.squeeze(-1), self.noise_std.to(outputs.device).to(outputs.dtype)

    def nll(self, outputs: Tensor, encoded: Tensor) -> Tensor:
        return _nll(encoded[:, 0], *self._mean_and_std(outputs.float())).mean()

    def end_epoch(self, mean_nll: float) -> None:
        if self.noise == "residual":
            # The loss was ½·MSE/s² + log s + ½·log 2π with s fixed, so it tells the mean squared residual.
            std = self.noise_std.item()
            squared_error = 2 * std**2 * (mean_nll - math.log(std) - HALF_LOG_2PI)
            self.noise_std.fill_(math.sqrt(max(squared_error, SMALLEST_NOISE**2)))

    def in_data_units(self, nll: float) -> float:
        return nll + math.log(self.std)

    def link(self, outputs: Tensor) -> Tensor:
        mean, std = self._mean_and_std(outputs)
        return torch.stack([self.mean + self.std * mean.double(), (self.std * std.double()).expand_as(mean)], dim=-1)

    def predictive(self, draws: Tensor, correction: Correction = AS_DRAWN) -> "Mixture":
        """The factor was fitted to single copies, so it leaves alone how far they are from each other."""
        means, stds = (part.contiguous() for part in draws.unbind(-1))
        centres, factor = means.mean(1, keepdim=True), correction.factor * correction.growth
        means = centres + factor * (means - centres)
        return Mixture(
            means.flatten(0, 1), (factor * stds).flatten(0, 1), len(draws), correction.slack, self.target.lowest
        )

    def baseline(self, y: Tensor) -> Tensor:
        return torch.stack([y.mean(), y.std(correction=0)])


@dataclass(frozen=True)
class Mixture(NumberPredictive):
    """Equally likely Gaussians, draws × examples."""

    means: Tensor
    stds: Tensor
    copy_count: int = 1
    slack: float = 1.0
    lowest: float | None = None

    def copies(self) -> list["Mixture"]:
        if self.copy_count == 1:
            return [self]
        return list(map(Mixture, self.means.chunk(self.copy_count), self.stds.chunk(self.copy_count)))

    @cached_property
    def mean(self) -> Tensor:
        return self.means.mean(0)

    def variances(self) -> tuple[Tensor, Tensor]:
        return self._variances

    @cached_property
    def _variances(self) -> tuple[Tensor, Tensor]:
        return self.stds.square().mean(0), (self.means - self.mean).square_().mean(0)

    def log_prob(self, y: Tensor) -> Tensor:
        return (-_nll(y[:, 0], self.means, self.stds)).logsumexp(0) - math.log(len(self.means))

    def cdf(self, y: Tensor, upper: bool = False) -> Tensor:
        z = (self.means - y[:, 0]) / (math.sqrt(2) * self.stds)
        return (-z if upper else z).erfc().mean(0) / 2

    def quantile(self, probability: float, upper: bool = False) -> Tensor:
        """By Newton's method on the probit scale, where a mixture is nearly a line. A step that leaves the bracket
        of the components' own quantiles, as it closes in, gives way to bisection."""
        sign = -1 if upper else 1
        goal, spread = NormalDist().inv_cdf(probability), torch.add(*self.variances()).sqrt()
        # In these units float32 has digits enough, but for the far tails.
        kind = torch.float32 if abs(goal) < FARTHEST_IN_FLOAT32 else torch.float64
        means, stds = ((self.means - self.mean) / (sign * spread)).to(kind), (self.stds / spread).to(kind)
        own, scale = torch.add(means, stds, alpha=goal), stds.reciprocal()
        low, high = own.amin(0), own.amax(0)
        x, found, open_rows = torch.full_like(low, goal).clamp(low, high), torch.empty_like(low), torch.arange(len(low))
        for _ in range(MOST_ITERATIONS):
            z = (means - x).mul_(scale)
            density = _bell(z).mul_(scale).mean(0)
            probit = torch.special.ndtri(z.mul_(math.sqrt(0.5)).erfc_().mean(0) / 2)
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
                x, low, high, open_rows = (values[goes_on] for values in (x, low, high, open_rows))
                means, scale = means[:, goes_on], scale[:, goes_on]
        return self.mean + sign * spread * found

    def crps(self, y: Tensor) -> Tensor:
        """E|X − y| − ½·E|X − X′|, which has a closed form for a mixture of Gaussians."""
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


def _mean_absolute(mean: Tensor, std: Tensor) -> Tensor:
    """E|X| for X ~ N(mean, std²). GELU is z·Φ(z), and several times as fast as erf."""
    z = (mean / std).abs_()
    return F.gelu(z).mul_(2).sub_(z).add_(_bell(z), alpha=math.sqrt(2 / math.pi)).mul_(std)


def _bell(z: Tensor) -> Tensor:
    """exp(−z² / 2). exp2 is four times as fast."""
    return (z * z).mul_(-0.5 / math.log(2)).exp2_()


def _nll(y: Tensor, mean: Tensor, std: Tensor) -> Tensor:
    return 0.5 * ((y - mean) / std).square() + (std.log() + HALF_LOG_2PI)
