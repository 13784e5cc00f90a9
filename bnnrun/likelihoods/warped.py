"""What the likelihoods of unevenly spread numbers share: each draw is a few Gaussians, on a warped scale.

The warp is never steeper than a parabola, so neither a wide draw nor a far input makes the mean explode.
"""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.compiler import is_exporting
from torch.nn import functional as F

from bnnrun.data.schema import Target, Warp
from bnnrun.errors import UsageError
from bnnrun.likelihoods.base import AS_DRAWN, Correction, LikelihoodOptions, Loss, Noise
from bnnrun.likelihoods.mixture import Mixture, gaussian_nll
from bnnrun.likelihoods.numbers import SMALLEST_NOISE, Bounds, NumberLikelihood, NumberPredictive, require_number

GAUSSIANS = 3
MOST_FITTED_VALUES = 20_000
NOISE_BY_TIES = 0.25
NODES, TRAINING_NODES = 9, 3  # of the quadrature that gives a Gaussian's mean in the data's units


class WarpedOptions(LikelihoodOptions):
    kind: ClassVar[type["Warped"]]

    def settled(self, target: Target, usual_noise: Noise) -> "WarpedOptions":
        require_number(target, self.name)
        if self.name not in target.warps:
            raise UsageError(
                f"likelihood={self.name} is for {self.kind.purpose}, and {target.name!r} does not fit. Leave it out."
            )
        return self.model_copy(update={"noise": None})

    def build(self, target: Target) -> "Warped":
        return self.kind(target, self.mean_weight, self.damping)


