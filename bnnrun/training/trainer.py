"""The one training loop, for one fold. It knows no method and no kind of target."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch

from bnnrun.data.splits import Data
from bnnrun.errors import RunFailed
from bnnrun.evaluation.calibration import epoch_score
from bnnrun.evaluation.continual import task_accuracies
from bnnrun.evaluation.prediction import Passes, all_draws
from bnnrun.fitted import FittedModel, fold_seed
from bnnrun.methods.base import Method
from bnnrun.ranks import Ranks
from bnnrun.training import stopping
from bnnrun.training.averaging import Average
from bnnrun.training.batches import BatchPlan, Epoch
from bnnrun.training.carrying import Brake, State
from bnnrun.training.monitor import Monitor
from bnnrun.training.plan import keeps_best
from bnnrun.training.progress import Progress, Selection
from bnnrun.training.step import Stepper
from bnnrun.training.store import Checkpoint, Store

# An epoch's end is saved if this many times the last save's duration has passed: saving costs at most 5%.
SAVE_SPACING = 20
EPOCH_VALIDATION_EXAMPLES = 2000
CURVE_SPACING, FEWEST_CURVE_EXAMPLES = 25, 250
EPOCH_VALIDATION_OUTPUTS = 4_000_000


@dataclass(frozen=True)
class Run:
    """What the folds share."""

    data: Data
    progress: Progress
    store: Store
    ranks: Ranks
    monitor: Monitor
    stop_requested: Callable[[], bool]
    paces: State


class Trainer:
    def __init__(self, run: Run, finished: FittedModel, method: Method[Any], under_way: dict[str, Any] | None) -> None:
        """`finished` holds the copies of the earlier folds, and `under_way` is a checkpoint's state of this one."""
        config, index = finished.config, run.progress.fold
        self.run, self.progress, self.options = run, run.progress, config.trainer
        self.method, self.finished, self.model = method, finished, replace(finished, copies=(method,))
        train, held = run.data.folds[index]
        seed = fold_seed(config, index)
        self.plan = BatchPlan(self.model, train, run.data.stages, seed)
        most = min(EPOCH_VALIDATION_EXAMPLES, EPOCH_VALIDATION_OUTPUTS // method.likelihood.outputs)
        if not keeps_best(config, run.data):  # it only draws a curve, and must cost little beside the epoch
            most = min(most, max(len(train) // CURVE_SPACING, FEWEST_CURVE_EXAMPLES))
        self.held = None if held is None else held.sample(most)
        self.stepper = Stepper(config, method, finished.device, run.ranks, seed)
        self.selection = Selection()
        if under_way is not None:
            self.stepper.optimizer.load_state_dict(under_way["optimizer"])
            self.selection = Selection(**under_way["selection"])
        averaged = self.options.average and self.options.average * self.plan.steps
        self.average = Average(method, averaged, under_way.get("average") if under_way else None)
        self.brake = Brake(method, run.paces)
        self.unread: list[torch.Tensor] = []  # the losses of steps that the host has not waited for
        self.recent_nll, self.recent_examples = 0.0, 0
        self.saved_at = self.read_at = time.perf_counter()
        self.save_seconds = 0.0

    @property
    def step(self) -> int:
        return self.progress.step - self.progress.fold_start

    def train(self) -> None:
        """Train to the fold's last step and put the kept weights in place, or save and raise KeyboardInterrupt."""
        progress, selection = self.progress, self.selection
        epoch_steps, later_folds = self.plan.epoch_at(0).steps, len(self.run.data.folds) - progress.fold - 1
        self.method.train()
        self._save()
        while self.step < (last := stopping.last_step(selection, epoch_steps, self.plan.steps)):
            self.run.monitor.expect(progress.fold_start + last + later_folds * self.plan.steps)
            self._run_epoch(self.plan.epoch_at(self.step), epoch_steps)
        self._require_finite_weights()
        if self.method.keeps_last_epoch:
            selection.kept_epoch = None
        elif selection.kept_state is not None:
            self.method.load_state_dict(selection.kept_state)
        else:
            self.average.swap()
        # A stream's earlier tasks are gone, but for what replay keeps.
        seen = self.plan.batches(self.plan.starts[-2])
        self.method.after_training((batch.x, batch.y) for batch in seen)
        progress.kept_epochs.append(selection.kept_epoch)
        progress.fold, progress.fold_start = progress.fold + 1, progress.step

    def _run_epoch(self, epoch: Epoch, epoch_steps: int) -> None:
        progress, run = self.progress, self.run
        for batch in self.plan.batches(self.step):
            done = stopping.share_done(self.selection, self.step, epoch_steps, self.plan.steps)
            self.unread.append(self.stepper(batch, self.step, done))
            self.brake.apply()
            self.average.update(self.step)
            progress.step += 1
            self.recent_examples += len(batch.y) - batch.replayed
            run.monitor.bar.update()
            ends_epoch = self.step == epoch.first_step + epoch.steps
            stop, save, read = run.ranks.any(
                run.stop_requested(), self._save_is_due(epoch, ends_epoch), time.perf_counter() - self.read_at > 1
            )
            logs = progress.step % self.options.log_every == 0
            if stop or save or read or logs or ends_epoch:
                self._read_losses()
            if logs:
                nll = self.method.likelihood.in_data_units(self.recent_nll / self.recent_examples)
                run.monitor.recent_loss(progress.step, nll)
                self.recent_nll, self.recent_examples = 0.0, 0
            if ends_epoch:
                self._end_epoch(epoch, epoch_steps)
            if stop or save:
                self._save()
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

    def _end_epoch(self, epoch: Epoch, epoch_steps: int) -> None:
        progress, likelihood, data = self.progress, self.method.likelihood, self.run.data
        mean_nll, progress.epoch_nll = progress.epoch_nll / epoch.examples, 0.0
        likelihood.end_epoch(mean_nll)
        is_last = epoch.ends_stage or self.step >= stopping.last_step(self.selection, epoch_steps, self.plan.steps)
        if not (is_last or stopping.is_checked(epoch.index + 1, self.plan.steps / epoch_steps, self.options.checks)):
            return
        since = progress.step - (progress.history[-1]["step"] if progress.history else 0)
        row: dict[str, float] = {"fold": progress.fold + 1} if len(data.folds) > 1 else {}
        row |= {"epoch": epoch.index + 1, "step": progress.step, "train_nll": likelihood.in_data_units(mean_nll)}
        with self.average.in_place():
            if self.held is not None:
                row |= {f"val_{key}": value for key, value in self._validate(epoch).items()}
            if epoch.ends_stage and data.stages > 1:
                progress.task_accuracy.append(
                    task_accuracies(self.model, data, epoch.stage + 1, Passes(ranks=self.run.ranks))
                )
        row |= self.method.diagnostics(self.stepper.optimizer, int(since))
        progress.history.append(row)
        self.run.monitor.epoch(row)
        self.read_at = time.perf_counter()

    def _validate(self, epoch: Epoch) -> dict[str, float]:
        assert self.held is not None and self.options.patience != "auto"
        likelihood, y = self.method.likelihood, self.held.y
        few = math.ceil(self.options.draws / self.method.components / 8)
        draws = all_draws(self.model, self.held, Passes(few, ranks=self.run.ranks))
        figures = likelihood.quick_metrics(likelihood.predictive(draws), y)
        if keeps_best(self.model.config, self.run.data):
            score = epoch_score(likelihood, draws, y)
            stopping.judge(self.selection, self.method, epoch.index + 1, score, len(y), self.options.patience)
        return figures

    def _save_is_due(self, epoch: Epoch, ends_epoch: bool) -> bool:
        elapsed = time.perf_counter() - self.saved_at
        if elapsed > 60 * self.options.checkpoint_minutes:
            return True
        if self.options.checkpoint_every is not None:
            return ends_epoch and (epoch.index + 1) % self.options.checkpoint_every == 0
        return ends_epoch and elapsed > SAVE_SPACING * self.save_seconds

    def _save(self) -> None:
        started = time.perf_counter()
        self._require_finite_weights()
        if self.run.ranks.leads:
            training = {
                "method": self.method.state_dict(),
                "optimizer": self.stepper.optimizer.state_dict(),
                "selection": vars(self.selection),
                "average": self.average.values,
            }
            usable = self.finished if self.finished.copies else self.model
            self.run.store.save(Checkpoint(usable.to_values(), self.progress, training))
        self.saved_at = self.read_at = time.perf_counter()
        self.save_seconds = self.saved_at - started

    def _require_finite_weights(self) -> None:
        if not all(parameter.isfinite().all() for parameter in self.method.parameters()):
            raise _diverged(f"the weights stopped being finite by step {self.progress.step}")


def _diverged(symptom: str) -> RunFailed:
    return RunFailed(
        f"{symptom}: training has diverged. The last good checkpoint is intact.\n"
        "Take smaller steps: lower method.lr, or method.eta and method.sigma0."
    )
