import pickle
import random
from pathlib import Path
from unittest.mock import patch

import hydra
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import bnnrun, houses, refused, table_settings, train
from sklearn.base import clone
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from bnnrun import BNNClassifier, BNNRegressor, UsageError, load

SMALL = {"folds": 2, "epochs": 8, "settings": {"model.hidden": 16, "model.layers": 1, "trainer.checks": 1}}


@parametrize_with_checks([BNNRegressor(**SMALL), BNNClassifier(**SMALL)])
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


def test_a_regressor_agrees_with_the_command_line_and_saves_a_run_without_its_rows(capsys):
    frame, new = houses(150), houses(30, seed=1)
    run = train(*table_settings(frame, "price"), "dataset.test_fraction=0", "trainer.epochs=4")
    estimator = BNNRegressor(epochs=4).fit(frame.drop(columns="price"), frame["price"])
    expected = load(run).predict(new, level=0.8)
    assert np.allclose(estimator.predict(new[new.columns[::-1]]), expected["prediction"], rtol=1e-6)
    assert np.allclose(estimator.predict_interval(new, 0.8), expected[["lower80", "upper80"]], rtol=1e-6)

    pickled = pickle.dumps(estimator)
    assert frame["price"].to_numpy()[:1].tobytes() not in pickled and b"DataFrame" not in pickled
    assert (pickle.loads(pickled).predict(new) == estimator.predict(new)).all()
    assert sorted(path.name for path in Path().iterdir()) == ["experiments", "table.csv"]
    saved = estimator.save("saved")
    pd.testing.assert_frame_equal(load(saved).predict(new), estimator.predict_frame(new))
    new.to_csv("new.csv", index=False)
    assert bnnrun("test", saved, "--data", "new.csv") == bnnrun("report", saved) == 0
    assert "were not kept" in refused(capsys, "test", saved)
    assert "trained on these rows" in refused(capsys, "test", saved, "--data", "table.csv")
    with pytest.raises(UsageError, match="holds a run already"):
        estimator.save("saved")


def test_a_classifier_agrees_with_the_command_line_on_arrays():
    x = np.random.default_rng(0).normal(size=(120, 3))
    y = np.array(["b10", "b9", "a"])[x.argmax(1)]
    np.savez("rows.npz", x_train=x, y_train=y)
    run = train("dataset=arrays", "dataset.path=rows.npz", "dataset.test_fraction=0", "trainer.epochs=3", "method=bgd")
    estimator, expected = BNNClassifier("bgd", epochs=3).fit(x, y), load(run).predict(x)
    assert estimator.classes_.tolist() == ["a", "b10", "b9"]
    assert np.allclose(estimator.predict_proba(x), expected[["p_a", "p_b10", "p_b9"]])
    sets = [set(estimator.classes_[own]) for own in estimator.predict_set(x)]
    assert sets == [set(own.split("|")) - {""} for own in expected["set95"]]


def test_in_a_pipeline_and_cross_validation_and_with_several_targets():
    x = np.random.default_rng(0).normal(size=(200, 3))
    pipeline = make_pipeline(StandardScaler(), BNNRegressor(folds=2, epochs=50))
    assert cross_val_score(pipeline, x, 3 * x[:, 0], cv=2).min() > 0.8
    both = clone(pipeline[-1]).fit(x, x[:, :2] * [1, 100])
    (lower, upper), middle = np.moveaxis(both.predict_interval(x), 2, 0), both.predict(x)
    assert (
        middle.shape == (200, 2)
        and ((lower < middle) & (middle < upper)).all()
        and both.score(x, x[:, :2] * [1, 100]) > 0.8
    )


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame])
def test_groups_are_held_out_whole_so_the_figures_are_of_new_groups(form):
    random, groups = np.random.default_rng(0), np.arange(400) // 20
    x, y = random.normal(size=(20, 6))[groups] + 0.01 * random.normal(size=(400, 6)), random.normal(size=20)[groups]
    estimator = BNNRegressor(folds=2, epochs=10)
    assert estimator.fit(form(x), y).result_["test"]["r2"] > 0.8
    assert estimator.fit(form(x), y, groups=groups).result_["test"]["r2"] < 0.3 and estimator.result_["groups"] == 20


def test_partial_fit_takes_in_a_class_and_keeps_the_others():
    random = np.random.default_rng(0)

    def rows(*kinds):
        y = random.choice(kinds, 200)
        return 4 * np.eye(3)[y] + random.normal(size=(200, 3)), y

    estimator = BNNClassifier(folds=2, epochs=15).partial_fit(*rows(1, 2), classes=[0, 1, 2])
    assert (estimator.predict_proba(rows(0)[0])[:, 0] == 0).all()
    with pytest.raises(UsageError, match="would swallow"):
        estimator.partial_fit(*rows(0))
    assert estimator.partial_fit(*rows(0, 1, 2)).score(*rows(0, 1, 2)) > 0.9


def test_the_process_is_left_as_it_was():
    def state():
        return (
            torch.get_rng_state().tolist(),
            np.random.get_state()[1:3][0].tolist(),
            random.getstate(),
            torch.get_num_threads(),
        )

    frame, threads = houses(60), torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        before = state()
        with patch("ctypes.CDLL") as library, hydra.initialize_config_module("bnnrun_conf", version_base="1.3"):
            BNNRegressor(**SMALL, random_state=None).fit(frame.drop(columns="price"), frame["price"]).predict(frame)
            assert hydra.compose("config").seed == 0
        assert state() == before and not library.return_value.mallopt.called
    finally:
        torch.set_num_threads(threads)


def test_binned_and_half_precision_columns_and_targets_in_another_order():
    frame = houses(80)
    x, y = frame.assign(area=pd.cut(frame["area"], 4), age=frame["age"].astype("float16")), frame[["area", "price"]]
    estimator = BNNRegressor(**SMALL).fit(x.drop(columns="price").rename(columns={"area": "size"}), y)
    x = x.rename(columns={"area": "size"})
    assert np.abs(estimator.partial_fit(x, y[["price", "area"]]).predict_interval(x)[:, 0]).max() < 1000


def test_a_wrong_setting_is_named():
    with pytest.raises(UsageError, match="Did you mean hidden"):
        BNNRegressor(settings={"model.hiden": 3}).fit(np.eye(9), np.arange(9))
