"""Which examples each step sees: a pure function of the seed and the step."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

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


def with_length(config: Config, data: Data) -> Config:
    """Fill in the batch size and the number of epochs, where the config leaves them to the data's size."""
    size, is_image = len(data.train), isinstance(data.schema.inputs, ImageInputs)
    batch_size = config.trainer.batch_size or min(max(2 ** round(math.log2(size / 48)), 32), 128 if is_image else 512)
    epochs = config.trainer.epochs or min(max(round(6000 / steps_per_epoch(size, batch_size)), 10), 400)
    return config.with_trainer(batch_size=batch_size, epochs=epochs)


def steps_per_epoch(size: int, batch_size: int) -> int:
    """A last batch of one row, which BatchNorm cannot take, joins the one before."""
    return math.ceil(size / batch_size) - (size > batch_size > 1 and size % batch_size == 1)


class Course:
    def __init__(self, config: Config, data: Data, predictor: Predictor) -> None:
        assert config.trainer.epochs is not None and config.trainer.batch_size is not None
        self.seed, self.batch_size = config.seed, config.trainer.batch_size
        self.device, self.preprocess = predictor.device, predictor.preprocess
        self.train = replace(data.train, y=predictor.likelihood.encode(data.train.y)).resident_on(self.device)
        inputs = data.schema.inputs
        self.pad_with = inputs.black if isinstance(inputs, ImageInputs) and config.dataset.augments else None
        self.epoch_steps = steps_per_epoch(len(self.train), self.batch_size)
        full_length = config.trainer.epochs * self.epoch_steps
        self.steps = min(full_length, config.trainer.max_steps or full_length)

    def epoch_at(self, step: int) -> Epoch:
        index = step // self.epoch_steps
        steps = min(self.epoch_steps, self.steps - index * self.epoch_steps)
        examples = len(self.train) if steps == self.epoch_steps else steps * self.batch_size
        return Epoch(index, index * self.epoch_steps, steps, examples)

    def batches(self, first_step: int) -> Iterator[Batch]:
        """From `first_step` to the end of its epoch. Every rank gets the same batches."""
        epoch, train = self.epoch_at(first_step), self.train
        shuffler = torch.Generator().manual_seed(stream_seed(self.seed, "order", index=epoch.index))
        order = torch.randperm(len(train), generator=shuffler).to(train.rows.device)
        serial = torch.arange(len(train), device=self.device) + epoch.index * len(train)
        for position in range(first_step - epoch.first_step, epoch.steps):
            end = epoch.examples if position == epoch.steps - 1 else (position + 1) * self.batch_size
            part = slice(position * self.batch_size, end)
            index = order[part]
            raw = train.raw(index).to(self.device, non_blocking=True)
            if self.pad_with is not None:
                seed_device(self.device, stream_seed(self.seed, "augment", index=epoch.first_step + position))
                raw = crop_and_mirror(raw, self.pad_with)
            yield Batch(self.preprocess(raw), train.y[index].to(self.device, non_blocking=True), serial[part])
