"""The one training loop. It knows no method and no task."""

import logging
import math
import time
from collections.abc import Callable
from contextlib import closing
from typing import Any

import torch

from bnnrun.config import Config
from bnnrun.data.splits import Data
from bnnrun.errors import RunFailed
from bnnrun.evaluation.calibration import FEWEST_EXAMPLES, best_factor
from bnnrun.evaluation.continual import task_accuracies
from bnnrun.evaluation.familiarity import Familiarity
from bnnrun.evaluation.predictor import Predictor
from bnnrun.runs.checkpoint import save_checkpoint
from bnnrun.runs.folder import RunFolder
from bnnrun.runs.progress import Progress
from bnnrun.runs.trained import restore
from bnnrun.training.course import Course, Epoch
from bnnrun.training.monitor import Monitor
from bnnrun.training.step import Stepper

log = logging.getLogger(__name__)

# An epoch's end is saved if this many times the last save's duration has passed: saving costs at most 5%.
SAVE_SPACING = 20
EPOCH_VALIDATION_EXAMPLES = 2000


class Trainer:
    def __init__(
        self, config: Config, data: Data, predictor: Predictor, folder: RunFolder, checkpoint: dict[str, Any] | None
    ) -> None:
        self.options, self.data, self.folder = config.trainer, data, folder
        self.predictor, self.method, self.ranks = predictor, predictor.method, predictor.ranks
        self.course = Course(config, data, predictor)
        self.val = None if data.val is None else data.val.sample(EPOCH_VALIDATION_EXAMPLES)
        self.stepper = Stepper(config, self.method, predictor.device, self.ranks)
        self.progress = Progress()
        if checkpoint is not None:
            restore(predictor, checkpoint)
            self.stepper.optimizer.load_state_dict(checkpoint["optimizer"])
            self.progress = Progress(**checkpoint["progress"])
            self.progress.resumed_at.append(self.progress.step)
            log.info("Resuming at step %d of %d.", self.progress.step, self.course.steps)
        self.unread: list[torch.Tensor] = []  # the losses of steps that the host has not waited for
        self.recent_nll, self.recent_examples = 0.0, 0
        self.saved_at = self.read_at = time.perf_counter()
        self.save_seconds = 0.0

    def run(self, stop_requested: Callable[[], bool]) -> None:
        """Train to the last step, or save and raise KeyboardInterrupt."""
        progress = self.progress
        self.monitor = Monitor(self.folder, self.options, progress, self.course.steps, self.ranks.leads)
        with closing(self.monitor):
            self.method.train()
            self.save()
            while progress.step < self.course.steps:
                self._run_epoch(self.course.epoch_at(progress.step), stop_requested)

    def _run_epoch(self, epoch: Epoch, stop_requested: Callable[[], bool]) -> None:
        progress = self.progress
        for batch in self.course.batches(progress.step):
            self.unread.append(self.stepper(batch, progress.step, self.course.steps))
            progress.step += 1
            self.recent_examples += len(batch.y)
            self.monitor.bar.update()
            ends_epoch = progress.step == epoch.first_step + epoch.steps
            stop, save, read = self.ranks.any(
                stop_requested(), self._save_is_due(epoch, ends_epoch), time.perf_counter() - self.read_at > 1
            )
            logs = progress.step % self.options.log_every == 0
            if stop or save or read or logs or ends_epoch:
                self._read_losses()
            if logs:
                nll = self.predictor.likelihood.in_data_units(self.recent_nll / self.recent_examples)
                self.monitor.recent_loss(progress.step, nll)
                self.recent_nll, self.recent_examples = 0.0, 0
            if ends_epoch:
                self._end_epoch(epoch)
            if stop or save:
                self.save()
            if stop:
                raise KeyboardInterrupt

    def _read_losses(self) -> None:
        """Adding them one by one on the host makes the epoch's sum independent of when they are read."""
        losses = torch.stack(self.unread).tolist()
        self.unread.clear()
        for step, loss in enumerate(losses, start=self.progress.step - len(losses) + 1):
            if not math.isfinite(loss):
                raise _diverged(f"the loss became {loss} at step {step}")
            self.progress.epoch_nll += loss
            self.recent_nll += loss
        now = time.perf_counter()
        self.progress.train_seconds += now - self.read_at
        self.read_at = now

    def _end_epoch(self, epoch: Epoch) -> None:
        progress, likelihood = self.progress, self.predictor.likelihood
        mean_nll, progress.epoch_nll = progress.epoch_nll / epoch.examples, 0.0
        likelihood.end_epoch(mean_nll)
        row = {"epoch": epoch.index + 1, "step": progress.step, "train_nll": likelihood.in_data_units(mean_nll)}
        if self.val is not None:
            draws = self.predictor.outputs(self.val, math.ceil(self.predictor.default_n / 8))
            row |= {f"val_{key}": value for key, value in likelihood.quick_metrics(draws, self.val.y).items()}
            # In a stream the best epoch may come before the last task, which would then never be learned.
            if self.options.keep_best and self.data.tasks == 1 and len(self.val) >= FEWEST_EXAMPLES:
                # Judged as if calibrated, or a better fit would be passed over for being overconfident.
                self._keep_if_best(best_factor(likelihood, draws, self.val.y, tolerance=0.05)[1], len(self.val), epoch)
        if epoch.ends_task and self.data.tasks > 1:
            progress.task_accuracy.append(task_accuracies(self.predictor, self.data))
        row |= self.method.diagnostics(self.stepper.optimizer, epoch.steps)
        progress.history.append(row)
        self.monitor.epoch(row)
        self.read_at = time.perf_counter()

    def _keep_if_best(self, score: float, examples: int, epoch: Epoch) -> None:
        """The latest epoch within about a standard error of the best. The very best is partly the luckiest."""
        progress = self.progress
        progress.best_score = score if progress.best_score is None else min(score, progress.best_score)
        if score <= progress.best_score + 0.5 / math.sqrt(examples):
            progress.best_epoch = epoch.index + 1
            progress.best_state = {key: value.clone() for key, value in self.method.state_dict().items()}

    def _save_is_due(self, epoch: Epoch, ends_epoch: bool) -> bool:
        elapsed = time.perf_counter() - self.saved_at
        if self.progress.step == self.course.steps or elapsed > 60 * self.options.checkpoint_minutes:
            return True
        if self.options.checkpoint_every is not None:
            return ends_epoch and (epoch.index + 1) % self.options.checkpoint_every == 0
        return ends_epoch and elapsed > SAVE_SPACING * self.save_seconds

    def save(self, familiarity: Familiarity | None = None) -> None:
        started = time.perf_counter()
        if not all(parameter.isfinite().all() for parameter in self.method.parameters()):
            raise _diverged(f"the weights stopped being finite by step {self.progress.step}")
        if self.ranks.leads:
            contents = {
                "schema": self.data.schema.model_dump(),
                "train_size": len(self.data.train),
                "method": self.method.state_dict(),
                "optimizer": self.stepper.optimizer.state_dict(),
                "progress": vars(self.progress),
                "calibration": self.predictor.calibration,
                "familiarity": familiarity and vars(familiarity),
            }
            save_checkpoint(self.folder, contents)
            self.monitor.write_history(self.progress.history)
        self.saved_at = self.read_at = time.perf_counter()
        self.save_seconds = self.saved_at - started


def _diverged(symptom: str) -> RunFailed:
    return RunFailed(
        f"{symptom}: training has diverged. The last good checkpoint is intact.\n"
        "Take smaller steps: lower method.lr, or method.eta and method.sigma0."
    )
