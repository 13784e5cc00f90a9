"""What a network remembers of each task in a stream."""

from statistics import fmean
from typing import Any

from bnnrun.data.splits import Data
from bnnrun.evaluation.predictor import Predictor


def task_accuracies(predictor: Predictor, data: Data) -> list[float]:
    """On each task's test examples. The prediction is over all classes: the network is not told the task."""
    return [
        (predictor.summarize(split)["log_probs"].argmax(1) == split.y).double().mean().item()
        for split in data.test.by_task(data.tasks)
    ]


def continual_figures(accuracy: list[list[float]]) -> dict[str, Any]:
    """`accuracy` is task learned × task tested. Forgetting is an earlier task's fall from its best to its last."""
    falls = [max(row[task] for row in accuracy[task:-1]) - accuracy[-1][task] for task in range(len(accuracy) - 1)]
    return {"accuracy": accuracy, "mean_accuracy": fmean(accuracy[-1]), "forgetting": fmean(falls)}
