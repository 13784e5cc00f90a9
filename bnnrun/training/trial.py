"""A trial of the network on a few training rows, so that what cannot work is refused before a run begins."""

from collections.abc import Iterator
from typing import Any

import torch

from bnnrun.config import Config
from bnnrun.data.splits import Data
from bnnrun.devices import CPU, private_randomness
from bnnrun.errors import UsageError, some
from bnnrun.fitted import FittedModel
from bnnrun.methods.base import Clock, Method
from bnnrun.nn.surgery import batch_norms

ROWS = 16


def trial_notes(config: Config, data: Data, method: Method[Any]) -> Iterator[str]:
    """`method` is changed, and cannot be trained afterwards."""
    if config.trainer.batch_size == 1 and batch_norms(method):
        raise UsageError(f"model={config.model.name} has BatchNorm, which needs a trainer.batch_size of 2 or more.")
    if config.dataset.augments and config.model.frozen(data.schema.inputs, CPU):
        yield "Images are not augmented: a frozen backbone's features are computed once."
    if uncovered := method.uncovered():
        yield f"{config.method.name} cannot cover these layers, which stay deterministic: {some(uncovered, 50)}"
    if not (config.model.is_users_code or config.method.is_users_code):
        return
    model, rows = (
        FittedModel(config, data.schema, (method,), CPU),
        data.train.sample(max(min(ROWS, config.trainer.batch_size or ROWS), 2)),
    )
    x = model.preprocess(rows.examples())
    with config.in_trial(), private_randomness(CPU):
        with model.evaluating():
            together, apart = method.draws(x, range(1))[0], method.draws(x[1:], range(1))[0] if len(x) > 2 else None
        method.begin_step(clock := Clock(0, 0.0, len(x)))
        method(x, method.likelihood.encode(rows.y), torch.arange(len(x))).objective.backward()
        method.update(method.new_optimizer(), clock)
    if config.method.is_users_code and together.shape != (len(x), method.likelihood.outputs):
        raise UsageError(f"the method's draw returns {tuple(together.shape)}; examples × outputs are needed.")
    if apart is not None and (together[1:] - apart).abs().max() > 1e-3 * together.abs().max():
        if not config.model.is_users_code:
            raise UsageError("a draw must be one network for all rows: give its noise no dimension for the batch.")
        raise UsageError(
            "this network's output for a row changes with the other rows of its batch.\n"
            "Check batch_first, use nn.Dropout for dropout, and let BatchNorm track its running statistics."
        )
    if (
        config.model.is_users_code
        and together.shape[1] > 1
        and together.min() >= 0
        and (together.sum(1) - 1).abs().max() < 1e-4
    ):
        yield "The network seems to end in a softmax. It learns far better if it returns the logits."
