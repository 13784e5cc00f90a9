"""One training job, from a checked config to a finished folder."""

import hashlib
import importlib.util
import logging
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

from bnnrun.config import Config
from bnnrun.console import logging_to, show_messages
from bnnrun.data.schema import Schema
from bnnrun.devices import choose_device
from bnnrun.errors import RunFailed, UsageError, first_line, some
from bnnrun.options import parse
from bnnrun.ranks import ALONE, Ranks
from bnnrun.runs import identity
from bnnrun.runs.checkpoint import load_checkpoint
from bnnrun.runs.files import replacing, write_json
from bnnrun.runs.folder import FORMAT, MODEL_FILE, RunFolder
from bnnrun.runs.progress import Progress
from bnnrun.runs.result import describe_run
from bnnrun.runs.trained import require_same_data
from bnnrun.training.launch import require_devices, run_local_ranks, torchrun_ranks
from bnnrun.training.session import Setup, set_up, train_and_measure
from bnnrun.training.signals import sigterm_interrupts

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    folder: RunFolder
    result: dict[str, Any]
    was_complete: bool


def run_job(
    config: Config,
    reset: bool = False,
    resume: RunFolder | None = None,
    on_folder: Callable[[RunFolder], object] = lambda folder: None,
) -> Outcome | None:
    """Train, or go on training. Under torchrun only rank 0 gets an outcome."""
    if config.trainer.tensorboard and importlib.util.find_spec("tensorboard") is None:
        raise UsageError("trainer.tensorboard=true needs TensorBoard: pip install tensorboard")
    with ExitStack() as stack:
        stack.enter_context(sigterm_interrupts())
        device, ranks = stack.enter_context(torchrun_ranks(choose_device(config.device)))
        local_ranks = config.trainer.processes if ranks is ALONE else 1
        require_devices(device, local_ranks)
        schema = ranks.from_leader(lambda: _stored_schema(resume))
        setup = set_up(config, device if local_ranks == 1 else torch.device("cpu"), ranks, schema)
        folder, complete = ranks.from_leader(lambda: _claim(stack, setup, reset, resume))
        on_folder(folder)
        if not complete:
            if ranks.leads:
                stack.enter_context(logging_to(folder / "train.log"))
                _introduce(setup, folder, device)
            try:
                if local_ranks > 1:
                    run_local_ranks(partial(_local_rank, setup.config, setup.data.schema, folder), device, local_ranks)
                else:
                    train_and_measure(setup, folder)
            except KeyboardInterrupt:
                log.info("Interrupted. To go on, repeat the command, or type: bnnrun resume %s", folder.quoted)
                raise
            except UsageError:
                raise
            except Exception as error:
                if ranks.leads:
                    _record_failure(setup, folder, error)
                raise
            log.debug("Finished: %s", folder.result().get("test") if ranks.leads else "")
        return Outcome(folder, folder.result(), complete) if ranks.leads else None


def _stored_schema(folder: RunFolder | None) -> Schema | None:
    if folder is None or not (folder / "checkpoint.pt").exists():
        return None
    return parse(Schema, load_checkpoint(folder)["schema"], "checkpoint.pt: schema")


def _claim(stack: ExitStack, setup: Setup, reset: bool, resume: RunFolder | None) -> tuple[RunFolder, bool]:
    """Lock the run's folder until `stack` closes, and say whether the run in it is already complete."""
    config, data = setup.config, setup.data
    fingerprints = {"data": data.fingerprint, "split": data.split_fingerprint, "source": identity.source_fingerprint()}
    if (code := config.model.code()) is not None:
        fingerprints["model"] = hashlib.sha256(code).hexdigest()
    stored = {"format": FORMAT, **config.model_dump(), "fingerprints": fingerprints}
    folder = resume or RunFolder(Path(config.out) / (config.name or identity.default_name(stored)))
    stack.enter_context(folder.locked())
    if resume is not None:
        require_same_data(folder, data)
    elif reset and folder.holds_run():
        folder.clear()
    if not folder.holds_run():
        write_json(folder / "config.json", stored)
    elif resume is None and (changed := identity.differences(folder.stored_config(), stored)):
        raise UsageError(
            f"{folder} holds a different experiment. What differs: {some(changed, 3)}.\n"
            f"Choose another name, replace it with reset=true, or go on with it: bnnrun resume {folder.quoted}"
        )
    if code is not None and not (folder / MODEL_FILE).exists():
        with replacing(folder / MODEL_FILE) as file:
            file.write(code)
    return folder, folder.result().get("status") == "finished"


def _introduce(setup: Setup, folder: RunFolder, device: torch.device) -> None:
    config, data, method = setup.config, setup.data, setup.predictor.method
    recipe = f", recipe {config.recipe}" if config.recipe else ""
    log.info("%s with %s on %s%s, on %s", config.method.name, config.model.name, config.dataset.name, recipe, device)
    for note in data.notes:
        log.info("%s", note)
    log.info(
        "%s training, %s validation and %s test examples; %s parameters; batches of %s",
        *(f"{len(split or ()):,}" for split in (data.train, data.val, data.test)),
        f"{sum(parameter.numel() for parameter in method.parameters()):,}",
        config.trainer.batch_size,
    )
    if uncovered := method.uncovered():
        log.warning(
            "%s cannot cover these layers, which stay deterministic: %s", config.method.name, some(uncovered, 50)
        )
    stored = folder.stored_config()
    if stored["fingerprints"].get("source") != identity.source_fingerprint():
        log.warning("bnnrun's source has changed since this run began; it goes on under the new source.")
        # It is now the work of two sources, and must be pooled with the runs of neither.
        sources = [*str(stored["fingerprints"].get("source")).split("+"), identity.source_fingerprint()]
        stored["fingerprints"]["source"] = "+".join(dict.fromkeys(sources))
        write_json(folder / "config.json", stored)


def _record_failure(setup: Setup, folder: RunFolder, error: Exception) -> None:
    known = isinstance(error, RunFailed)
    log.debug("Failed: %s", error, exc_info=not known)
    described = describe_run("failed", setup.config, setup.data.schema, Progress(), setup.predictor.device)
    cause = str(error).strip() if known else f"{type(error).__name__}: {first_line(error)}"
    with suppress(RunFailed):  # a full disk must not hide the error that it caused
        write_json(folder / "result.json", described | folder.result() | {"status": "failed", "error": cause})


def _local_rank(config: Config, schema: Schema, folder: RunFolder, device: torch.device, ranks: Ranks) -> None:
    with ExitStack() as stack:
        if ranks.leads:
            show_messages()
            stack.enter_context(logging_to(folder / "train.log"))
        train_and_measure(set_up(config, device, ranks, schema), folder)
