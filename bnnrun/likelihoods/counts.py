"""Whole numbers from zero up: a value above zero, rounded down.

Unlike a Poisson or negative binomial law, it can be as narrow or as wide as the counts are.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from bnnrun.data.schema import Warp
from bnnrun.likelihoods.base import AS_DRAWN, Correction
from bnnrun.likelihoods.numbers import MOST_TRIMMED_BY_TIES, SMALLEST_TAIL
from bnnrun.likelihoods.positive import Positive
from bnnrun.likelihoods.warped import WarpedMixture, WarpedOptions

WIDEST = 1000  # standard deviation; past it a step of one is lost in float32, and in the noise
LEAST_NOISE = 0.1  # of the step from a typical count to the next
FARTHEST = 30  # standard deviations, past which torch's gradient of log Φ loses its digits
SUMMED_COUNTS, REACH = 6, 4.0
LEGENDRE = [own.tolist() for own in np.polynomial.legendre.leggauss(12)]


class Counts(Positive):
    name = "counts"
    purpose = "whole numbers from zero up"

    @classmethod
    def fit(cls, y: Tensor) -> Warp | None:
        if y.min() < 0 or (y != y.round()).any() or y.std(correction=0) > WIDEST or not (warp := super().fit(y + 0.5)):
            return None
        step = cls.unbend((y.median() + torch.tensor([0.5, 1.5])) / warp.knee).diff().item() / warp.std
        return warp.model_copy(update={"least_noise": LEAST_NOISE * min(step, 1)})

    def is_possible(self, y: Tensor) -> Tensor:
        return (y >= 0) & (y == y.round())

    def edges(self, y: Tensor) -> tuple[Tensor, Tensor]:
        """Of each count's stretch of the network's scale."""
        count = y.round().clamp(min=0)
        return self.warped(count)[0].masked_fill(count == 0, -1e6), self.warped(count + 1)[0]

    def unwarped(self, z: Tensor) -> Tensor:
        return super().unwarped(z).floor()

    def encode(self, y: Tensor) -> Tensor:
        return torch.cat([*self.edges(y), (y + 0.5) / self.warp.knee], dim=1).float()

    def log_probs(self, log_weights: Tensor, means: Tensor, stds: Tensor, encoded: Tensor) -> Tensor:
        ends = _in_lower_tail((encoded[:, :2].T[:, None] - means) / stds)
        within = ends.clamp(min=-FARTHEST)
        low, high = torch.special.log_ndtr(within) - 0.5 * (ends - within) * (ends + within)
        return (log_weights + high + (low - high).clamp(max=-1e-7).expm1().neg().log()).logsumexp(0)

    def moments(self, means: Tensor, stds: Tensor) -> tuple[Tensor, Tensor]:
        """The lowest counts that a Gaussian reaches are summed. Above them, rounding takes off a half."""
        warp = self.warp
        centres, spreads = (means * warp.std + warp.mean).float(), (stds * warp.std).float()
        lowest = (warp.knee * self.bend(centres - REACH * spreads)).floor()
        first, second = torch.zeros_like(centres), torch.zeros_like(centres)  # of the count less `lowest`
        for step in range(1, SUMMED_COUNTS + 2):
            edge = (self.unbend((lowest + step) / warp.knee) - centres) / spreads
            reached = (edge * math.sqrt(0.5)).erfc_() / 2
            if step <= SUMMED_COUNTS:
                first += reached
                second.add_(reached, alpha=2 * step - 1)
        start = edge.clamp(-REACH, 2 * REACH)
        half = (start.clamp(min=0) + REACH + 1 - start) / 2
        mass, above, squares = (torch.zeros_like(centres) for _ in range(3))
        for node, weight in zip(*LEGENDRE, strict=True):
            z = torch.add(start, half, alpha=node + 1)
            count = self.bend(torch.addcmul(centres, spreads, z)).mul_(warp.knee).sub_(lowest).sub_(0.5)
            density = z.square_().mul_(-0.5 / math.log(2)).exp2_().mul_(weight)
            mass += density
            above += density.mul_(count)
            squares.addcmul_(density, count)
        first += reached * (above / mass - SUMMED_COUNTS)
        second += reached * (squares / mass - SUMMED_COUNTS**2 - 1 / 12)
        return lowest.double() + first, (second.double() - first.double().square()).clamp_(min=0)

    def predictive(self, draws: Tensor, correction: Correction = AS_DRAWN) -> "RoundedDown":
        return RoundedDown(self, self.latent(draws, correction), draws[..., -1].mean((0, 1)), self.bounds)

    def baseline(self, y: Tensor) -> Tensor:
        spread_out = y + (torch.arange(len(y))[:, None] + 0.5) / len(y)
        return torch.cat([super().baseline(spread_out)[:-1], y.mean(0)])


@dataclass(frozen=True)
class RoundedDown(WarpedMixture):
    likelihood: Counts
    most_trimmed = MOST_TRIMMED_BY_TIES

    def _chance(self, y: Tensor) -> Tensor:
        latent = self.latent
        assert latent.weights is not None
        ends = _in_lower_tail((torch.cat(self.likelihood.edges(y), dim=1).T[:, None] - latent.means) / latent.stds)
        low, high = ends.mul_(-math.sqrt(0.5)).erfc_()
        return ((high - low) * latent.weights).mean(0) / 2

    def log_prob(self, y: Tensor) -> Tensor:
        return self._chance(y).clamp(min=SMALLEST_TAIL).log()

    def chances(self, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        low, high = self.likelihood.edges(y)
        return self.latent.cdf(low), self._chance(y), self.latent.cdf(high, upper=True)


def _in_lower_tail(ends: Tensor) -> Tensor:
    """Stretches of a standard Gaussian, mirrored to where the chance of each keeps its digits."""
    return torch.where(ends.sum(0) > 0, -ends.flip(0), ends)


class Options(WarpedOptions):
    kind = Counts
