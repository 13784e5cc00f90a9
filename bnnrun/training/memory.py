"""Sizing the default batch by what a step holds."""

import math
from collections import Counter

import torch

from bnnrun.config import Config
from bnnrun.data.schema import ImageInputs
from bnnrun.data.splits import Data
from bnnrun.devices import CPU, choose_device, private_randomness
from bnnrun.errors import UsageError
from bnnrun.fitted import new_copy
from bnnrun.nn.footprint import saving_for_backward

HOST_BYTES = 2.6e9  # for the network and a step, so that the whole process stays under 4 GB
GPU_SHARE = 0.6
TEMPORARIES = 5  # as large as the largest tensor that is saved for the backward pass
WEIGHT_COPIES = 6  # beside one for each fold: gradients, two moments, the best epoch's, and temporaries
MEASURED_SIDE = 64
MOST_FLAT_INPUTS = 200_000


def largest_batch(config: Config, data: Data) -> int:
    """A power of two."""
    schema, inputs, scale = data.schema, data.schema.inputs, 1.0
    if config.model.flattens and math.prod(inputs.shape) > MOST_FLAT_INPUTS:
        raise _too_large(config, data)
    if config.model.takes_any_size and isinstance(inputs, ImageInputs):  # a large trial would take minutes
        small = {"height": min(inputs.height, MEASURED_SIDE), "width": min(inputs.width, MEASURED_SIDE)}
        scale = inputs.height * inputs.width / math.prod(small.values())
        schema = schema.model_copy(update={"inputs": inputs.model_copy(update=small)})
    method, y = new_copy(config, schema, len(data.train), CPU), data.train.y[:1]
    saved = []
    for rows in (2, 4):
        with config.in_trial(), private_randomness(CPU), saving_for_backward() as sizes:
            x = torch.zeros(rows, *config.model.input_shape(schema.inputs))
            method(x, method.likelihood.encode(y).repeat(rows, 1), torch.arange(rows))
        saved.append(Counter(sizes.values()))
    # The difference leaves out the weights.
    by_example = max(sum(saved[1].elements()) - sum(saved[0].elements()), 1) / 2
    largest = max(saved[1] - saved[0], default=1) / 4
    device = choose_device(config.device)
    room = GPU_SHARE * torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else HOST_BYTES
    room -= 4 * (len(data.folds) + WEIGHT_COPIES) * sum(weight.numel() for weight in method.parameters())
    room -= len(data.folds) * sum(own.nbytes for own in method.buffers(recurse=False))
    size = room / (scale * (by_example + TEMPORARIES * largest)) * config.trainer.accumulate
    if size < 2:
        raise _too_large(config, data)
    return 2 ** int(math.log2(size))


def _too_large(config: Config, data: Data) -> UsageError:
    smaller = "a smaller dataset.image_size" if isinstance(data.schema.inputs, ImageInputs) else "fewer columns"
    return UsageError(
        f"{config.method.name} with {config.model.name} on these inputs would take too much memory.\n"
        f"Use {smaller}, a smaller model or trainer.folds=1; or, if there is memory enough, set trainer.batch_size."
    )
