import json
import re
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import bnnrun, checkpoint_of, refused, result_of, start, train

from bnnrun.commands import sweep
from bnnrun.training import signals
from bnnrun.training.step import Stepper

QUICK = ["trainer.max_steps=30", "trainer.draws=2", "device=cpu"]


def statuses():
    return sorted(result_of(path.parent)["status"] for path in Path("experiments").glob("*/result.json"))


def test_a_failed_job_does_not_stop_the_rest(capsys):
    assert bnnrun("train", "method.guard=null", "method.eta=1e4,0.1", *QUICK, "-m") == 1
    assert statuses() == ["failed", "finished"]
    assert "Job 0 failed" in capsys.readouterr().out
    assert sum("diverged" in log.read_text() for log in Path("experiments").glob("*/train.log")) == 1


def test_a_second_sweep_does_only_what_is_missing(capsys):
    assert bnnrun("train", "-m", "seed=1", *QUICK) == 0
    (first,) = Path("experiments").glob("*/checkpoint.pt")
    written = first.stat().st_mtime_ns
    assert bnnrun("train", "-m", "seed=1,2", *QUICK) == 0
    assert statuses() == ["finished"] * 2 and first.stat().st_mtime_ns == written
    assert "already complete" in capsys.readouterr().out


def test_a_job_returns_its_validation_nll(monkeypatch):
    returned, run_job = [], sweep._run_and_record
    monkeypatch.setattr(sweep, "_run_and_record", lambda *args: returned.append(run_job(*args)))
    assert bnnrun("train", "-m", "name=only", *QUICK) == 0
    assert returned == [result_of("experiments/only")["val"]["nll"]]


def test_jobs_cannot_share_a_name():
    assert bnnrun("train", "-m", "name=same", "seed=1,2", "reset=true", *QUICK) == 1
    assert result_of("experiments/same")["seed"] == 1


def test_a_misspelt_key_refuses_the_whole_sweep(capsys):
    assert "Did you mean epochs?" in refused(capsys, "train", "-m", "seed=1,2", "+trainer.epocs=1")
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    "launcher",
    [
        ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2", "trainer.processes=2"],
        ["hydra/launcher=submitit_local"],
    ],
    ids=["joblib with ranks", "submitit"],
)
def test_launchers(launcher):
    assert start("train", "-m", "seed=1", *launcher, *QUICK).wait(timeout=300) == 0
    assert statuses() == ["finished"]


def test_an_optimising_sweeper_ends_with_its_best_settings(capsys, monkeypatch):
    monkeypatch.setattr(sweep, "GRID_SWEEPER", "none")
    assert bnnrun("train", "-m", "method=sgd", "method.lr=1e-9,0.03", *QUICK) == 0
    assert re.search(r"Best, .*: job 1, method.lr=0.03, in experiments/sgd", capsys.readouterr().out)


@pytest.mark.parametrize("first", [signal.SIGTERM, signal.SIGINT])
def test_a_pre_empted_job_saves_and_waits_to_be_requeued(first, monkeypatch):
    step, requeued_at = Stepper.__call__, []
    monkeypatch.setenv("SUBMITIT_EXECUTOR", "slurm")
    monkeypatch.setattr(Stepper, "__call__", lambda *arguments: signal.raise_signal(first) or step(*arguments))
    monkeypatch.setattr(signals, "time", SimpleNamespace(sleep=lambda seconds: signal.raise_signal(signal.SIGUSR2)))

    def requeue(number, frame):
        requeued_at.append(checkpoint_of("experiments/job")["progress"]["step"])

    with signals.handling([signal.SIGUSR2], requeue):
        assert bnnrun("train", "-m", "name=job", *QUICK) == 130
    assert requeued_at == [1] * (first == signal.SIGTERM)


def test_ones_own_recipes_are_checked_like_the_built_in_ones(capsys):
    Path("mine/recipe").mkdir(parents=True)
    Path("mine/recipe/narrow.yaml").write_text("# @package _global_\nmodel:\n  hidden: 3\n")
    assert "Did you mean narrow?" in refused(capsys, "train", "--config-dir", "mine", "recipe=narow")
    stored = json.loads((train("--config-dir=mine", "recipe=narrow", *QUICK[:2]) / "config.json").read_text())
    assert (stored["recipe"], stored["model"]["hidden"]) == ("narrow", 3)
    Path("mine/recipe/narrow.yaml").rename("mine/recipe/bgd_mlp_x3-regression.yaml")
    assert "has a built-in name" in refused(capsys, "train", "--config-dir", "mine")
