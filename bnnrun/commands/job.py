"""One training job, from a checked config to a finished folder."""

import importlib.util
import logging
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from bnnrun.config import Config
from bnnrun.console import evaluation_bar, logging_to, show_messages
from bnnrun.data.schema import Schema
from bnnrun.data.splits import Data
from bnnrun.devices import CPU, choose_device, explaining_out_of_memory, keep_freed_memory
from bnnrun.errors import RunFailed, UsageError, cause_of
from bnnrun.evaluation.changes import before_and_after
from bnnrun.evaluation.continual import continual_figures
from bnnrun.evaluation.prediction import KnownDraws, Passes
from bnnrun.evaluation.scoring import examples_to_score, score_run
from bnnrun.files import write_json
from bnnrun.fitted import FittedModel, new_copy
from bnnrun.ranks import ALONE, Ranks
from bnnrun.reporting.run_plots import plot_run
from bnnrun.reporting.summary import closing_summary
from bnnrun.runs.claim import Origin, claim, note_changed_source
from bnnrun.runs.folder import RunFolder
from bnnrun.runs.result import describe_run
from bnnrun.runs.store import FolderStore, load_start
from bnnrun.training.fit import fit, stepping
from bnnrun.training.launch import require_devices, run_local_ranks, torchrun_ranks
from bnnrun.training.plan import settled
from bnnrun.training.progress import Progress
from bnnrun.training.signals import sigterm_interrupts
from bnnrun.training.trial import trial_notes

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    folder: RunFolder
    result: dict[str, Any]
    headline: dict[str, str]
    was_complete: bool


def run_job(
    asked: Config,
    reset: bool = False,
    resume: RunFolder | None = None,
    on_folder: Callable[[RunFolder], object] = lambda folder: None,
    origin: Origin | None = None,
) -> Outcome | None:
    """Train, or go on training. Under torchrun only rank 0 gets an outcome."""
    if asked.trainer.tensorboard and importlib.util.find_spec("tensorboard") is None:
        raise UsageError("trainer.tensorboard=true needs TensorBoard: pip install tensorboard")
    with ExitStack() as stack:
        stack.enter_context(sigterm_interrupts())
        stack.enter_context(explaining_out_of_memory())
        device, ranks = stack.enter_context(torchrun_ranks(choose_device(asked.device)))
        local_ranks = asked.trainer.processes if ranks is ALONE else 1
        require_devices(device, local_ranks)
        # Everything that can refuse the user's input happens before a folder is made.
        data = asked.load_data(ranks.from_leader(lambda: _stored_schema(resume)))
        config = settled(asked, data)
        if resume is None and asked.likelihood.noise is not None and config.likelihood.noise is None:
            raise UsageError(f"likelihood.noise does nothing with likelihood={config.likelihood.name}. Leave it out.")
        if config.likelihood.smoothing and config.likelihood.name != "categorical":
            raise UsageError("likelihood.smoothing is for classes. Set it to 0.")
        introduction = _introduction(config, replace(data, notes=tuple(origin.notes)) if origin else data, device)
        folder, complete = ranks.from_leader(lambda: claim(stack, config, data, reset, resume, origin))
        on_folder(folder)
        if not complete:
            if ranks.leads:
                stack.enter_context(logging_to(folder / "train.log"))
                for line in introduction:
                    log.info("%s", line)
                note_changed_source(folder)
            try:
                if local_ranks > 1:
                    run_local_ranks(partial(_local_rank, config, data.schema, folder), device, local_ranks)
                else:
                    _train_and_measure(config, data, folder, device, ranks)
            except KeyboardInterrupt:
                log.info("Interrupted. To go on, repeat the command, or type: bnnrun resume %s", folder.quoted)
                raise
            except UsageError:
                raise
            except Exception as error:
                if ranks.leads:
                    _record_failure(config, data, folder, device, error)
                raise
        headline = config.new_likelihood(data.schema.target).headline
        return Outcome(folder, folder.result(), headline, complete) if ranks.leads else None


def print_outcome(outcome: Outcome | None) -> None:
    if outcome is None:
        return
    folder, result = outcome.folder, outcome.result
    if outcome.was_complete:
        print("This run is already complete; `bnnrun train` with reset=true starts it over.")
    else:
        print(f"Finished {result['steps']:,} steps in {result['train_seconds']:.1f} s.")
    following = f"ood {folder.quoted}"
    if result["dataset"] in ("table", "images", "arrays"):
        following = f"predict {folder.quoted} NEW_INPUTS -o predictions.csv"
    trust = " --trust-code" * ("custom" in (result["model"], result["method"]))
    summary = closing_summary(result, outcome.headline)
    print(f"\n{summary}\n\nRun folder: {folder}\nNext:       bnnrun {following}{trust}", flush=True)


