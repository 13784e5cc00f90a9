"""How far a run has got."""

from dataclasses import dataclass, field

from torch import Tensor


@dataclass
class Selection:
    """Of the fold in training: the epoch that it would keep, and when it stopped improving."""

    best_score: float | None = None
    improved_to: float | None = None  # the score at the last gain that was worth the name
    improved_at: int = 0  # this and the next two count epochs from 1
    kept_epoch: int | None = None
    stalled_at: int | None = None
    kept_state: dict[str, Tensor] | None = None


@dataclass
class Progress:
    """The step fixes the place in the epoch and every rank's random state: both are derived from it."""

    step: int = 0  # over all folds
    fold: int = 0  # which is also how many are finished
    fold_start: int = 0
    epoch_nll: float = 0.0  # summed over this epoch's examples so far
    train_seconds: float = 0.0
    resumed_at: list[int] = field(default_factory=list)
    history: list[dict[str, float]] = field(default_factory=list)
    task_accuracy: list[list[float]] = field(default_factory=list)  # in a stream, a row after each task
    kept_epochs: list[int | None] = field(default_factory=list)  # of the finished folds; None is the last epoch
