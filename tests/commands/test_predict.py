import csv
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import bnnrun, houses, refused, train

from bnnrun import load
from bnnrun.data.tables import delimited, layout

PREDICTION_COLUMNS = ["prediction", "lower95", "upper95", "aleatoric_std", "epistemic_std"]
SETTINGS = ["method=ibnn", "dataset=table", "trainer.epochs=15", "trainer.draws=8"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Tested, then moved, and its training file is gone."""
    home = tmp_path_factory.mktemp("houses")
    houses(600).to_csv(home / "houses.csv", index=False)
    folder = train(*SETTINGS, f"dataset.path={home}/houses.csv", "dataset.target=price", out=home)
    assert bnnrun("test", folder) == 0
    (home / "houses.csv").unlink()
    return Path(shutil.move(folder, home / "moved"))


def predict(run, frame, *options):
    frame.to_csv("new.csv", index=False)
    assert bnnrun("predict", run, "new.csv", "-o", "out.csv", *options) == 0
    return pd.read_csv("out.csv")


def test_predict_agrees_with_test_in_the_users_units(run, monkeypatch):
    rows = houses(600).iloc[np.load(run / "table/rows.npy")]
    monkeypatch.setattr(layout, "CELLS_PER_BLOCK", 170)
    monkeypatch.setattr(delimited, "BYTES_PER_GRID", 700)
    out = predict(run, rows.iloc[:, ::-1].rename(columns=str.upper))
    assert list(out) == [*map(str.upper, rows.columns[::-1]), *PREDICTION_COLUMNS, "unfamiliar", "unfamiliar_reason"]
    np.testing.assert_allclose(out[list(PREDICTION_COLUMNS)], np.load(run / "table/predictions.npy"), rtol=1e-4)
    assert out["PRICE"].between(out["lower95"], out["upper95"]).mean() > 0.85
    np.testing.assert_allclose(load(run).predict(rows)["prediction"][rows.index], out["prediction"], rtol=1e-5)


def test_far_rows_and_unseen_categories_are_flagged(run):
    ordinary = houses(300, seed=1)
    assert predict(run, ordinary)["unfamiliar"].mean() < 0.1
    far = predict(run, ordinary.assign(area=ordinary["area"] + 10 * ordinary["area"].std()))
    assert far["unfamiliar"].all() and set(far["unfamiliar_reason"]) == {"far outside the training range of area"}
    unseen = predict(run, ordinary.assign(district="Atlantis"))
    assert unseen["unfamiliar"].all() and np.isfinite(unseen["prediction"]).all()
    assert set(unseen["unfamiliar_reason"]) == {"a category that training never saw in district"}


def test_levels_name_their_columns_and_nest(run, capsys):
    out = predict(run, houses(20), "--level", 0.5, 0.975, "--level", 0.8)
    bounds = out[["lower97.5", "lower80", "lower50", "upper50", "upper80", "upper97.5"]]
    assert "lower95" not in out and (bounds.diff(axis=1).iloc[:, 1:] > 0).all(axis=None)
    assert load(run).predict(houses(20), level=0.8)["upper80"].tolist() == pytest.approx(out["upper80"].tolist())
    assert "Too few rows" not in capsys.readouterr().err
    predict(run, houses(20), "--level", 0.9999)
    assert "Too few rows to promise 99.99%" in capsys.readouterr().err
    assert "such as 0.9" in refused(capsys, "predict", run, "new.csv", "--level", 90)


def test_copied_text_cannot_become_a_formula(run):
    notes = ["=1+1", "@SUM(A1)", "-2+3", "+cmd", "-1", "-1.5e3", "plain, with a comma"]
    predict(run, houses(7).assign(**{"=note": notes, "prediction": "mine"}))
    with Path("out.csv").open(newline="") as file:
        written = list(csv.DictReader(file))
    assert [row["'=note"] for row in written] == [f"'{note}" for note in notes[:4]] + notes[4:]
    assert written[0]["input_prediction"] == "mine"


def test_wrong_input_is_refused_and_nothing_is_lost(run, capsys):
    predict(run, houses(5))
    before = Path("out.csv").read_bytes(), Path("new.csv").read_bytes()
    Path("link.csv").symlink_to("new.csv")
    assert "would overwrite" in refused(capsys, "predict", run, "new.csv", "-o", "link.csv")
    houses(5).drop(columns="age").to_csv("short.csv")
    assert "'age'" in refused(capsys, "predict", run, "short.csv", "-o", "out.csv")
    houses(5).assign(sold="01/02/2020").to_csv("dates.csv")
    assert "--date-order=dmy" in refused(capsys, "predict", run, "dates.csv", "-o", "out.csv")
    assert "no file" in refused(capsys, "predict", run, "absent.csv")
    assert (Path("out.csv").read_bytes(), Path("new.csv").read_bytes()) == before
    assert bnnrun("predict", run, "dates.csv", "--date-order=dmy") == 0


def test_classes_keep_their_names_and_changed_data_is_refused(capsys):
    houses().to_csv("houses.csv", index=False)
    folder = train(*SETTINGS, "dataset.path=houses.csv", "dataset.target=district")
    out = predict(folder, houses(20))
    shares = ["p_Île Verte", "p_Nord", "p_Süd"]
    others = {"prediction", "confidence", "set95", "entropy", "epistemic", "unfamiliar", "unfamiliar_reason"}
    assert set(out.columns[6:]) == {*shares, *others}
    assert ("p_" + out["prediction"]).tolist() == out[shares].idxmax(axis=1).tolist()
    assert out[shares].sum(axis=1).tolist() == pytest.approx([1] * 20)
    houses()[1:].to_csv("houses.csv", index=False)
    assert "data has changed" in refused(capsys, "test", folder)
