import json
import signal
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import hydra
import torch
from omegaconf import OmegaConf

from bnnrun.cli import main
from bnnrun.commands.overrides import choices, read_arguments
from bnnrun.config import parse_config
from bnnrun.devices import CPU
from bnnrun.training.session import set_up
from bnnrun.training.step import Stepper

METHODS = choices("method")
COMMAND = [sys.executable, "-m", "bnnrun"]


def bnnrun(*words):
    return main([str(word) for word in words])


def train(*settings, name="run", out="experiments"):
    assert bnnrun("train", f"name={name}", f"out={out}", "device=cpu", *settings) == 0
    return Path(out).absolute() / name


def interrupt_at(step, *settings, name="stopped"):
    """Train until SIGTERM arrives during the given step."""
    take_step = Stepper.__call__

    def signalling(self, batch, done, steps):
        if done + 1 == step:
            signal.raise_signal(signal.SIGTERM)
        return take_step(self, batch, done, steps)

    with patch.object(Stepper, "__call__", signalling):
        assert bnnrun("train", f"name={name}", "device=cpu", *settings) == 130
    return Path("experiments", name).absolute()


def refused(capsys, *words):
    """The message of a command that must end with exit status 2, in one or two lines."""
    capsys.readouterr()
    assert bnnrun(*words) == 2
    message = capsys.readouterr().err.partition("bnnrun: error: ")[2]
    assert 1 <= len(message.strip().splitlines()) <= 2
    return message


def start(*words, **options):
    return subprocess.Popen([*COMMAND, *map(str, words)], text=True, **options)


def configure(*settings):
    with hydra.initialize_config_module("bnnrun_conf", version_base="1.3"):
        composed = hydra.compose("config", read_arguments(list(settings)).overrides)
    values = OmegaConf.to_container(composed, resolve=True)
    return parse_config({key: values[key] for key in values.keys() - {"suggested", "reset"}} | {"recipe": None})


def prepare(*settings):
    return set_up(configure(*settings), CPU)


def result_of(folder):
    def forbid(constant):
        raise AssertionError(f"{constant} is not strict JSON")

    return json.loads((Path(folder) / "result.json").read_text(), parse_constant=forbid)


def checkpoint_of(folder):
    return torch.load(Path(folder) / "checkpoint.pt", weights_only=True)


def assert_identical(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def assert_same_run(first, second):
    assert_identical(checkpoint_of(first)["method"], checkpoint_of(second)["method"])
    assert result_of(first)["test"] == result_of(second)["test"]
    assert (first / "history.csv").read_text() == (second / "history.csv").read_text()
