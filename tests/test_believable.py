"""End to end: what a run claims must hold on rows that it never saw.

The networks are narrow and their training is capped, for speed. How rows are split and calibrated is the default.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import bnnrun, result_of, table_settings, train

from bnnrun import load

QUICK = ["model.hidden=32", "trainer.max_steps=150", "trainer.draws=20"]


def signal(count, seed, width=4):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(count, width))).add_prefix("x")
    return frame.assign(y=frame["x0"] + np.sin(2 * frame["x1"]) + 0.5 * random.normal(size=count))


def run_on(frame, *extra, name="run"):
    return train(*table_settings(frame), *QUICK, *extra, name=name)


def coverage(run, fresh, level=0.95):
    out, name = load(run).predict(fresh, level=level), round(100 * level)
    return fresh["y"].between(out[f"lower{name}"], out[f"upper{name}"]).mean()


def rmse(run, fresh):
    return np.sqrt(np.mean((load(run).predict(fresh)["prediction"] - fresh["y"]) ** 2))


@pytest.mark.parametrize("method", ["ibnn", "bgd"])
def test_fifty_rows_give_intervals_that_hold(method):
    runs = [run_on(signal(50, seed), f"method={method}", name=f"run{seed}") for seed in range(2)]
    assert min(coverage(run, signal(2000, 9)) for run in runs) > 0.9
    assert np.mean([coverage(run, signal(2000, 9), 0.5) for run in runs]) < 0.75


def test_each_level_is_met_and_not_overshot():
    run, fresh = run_on(signal(1500, 0)), signal(4000, 1)
    assert result_of(run)["warnings"] == []
    for level in (0.5, 0.8, 0.9):
        assert coverage(run, fresh, level) == pytest.approx(level, abs=0.03)


def test_too_few_rows_for_a_level_is_said(capsys):
    run = run_on(signal(20, 0), "trainer.max_steps=30")
    assert "Too few rows to promise 95%: that takes 19" in capsys.readouterr().out
    assert bnnrun("predict", run, "table.csv", "--level", 0.9) == 0
    assert "Too few rows" not in capsys.readouterr().err
    assert bnnrun("predict", run, "table.csv") == 0
    assert "Too few rows to promise 95%" in capsys.readouterr().err


def patients(count, seed):
    """Each is known by a trait that never changes, and has an offset that no input explains."""
    random, patient = np.random.default_rng(seed), np.arange(count * 12) // 12
    traits, offsets = random.normal(size=(count, 6))[patient], 2 * random.normal(size=count)[patient]
    frame = signal(len(patient), seed, width=2).join(pd.DataFrame(traits).add_prefix("trait"))
    return frame.assign(patient_id=patient + 1000 * seed, y=frame["y"] + offsets)


def test_new_patients_are_covered_and_their_error_is_as_reported():
    frame, fresh, longer = patients(60, 0), patients(150, 1), ["trainer.max_steps=300", "method.lr=0.01"]
    run = run_on(frame, *longer)
    assert coverage(run, fresh) > 0.9 and rmse(run, fresh) < 1.5 * result_of(run)["test"]["rmse"]
    assert load(run).predict(fresh)["unfamiliar"].mean() < 0.12
    at_random = run_on(frame, *longer, "dataset.group=none", "dataset.drop=patient_id", name="random")
    assert coverage(at_random, fresh) < 0.85


def test_the_months_to_come_are_covered_and_are_not_unfamiliar(capsys):
    frame, day = signal(1200, 0), pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(1200), "D")
    frame = frame.assign(day=day.date, year=day.year, y=frame["y"] + 4 * (np.arange(1200) / 1000) ** 2)
    run, future = run_on(frame[:1000]), frame[1000:]
    assert coverage(run, future) > 0.9
    assert "The target drifts" in capsys.readouterr().out
    assert load(run).predict(future)["unfamiliar"].mean() < 0.12
    assert load(run).predict(future.assign(day="1990-01-01"))["unfamiliar"].all()
    assert load(run).predict(future.assign(year=2040))["unfamiliar_reason"].str.endswith("year").all()


def test_shops_that_share_a_drift_report_the_error_of_a_forecast():
    frame, week = signal(1300, 0), np.arange(1300) // 20
    day = pd.Timestamp("2020-01-01") + pd.to_timedelta(7 * week, "D")
    frame = frame.assign(shop_id=np.arange(1300) % 20, day=day.date, y=frame["y"] + 3 * (week >= 45))
    run, future = run_on(frame[:1000]), frame[1000:]
    assert rmse(run, future) < 1.5 * result_of(run)["test"]["rmse"]
    assert bnnrun("test") == bnnrun("ood", "--limit", 20) == 0
    assert result_of(run / "table")["test"] == result_of(run)["test"]


def test_one_test_group_gives_no_standard_error_and_says_so():
    result = result_of(run_on(signal(300, 0).assign(site_id=np.arange(300) % 6)))
    assert result["standard_error"]["rmse"] is None and "rest on one group" in result["warnings"][0]


def test_copies_do_not_make_random_labels_look_learned(capsys):
    frame = signal(100, 0, width=10).assign(y=np.random.default_rng(1).choice(["a", "b"], 100))
    result = result_of(run_on(pd.concat([frame] * 5)))
    assert result["test"]["accuracy"] < 0.75 and result["standard_error"]["accuracy"] > 0.09
    assert "no better than the baseline" in capsys.readouterr().out


def rare(count, seed):
    frame = signal(count, seed)
    return frame.assign(
        y=np.where(frame["y"] + np.random.default_rng(seed + 50).normal(0, 2, count) > 3.9, "ill", "well")
    )


def test_a_rare_class_is_covered_by_its_sets_and_its_neglect_is_said(capsys):
    run, fresh = run_on(rare(3000, 0)), rare(10_000, 1)
    result, said = result_of(run), capsys.readouterr().out
    assert result["test"]["accuracy"] > 0.92 and result["test"]["balanced_accuracy"] < 0.6
    assert result["baseline"]["accuracy"] == pytest.approx(1 - result["classes"]["ill"]["count"] / 600)
    assert "finds few or none of: ill" in said
    sets = load(run).predict(fresh, level=0.8)["set80"].str.split("|")
    covered = pd.Series([truth in members for truth, members in zip(fresh["y"], sets, strict=True)])
    assert covered.groupby(fresh["y"]).mean().tolist() == pytest.approx([0.8, 0.8], abs=0.08)
    assert {"confusion.png", "ranking.png"} < {path.name for path in (run / "plots").iterdir()}
    assert bnnrun("report") == 0
    assert "finds few or none of: ill" in Path("experiments/report/report.html").read_text()
    summary = pd.read_csv("experiments/report/summary.csv").iloc[0]
    assert summary["accuracy_baseline_mean"] == pytest.approx(result["baseline"]["accuracy"])
    assert summary["auroc_test_se_mean"] == pytest.approx(result["standard_error"]["auroc"])


def test_separate_classes_stop_early_claim_no_more_than_their_rows_show_and_are_in_their_sets():
    def apart(count, seed):
        frame = signal(count, seed)
        return frame.assign(x0=frame["x0"] + 6 * np.sign(frame["x0"]), y=np.where(frame["x0"] > 0, "a", "b"))

    run, fresh = run_on(apart(120, 0), "trainer.max_steps=null", "trainer.folds=2", "method.lr=0.01"), apart(300, 1)
    out = load(run).predict(fresh, level=0.8)
    assert pd.read_csv(run / "history.csv")["epoch"].max() < 300
    assert 0.98 < out["confidence"].max() <= 97 / 98 + 1e-9 and (out["set80"] == fresh["y"]).mean() > 0.97


@pytest.mark.parametrize("classes", [False, True])
def test_a_column_that_gives_the_target_away_is_named_and_no_other(classes, capsys):
    frame = signal(300, 0)
    frame = frame.assign(invoice=np.exp(3 * frame["y"]), y=frame["y"] > 2 if classes else frame["y"])
    assert list(result_of(run_on(frame, "trainer.max_steps=2"))["giveaways"]) == ["invoice"]
    assert "gives the target away" in " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize(("count", "width"), [(100, 150), (600, 5)])
def test_about_one_ordinary_row_in_twenty_is_unfamiliar(count, width):
    model, fresh = load(run_on(signal(count, 0, width), "trainer.max_steps=1")), signal(2000, 1, width)
    out = model.predict(fresh)
    assert 0.005 < out["unfamiliar"].mean() < 0.1
    assert (out["unfamiliar"] == (out["unfamiliar_reason"] != "")).all()
    assert model.predict(fresh.assign(x3=fresh["x3"] + 10))["unfamiliar_reason"].str.endswith(" x3").mean() > 0.99


def test_a_row_that_breaks_a_relation_between_columns_names_one_of_them():
    frame = signal(400, 0)
    frame["twin"] = frame["x2"] + 0.05 * signal(400, 1)["x2"]
    model = load(run_on(frame, "trainer.max_steps=1"))
    out = model.predict(frame[:20].assign(x2=1.0, twin=-1.0))
    assert out["unfamiliar_reason"].str.fullmatch("far from the training rows, most of all in (x2|twin)").all()


def test_a_few_images_do_not_make_all_others_unfamiliar():
    from sklearn.datasets import load_digits

    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    x, y = digits.images[order], digits.target[order]
    np.savez("a.npz", x_train=x[:150], y_train=y[:150])
    model = load(train("dataset=arrays", "dataset.path=a.npz", *QUICK))
    assert model.predict(x[150:])["unfamiliar"].mean() < 0.12
    assert model.predict(16 - x[150:])["unfamiliar"].all()


@pytest.mark.parametrize("zeros", [0, 0.7])
def test_a_skewed_cost_is_never_negative_and_is_missed_on_both_sides(zeros):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": (x := random.normal(size=4000))})
    frame["y"] = np.exp(0.7 * x + 0.8 * random.normal(size=4000)) * (random.random(4000) >= zeros)
    model = load(train(*table_settings(frame[:1000]), "trainer.max_steps=300", "trainer.draws=8"))
    out, truth = model.predict(frame[1000:]), frame["y"][1000:]
    below, above = (truth < out["lower95"]).mean(), (truth > out["upper95"]).mean()
    assert out[["prediction", "lower95"]].min(axis=None) >= 0
    assert 0.01 < above < 0.04 and 0.005 * (zeros == 0) <= below < 0.04
