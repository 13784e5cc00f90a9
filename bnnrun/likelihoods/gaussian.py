"""Numbers: each draw is a Gaussian, and the prediction is their mixture. Calibration is a spread factor."""

import math
from dataclasses import dataclass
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
TOLERANCE = 1e-4  # of a quantile's last step, in standard deviations; its error is about the square
MOST_ITERATIONS = 60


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
            return mean, F.softplus(raw_noise) + SMALLEST_NOISE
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
        mean, std = self._mean_and_std(outputs.double())
        return torch.stack([self.mean + self.std * mean, (self.std * std).expand_as(mean)], dim=-1)

    def predictive(self, draws: Tensor, correction: Correction = AS_DRAWN) -> "Mixture":
        """The factor was fitted to single copies, so it leaves alone how far they are from each other."""
        means, stds = draws.unbind(-1)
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
        return list(map(Mixture, self.means.chunk(self.copy_count), self.stds.chunk(self.copy_count)))

    @property
    def mean(self) -> Tensor:
        return self.means.mean(0)

    def variances(self) -> tuple[Tensor, Tensor]:
        return self.stds.square().mean(0), (self.means - self.mean).square_().mean(0)

    def log_prob(self, y: Tensor) -> Tensor:
        return (-_nll(y[:, 0], self.means, self.stds)).logsumexp(0) - math.log(len(self.means))

    def cdf(self, y: Tensor, upper: bool = False) -> Tensor:
        z = (self.means - y[:, 0]) / (math.sqrt(2) * self.stds)
        return (-z if upper else z).erfc().mean(0) / 2

    def quantile(self, probability: float, upper: bool = False) -> Tensor:
        """By Newton's method on the probit scale, where a mixture is nearly a line. A step that leaves the bracket
        of the components' own quantiles, as it closes in, gives way to bisection."""
        if upper:
            return -Mixture(-self.means, self.stds).quantile(probability)
        goal, spread = NormalDist().inv_cdf(probability), torch.add(*self.variances()).sqrt()
        own = torch.add(self.means, self.stds, alpha=goal)
        low, high, means, scale = own.amin(0), own.amax(0), self.means, 1 / (math.sqrt(2) * self.stds)
        x = found = torch.add(self.mean, spread, alpha=goal).clamp(low, high)
        open_rows = torch.arange(len(x))
        for _ in range(MOST_ITERATIONS):
            z = (means - x).mul_(scale)
            probit = torch.special.ndtri(z.erfc().mean(0) / 2)
            density = z.square_().neg_().exp_().mul_(scale).mean(0) * math.sqrt(2)
            low, high = torch.where(probit < goal, x, low), torch.where(probit < goal, high, x)
            newton = x + (goal - probit) * (-probit.square() / 2).exp() / density
            within = (low <= newton) & (newton <= high)
            goes_on = ~(within & ((goal - probit).abs() < TOLERANCE)) & (high - low > TOLERANCE**2 * spread)
            found[open_rows] = x = torch.where(within, newton, (low + high) / 2)
            if not goes_on.any():
                break
            if goes_on.double().mean() < 0.5:
                x, low, high, spread, open_rows = (values[goes_on] for values in (x, low, high, spread, open_rows))
                means, scale = means[:, goes_on], scale[:, goes_on]
        return found

    def crps(self, y: Tensor) -> Tensor:
        """E|X − y| − ½·E|X − X′|, which has a closed form for a mixture of Gaussians."""
        unit = self.stds.mean(0)  # the pairs are many, and in this unit float32 has digits enough
        means, variances = ((self.means - self.mean) / unit).float(), (self.stds / unit).square().float()
        between = self.stds.sum(0) / math.sqrt(math.pi)
        for i in range(1, len(means)):
            between += unit * _mean_absolute(means[:i] - means[i], (variances[:i] + variances[i]).sqrt_()).sum(0)
        return _mean_absolute(self.means - y[:, 0], self.stds).mean(0) - between / len(means) ** 2


def _mean_absolute(mean: Tensor, std: Tensor) -> Tensor:
    """E|X| for X ~ N(mean, std²)."""
    z = mean / (math.sqrt(2) * std)
    # exp is slow where it underflows.
    return z.erf().mul_(mean).addcmul_(std, z.square_().clamp_(max=50).neg_().exp_(), value=math.sqrt(2 / math.pi))


def _nll(y: Tensor, mean: Tensor, std: Tensor) -> Tensor:
    return 0.5 * ((y - mean) / std).square() + (std.log() + HALF_LOG_2PI)
