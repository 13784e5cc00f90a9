import itertools
import shutil
import signal
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import assert_same_run, bnnrun, houses, refused, result_of, table_settings, train

from bnnrun import load
from bnnrun.data.record import TESTED
from bnnrun.runs.folder import RunFolder
from bnnrun.runs.trained import open_run
from bnnrun.training.step import Stepper

QUICK = ("trainer.folds=2", "trainer.budget=100", "model.hidden=32")
STILL = ("trainer.max_steps=1", "method.lr=1e-9")


def update(run, frame, *settings, name="updated"):
    frame.to_csv(f"{name}.csv", index=False)
    assert bnnrun("update", run, f"{name}.csv", f"name={name}", *settings) == 0
    return Path(run).with_name(name)


def targets(run):
    """Those of each copy's training rows, of its held-out rows, and of the test rows."""
    data = open_run(RunFolder(run)).load_data()
    learned, held = ([set(split.y[:, 0].tolist()) for split in own] for own in zip(*data.folds, strict=True))
    return learned, held, set(data.test.y[:, 0].tolist())


def rmse(run, frame):
    return ((load(run).predict(frame)["prediction"] - frame["price"]) ** 2).mean() ** 0.5


@pytest.mark.parametrize("method", ["ibnn", "bgd"])
def test_more_rows_make_it_better_and_the_old_run_is_untouched(method, capsys):
    old = train(*table_settings(houses(40), "price"), *QUICK, f"method={method}", "dataset.time=none")
    before = {path: path.read_bytes() for path in old.rglob("*") if path.is_file()}
    if method == "bgd":
        Path("table.csv").unlink()
    new, fresh = update(old, houses(600, 1)), houses(1000, 2)
    found, compared = load(new).predict(fresh), result_of(new)["update"]
    assert rmse(new, fresh) < 0.8 * rmse(old, fresh) and compared["after"]["rmse"] < compared["before"]["rmse"]
    assert 0.92 < fresh["price"].between(found["lower95"], found["upper95"]).mean() < 0.99
    assert found["unfamiliar"].mean() < 0.1 and "before" in (new / "train.log").read_text()
    assert before == {path: path.read_bytes() for path in old.rglob("*") if path.is_file()}
    assert bnnrun("test", new) == 0 and result_of(new / "table")["test"] == result_of(new)["test"]
    assert not (new / "start.pt").exists()


@pytest.mark.parametrize("keeps_old_file", [True, False])
def test_rows_keep_their_roles_when_the_new_file_holds_the_old_ones_too(keeps_old_file):
    first, second = houses(100), houses(100, 1)
    old = train(*table_settings(first, "price"), *QUICK, *STILL)
    _, old_held, old_test = targets(old)
    if not keeps_old_file:
        Path("table.csv").unlink()
    new = update(old, pd.concat([second, first]).sample(frac=1, random_state=0))
    third = update(new, pd.concat([first, second, houses(50, 2)]), name="third")
    for run, count in ((new, 200), (third, 250)):
        learned, held, test = targets(run)
        assert test & set(first["price"]) == old_test and not test & set.union(*learned)
        assert [own & set(first["price"]) for own in held] == old_held
        assert result_of(run)["train_n"] + result_of(run)["test"]["n"] == count


def test_a_group_stays_on_its_side_even_with_the_old_file_gone():
    def visits(patients, seed):
        frame = houses(4 * len(patients), seed).drop(columns="sold")
        return frame.assign(patient_id=[f"P{own}" for own in patients] * 4)

    old = train(*table_settings(visits(range(50), 0), "price"), *QUICK, *STILL)
    Path("table.csv").unlink()
    record = open_run(RunFolder(update(old, visits(range(20, 80), 1)))).record()
    roles = pd.DataFrame({"group": record.groups[:, 0], "role": record.roles}).groupby("group")["role"]
    assert (roles.nunique() == 1).all() and len(roles) == 80 and 12 <= (roles.first() == TESTED).sum() <= 20


