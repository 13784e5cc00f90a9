"""`fit`: from a config and data to a fitted model."""

import logging
from contextlib import AbstractContextManager, closing
from dataclasses import replace

import torch

from bnnrun.config import Config
from bnnrun.data.splits import Data
from bnnrun.devices import CPU, private_randomness
from bnnrun.errors import UsageError
from bnnrun.evaluation.calibration import calibrate
from bnnrun.evaluation.familiarity import fit_familiarity
from bnnrun.evaluation.prediction import KnownDraws, Passes
from bnnrun.fitted import FittedModel, new_copy
from bnnrun.ranks import ALONE, Ranks
from bnnrun.training.carrying import carried_state, paces
from bnnrun.training.monitor import Monitor
from bnnrun.training.plan import settled
from bnnrun.training.progress import Progress
from bnnrun.training.signals import deferred_stop
from bnnrun.training.store import Checkpoint, Store
from bnnrun.training.trainer import Run, Trainer

log = logging.getLogger(__name__)


def stepping(model: FittedModel) -> AbstractContextManager[None]:
    """The settings that suit a training step, and with it the whole run."""
    return model.computing(model.config.trainer.batch_size or 1)


def fit(
    config: Config,
    data: Data,
    start: FittedModel | None = None,
    store: Store | None = None,
    device: torch.device = CPU,
    ranks: Ranks = ALONE,
    known: KnownDraws | None = None,
) -> FittedModel:
    """Train one copy a fold, from scratch or from those of `start`, and calibrate them on the rows they held out.

    It goes on from the store's checkpoint, if there is one. A signal saves one and raises KeyboardInterrupt.
    The draws for the held-out rows are left in `known`.
    """
    config, store = settled(config, data), store or Store()
    if start is not None and (
        len(start.copies) != len(data.folds) or (start.schema != data.schema and not config.update)
    ):
        raise UsageError("to start from a model, the data must have its schema and its number of folds.")
    saved = ranks.from_leader(store.load)  # other nodes may not see the leader's disk
    progress, model = Progress(), FittedModel(config, data.schema, (), device)
    if saved is not None:
        finished = saved.model | {"posterior": saved.model["posterior"][: saved.progress.fold]}
        progress, model = saved.progress, FittedModel.from_values(finished, config, device)
        progress.resumed_at.append(progress.step)
        log.info("Resuming at step %d.", progress.step)
    if model.familiarity is None:
        model.prepared(data.train)  # it may take minutes, so it is done while a signal still stops it at once
    earlier = start if data.absent else None  # it stands for the rows that are gone
    monitor = Monitor(config.trainer, progress, store.board, ranks.leads)
    with closing(monitor), deferred_stop() as stop, private_randomness(device):
        run = Run(data, progress, store, ranks, monitor, stop.is_set, paces(config, earlier, data) if earlier else {})
        under_way = saved.training if saved else None
        for index in range(progress.fold, len(data.folds)):
            state = under_way["method"] if under_way else None
            if start is not None and not under_way:
                state = carried_state(config, start, data.schema, index)
            method = new_copy(config, data.schema, len(data.folds[index].train) + data.absent, device, index, state)
            with stepping(replace(model, copies=(method,))):
                Trainer(run, model, method, under_way).train()
            model, under_way = replace(model, copies=(*model.copies, method)), None
            if ranks.leads:
                store.save(Checkpoint(model.to_values(), progress))
        if ranks.any(stop.is_set())[0]:
            raise KeyboardInterrupt
    if model.familiarity is None:
        if any(progress.kept_epochs):
            epochs = ", ".join(map(str, progress.kept_epochs))
            log.info("Keeping epoch %s: the last that was about the best on held-out rows.", epochs)
        with stepping(model):
            passes = Passes(ranks=ranks, known=known)
            calibration = calibrate(model, data, passes, earlier) if config.likelihood.calibrate else None
            familiarity = ranks.from_leader(lambda: fit_familiarity(model, data, earlier))
        model = replace(model, calibration=calibration, familiarity=familiarity)
    if ranks.leads:
        store.save(Checkpoint(model.to_values(), progress))
    return model
