"""What a network remembers of each task in a stream."""

from statistics import fmean
from typing import Any

from bnnrun.data.splits import Data
from bnnrun.evaluation.prediction import Passes, means
from bnnrun.fitted import FittedModel

MOST_TASKS_IN_FULL, MOST_EXAMPLES, FEWEST_EXAMPLES = 5, 250_000, 1000


def task_accuracies(model: FittedModel, data: Data, learned: int, passes: Passes) -> list[float]:
    """On each task's test examples. The prediction is over all classes: the network is not told the task.

    The table grows with the square of the tasks, so a long stream has samples in all rows but the last.
    """
    assert data.test is not None
    parts, most = data.test.by_stage(data.stages), max(MOST_EXAMPLES // data.stages**2, FEWEST_EXAMPLES)
    if learned < data.stages > MOST_TASKS_IN_FULL:
        parts = [split.sample(most if task < learned else most // 10) for task, split in enumerate(parts)]
    return [(means(model, split, passes)["mean"].argmax(1) == split.y[:, 0]).double().mean().item() for split in parts]


def continual_figures(accuracy: list[list[float]]) -> dict[str, Any]:
    """`accuracy` is task learned × task tested. Forgetting is an earlier task's fall from its best to its last."""
    falls = [max(row[task] for row in accuracy[task:-1]) - accuracy[-1][task] for task in range(len(accuracy) - 1)]
    final = {"mean_accuracy": fmean(accuracy[-1]), "last_accuracy": accuracy[-1][-1], "forgetting": fmean(falls)}
    return {"accuracy": accuracy} | final
