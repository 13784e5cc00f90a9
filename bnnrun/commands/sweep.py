"""`bnnrun train -m`: jobs that fail alone, and a summary at the end.

Jobs may run in other processes or on other machines, so each leaves a small record in the sweep's folder.
"""

import logging
import os
import shlex
import shutil
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from bnnrun.commands.compose import chosen_recipe, job_settings, run_hydra
from bnnrun.commands.overrides import Arguments, quoted
from bnnrun.errors import RunFailed, UsageError, cause_of, first_line
from bnnrun.files import read_json, write_json
from bnnrun.reporting.text import table
from bnnrun.runs.folder import DEFAULT_OUT
from bnnrun.training.signals import awaiting_requeue

log = logging.getLogger(__name__)

# What a sweeper is told of a job that failed. Optuna needs a finite number.
WORST_NLL = 1e30
GRID_SWEEPER = ".BasicSweeper"


class NoObjective(UsageError):
    """Every job would meet this, so it ends the sweep."""


def run_sweep(arguments: Arguments) -> int:
    out = arguments.given.get("out", "").strip("'\"")
    base = Path(out).expanduser() if out and "," not in out and "${" not in out else DEFAULT_OUT
    records = base.absolute() / ".sweeps" / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}"
    placement = [f"hydra.sweep.dir={quoted(str(records))}", "hydra.sweep.subdir=."]

    def job(composed: DictConfig) -> float | None:
        return _run_and_record(composed, records)

    launcher_error = None
    try:
        run_hydra(job, replace(arguments, overrides=placement + arguments.overrides))
    except UsageError:
        _discard_if_nothing_ran(records)
        raise
    except Exception as error:  # such as a worker that was killed
        launcher_error = f"the launcher stopped: {first_line(error)}"
    jobs = _read_records(records)
    if jobs and all(job["status"] == "refused" for job in jobs):
        _discard_if_nothing_ran(records)
        raise UsageError(jobs[0]["error"])
    if jobs:
        _print_summary(jobs, base)
    if launcher_error:
        raise RunFailed(launcher_error)
    return int(any(job["status"] not in ("finished", "already complete") for job in jobs))


def _run_and_record(composed: DictConfig, records: Path) -> float | None:
    from bnnrun.commands.job import run_job

    hydra = HydraConfig.get()
    path = records / f"job{hydra.job.num}.json"
    requeued = path.exists()
    record: dict[str, Any] = {"job": hydra.job.num, "settings": list(hydra.overrides.task), "status": "interrupted"}

    def note(**news: Any) -> None:
        record.update(news)
        write_json(path, record, claimed=True)

    note()
    try:
        config, reset = job_settings(composed, chosen_recipe())
        log.info("Job %d: %s", record["job"], " ".join(record["settings"]))
        holds_none_out = config.dataset.val_fraction == 0 and config.trainer.folds in (1, "auto")
        note(optimizes=not hydra.sweeper._target_.endswith(GRID_SWEEPER))
        if holds_none_out and record["optimizes"]:
            raise NoObjective("this sweeper minimises the validation NLL. Add dataset.val_fraction=0.1 to get one.")
        if config.name is not None:
            note(named=str(Path(config.out, config.name)))
            if any(
                job.get("named") == record["named"] and job["job"] < record["job"] for job in _read_records(records)
            ):
                raise UsageError(f"name={config.name} is taken by another job of this sweep. Leave name out.")
        with awaiting_requeue():
            outcome = run_job(config, reset and not requeued, on_folder=lambda folder: note(folder=str(folder)))
    except NoObjective:
        raise
    except Exception as error:
        message = cause_of(error)
        log.error("Job %d failed: %s", record["job"], message)
        note(status="refused" if isinstance(error, UsageError) else "failed", error=message)
        return WORST_NLL
    assert outcome is not None
    val_nll = outcome.result.get("val", {}).get("nll")
    note(status="already complete" if outcome.was_complete else "finished", val_nll=val_nll)
    return val_nll


def _read_records(records: Path) -> list[dict[str, Any]]:
    return sorted((read_json(path) for path in records.glob("job*.json")), key=lambda job: job["job"])


def _discard_if_nothing_ran(records: Path) -> None:
    if not any("folder" in job for job in _read_records(records)):
        shutil.rmtree(records, ignore_errors=True)
        with suppress(OSError):  # not empty
            records.parent.rmdir()
            records.parent.parent.rmdir()


def _print_summary(jobs: list[dict[str, Any]], base: Path) -> None:
    shared = set.intersection(*(set(job["settings"]) for job in jobs))
    rows: list[list[Any]] = [
        [
            job["job"],
            " ".join(setting for setting in job["settings"] if setting not in shared),
            "failed" if "error" in job else job["status"],
            job.get("folder"),
            job.get("val_nll"),
        ]
        for job in jobs
    ]
    print(f"\n{table(['job', 'settings', 'status', 'folder', 'validation NLL'], rows, text_columns=4)}\n")
    for job in jobs:
        if "error" in job:
            print(f"Job {job['job']} failed: {job['error']}")
    if scored := [row for job, row in zip(jobs, rows, strict=True) if job.get("optimizes") and row[-1] is not None]:
        number, settings, _, folder, nll = min(scored, key=lambda row: row[-1])
        print(f"Best, with a validation NLL of {nll:.4f}: job {number}, {settings}, in {folder}")
    print("Next: bnnrun report" + ("" if base == DEFAULT_OUT else f" {shlex.quote(str(base))}"))
