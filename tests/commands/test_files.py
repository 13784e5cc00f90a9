"""bnnrun replaces only what it wrote or was told to, and a run finds its data after a move."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from helpers import COMMAND, bnnrun, houses, interrupt_at, refused, result_of, start, train

from bnnrun.commands import predict
from bnnrun.files import replacing

SETTINGS = ["dataset=table", "dataset.path=data/houses.csv", "dataset.target=price", "trainer.folds=1"]
SETTINGS += ["trainer.max_steps=6", "trainer.draws=4"]


@pytest.fixture(autouse=True)
def project(monkeypatch):
    Path("project/data").mkdir(parents=True)
    monkeypatch.chdir("project")
    houses().to_csv("data/houses.csv", index=False)
    houses(9).to_csv("new.csv", index=False)


def mine(path):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text('{"mine": 1}')
    return Path(path)


def test_a_users_file_is_never_replaced_or_removed(capsys):
    run = train(*SETTINGS)
    assert [bnnrun("report", "-o", "twice") for _ in range(2)] == [0, 0] and bnnrun("ood") == 0
    commands = {"summary.csv": ["report", "-o", "."], "twice/summary.tex": ["report", "-o", "twice"]}
    commands |= {
        run / "table/result.json": ["test"],
        run / "prune/result.csv": ["prune"],
        run / "ood/gaussian.csv": ["ood"],
    }
    for path, command in commands.items():
        mine(path)
        assert "is in the way" in refused(capsys, *command)
    others = [mine(run / name) for name in (".download.partial", "ood/detection_mine.png", "plots/mine.png")]
    train(*SETTINGS, "reset=true")
    assert all(Path(path).read_text() == '{"mine": 1}' for path in (*commands, *others))
    assert not Path("report.html").exists() and not (run / "ood/result.json").exists()


def test_a_moved_project_still_works_and_its_data_is_still_safe(monkeypatch, capsys):
    train(*SETTINGS)
    interrupt_at(3, *SETTINGS)
    assert bnnrun("train", *SETTINGS) == 0
    monkeypatch.chdir(shutil.move(Path.cwd(), Path.cwd().with_name("moved")))
    assert [bnnrun("test", "run"), bnnrun("ood", "run"), bnnrun("resume", "stopped")] == [0] * 3
    capsys.readouterr()
    assert bnnrun("train", *SETTINGS) == 0 and "already complete" in capsys.readouterr().out
    Path("data/houses.csv").rename("data/renamed.csv")
    assert bnnrun("test", "run") == 0 and bnnrun("prune", "stopped") == 0
    for path in ("data/renamed.csv", "experiments/run/history.csv", "experiments/stopped/prune/result.csv"):
        assert "would overwrite" in refused(capsys, "predict", "run", "new.csv", "-o", path)
    assert (
        bnnrun("predict", "run", "new.csv", "-o", mine("named.csv")) == 0 and "lower95" in Path("named.csv").read_text()
    )


def test_two_writers_of_one_file_each_publish_their_own():
    with replacing(Path("out.csv"), claimed=True) as first:
        first.write(b"first")
        with replacing(Path("out.csv"), claimed=True) as second:
            second.write(b"second")
        assert Path("out.csv").read_text() == "second"
    assert Path("out.csv").read_text() == "first"


def test_sigterm_leaves_no_partial_file(monkeypatch):
    train(*SETTINGS)
    before = set(Path().iterdir())
    monkeypatch.setattr(predict, "_write", lambda *_, **__: signal.raise_signal(signal.SIGTERM))
    assert bnnrun("predict", "run", "new.csv", "-o", "out.csv") == 130 and set(Path().iterdir()) == before


def test_training_outlives_its_reader_and_a_full_disk_is_a_message():
    reading, writing = os.pipe()
    os.close(reading)
    assert start("train", "name=run", *SETTINGS, stdout=writing, stderr=writing).wait(timeout=120) == 0
    assert result_of("experiments/run")["status"] == "finished"
    with Path("/dev/full").open("w") as full:
        done = subprocess.run([*COMMAND, "predict", "run", "new.csv"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 1 and done.stderr.splitlines()[-1].endswith("No space left on device.")
    assert "Traceback" not in done.stderr


def test_each_foreign_file_gets_a_plot_of_its_own():
    names = ["猫.csv", "犬.csv", "a b.csv", "a_b.csv"]
    for name in names:
        shutil.copy("new.csv", name)
    assert bnnrun("ood", run := train(*SETTINGS), "--against", *names) == 0
    assert len(list(run.glob("ood/detection_*.png"))) == 4
