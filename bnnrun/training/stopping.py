"""Which epoch a fold keeps, and how it winds down once it has stopped improving."""

import math

from torch import nn

from bnnrun.training.progress import Selection

SMALLEST_GAIN = 0.002  # nats; where classes separate, the loss creeps towards 0 for ever
WIND_DOWN = 0.25  # of the epochs so far
DECAY_STARTS = 0.5  # of a run, in the methods' schedules


def judge(
    selection: Selection, method: nn.Module, epoch: int, score: float, examples: int, patience: int | None
) -> None:
    """Keeps the latest epoch within about a standard error of the best. The very best is partly the luckiest."""
    selection.best_score = score if selection.best_score is None else min(score, selection.best_score)
    if selection.improved_to is None or score < selection.improved_to - SMALLEST_GAIN:
        selection.improved_to, selection.improved_at = score, epoch
    if score <= selection.best_score + 0.5 / math.sqrt(examples):
        selection.kept_epoch = epoch
        selection.kept_state = {key: value.clone() for key, value in method.state_dict().items()}
    # What took long to reach takes long to beat.
    waited = patience is not None and epoch - selection.improved_at >= max(patience, selection.improved_at / 2)
    if waited and selection.stalled_at is None:
        selection.stalled_at = epoch


def check_spacing(epochs: float, checks: int | None) -> int:
    return max(round(epochs / (checks or math.inf)), 1)


def is_checked(epoch: int, epochs: float, checks: int | None) -> bool:
    """The first checks come sooner, since a few noisy rows are overfitted at once."""
    spacing = check_spacing(epochs, checks)
    return epoch % spacing == 0 or epoch in (spacing // 4, spacing // 2)


def last_step(selection: Selection, epoch_steps: int, planned: int) -> int:
    if selection.stalled_at is None:
        return planned
    return min(math.ceil(selection.stalled_at * (1 + WIND_DOWN)) * epoch_steps, planned)


def share_done(selection: Selection, step: int, epoch_steps: int, planned: int) -> float:
    """What schedules follow. A fold that has stalled goes quickly through their end, where noise dies down."""
    if selection.stalled_at is None:
        return step / planned
    stalled = selection.stalled_at * epoch_steps
    start = max(stalled / planned, DECAY_STARTS)
    return start + (1 - start) * (step - stalled) / (last_step(selection, epoch_steps, planned) - stalled)
