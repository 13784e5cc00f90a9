import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import bnnrun, refused, table_settings, train
from sklearn import metrics

from bnnrun import load

QUICK = ("trainer.folds=2", "trainer.budget=150", "dataset.time=none")
ODD_NAME = "=<b>noise</b>"


def rows(count=1500, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(count, 3)), columns=[ODD_NAME, "weak", "strong"])
    frame["day"] = pd.Timestamp("2020") + pd.to_timedelta(random.integers(0, 900, count), "D")
    frame["kind"] = random.choice(["Plain", "Rich"], count)
    return frame.assign(
        y=3 * frame["strong"] + frame["weak"] + 4 * (frame["kind"] == "Rich") + random.normal(size=count)
    )


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    home = tmp_path_factory.mktemp("explained")
    return train(*table_settings(rows(), "y", home / "rows.csv"), *QUICK, out=home)


@pytest.mark.renders
def test_importance_and_effects_are_those_of_the_formula(shared, capsys):
    run = shutil.copytree(shared, "run")
    assert bnnrun("explain", run) == 0
    table = pd.read_csv("run/explain/importance.csv", index_col="column")
    # Shuffling adds twice a term's variance, and the target's is 9 + 4 + 1 + 1.
    expected = {"strong": 18 / 15, "kind": 8 / 15, "weak": 2 / 15}
    assert list(table) == ["importance", "std"] and table["importance"][:3].to_dict() == pytest.approx(
        expected, rel=0.2
    )
    assert list(table.index[:3]) == list(expected) and (table["importance"][:3] > 5 * table["std"][:3]).all()
    assert set(table.index[3:]) == {"day", f"'{ODD_NAME}"} and table["importance"][3:].abs().max() < 0.005

    effects = pd.read_csv("run/explain/effects.csv").set_index("column")
    slope = np.polyfit(effects.loc["strong", "value"].astype(float), effects.loc["strong", "prediction"], 1)[0]
    kinds = effects.loc["kind"].set_index("value")["prediction"]
    assert slope == pytest.approx(3, rel=0.1) and kinds["Rich"] - kinds["Plain"] == pytest.approx(4, rel=0.1)
    assert pd.to_datetime(effects.loc["day", "value"]).between("2020", "2023").all()
    assert "one of two classes" in refused(capsys, "predict", run, "x.csv", "--threshold", "0.2")


def test_a_category_that_is_not_covered_is_named(shared, capsys):
    run, new = shutil.copytree(shared, "run"), rows(600, 1)
    new.assign(y=new["y"] + 3 * (new["kind"] == "Rich")).to_csv("new.csv", index=False)
    assert bnnrun("explain", run, "--data", "new.csv") == 0
    found, predicted = pd.read_csv("run/explain/coverage.csv").query("by == 'kind'"), load(run).predict(new)
    covered = (
        pd.read_csv("new.csv")["y"].between(predicted["lower95"], predicted["upper95"]).groupby(new["kind"]).mean()
    )
    assert found.set_index("value")["coverage95"].to_dict() == pytest.approx(covered.to_dict())
    assert found.query("short")["value"].tolist() == ["Rich"] and "Where kind is Rich" in capsys.readouterr().out


@pytest.mark.renders
def test_one_runs_page_tells_its_story_in_the_users_own_text(shared):
    before = set(shared.rglob("*"))
    assert bnnrun("report", shared, "-o", "page") == 0
    page = Path("page/report.html").read_text(encoding="utf-8")
    assert "<h1>Predicting y</h1>" in page and "It leans on strong, kind, weak, in that order" in page
    assert "&lt;b&gt;noise" in page and "<b>noise" not in page and "as promised" in page
    assert set(shared.rglob("*")) == before and Path("page/summary.csv").exists()


@pytest.mark.renders
def test_the_thresholds_table_is_what_predict_then_does():
    def labelled(seed):
        return rows(500, seed).assign(y=lambda own: np.where(own["y"] > 0, "yes", "no"))

    run, new = train(*table_settings(labelled(0)), *QUICK), labelled(1)
    new.to_csv("new.csv", index=False)
    assert bnnrun("explain", run, "--data", "new.csv") == bnnrun("report", run) == 0
    assert bnnrun("predict", run, "new.csv", "--threshold", "0.9", "-o", "out.csv") == 0
    found, truth = pd.read_csv("out.csv"), new["y"] == "yes"
    flagged, row = (
        found["prediction"] == "yes",
        pd.read_csv(run / "explain/thresholds.csv").set_index("threshold").loc[0.9],
    )
    assert (flagged == (found["p_yes"] >= 0.9)).all() and (
        found["confidence"] == found["p_yes"].where(flagged, found["p_no"])
    ).all()
    for name in ("recall", "precision", "accuracy", "f1"):
        assert row[name] == pytest.approx(getattr(metrics, f"{name}_score")(truth, flagged))
    assert (load(run).predict(new, threshold=0.9)["prediction"] == found["prediction"]).all()

    plain, risks = load(run).predict(new), pd.read_csv(run / "explain/risk_coverage.csv").set_index("referred")["error"]
    kept = plain.nlargest(400, "confidence").index
    assert risks[0.2] == pytest.approx((plain["prediction"] != new["y"])[kept].mean()) and risks[0.2] < risks[0]


def test_images_get_coverage_and_referrals(digits_run):
    run = Path(shutil.copytree(digits_run, "run"))
    assert bnnrun("explain", run) == bnnrun("report", run) == 0
    assert {path.name for path in (run / "explain").glob("*.csv")} == {"coverage.csv", "risk_coverage.csv"}
