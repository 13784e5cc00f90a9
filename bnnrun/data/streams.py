"""Continual learning: one dataset turned into a sequence of tasks, which the code calls stages."""

import math
from dataclasses import replace

import numpy as np
import torch

from bnnrun.data.splits import Data, Split
from bnnrun.errors import UsageError
from bnnrun.likelihoods.targets import require_classes


def as_stream(data: Data, stream: str, stages: int, seed: int) -> Data:
    """The same data, with every example marked with its stage."""
    classes = require_classes(data.schema.target, f"dataset.stream={stream}")
    if len(data.folds) > 1 or data.test is None:
        raise UsageError("a stream is learned by one network and measured on test rows: it takes no folds.")
    if stream == "split":
        if stages > len(classes):
            raise UsageError(
                f"dataset.tasks={stages}: each task needs a class of its own, and there are {len(classes)}."
            )

        def mark(split: Split) -> Split:
            return replace(split, stage=split.y[:, 0] * stages // len(classes))
    else:
        size, random = math.prod(data.schema.inputs.shape), np.random.RandomState(seed)
        # The first stage keeps the inputs as they are, which is also how `predict` takes them.
        shuffles = torch.from_numpy(np.stack([np.arange(size), *(random.permutation(size) for _ in range(stages - 1))]))

        def mark(split: Split) -> Split:
            every_stage = split.select(torch.arange(len(split)).repeat(stages))
            return replace(every_stage, stage=torch.arange(stages).repeat_interleave(len(split)), shuffles=shuffles)

    for name, split, fewest in (("training", data.train, 2), ("test", data.test, 1)):
        if min(map(len, mark(split).by_stage(stages))) < fewest:
            raise UsageError(f"a task has too few {name} examples. Use more data, or fewer dataset.tasks.")
    return replace(data.map(mark), stages=stages)
