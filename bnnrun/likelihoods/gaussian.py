"""Numbers: each draw is a Gaussian, and the prediction is their mixture. Calibration is a spread factor."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from bnnrun.data.schema import Target
from bnnrun.likelihoods.base import AS_DRAWN, Correction, LikelihoodOptions, Loss, Noise
from bnnrun.likelihoods.mixture import HALF_LOG_2PI, Mixture, gaussian_nll
from bnnrun.likelihoods.numbers import SMALLEST_NOISE, NumberLikelihood, require_number


class Options(LikelihoodOptions):
    def settled(self, target: Target, usual_noise: Noise) -> "Options":
        require_number(target, self.name)
        return self.model_copy(update={"noise": self.noise or usual_noise})

    def build(self, target: Target) -> "Gaussian":
        assert self.noise is not None
        return Gaussian(target, self.noise, self.mean_weight, self.damping)


class Gaussian(NumberLikelihood):
    """The noise is a second `output` of the network, the `residual` of the last epoch, or a number in data units."""

    name = "gaussian"
    purpose = "values that lie in a bell"
    noise_std: Tensor

    def __init__(self, target: Target, noise: Noise, mean_weight: float = 0.0, damping: float = 0.0) -> None:
        super().__init__(target, *((mean_weight, damping) if noise == "output" else ()))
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

    def training_loss(self, outputs: Tensor, encoded: Tensor) -> Loss:
        mean, std = self._mean_and_std(outputs.float())
        mean = self.damped(mean, std)
        nll = gaussian_nll(encoded[:, 0], mean, std).mean()
        return self.with_mean_term(nll, mean - encoded[:, 0], std * std) if self.mean_weight else Loss(nll, nll)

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

    def predictive(self, draws: Tensor, correction: Correction = AS_DRAWN) -> Mixture:
        """The factor was fitted to single copies, so it leaves alone how far they are from each other."""
        means, stds = (part.contiguous() for part in draws.unbind(-1))
        if correction.added:
            stds = stds.hypot(stds.new_tensor(correction.added * self.std))
        centres, factor = means.mean(1, keepdim=True), correction.factor * correction.growth
        means = centres + factor * (means - centres)
        return Mixture(means.flatten(0, 1), (factor * stds).flatten(0, 1), len(draws), correction.slack, self.bounds)

    def baseline(self, y: Tensor) -> Tensor:
        return torch.stack([y.mean(), y.std(correction=0)])
