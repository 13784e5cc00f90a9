"""What the rest of bnnrun knows of a target: a likelihood, and the predictive distribution that it makes."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
import pandas as pd
from torch import Tensor, nn

from bnnrun.data.schema import Target
from bnnrun.options import Positive, Section

# One row an example, on the CPU. Always has `total`, `aleatoric` and `epistemic`; with targets also `nll`.
Summary = dict[str, Tensor]
Metrics = dict[str, float | None]
Noise = Literal["output", "residual"] | Positive
USUAL_LEVEL = 0.95


class Level(NamedTuple):
    """What an interval or a set must hold."""

    share: float
    limits: Tensor | None = None  # for each stratum or side, the largest `surprise` that is let in; from held-out rows
    assured: bool = False  # whether those rows were enough; if not, the distribution's own region is added

    @property
    def name(self) -> str:
        return f"{100 * self.share:.10g}"


class Correction(NamedTuple):
    """What held-out rows said of the draws."""

    factor: float = 1.0  # over 1, it widens the distribution
    growth: Tensor | float = 1.0  # of each example's spread, with its distance in time from the training rows
    evidence: int | None = None  # how many independent rows said so
    slack: float = 1.0  # of intervals, for how those rows flatter the epochs that they chose


AS_DRAWN = Correction()


class Predictive(ABC):
    """The distribution of each example's target. `y` is rows × targets, in the data's own units."""

    @property
    @abstractmethod
    def mean(self) -> Tensor: ...

    @abstractmethod
    def log_prob(self, y: Tensor) -> Tensor: ...

    @abstractmethod
    def surprise(self, y: Tensor) -> Tensor:
        """The conformal score. An interval or a set is the targets whose surprise is within a limit.

        Where a target can miss on two sides, it is negative below the prediction.
        """

    @abstractmethod
    def summary(self, levels: Sequence[Level]) -> Summary: ...

    def errors(self, y: Tensor) -> Tensor | None:
        """Signed, and in standard deviations; None where an error has no direction."""
        return None

    def scores(self, y: Tensor) -> Summary:
        return {"nll": -self.log_prob(y)}


class Likelihood(nn.Module, ABC):
    """Targets called `y` are in the data's own units; those called `encoded` are what the network trains on."""

    task: ClassVar[str]
    uncertainty_unit: ClassVar[str]
    headline: ClassVar[dict[str, str]]  # the closing summary's metrics with their titles, the main one first
    plots: ClassVar[tuple[str, ...]]  # of reporting/run_plots.py
    loss: ClassVar[str]  # the metric by which a model must beat the baseline
    baseline_name: ClassVar[str]
    outputs: int
    strata = 1
    sides: ClassVar[int] = 1
    needs_float32: ClassVar[bool] = False  # bf16 has under three digits

    def __init__(self, target: Target) -> None:
        super().__init__()
        self.target = target

    @property
    def main_metric(self) -> str:
        return next(iter(self.headline))

    def encode(self, y: Tensor) -> Tensor:
        return y

    @abstractmethod
    def nll(self, outputs: Tensor, encoded: Tensor) -> Tensor:
        """The mean training loss of a batch."""

    def end_epoch(self, mean_nll: float) -> None:
        """Learn what can be learned from an epoch's mean training loss."""

    def in_data_units(self, nll: float) -> float:
        return nll

    def link(self, outputs: Tensor) -> Tensor:
        """The parameters of a draw's distribution. They need no state to be read, so copies can pool them."""
        return outputs

    @abstractmethod
    def predictive(self, draws: Tensor, correction: Correction = AS_DRAWN) -> Predictive:
        """`draws` is copies × draws × examples × parameters."""

    @abstractmethod
    def baseline(self, y: Tensor) -> Tensor:
        """The parameters of the prediction that looks at no input, given the training targets."""

    @abstractmethod
    def quick_metrics(self, predictive: Predictive, y: Tensor) -> dict[str, float]:
        """The figures that are cheap enough for every epoch."""

    @abstractmethod
    def metrics(self, summary: Summary, y: Tensor) -> Metrics: ...

    @abstractmethod
    def influences(self, summary: Summary, y: Tensor) -> dict[str, Tensor]:
        """For each headline metric, a value an example whose mean has that metric's standard error."""

    def name_strata(self, chosen: Tensor) -> str:
        """Where there are several."""
        return ""

    def details(self, summary: Summary, y: Tensor) -> dict[str, Any]:
        """Further entries of result.json."""
        return {}

    def warnings(self, figures: dict[str, Any], train_y: Tensor) -> list[str]:
        """What the headline figures hide, in plain words."""
        return []

    @abstractmethod
    def agreement(self, y: Tensor, first: Tensor, second: Tensor) -> float:
        """How alike the targets of these pairs of rows are: 1 if they are the same, 0 if as alike as any two."""

    @abstractmethod
    def columns(self, summary: Summary, levels: Sequence[Level]) -> dict[str, np.ndarray]:
        """What `predict` writes."""

    def in_python(self, columns: pd.DataFrame) -> pd.DataFrame:
        """With the labels' own type."""
        return columns

    @abstractmethod
    def predictions(self, summary: Summary) -> Tensor:
        """What goes into predictions.npy."""


class LikelihoodOptions(Section):
    name: str
    noise: Noise | None
    calibrate: bool

    @abstractmethod
    def settled(self, target: Target, usual_noise: Noise) -> "LikelihoodOptions":
        """These options as they apply to `target`, with nothing left open."""

    def build(self, target: Target) -> Likelihood:
        raise TypeError(f"likelihood={self.name} must be settled first")
