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
from bnnrun.data.splits import Split, joined
from bnnrun.devices import seed_device, stream_seed
from bnnrun.fitted import FittedModel
from bnnrun.training.replay import Reservoir, replayed_rows


@dataclass(frozen=True)
class Batch:
    """A global batch, ready for the network."""

    x: Tensor
    y: Tensor
    positions: Tensor  # of the examples, counted through the whole run
    replayed: int = 0  # the last so many come from the reservoir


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
        self.whole, self.firsts = joined(self.stages), [0, *accumulate(map(len, self.stages))]
        self.reservoir = Reservoir(config.trainer.replay, len(train), seed) if config.trainer.replay else None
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
        order, first = torch.randperm(len(train), generator=shuffler), self.firsts[epoch.stage]
        train = train.select(order.to(train.rows.device))
        positions = torch.arange(len(train), device=self.device) + epoch.index * len(train)
        is_new, done = epoch.index % self.epochs == 0, (first_step - epoch.first_step) * self.batch_size
        if self.reservoir:
            self.reservoir.restart(torch.cat([torch.arange(first), first + order[: done if is_new else None]]))
        for step in range(first_step, epoch.first_step + epoch.steps):
            start = (step - epoch.first_step) * self.batch_size
            part = slice(
                start, epoch.examples if step == epoch.first_step + epoch.steps - 1 else start + self.batch_size
            )
            if not self.reservoir:
                yield Batch(*self._prepared(train, part, epoch, step), positions[part])
                continue
            past = self.reservoir.sample(replayed_rows(self.reservoir.size, self.batch_size), step)
            mixed = self.whole.select(torch.cat([first + order[part], past]).to(train.rows.device))
            if is_new:
                self.reservoir.add(first + order[part])
            numbers = positions[start] + torch.arange(len(mixed), device=self.device)
            yield Batch(*self._prepared(mixed, slice(None), epoch, step), numbers, len(past))

    def _prepared(self, train: Split, part: slice, epoch: Epoch, step: int) -> tuple[Tensor, Tensor]:
        raw = train.examples(part).to(self.device, non_blocking=True)
        if self.augment:
            seed_device(self.device, stream_seed(self.seed, "augment", index=step))
            if self.augment == "light":  # an image's mirror alternates, so that two epochs show both
                raw = nudge_and_mirror(raw, (train.rows[part].to(self.device, non_blocking=True) + epoch.index) % 2)
            else:
                raw = crop_and_mirror(raw, self.black)
        return train.permuted(self.preprocess(raw), part), train.y[part].to(self.device, non_blocking=True)
