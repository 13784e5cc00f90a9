import errno
import os
import random
import signal
import subprocess
import time
from pathlib import Path

import torch
from helpers import assert_same_run, bnnrun, interrupt_at, refused, result_of, start, train, weights_of

from bnnrun.runs import identity
from bnnrun.runs.folder import RunFolder

SETTINGS = ["model=cnn", "dataset=digits", "dataset.augment=true", "dataset.limit=100", "trainer.draws=2"]
SHORT = ["dataset=digits", "dataset.limit=100", "trainer.epochs=3", "trainer.draws=2"]


def wait_for(condition, process):
    while not condition():
        assert process.poll() is None
        time.sleep(0.005)


def test_real_signals_at_arbitrary_moments_lose_nothing():
    settings = [*SETTINGS, "method=ibnn", "trainer.epochs=20", "trainer.checkpoint_minutes=1e-9"]
    checkpoint, moments = Path("experiments/hit/checkpoint.pt"), random.Random(0)
    for number, status in ((signal.SIGKILL, -signal.SIGKILL), (signal.SIGTERM, 130), (signal.SIGINT, 130)):
        started = time.time()
        process = start("train", "name=hit", "device=cpu", *settings, stderr=subprocess.DEVNULL)
        wait_for(lambda: checkpoint.exists() and checkpoint.stat().st_mtime > started, process)  # noqa: B023
        time.sleep(moments.uniform(0.02, 0.1))
        process.send_signal(number)
        assert process.wait() == status
        assert result_of(checkpoint.parent)["status"] == "interrupted"
    assert_same_run(train(*settings, name="hit"), train(*settings))
    assert len(result_of(checkpoint.parent)["resumed_at"]) == 3


def test_resume_goes_on_under_changed_source_and_says_so(monkeypatch, capsys):
    folder = interrupt_at(5, *SHORT)
    monkeypatch.setattr(identity, "source_fingerprint", lambda: "edited")
    assert "bnnrun's source" in refused(capsys, "train", f"name={folder.name}", *SHORT)
    assert bnnrun("resume", "--device", "cpu") == 0
    assert "source has changed" in (folder / "train.log").read_text()
    assert result_of(folder)["resumed_at"] == [5]
    assert_same_run(folder, train(*SHORT))


def test_the_default_name_follows_the_experiment_alone():
    for extra in ("seed=0", "trainer.log_every=3", "dataset.root=here", "method.eta=2"):
        assert bnnrun("train", "trainer.max_steps=1", "trainer.draws=2", extra) == 0
    assert len(list(Path("experiments").glob("bgd-mlp-x3-regression-seed0-*"))) == 2


def test_a_full_disk_leaves_the_previous_checkpoint_whole(monkeypatch, capsys):
    folder = interrupt_at(5, *SHORT)
    before = (folder / "checkpoint.pt").read_bytes()

    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        assert bnnrun("resume", folder) == 1
    assert "No space left" in capsys.readouterr().err
    assert (folder / "checkpoint.pt").read_bytes() == before
    assert not list(folder.glob(".*partial"))
    assert bnnrun("resume", folder) == 0


def test_two_processes_cannot_train_into_one_folder(capsys):
    with RunFolder(Path("experiments/busy")).locked():
        assert "another process" in refused(capsys, "train", "name=busy", *SHORT)


def test_accumulation_gives_the_same_steps():
    settings = [*SHORT, "method=sgd", "method.optimizer=sgd", "method.lr=0.1"]
    whole, chunked = train(*settings), train(*settings, "trainer.accumulate=3", name="chunked")
    torch.testing.assert_close(weights_of(chunked), weights_of(whole))
