"""What the rest of bnnrun knows of a target: a likelihood, and the predictive distribution that it makes."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import numpy as np
import pandas as pd
import torch
from pydantic import Field
from torch import Generator, Tensor, nn

from bnnrun.data.schema import Target
from bnnrun.options import Fraction, NonNegative, Positive, Section

KINDS = ("total", "aleatoric", "epistemic")  # of uncertainty
# One row an example, on the CPU. Always has each of KINDS; with targets also `nll`.
Summary = dict[str, Tensor]
Metrics = dict[str, float | None]
Noise = Literal["output", "residual"] | Positive
USUAL_LEVEL = 0.95


class Level(NamedTuple):
    """What an interval or a set must hold."""

    share: float
    limits: np.ndarray | None = None  # for each stratum or side, the largest `surprise` that held-out rows let in
    assured: bool = False  # whether those rows were enough; if not, the distribution's own region is added
    quantile: float | None = None  # where one end of the interval is wanted alone

    @property
    def name(self) -> str:
        return f"{100 * self.share:.10g}"


class Correction(NamedTuple):
    """What held-out rows said of the draws."""

    factor: Any = 1.0  # over 1, it widens the distribution; with several targets, a list
    growth: Tensor | float = 1.0  # of each example's spread, with its distance in time from the training rows
    evidence: int | None = None  # how many independent rows said so
    slack: float = 1.0  # of intervals, for how those rows flatter the epochs that they chose
    added: Any = 0.0  # noise that a number's draws all gain before the factor, on the network's scale; or a list


AS_DRAWN = Correction()


class Named(NamedTuple):
    """A column of text: each row's place among `names`, or for a set whether each of them is in it."""

    chosen: Tensor
    names: list[str]

    def texts(self) -> np.ndarray:
        names = np.array(self.names, object)
        if self.chosen.dim() == 1:
            return names[self.chosen.numpy()]
        sets, which = np.unique(self.chosen.numpy(), axis=0, return_inverse=True)
        return np.array(["|".join(names[members]) for members in sets], object)[which.ravel()]


Columns = dict[str, Tensor | Named]


class Coverage(NamedTuple):
    """For each example, of one target's 95% interval or set."""

    target: str
    covered: Tensor
    width: Tensor
    along: dict[str, Tensor | Named]  # what to part the examples by, beside their inputs


class Loss(NamedTuple):
    objective: Tensor
    nll: Tensor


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

    @abstractmethod
    def sample(self, count: int, generator: Generator) -> Tensor:
        """Targets that may come, `count` for each example: count × examples, and × targets if there are several."""

    def errors(self, y: Tensor) -> Tensor | None:
        """Signed, and in standard deviations; None where an error has no direction."""
        return None

    def novelty(self) -> Summary:
        """Beside the kinds of uncertainty, what else should be higher for a foreign input."""
        return {}

    def scores(self, y: Tensor) -> Summary:
        return {"nll": -self.log_prob(y)}


