"""The part of result.json that says what was run, how far it got, and on what."""

import os
import platform
from typing import Any

import torch

from bnnrun import __version__
from bnnrun.config import Config
from bnnrun.data.schema import Schema
from bnnrun.runs.migration import FORMAT
from bnnrun.training.progress import Progress


def describe_run(
    status: str,
    config: Config,
    schema: Schema,
    progress: Progress,
    device: torch.device,
    processes: int = 1,
    threads: int | None = None,
) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "status": status,
        "method": config.method.name,
        "model": config.model.name,
        "dataset": config.dataset.name,
        "task": config.new_likelihood(schema.target).task,
        "seed": config.seed,
        "precision": config.trainer.precision,
        "steps": progress.step,
        "resumed_at": progress.resumed_at,
        "train_seconds": progress.train_seconds,
        "versions": {"bnnrun": __version__, "torch": str(torch.__version__), "python": platform.python_version()},
        "hardware": {
            "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
            "machine": platform.machine(),
            "cpus": os.cpu_count(),
            "threads": threads or torch.get_num_threads(),
            "processes": processes,
        },
    }
