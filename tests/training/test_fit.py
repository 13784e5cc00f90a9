import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import (
    assert_identical,
    assert_same_run,
    bnnrun,
    fitted,
    interrupt_at,
    result_of,
    table_settings,
    train,
    weights_of,
)

from bnnrun.api import Model
from bnnrun.evaluation.prediction import all_draws
from bnnrun.methods.sgd import Plain

SMALL = ["model.hidden=32", "trainer.draws=8"]


def noisy(count=100, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(count, 8)), columns=list("abcdefgh"))
    return frame.assign(y=frame["a"] + random.normal(size=count))


def test_fit_writes_nothing_and_its_model_pickles():
    settings = [*table_settings(noisy()), *SMALL, "trainer.epochs=2"]
    random_state = torch.get_rng_state()
    model, _ = fitted(*settings)
    assert_identical(torch.get_rng_state(), random_state)
    assert [path.name for path in Path().iterdir()] == ["table.csv"]
    assert (model.config.method.name, len(model.copies)) == ("ibnn", 5)
    again = pickle.loads(pickle.dumps(Model(model)))
    pd.testing.assert_frame_equal(again.predict(noisy(9, 1)), Model(model).predict(noisy(9, 1)))


def test_a_custom_network_pickles_without_its_file():
    Path("net.py").write_text("from torch import nn\ndef Net(shape, outputs): return nn.Linear(shape[0], outputs)")
    model, data = fitted("method=sgd", "model=custom", "model.source=net.py:Net", "trainer.epochs=1")
    stored = pickle.dumps(model)
    Path("net.py").unlink()
    assert_identical(all_draws(pickle.loads(stored), data.test), all_draws(model, data.test))


def test_fit_can_start_from_a_model():
    settings = [*table_settings(noisy()), *SMALL, "method=sgd", "trainer.folds=2"]
    first, data = fitted(*settings, "trainer.epochs=5")
    before = all_draws(first, data.test)
    second, _ = fitted(*settings, "trainer.epochs=1", "method.lr=1e-7", "seed=1", start=first)
    torch.testing.assert_close(all_draws(second, data.test), before, atol=1e-3, rtol=0)
    assert_identical(all_draws(first, data.test), before)


def test_a_method_sees_its_training_rows_after_training(monkeypatch):
    seen = []
    monkeypatch.setattr(Plain, "after_training", lambda self, batches: seen.append(sum(len(y) for _, y in batches)))
    fitted(*table_settings(noisy()), *SMALL, "method=sgd", "trainer.epochs=1")
    assert seen == [64] * 5


def test_training_stops_once_it_overfits_and_keeps_an_epoch_from_before():
    settings = [
        *table_settings(noisy(200)),
        *SMALL,
        "method=sgd",
        "model=mlp",
        "method.schedule=constant",
        "dataset.val_fraction=0.5",
    ]
    run = train(*settings)
    history, (kept,) = pd.read_csv(run / "history.csv").set_index("epoch"), result_of(run)["kept_epochs"]
    assert kept < len(history) / 2 and len(history) < 200  # of the 800 that were allowed
    assert history["val_nll"][kept] < history["val_nll"].iloc[-1] - 0.5
    ended_there = train(*settings, f"trainer.epochs={kept}", "trainer.keep_best=false", name="short")
    assert_identical(weights_of(run), weights_of(ended_there))
    assert len(pd.read_csv(train(*settings, "trainer.epochs=200", name="all") / "history.csv")) == 200


def test_folds_resume_exactly_between_folds_and_while_winding_down(capsys):
    settings = [*table_settings(noisy()), *SMALL, "method.lr=0.02", "trainer.folds=3", "trainer.patience=5"]
    calm = train(*settings)
    ends = pd.read_csv(calm / "history.csv").groupby("fold")["step"].max().tolist()
    stops = [3, ends[0] - 1, ends[0], ends[1] + 3]
    for step in stops:
        stopped = interrupt_at(step, *settings)
    assert bnnrun("predict", stopped, "table.csv", "-o", "out.csv") == 0
    assert "uncalibrated" in capsys.readouterr().err
    assert_same_run(train(*settings, name="stopped"), calm)
    assert result_of(stopped)["resumed_at"] == stops and ends[-1] < 500


def test_folds_on_two_ranks_match_one_process():
    settings = [*table_settings(noisy()), *SMALL, "method=sgd", "trainer.folds=2", "trainer.epochs=4"]
    settings += ["method.optimizer=adam", "likelihood.mean_weight=0", "model.dropout=0"]  # the rest go by each shard
    one, two = train(*settings), train(*settings, "trainer.processes=2", name="two")
    torch.testing.assert_close(weights_of(two), weights_of(one), atol=1e-4, rtol=1e-3)
    for key in ("test", "val"):
        assert result_of(two)[key] == pytest.approx(result_of(one)[key], rel=1e-3)


def test_without_test_rows_every_command_uses_held_out_rows_and_says_so(capsys):
    frame = noisy().assign(y=np.random.default_rng(1).normal(size=100))
    overfit = ["method=sgd", "trainer.keep_best=false", "trainer.epochs=60", "trainer.folds=2", "method.lr=0.02"]
    run = train(*table_settings(frame), *SMALL, *overfit, "dataset.test_fraction=0")
    result = result_of(run)
    assert (result["scored_on"], result["test"]["n"]) == ("out-of-fold", 100) and result["test"]["r2"] < 0
    assert "figures are out-of-fold" in capsys.readouterr().out
    assert bnnrun("test") == bnnrun("ood") == bnnrun("prune") == bnnrun("report") == 0
    assert result_of(run / "table")["test"] == result["test"]
    assert pd.read_csv(run / "ood/gaussian.csv")["r2"][0] < 0
    assert "figures are out-of-fold" in Path("experiments/report/report.html").read_text()
