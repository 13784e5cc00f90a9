import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import psutil
import pytest
import torch
from helpers import assert_same_run, refused, result_of, start, train, weights_of

SGD = [
    *("method=sgd", "method.lr=0.01", "model=cnn", "dataset=digits", "dataset.augment=true"),
    *("dataset.limit=101", "trainer.batch_size=35", "trainer.epochs=2"),
]


def assert_matches_one_process(folder):
    alone = train(*SGD, name="alone")
    torch.testing.assert_close(weights_of(folder), weights_of(alone), atol=1e-3, rtol=1e-3)
    assert result_of(folder)["hardware"]["processes"] == 2
    assert result_of(folder)["test"]["n"] == 101
    assert result_of(folder)["test"]["nll"] == pytest.approx(result_of(alone)["test"]["nll"], rel=1e-3)
    assert (folder / "train.log").read_text().count("training, ") == 1


def test_two_local_ranks_match_one_process():
    assert_matches_one_process(train(*SGD, "trainer.processes=2"))


def test_two_nodes_under_torchrun_match_one_process():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--master-addr=127.0.0.1"]
    job = ["-m", "bnnrun", "train", "name=nodes", "device=cpu", *SGD]
    nodes = [subprocess.Popen([*torchrun, f"--master-port={port}", f"--node-rank={rank}", *job]) for rank in (0, 1)]
    assert [node.wait(timeout=200) for node in nodes] == [0, 0]
    assert_matches_one_process(Path("experiments/nodes"))


def test_bgd_sigma_shrinks_at_the_rate_of_one_process():
    settings = ["dataset=digits", "method.estimator=weights", "method.sigma0=0.1", "trainer.epochs=3"]
    folders = [train(*settings, f"trainer.processes={count}", name=str(count)) for count in (1, 2)]
    one, two = (0.1 - pd.read_csv(folder / "history.csv")["sigma_mean"].iloc[-1] for folder in folders)
    assert one > 1e-4
    assert two == pytest.approx(one, rel=0.15)


def test_a_dead_rank_ends_the_run_and_it_resumes_exactly():
    settings = ["method=ibnn", "dataset=digits", "trainer.epochs=6", "trainer.draws=4", "trainer.processes=2"]
    process = start("train", "name=hit", "device=cpu", *settings, stderr=subprocess.PIPE)
    while not Path("experiments/hit/history.csv").exists():
        assert process.poll() is None
        time.sleep(0.005)
    ranks = [child for child in psutil.Process(process.pid).children() if "spawn_main" in " ".join(child.cmdline())]
    os.kill(ranks[1].pid, signal.SIGKILL)
    assert "was killed by SIGKILL" in process.communicate(timeout=60)[1]
    assert process.returncode == 1 and not any(rank.is_running() for rank in ranks)
    assert result_of("experiments/hit")["status"] == "failed"
    assert_same_run(train(*settings, name="hit"), train(*settings))


def test_a_sweep_is_refused_under_torchrun(monkeypatch, capsys):
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "1")
    assert "trainer.processes" in refused(capsys, "train", "-m", "seed=1,2")
