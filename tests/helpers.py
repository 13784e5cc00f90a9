import itertools
import json
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import torch

from bnnrun.cli import main
from bnnrun.commands.compose import compose_config
from bnnrun.commands.overrides import choices
from bnnrun.devices import CPU
from bnnrun.fitted import FittedModel, new_copy
from bnnrun.ranks import ALONE
from bnnrun.training.batches import BatchPlan
from bnnrun.training.fit import fit
from bnnrun.training.plan import settled
from bnnrun.training.step import Stepper

METHODS = [name for name in choices("method") if name != "custom"]
COMMAND = [sys.executable, "-m", "bnnrun"]


def each_method(*before, always=("bgd", "ibnn"), but=()):
    """The parameters of a slow test. The other methods run with `-m exhaustive`."""
    return [
        pytest.param(*before, name, marks=[] if name in always else pytest.mark.exhaustive)
        for name in METHODS
        if name not in but
    ]


def bnnrun(*words):
    return main([str(word) for word in words])


def train(*settings, name="run", out="experiments", device="cpu"):
    assert bnnrun("train", f"name={name}", f"out={out}", f"device={device}", *settings) == 0
    return Path(out).absolute() / name


def interrupt_at(step, *settings, name="stopped", device="cpu"):
    """Train until SIGTERM arrives during the given step, which is counted over all folds."""
    take_step, folder = Stepper.__call__, Path("experiments", name).absolute()
    steps = itertools.count(result_of(folder)["steps"] + 1 if folder.exists() else 1)

    def signalling(self, *arguments):
        if next(steps) == step:
            signal.raise_signal(signal.SIGTERM)
        return take_step(self, *arguments)

    with patch.object(Stepper, "__call__", signalling):
        assert bnnrun("train", f"name={name}", f"device={device}", *settings) == 130
    return folder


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


def prepare(*settings, device=CPU):
    """The parts of a run before its first step."""
    config = configure(*settings)
    data = config.load_data()
    config, train = settled(config, data), data.folds[0].train
    method = new_copy(config, data.schema, len(train), device)
    model = FittedModel(config, data.schema, (method,), device)
    plan, stepper = BatchPlan(model, train, data.stages, 0), Stepper(config, method, device, ALONE, 0)
    return SimpleNamespace(config=config, data=data, method=method, model=model, plan=plan, stepper=stepper)


def table_settings(frame, target="y", name="table.csv"):
    frame.to_csv(name, index=False)
    return ["dataset=table", f"dataset.path={name}", f"dataset.target={target}"]


def fitted(*settings, **arguments):
    config = configure(*settings)
    data = config.load_data()
    return fit(config, data, **arguments), data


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


def weights_of(folder):
    return [copy["state"] for copy in checkpoint_of(folder)["posterior"]]


def assert_identical(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def assert_same_run(first, second):
    assert_identical(weights_of(first), weights_of(second))
    assert result_of(first)["test"] == result_of(second)["test"]
    assert (first / "history.csv").read_text() == (second / "history.csv").read_text()


def tiny_backbone(name="test_resnet.r160_in1k"):
    """The settings for one of timm's smallest architectures, with random weights in a local file."""
    import timm
    from safetensors.torch import save_file

    save_file(timm.create_model(name).state_dict(), f"{name}.safetensors")
    return f"model.backbone={name}.safetensors", "model.side=32"
