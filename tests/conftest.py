import gc
import importlib.util
import multiprocessing
import os
import signal
import socket
from pathlib import Path

import pytest
import torch
from helpers import train
from hydra._internal.hydra import Hydra
from matplotlib.figure import Figure

gc.set_threshold(200_000)  # as the command does
# Hydra composes the whole config a first time, only to see whether it asks for a sweep. None of bnnrun's does.
Hydra.get_mode = lambda *arguments, **named: None
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell has its background jobs ignore it

if importlib.util.find_spec("hypothesis"):  # the CUDA tests must run without it
    from hypothesis import settings

    settings.register_profile("seeded", derandomize=True, max_examples=25, deadline=None, database=None)
    settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def sandbox(tmp_path, monkeypatch):
    """Each test works in its own folder, sees no downloaded data, and can reach nothing but loopback."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BNNRUN_DATA", str(tmp_path / "data"))
    look_up = socket.getaddrinfo

    def loopback_only(host, *args, **kwargs):
        if host not in ("127.0.0.1", "localhost", None):
            pytest.fail(f"a test tried to reach {host}")
        return look_up(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def quick_ranks(monkeypatch):
    """Importing torch anew takes most of a two-rank test. Commands in a process of their own still spawn."""
    choose = multiprocessing.set_start_method
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
    multiprocessing.set_forkserver_preload(["forked_ranks"])
    monkeypatch.setattr(multiprocessing, "set_start_method", lambda method, force: choose("forkserver", force))


@pytest.fixture(autouse=True)
def quick_plots(monkeypatch, request):
    """Most tests make a run's figures, and only those marked `renders` turn them into pixels."""
    if not request.node.get_closest_marker("renders"):
        monkeypatch.setattr(Figure, "savefig", lambda figure, file, **options: file.write(b"not rendered"))


@pytest.fixture(scope="session")
def digits_run(tmp_path_factory):
    """A finished iBNN run. Copy it before changing it."""
    out = tmp_path_factory.mktemp("shared")
    return train("method=ibnn", "dataset=digits", "trainer.epochs=4", "trainer.draws=8", out=out)