@pytest.mark.parametrize("method", ["ibnn", "vi", "ensemble"])
def test_taking_in_categories_gaps_and_classes_leaves_what_was_learned(method):
    def rows(count, seed, shops=70):
        frame = houses(count, seed).drop(columns="sold").assign(shop=[f"s{row % shops}" for row in range(count)])
        return frame.assign(
            price=np.where(frame["price"] > 330_000, "high", "low"), flat=[f"f{row % 66}" for row in range(count)]
        )

    settings = [*table_settings(rows(400, 0), "price"), *QUICK, f"method={method}", "dataset.group=none"]
    old = train(
        *settings,
        "trainer.epochs=2",
        "likelihood.calibrate=false",
        "method.spread=0.1" if method == "ibnn" else "seed=0",
    )
    added = rows(200, 1, shops=80)
    added.loc[:20, ["district", "area", "price"]] = ["Ost", np.nan, "dear"]
    new = update(old, added, *STILL, *["method.variational_lr_per_component=1e-9"] * (method == "ibnn"))
    assert all(
        news in (new / "train.log").read_text() for news in ("district: Ost", "of shop", "classes: dear", "in: area")
    )

    def log_odds(run):
        model, x = load(run).fitted, next(load(run)._blocks(rows(30, 2))).raw
        with model.evaluating():
            return model.copies[1].noiseless(model.preprocess(x))[:, :2]

    torch.testing.assert_close(log_odds(new), log_odds(old), atol=1e-4, rtol=0)
    assert not load(new).predict(added[:21])["unfamiliar_reason"].str.contains("never saw").any()


def test_without_the_old_rows_a_few_new_ones_teach_what_is_new_and_spoil_nothing():
    old = train(*table_settings(houses(1500).drop(columns="sold"), "price"), *QUICK)
    Path("table.csv").unlink()

    def eastern(count, seed):
        return (
            houses(count, seed)
            .query("district != 'Nord'")
            .assign(district="Ost", price=lambda own: own["price"] + 60_000)
        )

    new, usual = update(old, eastern(120, 1), "trainer.epochs=150"), houses(500, 2)
    assert rmse(new, usual) < 1.1 * rmse(old, usual) and rmse(new, eastern(300, 3)) < 0.5 * rmse(old, eastern(300, 3))
    assert load(new).predict(usual)["unfamiliar"].mean() < 0.1
    assert any("were not found" in warning for warning in result_of(new)["warnings"])


def test_it_resumes_exactly_even_once_the_old_run_is_gone():
    old = train(*table_settings(houses(100), "price"), *QUICK, "method=bgd", "trainer.epochs=4")
    whole = update(old, houses(200, 1).assign(garden="perhaps"))
    take_step, steps = Stepper.__call__, itertools.count()

    def signalling(self, *arguments):
        if next(steps) == 3:
            signal.raise_signal(signal.SIGTERM)
        return take_step(self, *arguments)

    with patch.object(Stepper, "__call__", signalling):
        assert bnnrun("update", old, "updated.csv", "--device", "cpu", "name=stopped") == 130
    shutil.rmtree(old)
    assert bnnrun("resume", "stopped") == 0
    assert_same_run(whole, whole.with_name("stopped"))


def test_bad_input_is_refused_and_no_folder_is_made(capsys):
    old = train(*table_settings(houses(60), "price"), *QUICK, *STILL, "method=vi", "likelihood=positive")
    houses(30, 1).to_csv("new.csv", index=False)
    houses(30, 1).assign(price=-1.0 * np.arange(30)).to_csv("negative.csv", index=False)
    for words, message in {
        ("table.csv",): "nothing to add",
        ("absent.csv",): "no file",
        ("negative.csv",): "values above zero",
        ("new.csv", "name=run", "reset=true"): "stays as it is",
        ("new.csv", "model.hidden=3"): "cannot change",
        ("new.csv", "trainer.epocs=3"): "Did you mean epochs",
        ("new.csv", "epochs"): "KEY=VALUE",
    }.items():
        assert message in refused(capsys, "update", old, *words)
    Path("table.csv").unlink()
    houses(2, 1).to_csv("two.csv", index=False)
    assert "too few" in refused(capsys, "update", old, "two.csv")
    assert [path.name for path in old.parent.iterdir()] == ["run"]


def test_a_run_of_format_1_is_updated():
    old = Path(shutil.copytree(Path(__file__).parents[1] / "fixtures/format-1", "old")).absolute()
    first = pd.read_csv(shutil.copy(old / "houses.csv", "."))
    new = update(old, first.assign(price=first["price"] + 1), "trainer.epochs=2")
    assert result_of(new)["test"]["n"] > result_of(old)["test"]["n"] and bnnrun("explain", new) == 0
