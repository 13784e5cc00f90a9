import numpy as np
import pandas as pd
import pytest
import torch
from helpers import (
    assert_same_run,
    bnnrun,
    configure,
    each_method,
    interrupt_at,
    refused,
    result_of,
    table_settings,
    train,
)

from bnnrun import load
from bnnrun.data.fitting import fit_spread
from bnnrun.nn.columns import BIN_PACE, ColumnEmbedding
from bnnrun.training.plan import settled

SMALL = ["model.hidden=32", "model.layers=2", "dataset.val_fraction=0.2", "trainer.draws=8"]


def shops(count, seed=0):
    """Half of the signal is in a category of 80 values, and half in a step."""
    random = np.random.default_rng(seed)
    town, x = random.integers(0, 80, count), random.normal(size=count)
    y = 10 + np.sin(7.0 * town) + 1.5 * (x > 0.3) + 0.2 * random.normal(size=count)
    return pd.DataFrame({"town": [f"t{own}" for own in town], "x": x, "open": random.random(count) < 0.5, "y": y})


@pytest.mark.parametrize("method", each_method())
def test_every_method_learns_a_table_and_resumes_exactly(method):
    settings = [*table_settings(shops(800)), *SMALL, f"method={method}", "trainer.epochs=12", "trainer.batch_size=64"]
    settings += ["method.members=2"] * (method == "ensemble") + ["trainer.epochs=40"] * (method in ("bgd", "ivon"))
    run, stopped = train(*settings), interrupt_at(55, *settings)
    assert result_of(run)["model"] == "tabular" and result_of(run)["test"]["r2"] > 0.7
    assert bnnrun("resume", stopped) == 0
    assert_same_run(run, stopped)


def test_a_category_that_was_never_seen_gets_the_usual_value_and_more_doubt():
    model = load(train(*table_settings(shops(1500)), *SMALL, "trainer.budget=250"))
    assert model.fitted.schema.inputs.embedded == [0]
    fresh = shops(400, 1)
    known, new = model.predict(fresh), model.predict(fresh.assign(town="Atlantis"))
    assert new["prediction"].mean() == pytest.approx(fresh["y"].mean(), abs=0.2)
    assert fresh["y"].between(new["lower95"], new["upper95"]).mean() > 0.85
    assert new["aleatoric_std"].mean() > 1.5 * known["aleatoric_std"].mean()
    assert new["unfamiliar"].all() and known["unfamiliar"].mean() < 0.12


def test_a_numbers_embedding_interpolates_between_its_edges():
    edges = [-2.0, -0.5, 0.1, 3.0]
    squashed = np.linspace(-2, 3, 200)
    layer = ColumnEmbedding([(1.0, 2.0, 0.1, 0.5)], {0: edges}, 0, [], 2, 8)
    out = layer(torch.tensor(1 + 2 * np.sinh(0.1 + 0.5 * squashed)).float()[:, None]).detach().numpy()
    heights = BIN_PACE * np.vstack([np.zeros(2), layer.steps[0].detach().cumsum(0)])
    for own, height in zip(out[:, 1:].T, heights.T, strict=True):
        assert own - own[0] == pytest.approx(np.interp(squashed, edges, height), abs=1e-5)
    assert out[:, 0] == pytest.approx(squashed.clip(-1.5, 1.5), abs=1e-5)


def test_a_trend_goes_on_past_the_training_range():
    year = np.repeat(np.arange(2010, 2025), 30)
    frame = pd.DataFrame({"year": year, "y": 5 * (year - 2000) + np.random.default_rng(0).normal(size=450)})
    out = load(train(*table_settings(frame), *SMALL)).predict(pd.DataFrame({"year": [2024, 2027, 1e300]}))
    assert out["prediction"][1] - out["prediction"][0] == pytest.approx(15, rel=0.5)
    assert np.isfinite(out.select_dtypes("float")).all(axis=None)


def test_a_common_value_leaves_the_bins_to_the_others():
    values = np.concatenate([np.zeros(9500), np.arange(1.0, 501)])
    assert len(fit_spread(values, 48).edges) > 40


@pytest.mark.parametrize("columns", [["town"], ["open"], ["town", "open"]])
def test_a_table_needs_no_number(columns):
    run = train(*table_settings(shops(400)[[*columns, "y"]]), *SMALL, "trainer.max_steps=2", "method=bgd")
    assert load(run).predict(shops(3))["prediction"].between(8, 13).all()


def test_steps_grow_more_slowly_than_rows_and_asked_epochs_get_smaller_batches():
    def plan(rows, *extra):
        np.savez("a.npz", x_train=np.random.default_rng(0).normal(size=(rows, 2)), y_train=np.arange(rows) / 7)
        config = configure("dataset=arrays", "dataset.path=a.npz", "dataset.val_fraction=0.1", *extra)
        return settled(config, config.load_data()).trainer

    assert plan(20_000).epochs > plan(200_000).epochs > 5
    assert plan(2000, "trainer.epochs=3").batch_size == 32 < plan(2000).batch_size


def test_images_are_refused(capsys):
    assert "needs a table" in refused(capsys, "train", "dataset=digits", "model=tabular")
