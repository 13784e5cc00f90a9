"""The GPU path without a GPU. Every check runs in one child process, under pretend_gpu.py."""

import atexit
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import (
    METHODS,
    assert_same_run,
    bnnrun,
    each_method,
    interrupt_at,
    prepare,
    result_of,
    table_settings,
    tiny_backbone,
    train,
    weights_of,
)

from bnnrun import load
from bnnrun.devices import choose_device
from bnnrun.training.batchnorm import synchronize_batch_norms
from bnnrun.training.step import Stepper

pytestmark = pytest.mark.skipif(
    not torch.__version__.startswith("2.14") or torch.cuda.is_available(), reason="leans on private parts of torch 2.14"
)
SMALL = ["model=cnn", "dataset=digits", "dataset.augment=true", "dataset.limit=48", "trainer.batch_size=16"]
SMALL += ["trainer.epochs=1", "trainer.draws=2"]


def every_command(method, state):
    settings = [f"method={method}", *SMALL, *["method.members=2"] * (method == "ensemble")]
    stopped = interrupt_at(2, *settings, device="cuda:1")
    assert bnnrun("resume", stopped, "--device", "cuda:1") == 0
    assert_same_run(stopped, run := train(*settings, device="cuda:1"))
    assert bnnrun("test", run, "--device", "cuda:1") == bnnrun("ood", run, "--device", "cuda:1", "--limit", 2) == 0
    np.save("x.npy", np.random.default_rng(0).integers(256, size=(20, 8, 8), dtype=np.uint8))
    assert bnnrun("predict", run, "x.npy", "-o", "out.csv", "--device", "cuda:1") == 0
    assert state.used == {1} and result_of(run)["hardware"]["device"] == "pretend"
    on_cpu = load(run, "cpu").predict("x.npy").drop(columns=["set95", "unfamiliar_reason"])
    pd.testing.assert_frame_equal(pd.read_csv("out.csv")[list(on_cpu)], on_cpu, atol=1e-4)


def a_step_never_waits(method, state):
    setup = prepare(f"method={method}", *SMALL, device=torch.device("cuda"))
    synchronize_batch_norms(setup.method)
    batches = setup.plan.batches(0)
    with patch("torch.distributed.all_reduce"):
        setup.stepper(next(batches), 0, 0.0)
        state.waits.clear()
        setup.stepper(next(batches), 1, 0.5)
    assert state.waits == []


def a_cpu_run_of_numbers_opens_on_the_gpu(method, state):
    run, x = train(f"method={method}", "trainer.max_steps=5", "trainer.draws=4"), np.linspace(-6, 6, 9)
    pd.testing.assert_frame_equal(load(run, "cuda").predict(x), load(run, "cpu").predict(x), rtol=1e-4)
    assert state.used == {0} and not weights_of(run)[0]["likelihood.noise_std"].is_cuda


def a_table_with_every_likelihood(method, state):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.normal(size=300), "town": [f"t{row % 70}" for row in range(300)]})
    frame = frame.assign(n=random.poisson(3, 300), cost=frame["x"].clip(lower=0), change=frame["x"] ** 3)
    settings = [*table_settings(frame, "n,cost,change"), f"method={method}", "model.hidden=8", "trainer.folds=1"]
    stopped = interrupt_at(2, *settings, "trainer.max_steps=3", device="cuda")
    assert bnnrun("resume", stopped, "--device", "cuda") == 0
    on_gpu, on_cpu = (load(stopped, device).predict(frame[:9]).filter(like="prediction") for device in ("cuda", "cpu"))
    pd.testing.assert_frame_equal(on_gpu, on_cpu, rtol=1e-3)


def the_other_image_models(model, state):
    own = {"quicknet": ["model.widths=[4]", "dataset.augment=light", "trainer.mirror=true", "method.entropy=1"]}
    backbone = ["model=pretrained", *tiny_backbone(), f"model.finetune={model == 'finetuned'}"]
    run = train(
        "method=ibnn", *SMALL[1:], *(["model=quicknet", *own[model]] if model in own else backbone), device="cuda"
    )
    x = np.random.default_rng(0).integers(256, size=(5, 8, 8), dtype=np.uint8)
    on_gpu, on_cpu = (load(run, device).predict(x).filter(like="p_") for device in ("cuda", "cpu"))
    pd.testing.assert_frame_equal(on_gpu, on_cpu, atol=1e-4)
    assert model != "frozen" or bnnrun("ood", run, "--device", "cuda", "--limit", 2, "--corruptions") == 0


def running_out_of_memory_is_a_message(method, state):
    choose_device("cuda")
    assert state.used == set(), "choosing a device must not open a context, as every rank would on GPU 0"
    with patch.object(Stepper, "__call__", side_effect=torch.OutOfMemoryError):
        assert bnnrun("train", "name=full", "device=cuda", f"method={method}") == 1
    assert "trainer.accumulate" in result_of("experiments/full")["error"]


CHECKS = each_method(every_command) + [(a_step_never_waits, method) for method in METHODS]
CHECKS += [(a_cpu_run_of_numbers_opens_on_the_gpu, "bgd"), (running_out_of_memory_is_a_message, "sgd")]
CHECKS += [(a_table_with_every_likelihood, method) for method in ("ibnn", "bgd")]
CHECKS += [(the_other_image_models, model) for model in ("quicknet", "frozen", "finetuned")]
entered = ExitStack()


def in_child(name, method, folder):
    from pretend_gpu import pretend_gpu, state

    if not state.__dict__.setdefault("entered", False):
        state.entered = entered.enter_context(pretend_gpu())
        atexit.register(entered.close)
    os.chdir(folder)
    state.used.clear()
    globals()[name](method, state)


@pytest.fixture(scope="module")
def child():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield pool


@pytest.mark.parametrize(("check", "method"), CHECKS, ids=lambda value: getattr(value, "__name__", value))
def test_under_a_pretend_gpu(check, method, child):
    call = f"import test_pretend_gpu; test_pretend_gpu.in_child({check.__name__!r}, {method!r}, {str(Path.cwd())!r})"
    child.submit(exec, call).result()
