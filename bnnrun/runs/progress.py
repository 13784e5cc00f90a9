"""How far a run has got."""

from dataclasses import dataclass, field

from torch import Tensor


@dataclass
class Progress:
    """The step fixes the place in the epoch and every rank's random state: both are derived from it."""

    step: int = 0
    epoch_nll: float = 0.0  # summed over this epoch's examples so far
    train_seconds: float = 0.0
    resumed_at: list[int] = field(default_factory=list)
    history: list[dict[str, float]] = field(default_factory=list)
    task_accuracy: list[list[float]] = field(default_factory=list)  # in a stream, a row after each task
    best_score: float | None = None
    best_epoch: int | None = None
    best_state: dict[str, Tensor] | None = None
