"""Numbers: each draw is a Gaussian, and the prediction is their mixture. Calibration is a spread factor."""

import math
from statistics import NormalDist
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from bnnrun.likelihoods.base import Likelihood, Metrics, Summary

HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)
# In standardised units. It keeps the loss bounded where a network can fit its data exactly.
SMALLEST_NOISE = 1e-3
PREDICTION_COLUMNS = ("prediction", "lower95", "upper95", "aleatoric_std", "epistemic_std")


class Gaussian(Likelihood):
    """The noise is a second `output` of the network, the `residual` of the last epoch, or a number in data units."""

    uncertainty_unit = "variance"
    noise_std: Tensor

    def __init__(self, mean: float, std: float, noise: Literal["output", "residual"] | float) -> None:
        super().__init__()
        self.mean, self.std, self.noise = mean, std, noise
        self.outputs = 2 if noise == "output" else 1
        self.register_buffer("noise_std", torch.tensor(1.0 if isinstance(noise, str) else noise / std))

    def encode(self, y: Tensor) -> Tensor:
        return ((y - self.mean) / self.std).float()

    def _parameters_of(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        if self.noise == "output":
            mean, raw_noise = outputs.unbind(-1)
            return mean, F.softplus(raw_noise) + SMALLEST_NOISE
        return outputs.squeeze(-1), self.noise_std.to(outputs)

    def nll(self, outputs: Tensor, encoded: Tensor) -> Tensor:
        return _nll(encoded, *self._parameters_of(outputs.float())).mean()

    def end_epoch(self, mean_nll: float) -> None:
        if self.noise == "residual":
            # The loss was ½·MSE/s² + log s + ½·log 2π with s fixed, so it tells the mean squared residual.
            std = self.noise_std.item()
            squared_error = 2 * std**2 * (mean_nll - math.log(std) - HALF_LOG_2PI)
            self.noise_std.fill_(math.sqrt(max(squared_error, SMALLEST_NOISE**2)))

    def in_data_units(self, nll: float) -> float:
        return nll + math.log(self.std)

    def mixture(self, draws: Tensor, calibration: float) -> tuple[Tensor, Tensor]:
        """The means and standard deviations of the draws in data units, draws × examples."""
        means, stds = self._parameters_of(draws.double())
        centre = means.mean(0)
        means = centre + calibration * (means - centre)
        return self.mean + self.std * means, (self.std * calibration * stds).expand_as(means)

    def predictive_nll(self, draws: Tensor, y: Tensor, calibration: float) -> Tensor:
        return mixture_nll(y, *self.mixture(draws, calibration))

    def quick_metrics(self, draws: Tensor, y: Tensor) -> dict[str, float]:
        means, stds = self.mixture(draws, 1)
        rmse = (means.mean(0) - y).square().mean().sqrt()
        return {"nll": mixture_nll(y, means, stds).mean().item(), "rmse": rmse.item()}

    def accumulator(self, calibration: float) -> "Mixture":
        return Mixture(self, calibration)

    def metrics(self, summary: Summary, y: Tensor) -> Metrics:
        error = summary["prediction"] - y
        lower, upper = summary["lower95"], summary["upper95"]
        return {
            "n": len(y),
            "nll": summary["nll"].mean().item(),
            "rmse": error.square().mean().sqrt().item(),
            "mae": error.abs().mean().item(),
            "crps": summary["crps"].mean().item(),
            "coverage95": ((lower <= y) & (y <= upper)).double().mean().item(),
            "width95": (upper - lower).mean().item(),
        }

    def predictions(self, summary: Summary) -> Tensor:
        return torch.stack([summary[column] for column in PREDICTION_COLUMNS], dim=1)


class Mixture:
    """Quantiles need every draw, so those of one batch are kept: two numbers a draw and example."""

    def __init__(self, likelihood: Gaussian, calibration: float) -> None:
        self.likelihood, self.calibration = likelihood, calibration
        self.draws: list[Tensor] = []

    def add(self, draws: Tensor) -> None:
        self.draws.append(draws)

    def summary(self, y: Tensor | None) -> Summary:
        means, stds = self.likelihood.mixture(torch.cat(self.draws), self.calibration)
        aleatoric, epistemic = stds.square().mean(0), means.var(0, correction=0)
        summary = {
            "prediction": means.mean(0),
            "lower95": mixture_quantile(0.025, means, stds),
            "upper95": mixture_quantile(0.975, means, stds),
            "aleatoric_std": aleatoric.sqrt(),
            "epistemic_std": epistemic.sqrt(),
            "total": aleatoric + epistemic,
            "aleatoric": aleatoric,
            "epistemic": epistemic,
        }
        if y is not None:
            summary |= {"nll": mixture_nll(y, means, stds), "crps": mixture_crps(y, means, stds)}
        return summary


def mixture_nll(y: Tensor, means: Tensor, stds: Tensor) -> Tensor:
    return math.log(len(means)) - (-_nll(y, means, stds)).logsumexp(0)


def mixture_quantile(level: float, means: Tensor, stds: Tensor) -> Tensor:
    """By bisection, between the smallest and the largest of the components' own quantiles."""
    low, high = (means + NormalDist().inv_cdf(level) * stds).aminmax(dim=0)
    scale = 1 / (math.sqrt(2) * stds)
    for _ in range(24):
        middle = (low + high) / 2
        below = (middle - means).mul_(scale).erf_().mean(0) < 2 * level - 1
        low, high = torch.where(below, middle, low), torch.where(below, high, middle)
    return (low + high) / 2


def mixture_crps(y: Tensor, means: Tensor, stds: Tensor) -> Tensor:
    """E|X − y| − ½·E|X − X′|, which has a closed form for a mixture of Gaussians."""
    variances = stds.square()
    between = stds.sum(0) / math.sqrt(math.pi)
    for i in range(1, len(means)):
        between += _mean_absolute(means[:i] - means[i], (variances[:i] + variances[i]).sqrt()).sum(0)
    return _mean_absolute(means - y, stds).mean(0) - between / len(means) ** 2


def _mean_absolute(mean: Tensor, std: Tensor) -> Tensor:
    """E|X| for X ~ N(mean, std²)."""
    z = mean / (math.sqrt(2) * std)
    return mean * z.erf() + math.sqrt(2 / math.pi) * std * (-z.square()).exp()


def _nll(y: Tensor, mean: Tensor, std: Tensor) -> Tensor:
    return 0.5 * ((y - mean) / std).square() + (std.log() + HALF_LOG_2PI)
