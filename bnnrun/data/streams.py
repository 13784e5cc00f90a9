"""Continual learning: one dataset turned into a sequence of tasks."""

import math
from dataclasses import replace

import numpy as np
import torch

from bnnrun.data.splits import Data, Split
from bnnrun.errors import UsageError


def as_stream(data: Data, stream: str, tasks: int, seed: int) -> Data:
    """The same data, with every example marked with its task."""
    classes = data.schema.target.classes
    if classes is None:
        raise UsageError(f"dataset.stream={stream} needs a dataset with classes, and this one has numbers.")
    if stream == "split":
        if tasks > len(classes):
            raise UsageError(
                f"dataset.tasks={tasks}: each task needs a class of its own, and there are {len(classes)}."
            )

        def mark(split: Split) -> Split:
            return replace(split, task=split.y * tasks // len(classes))
    else:
        size, random = math.prod(data.schema.inputs.shape), np.random.RandomState(seed)
        # The first task keeps the inputs as they are, which is also how `predict` takes them.
        shuffles = torch.from_numpy(np.stack([np.arange(size), *(random.permutation(size) for _ in range(tasks - 1))]))

        def mark(split: Split) -> Split:
            every_task = split.select(torch.arange(len(split)).repeat(tasks))
            return replace(every_task, task=torch.arange(tasks).repeat_interleave(len(split)), shuffles=shuffles)

    marked = replace(data, train=mark(data.train), val=data.val and mark(data.val), test=mark(data.test), tasks=tasks)
    for name, split, fewest in (("training", marked.train, 2), ("test", marked.test, 1)):
        if min(map(len, split.by_task(tasks))) < fewest:
            raise UsageError(f"a task has too few {name} examples. Use more data, or fewer dataset.tasks.")
    return marked
