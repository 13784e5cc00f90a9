"""What a network remembers of each task in a stream."""

from statistics import fmean
from typing import Any

from bnnrun.data.splits import Data
from bnnrun.evaluation.prediction import Passes, summarize
from bnnrun.fitted import FittedModel


def task_accuracies(model: FittedModel, data: Data, passes: Passes) -> list[float]:
    """On each task's test examples. The prediction is over all classes: the network is not told the task."""
    assert data.test is not None
    return [
        (summarize(model, split, passes)["log_probs"].argmax(1) == split.y[:, 0]).double().mean().item()
        for split in data.test.by_stage(data.stages)
    ]


def continual_figures(accuracy: list[list[float]]) -> dict[str, Any]:
    """`accuracy` is task learned × task tested. Forgetting is an earlier task's fall from its best to its last."""
    falls = [max(row[task] for row in accuracy[task:-1]) - accuracy[-1][task] for task in range(len(accuracy) - 1)]
    return {"accuracy": accuracy, "mean_accuracy": fmean(accuracy[-1]), "forgetting": fmean(falls)}
