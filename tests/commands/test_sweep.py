from pathlib import Path

import pytest
from helpers import bnnrun, refused, result_of, start

from bnnrun.commands import sweep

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
    assert start("train", "-m", "seed=1,2", *launcher, *QUICK).wait(timeout=300) == 0
    assert statuses() == ["finished"] * 2