class Warped(NumberLikelihood):
    """The network gives each Gaussian's weight, mean and noise. A linked draw ends in its mean in the data's units."""

    outputs = 3 * GAUSSIANS
    encoded_width = 3  # the last is what the mean aims at, in knees
    noise_offsets: Tensor
    nodes: Tensor
    node_weights: Tensor

    def __init__(self, target: Target, mean_weight: float = 0.0, damping: float = 0.0) -> None:
        super().__init__(target, mean_weight, damping)
        self.warp = target.warps[self.name]
        nodes, weights = (torch.tensor(own, dtype=torch.float32)[:, None, None] for own in _hermite(TRAINING_NODES))
        offsets = torch.linspace(-1, 0, GAUSSIANS)[:, None]  # so that the Gaussians start unlike
        for name, values in {"noise_offsets": offsets, "nodes": nodes, "node_weights": weights}.items():
            self.register_buffer(name, values, persistent=False)

    @staticmethod
    @abstractmethod
    def bend(u: Tensor) -> Tensor: ...

    @staticmethod
    @abstractmethod
    def unbend(value: Tensor) -> Tensor: ...

    @staticmethod
    @abstractmethod
    def log_slope(u: Tensor) -> Tensor:
        """Of `bend`."""

    @classmethod
    @abstractmethod
    def fit(cls, y: Tensor) -> Warp | None:
        """None if this likelihood cannot have given these training values."""

    @classmethod
    def best_warp(cls, values: Tensor, offset: float, knees: Tensor) -> Warp:
        """With the knee under which the values are most like one Gaussian."""
        u = cls.unbend((values[:: len(values) // MOST_FITTED_VALUES + 1] - offset) / knees[:, None])
        knee = knees[(u.std(1, correction=0).log() + cls.log_slope(u).mean(1) + knees.log()).argmin()].item()
        u, counts = cls.unbend((values - offset) / knee), values.unique(return_counts=True)[1].double()
        # A Gaussian that closed in on a value that many rows share would gain without limit, and predict no better.
        tie_chance = (counts * (counts - 1)).sum().item() / len(values) ** 2
        least_noise = SMALLEST_NOISE + NOISE_BY_TIES * math.sqrt(tie_chance)
        std = u.std(correction=0).item() if len(counts) > 1 else 0.01
        return Warp(offset=offset, knee=knee, mean=u.mean().item(), std=std, least_noise=least_noise)

    def warped(self, y: Tensor) -> tuple[Tensor, Tensor]:
        """On the network's scale, with the logarithm of that scale's stretch."""
        warp = self.warp
        u = self.unbend((y - warp.offset) / warp.knee)
        return (u - warp.mean) / warp.std, -self.log_slope(u) - math.log(warp.std * warp.knee)

    def in_knees(self, z: Tensor) -> Tensor:
        return self.bend(z * self.warp.std + self.warp.mean)

    def unwarped(self, z: Tensor) -> Tensor:
        return self.warp.offset + self.warp.knee * self.in_knees(z)

    def encode(self, y: Tensor) -> Tensor:
        return torch.cat([*self.warped(y), (y - self.warp.offset) / self.warp.knee], dim=1).float()

    def gaussians(self, outputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Log-weights, means and standard deviations, each Gaussians × examples."""
        weights, means, noise = outputs.mT.float().contiguous().split(GAUSSIANS, dim=-2)[:3]
        stds = F.softplus(noise + self.noise_offsets.to(noise.device)) + self.warp.least_noise
        return weights.log_softmax(-2), self.damped(means, stds), stds

    def log_probs(self, log_weights: Tensor, means: Tensor, stds: Tensor, encoded: Tensor) -> Tensor:
        return (log_weights - gaussian_nll(encoded[:, 0], means, stds)).logsumexp(0) + encoded[:, 1]

    def rough_moments(self, log_weights: Tensor, means: Tensor, stds: Tensor) -> tuple[Tensor, Tensor]:
        """In knees. The variance has no gradient."""
        values, weights = self.in_knees(torch.addcmul(means, stds, self.nodes)), self.node_weights * log_weights.exp()
        mean = (values * weights).sum((0, 1))
        with torch.no_grad():
            return mean, ((values - mean).square_() * weights).sum((0, 1))

    def training_loss(self, outputs: Tensor, encoded: Tensor) -> Loss:
        gaussians = self.gaussians(outputs)
        nll = -self.log_probs(*gaussians, encoded).mean()
        if not self.mean_weight:
            return Loss(nll, nll)
        mean, variance = self.rough_moments(*gaussians)
        return self.with_mean_term(nll, mean - encoded[:, -1], variance)

    def moments(self, means: Tensor, stds: Tensor) -> tuple[Tensor, Tensor]:
        """Each Gaussian's mean and variance in the data's units, by Gauss-Hermite quadrature."""
        warp = self.warp
        centres, spreads = (means * warp.std + warp.mean).float(), (stds * warp.std).float()
        median, first, second = self.bend(centres), torch.zeros_like(centres), torch.zeros_like(centres)
        for node, weight in zip(*_hermite(NODES), strict=True):
            if node:
                gap = self.bend(torch.add(centres, spreads, alpha=node)).sub_(median)
                first.add_(gap, alpha=weight)
                second.addcmul_(gap, gap, value=weight)
        variance = second.double().sub_(first.double().square()).clamp_(min=0)
        return warp.offset + warp.knee * (median + first).double(), warp.knee**2 * variance

    def link(self, outputs: Tensor) -> Tensor:
        log_weights, means, stds = self.gaussians(outputs)
        weights = log_weights.double().softmax(-2)
        mean = (weights * self.moments(means, stds)[0]).sum(-2, keepdim=True)
        return torch.cat([weights, means, stds, mean], dim=-2).mT

    def latent(self, draws: Tensor, correction: Correction, chances: Tensor | None = None) -> Mixture:
        """`chances` weighs the draws. The factor widens each Gaussian and parts a copy's draws, but leaves a draw's
        modes where they are. Drift is an error of its own, which adds to every Gaussian's variance."""
        weights, means, stds = draws.mT[:, :, : 3 * GAUSSIANS].split(GAUSSIANS, dim=2)
        if correction.added:
            stds = stds.hypot(stds.new_tensor(correction.added))
        if correction.factor != 1:
            of_draws = (weights * means).sum(2, keepdim=True)
            means = means + (correction.factor - 1) * (of_draws - of_draws.mean(1, keepdim=True))
            stds = correction.factor * stds
        if isinstance(correction.growth, Tensor) and (is_exporting() or (correction.growth != 1).any()):
            centres = (weights * means).sum(2, keepdim=True).mean(1, keepdim=True)
            variance = (weights * (stds.square() + (means - centres).square())).sum(2, keepdim=True)
            stds = (stds.square() + (correction.growth**2 - 1) * variance.mean(1, keepdim=True)).sqrt()
        weights = (weights if chances is None else weights * chances[:, :, None]).flatten(0, 2)
        means, stds = means.flatten(0, 2).contiguous(), stds.flatten(0, 2).contiguous()
        return Mixture(means, stds, len(draws), correction.slack, weights=(weights / weights.mean(0)).contiguous())

    def predictive(self, draws: Tensor, correction: Correction = AS_DRAWN) -> "WarpedMixture":
        return WarpedMixture(self, self.latent(draws, correction), draws[..., -1].mean((0, 1)), self.bounds)

    def baseline(self, y: Tensor) -> Tensor:
        """A Gaussian for each third of the values."""
        thirds = self.warped(y[:, 0].repeat(GAUSSIANS))[0].sort().values.view(GAUSSIANS, -1)
        stds = 1.2 * thirds.std(1, correction=0) + self.warp.least_noise
        return torch.cat([torch.full_like(stds, 1 / GAUSSIANS), thirds.mean(1), stds, y.mean(0)])


@dataclass(frozen=True)
class WarpedMixture(NumberPredictive):
    likelihood: Warped
    latent: Mixture
    drawn_mean: Tensor  # widening a warped Gaussian would move its mean, and calibration must not move a prediction
    bounds: Bounds

    @property
    def mean(self) -> Tensor:
        return self.drawn_mean

    def log_prob(self, y: Tensor) -> Tensor:
        z, log_stretch = self.likelihood.warped(y)
        return self.latent.log_prob(z) + log_stretch[:, 0]

    def chances(self, y: Tensor) -> tuple[Tensor, Tensor | float, Tensor]:
        return self.latent.chances(self.likelihood.warped(y)[0])

    def interval(self, tails: Sequence[float | Tensor]) -> tuple[Tensor, Tensor]:
        lower, upper = map(self.likelihood.unwarped, self.latent.interval(tails))
        return lower, upper

    def at(self, pick: Tensor, normal: Tensor, rows: slice = slice(None)) -> Tensor:
        return self.likelihood.unwarped(self.latent.at(pick, normal, rows))

    def moments_of_draws(self) -> tuple[Tensor, Tensor]:
        assert self.latent.weights is not None
        parts = (self.latent.weights, *self.likelihood.moments(self.latent.means, self.latent.stds))
        weights, means, variances = (own.unflatten(0, (-1, GAUSSIANS)) for own in parts)
        weights = weights / weights.sum(1, keepdim=True)
        mean = (weights * means).sum(1)
        return mean, (weights * (variances + (means - mean[:, None]).square())).sum(1)

    def variances(self) -> tuple[Tensor, Tensor]:
        means, variances = self.moments_of_draws()
        return variances.mean(0), (means - means.mean(0)).square_().mean(0)


@cache
def _hermite(count: int) -> tuple[list[float], list[float]]:
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    return nodes.tolist(), (weights / weights.sum()).tolist()
