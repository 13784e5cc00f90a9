"""Numbers above zero. The scale is a logarithm below its knee, and a straight line above it."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from bnnrun.data.schema import Warp
from bnnrun.errors import UsageError
from bnnrun.likelihoods.base import Summary
from bnnrun.likelihoods.warped import Warped, WarpedOptions

SMALLEST = 1e-30  # in knees
FARTHEST_ZERO = 1000  # standard deviations; further off, float32 would lose the digits that vary
HIGHEST_KNEE = 0.95  # as a quantile, so that the largest values and those beyond them lie on the line
LONGEST_LINE = 4  # knees; a longer one would crowd all other values


class Positive(Warped):
    name = "positive"
    purpose = "values above zero"

    @staticmethod
    def bend(u: Tensor) -> Tensor:
        return F.softplus(u)

    @staticmethod
    def unbend(value: Tensor) -> Tensor:
        value = value.clamp(min=SMALLEST)
        return value + (-value).expm1().neg().log()

    @staticmethod
    def log_slope(u: Tensor) -> Tensor:
        return F.logsigmoid(u)

    @classmethod
    def fit(cls, y: Tensor) -> Warp | None:
        if y.min() <= 0 or y.mean() > FARTHEST_ZERO * y.std(correction=0) > 0:
            return None
        lowest, highest = y.median().item() / 16, y.kthvalue(math.ceil(HIGHEST_KNEE * len(y))).values.item()
        highest = max(highest, y.max().item() / LONGEST_LINE)
        return cls.best_warp(y, 0.0, torch.logspace(math.log10(lowest), math.log10(highest), 12, dtype=y.dtype))

    def is_possible(self, y: Tensor) -> Tensor:
        return y > 0

    def require_possible(self, y: Tensor) -> None:
        if count := int((~self.is_possible(y)).sum()):
            raise UsageError(
                f"this run predicts {self.purpose}, and {count:,} new values of {self.target.name} are not.\n"
                "Correct them, or train a new run on all the rows."
            )

    def details(self, summary: Summary, y: Tensor) -> dict[str, Any]:
        return {"impossible": int((~self.is_possible(y)).sum())}

    def warnings(self, figures: dict[str, Any], baseline: Tensor) -> list[str]:
        if not (count := figures["impossible"]):
            return []
        return [
            f"likelihood={self.name} is for {self.purpose}, as in the training rows, but {count:,} of these values of "
            f"{self.target.name} are not. The NLL scores the nearest that is. If they are real, add likelihood=skewed."
        ]


class Options(WarpedOptions):
    kind = Positive
