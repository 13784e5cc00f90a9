"""Numbers that are zero in some rows and above it in the rest, such as claims. One output is the chance of a zero."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from bnnrun.data.schema import Warp
from bnnrun.likelihoods.base import AS_DRAWN, Correction, Loss
from bnnrun.likelihoods.numbers import MOST_TRIMMED_BY_TIES
from bnnrun.likelihoods.positive import Positive
from bnnrun.likelihoods.warped import WarpedMixture, WarpedOptions

LARGEST_LOGIT = 15


class Zeros(Positive):
    name = "zeros"
    purpose = "values that are zero or above"
    outputs = Positive.outputs + 1

    @classmethod
    def fit(cls, y: Tensor) -> Warp | None:
        return None if y.min() < 0 else super().fit(y[y > 0])

    def is_possible(self, y: Tensor) -> Tensor:
        return y >= 0

    def encode(self, y: Tensor) -> Tensor:
        return super().encode(y).masked_fill(y <= 0, 0)

    def training_loss(self, outputs: Tensor, encoded: Tensor) -> Loss:
        gaussians, logit, aim = self.gaussians(outputs), outputs[:, -1].float(), encoded[:, -1]
        above = (aim > 0).float()
        nll = F.binary_cross_entropy_with_logits(logit, above) - (self.log_probs(*gaussians, encoded) * above).mean()
        if not self.mean_weight:
            return Loss(nll, nll)
        (mean, variance), chance = self.rough_moments(*gaussians), logit.sigmoid()
        return self.with_mean_term(nll, chance * mean - aim, _with_zeros(chance.detach(), mean.detach(), variance)[1])

    def link(self, outputs: Tensor) -> Tensor:
        linked, chance = (
            super().link(outputs),
            outputs[..., -1:].double().clamp(-LARGEST_LOGIT, LARGEST_LOGIT).sigmoid(),
        )
        return torch.cat([linked[..., :-1], chance, chance * linked[..., -1:]], dim=-1)

    def predictive(self, draws: Tensor, correction: Correction = AS_DRAWN) -> "WithZeros":
        chances = draws[..., -2]
        latent = self.latent(draws, correction, chances)
        return WithZeros(self, latent, draws[..., -1].mean((0, 1)), self.bounds, chances.flatten(0, 1))

    def baseline(self, y: Tensor) -> Tensor:
        chance = ((y > 0).double().sum(0) + 0.5) / (len(y) + 1)
        return torch.cat([super().baseline(y[y[:, 0] > 0])[:-1], chance, y.mean(0)])


@dataclass(frozen=True)
class WithZeros(WarpedMixture):
    """`latent` is the distribution of a value that is above zero."""

    chances_above: Tensor  # draws × examples
    most_trimmed = MOST_TRIMMED_BY_TIES

    def log_prob(self, y: Tensor) -> Tensor:
        above = self.chances_above.mean(0)
        return torch.where(y[:, 0] > 0, above.log() + super().log_prob(y), (-above).log1p())

    def chances(self, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        (smaller, _, larger), above, y = super().chances(y), self.chances_above.mean(0), y[:, 0]
        return (
            (1 - above + above * smaller) * (y > 0),
            (1 - above) * (y == 0),
            torch.where(y > 0, above * larger, torch.where(y == 0, above, 1)),
        )

    def interval(self, tails: Sequence[float | Tensor]) -> tuple[Tensor, Tensor]:
        above = self.chances_above.mean(0)
        left, right = (tails[0] - (1 - above)) / above, tails[1] / above
        lower, upper = super().interval([left.where(left > 0, 0.5), right.where(right < 1, 0.5)])
        return lower * (left > 0), upper * (right < 1)

    def at(self, pick: Tensor, normal: Tensor, rows: slice = slice(None)) -> Tensor:
        """The lowest of the normal numbers give zeros."""
        above = self.chances_above[:, rows].mean(0)[:, None]
        tail = torch.special.ndtr(-normal) / above
        return super().at(pick, -torch.special.ndtri(tail.clamp(1e-300, 1 - 1e-16)), rows) * (tail < 1)

    def moments_of_draws(self) -> tuple[Tensor, Tensor]:
        return _with_zeros(self.chances_above, *super().moments_of_draws())


def _with_zeros(chance: Tensor, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
    return chance * mean, chance * (variance + (1 - chance) * mean * mean)


class Options(WarpedOptions):
    kind = Zeros
