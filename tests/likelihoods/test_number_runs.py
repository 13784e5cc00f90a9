"""Runs on counts, zeros and several targets, through the commands and Python."""

import numpy as np
import pandas as pd
import pytest
from helpers import bnnrun, configure, refused, result_of, table_settings, train

from bnnrun import load
from bnnrun.commands.overrides import read_arguments
from bnnrun.errors import UsageError

QUICK = ["model.hidden=32", "model.layers=2", "trainer.max_steps=60", "trainer.folds=2"]


def claims(count, seed):
    random = np.random.default_rng(seed)
    a, b = random.normal(size=(2, count))
    cost = random.lognormal(6 + 0.7 * a, 0.5) * (random.random(count) < 0.6)
    change = 1e-3 * (b + 0.3 * random.normal(size=count))
    return pd.DataFrame({"a": a, "b": b, "cost": cost, "y": random.poisson(np.exp(1 + 0.5 * b)), "change": change})


@pytest.mark.renders
def test_several_targets_each_get_their_own_likelihood_scale_and_coverage(capsys):
    run, fresh = train(*table_settings(claims(1200, 0), "cost,y,change"), *QUICK), claims(3000, 1)
    model, log = load(run), (run / "train.log").read_text()
    assert all(f"Likelihood of {line}" in log for line in ("cost: zeros", "y: counts", "change: gaussian"))
    assert model.fitted.schema.inputs.feature_names == ["a", "b"]
    out = model.predict(fresh[["a", "b"]], quantiles=[0.025, 0.5, 0.9])
    for name in ("cost", "y", "change"):
        assert 0.93 < fresh[name].between(out[f"{name}_lower95"], out[f"{name}_upper95"]).mean() < 0.99
        assert (fresh[name] <= out[f"{name}_q90"]).mean() == pytest.approx(0.9, abs=0.04)
        assert (fresh[name] < out[f"{name}_q50"]).mean() < 0.55 > 0.45 < (fresh[name] <= out[f"{name}_q50"]).mean()
        assert out[f"{name}_q2.5"].to_numpy() == pytest.approx(out[f"{name}_lower95"])
        assert result_of(run)["test"][f"{name}_r2"] > 0.1
    assert out.filter(regex="^(cost|y)_").min(axis=None) >= 0 and (out["y_upper95"] % 1 == 0).all()

    drawn = model.sample(fresh[:5], 4000)
    assert drawn.shape == (5, 4000, 3) and np.array_equal(drawn, model.sample(fresh[:5], 4000))
    assert (drawn[..., 0] == 0).mean() == pytest.approx(0.4, abs=0.1) and (drawn[..., 1] % 1 == 0).all()
    assert drawn[..., 1].mean(1) == pytest.approx(out["y_prediction"][:5], rel=0.1)

    fresh[:20].to_csv("new.csv", index=False)
    assert bnnrun("predict", run, "new.csv", "-o", "out.csv", "--quantiles", "0.025,0.5", "0.9") == 0
    assert pd.read_csv("out.csv")["cost_q90"].to_numpy() == pytest.approx(out["cost_q90"][:20], rel=1e-3)
    assert bnnrun("test") == bnnrun("ood", "--limit", 9) == bnnrun("prune", "--limit", 9) == bnnrun("report") == 0
    assert result_of(run / "table")["test"] == result_of(run)["test"]
    assert "a quantile is a share" in refused(capsys, "predict", run, "new.csv", "--quantiles", "10,90")


def test_arrays_take_several_targets_and_the_tabular_model():
    frame = claims(300, 0)
    np.savez("a.npz", x_train=frame[["a", "b"]], y_train=frame[["y", "change"]])
    run = train("dataset=arrays", "dataset.path=a.npz", "method=bgd", *QUICK)
    assert result_of(run)["model"] == "tabular" and result_of(run)["test"]["y1_r2"] > 0.6
    assert {"y0_prediction", "y1_upper95"} <= set(load(run).predict(np.zeros((2, 2))))
    np.savez("images.npz", x_train=np.zeros((9, 8, 8)), y_train=np.arange(9))
    assert configure("dataset=arrays", "dataset.path=images.npz").model.name == "mlp"


