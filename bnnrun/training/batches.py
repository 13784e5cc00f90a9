"""Which examples each step sees: a pure function of the seed and the step."""

import math
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate

import torch
from torch import Tensor

from bnnrun.data.augment import crop_and_mirror, nudge_and_mirror
from bnnrun.data.schema import ImageInputs
from bnnrun.data.splits import Split
from bnnrun.devices import seed_device, stream_seed
from bnnrun.fitted import FittedModel


@dataclass(frozen=True)
class Batch:
    """A global batch, ready for the network."""

    x: Tensor
    y: Tensor
    positions: Tensor  # of the examples, counted through the whole run


@dataclass(frozen=True)
class Epoch:
    index: int
    first_step: int
    steps: int
    examples: int
    stage: int
    ends_stage: bool


def steps_per_epoch(size: int, batch_size: int) -> int:
    """A last batch of one row, which BatchNorm cannot take, joins the one before."""
    return math.ceil(size / batch_size) - (size > batch_size > 1 and size % batch_size == 1)


class BatchPlan:
    """A fold's stages one after another, each for `trainer.epochs`. Without a stream there is one stage."""

    def __init__(self, model: FittedModel, train: Split, stages: int, seed: int) -> None:
        config, inputs = model.config, model.schema.inputs
        assert config.trainer.epochs is not None and config.trainer.batch_size is not None
        self.seed, self.batch_size, self.epochs = seed, config.trainer.batch_size, config.trainer.epochs
        self.device, (train, self.preprocess) = model.device, model.prepared(train)
        train = replace(train, y=model.likelihood.encode(train.y), unit=None, groups=None, time=None)
        self.stages = train.resident_on(self.device).by_stage(stages)
        self.augment = model.frozen is None and config.dataset.augments
        self.black = inputs.black if isinstance(inputs, ImageInputs) else 0.0
        lengths = [self.epochs * steps_per_epoch(len(stage), self.batch_size) for stage in self.stages]
        if (cap := config.trainer.max_steps) is not None:
            lengths = [min(length, max(cap // stages, 1)) for length in lengths]
        self.starts = [0, *accumulate(lengths)]
        self.steps = self.starts[-1]

    def epoch_at(self, step: int) -> Epoch:
        stage = bisect_right(self.starts, step) - 1
        start, end, size = self.starts[stage], self.starts[stage + 1], len(self.stages[stage])
        whole = steps_per_epoch(size, self.batch_size)
        index = (step - start) // whole
        first_step = start + index * whole
        steps = min(whole, end - first_step)
        examples = size if steps == whole else steps * self.batch_size
        return Epoch(stage * self.epochs + index, first_step, steps, examples, stage, first_step + steps == end)

    def batches(self, first_step: int) -> Iterator[Batch]:
        """From `first_step` to the end of its epoch. Every rank gets the same batches."""
        epoch = self.epoch_at(first_step)
        train = self.stages[epoch.stage]
        shuffler = torch.Generator().manual_seed(stream_seed(self.seed, "order", index=epoch.index))
        train = train.select(torch.randperm(len(train), generator=shuffler).to(train.rows.device))
        positions = torch.arange(len(train), device=self.device) + epoch.index * len(train)
        for position in range(first_step - epoch.first_step, epoch.steps):
            end = epoch.examples if position == epoch.steps - 1 else (position + 1) * self.batch_size
            part = slice(position * self.batch_size, end)
            raw = train.examples(part).to(self.device, non_blocking=True)
            if self.augment:
                seed_device(self.device, stream_seed(self.seed, "augment", index=epoch.first_step + position))
                if self.augment == "light":  # an image's mirror alternates, so that two epochs show both
                    raw = nudge_and_mirror(raw, (train.rows[part].to(self.device, non_blocking=True) + epoch.index) % 2)
                else:
                    raw = crop_and_mirror(raw, self.black)
            x = train.permuted(self.preprocess(raw), part)
            yield Batch(x, train.y[part].to(self.device, non_blocking=True), positions[part])
