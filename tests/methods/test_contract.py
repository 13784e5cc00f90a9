"""What every method must do. A new file in conf/method is picked up here by itself."""

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import METHODS, assert_same_run, bnnrun, each_method, houses, interrupt_at, result_of, train, weights_of
from sklearn.datasets import load_digits

every_method = pytest.mark.parametrize("method", METHODS)


@every_method
def test_it_learns_classes_reloads_and_works_with_every_command(method):
    run = train(f"method={method}", "dataset=digits", "trainer.epochs=6", "trainer.draws=8")
    assert result_of(run)["test"]["accuracy"] > 0.9
    assert bnnrun("test") == bnnrun("ood", "--limit", 50) == bnnrun("prune", "--limit", 9) == bnnrun("report") == 0
    assert result_of(run / "digits")["test"] == result_of(run)["test"]
    np.save("x.npy", (load_digits().images[np.load(run / "digits/rows.npy")] * 255 / 16).round())
    assert bnnrun("predict", run, "x.npy", "-o", "out.csv") == 0
    np.testing.assert_allclose(
        pd.read_csv("out.csv").filter(like="p_"), np.load(run / "digits/predictions.npy"), atol=1e-5
    )
    uncertainty = pd.read_csv(run / "ood/gaussian.csv")["total_mean"]
    assert uncertainty[10] > 2 * uncertainty[0]
    assert pd.read_csv("experiments/report/summary.csv")["method"].tolist() == [method]


@every_method
def test_it_learns_numbers(method):
    houses(600).to_csv("h.csv", index=False)
    table = ["dataset=table", "dataset.path=h.csv", "dataset.target=price"]
    test = result_of(train(f"method={method}", *table, "trainer.epochs=20", "trainer.draws=4", "trainer.folds=1"))[
        "test"
    ]
    assert test["rmse"] < 0.3 * houses(600)["price"].std() and test["coverage95"] > 0.85


@pytest.mark.parametrize(
    "problem",
    [
        [
            "model=quicknet",
            "model.widths=[4]",
            "dataset=digits",
            "dataset.augment=true",
            "dataset.limit=100",
            "trainer.keep_best=true",
        ],
        ["trainer.batch_size=5"],
    ],
    ids=["images", "numbers"],
)
@every_method
def test_it_resumes_exactly(method, problem):
    settings = [f"method={method}", *problem, "trainer.epochs=3", "trainer.draws=2"]
    for step in (4, 6):  # at an epoch's end, and inside the next
        interrupt_at(step, *settings)
    resumed = train(*settings, name="stopped")
    assert result_of(resumed)["resumed_at"] == [4, 6]
    assert_same_run(resumed, train(*settings))


@every_method
def test_it_learns_on_two_ranks(method):
    """Each rank scores its own share of the test set, so a replica that had drifted would not match a reload."""
    run = train(f"method={method}", "dataset=digits", "trainer.epochs=4", "trainer.draws=4", "trainer.processes=2")
    assert bnnrun("test") == 0
    assert result_of(run)["test"]["accuracy"] > 0.85
    assert result_of(run / "digits")["test"] == pytest.approx(result_of(run)["test"], rel=1e-4, abs=1e-9)


@pytest.mark.parametrize("method", each_method())
def test_bf16_keeps_the_posterior_in_float32_and_learns_alike(method):
    settings = [f"method={method}", "dataset=digits", "trainer.epochs=3", "trainer.draws=4"]
    full, half = train(*settings), train(*settings, "trainer.precision=bf16", name="half")
    assert {value.dtype for value in weights_of(half)[0].values()} == {torch.float32}
    assert result_of(half)["test"]["nll"] != result_of(full)["test"]["nll"]
    assert result_of(half)["test"]["nll"] == pytest.approx(result_of(full)["test"]["nll"], abs=0.05)
