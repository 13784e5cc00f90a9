"""The GPU path. scripts/gpu_check.sh runs these; without a GPU they are skipped."""

import pytest
import torch
from helpers import METHODS, bnnrun, prepare, result_of

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
SETTINGS = ["model=cnn", "dataset=digits", "trainer.epochs=8"]


def trained(name, *settings):
    assert bnnrun("train", f"name={name}", "device=cuda", *SETTINGS, *settings) == 0
    return result_of(f"experiments/{name}")["test"]


@pytest.mark.parametrize("method", METHODS)
def test_it_learns_in_both_precisions_and_opens_on_a_cpu(method):
    full, half = (
        trained("full", f"method={method}", "trainer.precision=fp32"),
        trained("half", f"method={method}", "trainer.precision=bf16"),
    )
    assert full["accuracy"] > 0.93 and half["nll"] == pytest.approx(full["nll"], abs=0.05)
    assert bnnrun("ood", "full", "--limit", 50) == bnnrun("test", "full", "--device", "cpu") == 0
    assert result_of("experiments/full/digits")["test"]["nll"] == pytest.approx(full["nll"], abs=0.05)


@pytest.mark.parametrize("method", METHODS)
def test_the_host_never_waits_inside_a_step(method):
    setup = prepare(f"method={method}", *SETTINGS, "dataset.augment=true", device=torch.device("cuda"))
    stepper, batches = setup.stepper, setup.plan.batches(0)
    stepper(next(batches), 0, 0.0)
    torch.cuda.set_sync_debug_mode("error")
    try:
        nll = stepper(next(batches), 1, 0.5)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert nll.isfinite()


def test_compile_learns_alike():
    compiled = trained("compiled", "method=ibnn", "trainer.compile=true")
    assert compiled["nll"] == pytest.approx(trained("eager", "method=ibnn")["nll"], abs=0.05)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
@pytest.mark.parametrize("method", ["ibnn", "bgd"])
def test_two_gpus(method):
    assert trained("two", f"method={method}", "method.samples=2", "trainer.processes=2")["accuracy"] > 0.93