class Likelihood(nn.Module, ABC):
    """Targets called `y` are in the data's own units; those called `encoded` are what the network trains on."""

    task: ClassVar[str]
    uncertainty_unit: ClassVar[str]
    headline: dict[str, str]  # the closing summary's metrics with their titles, the main one first
    plots: ClassVar[tuple[str, ...]]  # of reporting/target_plots.py
    loss: ClassVar[str]  # the metric by which a model must beat the baseline
    calibration_metric: ClassVar[str]
    baseline_name: ClassVar[str]
    subject: ClassVar[str]
    meanings: ClassVar[dict[str, str]]  # of the headline metrics, by their names' endings
    explained: ClassVar[str]  # the share of the baseline's `loss` that a model removes, in words
    outputs: int
    strata = 1
    is_number: ClassVar[bool] = False  # and so has quantiles, and can miss on two sides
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
        """The mean over a batch."""

    def training_loss(self, outputs: Tensor, encoded: Tensor) -> Loss:
        nll = self.nll(outputs, encoded)
        return Loss(nll, nll)

    def curvature(self, outputs: Tensor, encoded: Tensor) -> Tensor:
        """Examples × outputs × outputs: each NLL's Hessian, without the directions in which it bends down."""
        with torch.enable_grad():
            outputs = outputs.detach().float().requires_grad_()
            (slopes,) = torch.autograd.grad(len(outputs) * self.nll(outputs, encoded), outputs, create_graph=True)
            rows = [torch.autograd.grad(own.sum(), outputs, retain_graph=True)[0] for own in slopes.T]
        hessians = torch.stack(rows, dim=1).nan_to_num(0, 0, 0).cpu().double()
        values, basis = torch.linalg.eigh((hessians + hessians.mT) / 2)
        return ((basis * values.clamp(min=0)[:, None]) @ basis.mT).float().to(outputs.device)

    def epoch_score(self, calibrated_nll: float, draws: Tensor, y: Tensor) -> float:
        """What chooses between epochs; lower is better."""
        return calibrated_nll

    def apart(self, draws: Tensor, y: Tensor) -> list[tuple["Likelihood", Tensor, Tensor]]:
        """Each target's own likelihood, draws and values, for it to be calibrated alone."""
        return [(self, draws, y)]

    @abstractmethod
    def purpose_in_words(self) -> str:
        """What is predicted, for a reader of the run's page."""

    def require_possible(self, y: Tensor) -> None:
        """Of an update's rows."""

    def description(self) -> list[str]:
        """For the log."""
        return []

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
    def quick_metrics(self, predictive: Any, y: Tensor) -> dict[str, float]:
        """The figures of its own `predictive` that are cheap enough for every epoch."""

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

    def warnings(self, figures: dict[str, Any], baseline: Tensor) -> list[str]:
        """What the headline figures hide, in plain words."""
        return []

    @abstractmethod
    def agreement(self, y: Tensor, first: Tensor, second: Tensor) -> float:
        """How alike the targets of these pairs of rows are: 1 if they are the same, 0 if as alike as any two."""

    @abstractmethod
    def columns(self, summary: Summary, levels: Sequence[Level]) -> Columns:
        """What `predict` writes."""

    def positive(self, held_strata: Tensor) -> int | None:
        """Of two classes, the one whose probability a threshold applies to."""
        return None

    def with_threshold(self, summary: Summary, positive: int, threshold: float) -> Summary:
        raise NotImplementedError

    @abstractmethod
    def losses(self, mean: Tensor, y: Tensor) -> Tensor:
        """Each example's `loss`, from a predictive distribution's mean."""

    @abstractmethod
    def curves(self, positive: int | None) -> dict[str, list[str]]:
        """What to plot against an input: under each title, the column of a line, and those of a band around it."""

    @abstractmethod
    def coverages(self, summary: Summary, y: Tensor) -> list[Coverage]: ...

    def decisions(self, summary: Summary, y: Tensor, positive: int | None) -> dict[str, list[dict[str, Any]]]:
        """Tables that help to decide what to do with a prediction."""
        return {}

    def in_python(self, columns: pd.DataFrame) -> pd.DataFrame:
        """With the labels' own type."""
        return columns

    def samples_in_python(self, samples: Tensor) -> np.ndarray:
        return samples.numpy()

    @abstractmethod
    def predictions(self, summary: Summary) -> Tensor:
        """What goes into predictions.npy."""


class LikelihoodOptions(Section):
    name: str
    noise: Noise | None
    calibrate: bool
    mean_weight: NonNegative
    damping: Annotated[float, Field(ge=0, le=2)]
    smoothing: Fraction

    @abstractmethod
    def settled(self, target: Target, usual_noise: Noise) -> "LikelihoodOptions":
        """These options as they apply to `target`, with nothing left open."""

    def build(self, target: Target) -> Likelihood:
        raise TypeError(f"likelihood={self.name} must be settled first")