def test_a_targets_name_may_hold_a_comma():
    frame = claims(50, 0).rename(columns={"cost": "cost, net"})
    for given, names in {"cost, net": ["cost, net"], "['cost, net',Y]": ["cost, net", "y"]}.items():
        assert [part.name for part in configure(*table_settings(frame, given)).load_data().schema.target.parts] == names


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (["dataset.target=y,kind"], "must all be numbers, and 'kind'"),
        (["dataset.target=y,y"], "names a column twice"),
        (["dataset.target=y,cots"], "no column 'cots'"),
        (["dataset.target=y,cost", "likelihood.noise=2"], "cannot serve several"),
        (["dataset.target=change", "likelihood=counts"], "whole numbers from zero up"),
        (["dataset.target=cost", "likelihood=positive"], "values above zero"),
        (["dataset.target=cost", "likelihood=zeros", "likelihood.noise=2"], "does nothing"),
    ],
)
def test_what_cannot_be_predicted_so_is_refused(capsys, settings, cause):
    source = table_settings(claims(60, 0).assign(kind=["p", "q"] * 30))[:2]
    assert cause in refused(capsys, "train", *source, *settings)


random = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("name", "values", "is_number"),
    [
        ("y", random.poisson(0.5, 1000), True),
        ("y", random.poisson(4, 300) * (random.random(300) < 0.7), True),
        ("y", random.poisson(10, 120), True),
        ("NumVisits", random.integers(0, 3, 200), True),
        ("y", random.integers(0, 10, 100), False),
        ("y", random.choice(7, 2000, p=[0.36, 0.48, 0.06, 0.01, 0.02, 0.03, 0.04]) + 1, False),
        ("y", random.choice([10, 20, 30, 40], 500, p=[0.6, 0.3, 0.08, 0.02]), False),
        ("species_count", random.poisson(3, 200), True),
        ("fault", random.choice(4, 1000, p=[0.8, 0.1, 0.06, 0.04]), False),
        ("route_num", random.choice([1, 4, 7, 12], 200), False),
        ("class", random.poisson(1, 1000), False),
        ("count", random.integers(0, 2, 200), False),
    ],
)
def test_counts_are_a_number_and_codes_are_classes(name, values, is_number):
    frame = pd.DataFrame({"x": np.linspace(0, 1, len(values)), name: values})
    assert (configure(*table_settings(frame, name)).load_data().schema.target.classes is None) == is_number


@pytest.mark.parametrize(
    ("shape", "bounds"), [(lambda a: 1 / (1 + np.exp(-4 * a)), (0, 1)), (lambda a: -np.exp(a), (-np.inf, 0))]
)
def test_shares_and_losses_stay_within_their_ends(shape, bounds):
    frame = claims(300, 0)[["a"]].assign(y=lambda own: shape(own["a"] + random.normal(0, 0.5, 300)))
    model, far = load(train(*table_settings(frame), *QUICK, "trainer.max_steps=10")), frame[["a"]] * 3
    values = np.hstack(
        [model.predict(far)[["prediction", "lower95", "upper95"]], model.sample(far, 20, seed=np.int64(1))]
    )
    assert bounds[0] <= values.min() and values.max() <= bounds[1]


def test_a_target_over_many_orders_of_magnitude_is_predicted_at_each():
    frame = claims(800, 0)[["a"]].assign(
        y=lambda own: np.exp(4 * own["a"] + np.random.default_rng(1).normal(0, 0.3, 800))
    )
    model, a = load(train(*table_settings(frame), "trainer.folds=1")), np.array([-1.5, 0, 1])
    assert np.log(model.predict(pd.DataFrame({"a": a}))["prediction"]).to_numpy() == pytest.approx(4 * a, abs=0.4)


def test_a_sweep_keeps_several_targets_together():
    assert read_arguments(["-m", "dataset.target=a,b"]).overrides == ["dataset.target='a,b'"]
    assert read_arguments(["-m", "dataset.target='a','b'"]).overrides == ["dataset.target='a','b'"]


def test_a_test_value_that_training_ruled_out_is_reported():
    frame = claims(200, 0)[["b", "y"]]
    frame.assign(y=frame["y"] - 0.5)[:30].to_csv("test.csv", index=False)
    result = result_of(train(*table_settings(frame), "dataset.test_path=test.csv", *QUICK, "trainer.max_steps=3"))
    assert result["impossible"] == 30 and any("likelihood=skewed" in warning for warning in result["warnings"])


def test_classes_have_samples_and_no_quantiles(digits_run):
    model, image = load(digits_run), np.zeros((1, 8, 8), np.uint8)
    shares = np.bincount(model.sample(image, 5000)[0], minlength=10) / 5000
    assert shares == pytest.approx(model.predict(image).filter(regex="^p_").to_numpy()[0], abs=0.03)
    with pytest.raises(UsageError, match="predicts classes"):
        model.predict(image, quantiles=0.5)
