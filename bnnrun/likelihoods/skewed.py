"""Numbers of either sign that are skewed or have heavy tails. Past its knee the scale is a square root."""

import torch
from torch import Tensor

from bnnrun.data.schema import Warp
from bnnrun.likelihoods.warped import Warped, WarpedOptions


class Skewed(Warped):
    name = "skewed"
    purpose = "values that are skewed, heavy-tailed or otherwise unlike a bell"

    @staticmethod
    def bend(u: Tensor) -> Tensor:
        return u * (u * u + 1).sqrt()

    @staticmethod
    def unbend(value: Tensor) -> Tensor:
        return value / (0.5 + torch.hypot(value, value.new_tensor(0.5))).sqrt()

    @staticmethod
    def log_slope(u: Tensor) -> Tensor:
        return (2 * u * u).log1p() - 0.5 * (u * u).log1p()

    @classmethod
    def fit(cls, y: Tensor) -> Warp:
        distances = (y - y.median()).abs()
        return cls.best_warp(y, y.median().item(), distances[distances > 0].median() * 2.0 ** torch.arange(1, 8))


class Options(WarpedOptions):
    kind = Skewed
