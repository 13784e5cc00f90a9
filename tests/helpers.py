import json
import signal
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch

from bnnrun.cli import main
from bnnrun.commands.overrides import choices
from bnnrun.commands.train import compose_config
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
    before, _, message = capsys.readouterr().err.partition("bnnrun: error: ")
    assert "Traceback" not in before and "Error executing" not in before
    assert 1 <= len(message.strip().splitlines()) <= 2
    return message


def start(*words, **options):
    return subprocess.Popen([*COMMAND, *map(str, words)], text=True, **options)


def configure(*settings):
    return compose_config(list(settings))


def prepare(*settings):
    return set_up(configure(*settings), CPU)


def houses(count=200, seed=0):
    """A made-up table with a column of each kind."""
    random = np.random.default_rng(seed)
    area, age = random.uniform(40, 200, count).round(1), random.uniform(0, 80, count).round(2)
    district, garden = random.choice(["Nord", "Süd", "Île Verte"], count), random.choice(["no", "yes"], count)
    price = 2000 * area - 500 * age + 40_000 * (district == "Nord") + random.normal(1e5, 8000, count)
    sold = pd.Timestamp("2018-01-01") + pd.to_timedelta(random.integers(0, 1500, count), "D")
    age[random.random(count) < 0.1] = np.nan
    columns = {"area": area, "age": age, "district": district, "garden": garden, "sold": sold.date}
    return pd.DataFrame(columns | {"price": price.round(2)})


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
