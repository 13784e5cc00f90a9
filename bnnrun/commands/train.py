"""`bnnrun train`: one job, or a sweep of them."""

import os
from dataclasses import replace
from pathlib import Path

from omegaconf import DictConfig

from bnnrun.commands.compose import chosen_recipe, job_settings, run_hydra
from bnnrun.commands.overrides import read_arguments
from bnnrun.commands.sweep import run_sweep
from bnnrun.console import under_torchrun
from bnnrun.errors import UsageError


def run(words: list[str]) -> int:
    saved = [word for word in words if word.lower().endswith(".json") and (os.path.isfile(word) or "=" not in word)][:1]  # noqa: PTH113
    arguments = read_arguments([word for word in words if word not in (*saved, "--trust-code")], bool(saved))
    if saved:
        from bnnrun.commands.saved import register_saved

        name = register_saved(Path(saved[0]).expanduser(), list(arguments.given), "--trust-code" in words)
        arguments = replace(arguments, config_name=name)
    if arguments.is_sweep:
        if under_torchrun():
            raise UsageError("-m cannot run under torchrun. Use trainer.processes=N to give each job several ranks.")
        return run_sweep(arguments)
    # Hydra only composes: it would put a line of its own above any error of the job.
    jobs: list[tuple[DictConfig, str | None]] = []
    run_hydra(lambda composed: jobs.append((composed, chosen_recipe())), arguments)
    for composed, recipe in jobs:
        from bnnrun.commands.job import print_outcome, run_job

        print_outcome(run_job(*job_settings(composed, recipe)))
    return 0
