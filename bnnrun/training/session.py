"""One rank's work on a run: train it, calibrate it, measure it, and record how it ended."""

import logging
from dataclasses import dataclass
from typing import Any

import torch

from bnnrun.config import Config
from bnnrun.console import evaluation_bar
from bnnrun.data.schema import Schema
from bnnrun.data.splits import Data
from bnnrun.errors import UsageError
from bnnrun.evaluation.calibration import calibrate
from bnnrun.evaluation.continual import continual_figures
from bnnrun.evaluation.familiarity import Familiarity
from bnnrun.evaluation.predictor import Predictor
from bnnrun.evaluation.scoring import score_splits
from bnnrun.ranks import ALONE, Ranks
from bnnrun.reporting.run_plots import plot_run
from bnnrun.runs.checkpoint import load_checkpoint
from bnnrun.runs.files import write_json
from bnnrun.runs.folder import RunFolder
from bnnrun.runs.result import describe_run
from bnnrun.training.batchnorm import batch_norms
from bnnrun.training.course import with_length
from bnnrun.training.signals import deferred_stop
from bnnrun.training.trainer import Trainer

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Setup:
    config: Config
    data: Data
    predictor: Predictor


def set_up(config: Config, device: torch.device, ranks: Ranks = ALONE, schema: Schema | None = None) -> Setup:
    """Everything that can refuse the user's input, so that it happens before a folder is made."""
    data = config.dataset.load(schema)
    config = with_length(config, data)
    predictor = Predictor(config, data.schema, len(data.train), device)
    predictor.ranks = ranks
    if config.trainer.batch_size == 1 and batch_norms(predictor.method):
        raise UsageError(f"model={config.model.name} has BatchNorm, which needs a trainer.batch_size of 2 or more.")
    return Setup(config, data, predictor)


def train_and_measure(setup: Setup, folder: RunFolder) -> None:
    config, data, predictor, ranks = setup.config, setup.data, setup.predictor, setup.predictor.ranks
    # Other nodes may not see the leader's disk.
    checkpoint = ranks.from_leader(lambda: load_checkpoint(folder) if (folder / "checkpoint.pt").exists() else None)
    trainer = Trainer(config, data, predictor, folder, checkpoint)
    del checkpoint

    def record(status: str, figures: dict[str, Any]) -> None:
        if ranks.leads:
            described = describe_run(status, config, data.schema, trainer.progress, predictor.device, ranks.count)
            write_json(folder / "result.json", described | figures)

    record("interrupted", {})  # which is what it will be if the process is killed
    try:
        with deferred_stop() as stop:
            trainer.run(stop.is_set)
        figures = _finish(setup, trainer)
    except BaseException:
        record("interrupted", {})
        raise
    record("finished", figures)


def _finish(setup: Setup, trainer: Trainer) -> dict[str, Any]:
    """Safe to repeat, so a run that is stopped in here resumes like any other."""
    config, data, predictor, progress = setup.config, setup.data, setup.predictor, trainer.progress
    if progress.best_state is not None:
        log.info("Keeping epoch %s, the last that was about the best on the validation split.", progress.best_epoch)
        predictor.method.load_state_dict(progress.best_state)
        progress.best_state = None
    if config.likelihood.calibrate:
        predictor.calibration = calibrate(predictor, data.val)
    with evaluation_bar(predictor, len(data.test) + len(data.val or ())):
        figures, summary = score_splits(predictor, data.test, data.val)
    figures["best_epoch"] = progress.best_epoch
    if progress.task_accuracy:
        figures["continual"] = continual_figures(progress.task_accuracy)
    if predictor.ranks.leads:
        predictor.ranks = ALONE
        trainer.save(Familiarity.fit(predictor, data.train, data.val))
        figures |= plot_run(trainer.folder, config, data, predictor, progress.history, figures, summary)
    return figures
