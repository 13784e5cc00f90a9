"""Which examples each step sees: a pure function of the seed and the step."""

import math
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate

import torch
from torch import Tensor

from bnnrun.config import Config
from bnnrun.data.augment import crop_and_mirror
from bnnrun.data.schema import ImageInputs
from bnnrun.data.splits import Data
from bnnrun.devices import seed_device, stream_seed
from bnnrun.evaluation.predictor import Predictor


@dataclass(frozen=True)
class Batch:
    """A global batch, ready for the network."""

    x: Tensor
    y: Tensor
    serial: Tensor


@dataclass(frozen=True)
class Epoch:
    index: int
    first_step: int
    steps: int
    examples: int
    task: int
    ends_task: bool


def with_length(config: Config, data: Data) -> Config:
    """Fill in the batch size and the number of epochs, where the config leaves them to the data's size."""
    size, is_image = len(data.train) // data.tasks, isinstance(data.schema.inputs, ImageInputs)
    largest_batch, steps, fewest, most = (128, 3000, 20, 100) if is_image else (512, 6000, 10, 800)
    batch_size = config.trainer.batch_size or min(max(2 ** round(math.log2(size / 48)), 32), largest_batch)
    epochs = config.trainer.epochs or min(max(round(steps / steps_per_epoch(size, batch_size)), fewest), most)
    return config.with_trainer(batch_size=batch_size, epochs=epochs)


def steps_per_epoch(size: int, batch_size: int) -> int:
    """A last batch of one row, which BatchNorm cannot take, joins the one before."""
    return math.ceil(size / batch_size) - (size > batch_size > 1 and size % batch_size == 1)


class Course:
    """The tasks one after another, each for `trainer.epochs`. Without a stream there is one task."""

    def __init__(self, config: Config, data: Data, predictor: Predictor) -> None:
        assert config.trainer.epochs is not None and config.trainer.batch_size is not None
        self.seed, self.batch_size, self.epochs = config.seed, config.trainer.batch_size, config.trainer.epochs
        self.device, self.preprocess = predictor.device, predictor.preprocess
        train = replace(data.train, y=predictor.likelihood.encode(data.train.y)).resident_on(self.device)
        self.tasks = train.by_task(data.tasks)
        inputs = data.schema.inputs
        self.pad_with = inputs.black if isinstance(inputs, ImageInputs) and config.dataset.augments else None
        lengths = [self.epochs * steps_per_epoch(len(task), self.batch_size) for task in self.tasks]
        if (cap := config.trainer.max_steps) is not None:
            lengths = [min(length, max(cap // data.tasks, 1)) for length in lengths]
        self.starts = [0, *accumulate(lengths)]
        self.steps = self.starts[-1]

    def epoch_at(self, step: int) -> Epoch:
        task = bisect_right(self.starts, step) - 1
        start, end, size = self.starts[task], self.starts[task + 1], len(self.tasks[task])
        whole = steps_per_epoch(size, self.batch_size)
        index = (step - start) // whole
        first_step = start + index * whole
        steps = min(whole, end - first_step)
        examples = size if steps == whole else steps * self.batch_size
        return Epoch(task * self.epochs + index, first_step, steps, examples, task, first_step + steps == end)

    def batches(self, first_step: int) -> Iterator[Batch]:
        """From `first_step` to the end of its epoch. Every rank gets the same batches."""
        epoch = self.epoch_at(first_step)
        train = self.tasks[epoch.task]
        shuffler = torch.Generator().manual_seed(stream_seed(self.seed, "order", index=epoch.index))
        train = train.select(torch.randperm(len(train), generator=shuffler).to(train.rows.device))
        serial = torch.arange(len(train), device=self.device) + epoch.index * len(train)
        for position in range(first_step - epoch.first_step, epoch.steps):
            end = epoch.examples if position == epoch.steps - 1 else (position + 1) * self.batch_size
            part = slice(position * self.batch_size, end)
            raw = train.raw(part).to(self.device, non_blocking=True)
            if self.pad_with is not None:
                seed_device(self.device, stream_seed(self.seed, "augment", index=epoch.first_step + position))
                raw = crop_and_mirror(raw, self.pad_with)
            x = train.arranged(self.preprocess(raw), part)
            yield Batch(x, train.y[part].to(self.device, non_blocking=True), serial[part])
