"""What the trainer, the methods and evaluation need to know about a target."""

from abc import ABC, abstractmethod
from typing import Protocol

from torch import Tensor, nn

# One row an example, on the CPU. Always has `total`, `aleatoric` and `epistemic`; with targets also `nll`.
Summary = dict[str, Tensor]
Metrics = dict[str, float | None]


class Accumulator(Protocol):
    """Turns the draws of one batch into its predictive summary."""

    def add(self, draws: Tensor) -> None:
        """`draws` is network outputs, draws × examples × outputs."""

    def summary(self, y: Tensor | None) -> Summary: ...


class Likelihood(nn.Module, ABC):
    """Targets called `y` are in the data's own units; those called `encoded` are what the network trains on."""

    outputs: int
    uncertainty_unit: str

    def encode(self, y: Tensor) -> Tensor:
        return y

    @abstractmethod
    def nll(self, outputs: Tensor, encoded: Tensor) -> Tensor:
        """The mean training loss of a batch."""

    def end_epoch(self, mean_nll: float) -> None:
        """Learn what can be learned from an epoch's mean training loss."""

    def in_data_units(self, nll: float) -> float:
        return nll

    @abstractmethod
    def predictive_nll(self, draws: Tensor, y: Tensor, calibration: float) -> Tensor:
        """Each example's NLL under the average of the draws."""

    @abstractmethod
    def quick_metrics(self, draws: Tensor, y: Tensor) -> dict[str, float]:
        """The figures that are cheap enough for every epoch."""

    @abstractmethod
    def accumulator(self, calibration: float) -> Accumulator: ...

    @abstractmethod
    def metrics(self, summary: Summary, y: Tensor) -> Metrics: ...

    @abstractmethod
    def predictions(self, summary: Summary) -> Tensor:
        """What goes into predictions.npy."""