def _stored_schema(folder: RunFolder | None) -> Schema | None:
    checkpoint = folder and FolderStore(folder).load()
    return checkpoint.schema if checkpoint else None


def _introduction(config: Config, data: Data, device: torch.device) -> list[str]:
    """The log's first lines. They take a trial network, which may be refused."""
    method = new_copy(config, data.schema, len(data.train), CPU)
    where = f"{device}{', in bf16' * (config.trainer.precision != 'fp32')}"
    recipe = f", recipe {config.recipe}" if config.recipe else ""
    held = f" in {len(data.folds)} folds" if len(data.folds) > 1 else f", {sum(map(len, data.held)):,} validation"
    return [
        f"{config.method.name} with {config.model.name} on {config.dataset.name}{recipe}, on {where}",
        *([f"Going on from {config.update.of}{_earlier_rows(config, data)}"] if config.update else []),
        *data.notes,
        *config.model.description(data.schema.inputs),
        *method.likelihood.description(),
        f"{len(data.train):,} training{held} and {len(data.test or ()):,} test examples; "
        f"{sum(weight.numel() for weight in method.parameters()):,} parameters; batches of {config.trainer.batch_size}",
        *trial_notes(config, data, method),
    ]


def _earlier_rows(config: Config, data: Data) -> str:
    if config.update and not config.update.relearns:
        return ", with the new rows alone"
    return f", without {data.absent:,} earlier rows that were not found" if data.absent else ", with its rows too"


def _train_and_measure(config: Config, data: Data, folder: RunFolder, device: torch.device, ranks: Ranks) -> None:
    """One rank's work. What follows `fit` is safe to repeat, so a run that is stopped there resumes like any other."""
    store = FolderStore(folder)
    if device.type == "cpu":
        keep_freed_memory()

    def record(status: str, figures: dict[str, Any], threads: int | None = None) -> None:
        if ranks.leads:
            described = describe_run(status, config, data.schema, store.progress, device, ranks.count, threads)
            write_json(folder / "result.json", described | figures, claimed=True)

    record("interrupted", {})  # which is what it will be if the process is killed
    try:
        start = None
        if config.update:
            start = FittedModel.from_values(ranks.from_leader(lambda: load_start(folder)), config, device)
        model = fit(config, data, start, store, device, ranks, known := KnownDraws())
        with stepping(model), evaluation_bar(examples_to_score(data), ranks.leads) as bar:
            scored = score_run(model, data, Passes(ranks=ranks, on_progress=bar.update, known=known))
            compared = start and before_and_after(start, model, scored, Passes(ranks=ranks))
            threads = torch.get_num_threads()
        if not ranks.leads:
            return
        figures, progress = scored.figures, store.progress
        figures |= {"kept_epochs": progress.kept_epochs, "best_epoch": progress.kept_epochs[-1]}
        if compared:
            figures["update"] = compared
        if progress.task_accuracy:
            figures["continual"] = continual_figures(progress.task_accuracy)
        figures |= plot_run(folder / "plots", model, data, progress, scored)
    except BaseException:
        record("interrupted", {})
        raise
    record("finished", figures, threads)
    (folder / "start.pt").unlink(missing_ok=True)
    log.debug("Finished:\n%s", closing_summary(folder.result(), model.likelihood.headline))


def _record_failure(config: Config, data: Data, folder: RunFolder, device: torch.device, error: Exception) -> None:
    log.debug("Failed: %s", error, exc_info=not isinstance(error, RunFailed))
    described = describe_run("failed", config, data.schema, Progress(), device)
    with suppress(RunFailed):  # a full disk must not hide the error that it caused
        failed = described | folder.result() | {"status": "failed", "error": cause_of(error)}
        write_json(folder / "result.json", failed, claimed=True)


def _local_rank(config: Config, schema: Schema, folder: RunFolder, device: torch.device, ranks: Ranks) -> None:
    with ExitStack() as stack:
        if ranks.leads:
            show_messages()
            stack.enter_context(logging_to(folder / "train.log"))
        _train_and_measure(config, config.load_data(schema), folder, device, ranks)
