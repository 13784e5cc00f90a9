import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import bnnrun, houses, refused, result_of, table_settings, train
from PIL import Image

QUICK = ("trainer.folds=2", "trainer.epochs=8")


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    home = tmp_path_factory.mktemp("houses")
    return train(*table_settings(houses(500), "price", home / "houses.csv"), *QUICK, out=home)


@pytest.fixture
def run(shared):
    return shutil.copytree(shared, "run")


def scored(run, data, *options):
    shutil.rmtree(Path(run, "scored"), ignore_errors=True)
    if isinstance(data, pd.DataFrame):
        data.to_csv("new.csv", index=False)
    assert bnnrun("test", run, "--data", "new.csv" if isinstance(data, pd.DataFrame) else data, *options) == 0
    return json.loads(next(Path(run, "scored").glob("*.json")).read_text())


def test_a_runs_own_test_rows_score_as_in_test_and_its_result_stays(run):
    assert bnnrun("test", run) == 0
    own, rows = result_of(Path(run, "table")), np.load(Path(run, "table/rows.npy"))
    found = scored(run, houses(500).iloc[rows])
    for section in ("test", "baseline", "standard_error"):
        assert found[section] == pytest.approx(own[section], rel=1e-5)
    assert found["drift"] == [] and result_of(Path(run, "table")) == own

    whole = scored(run, houses(500).sample(frac=1, random_state=0))
    assert whole["test"] == pytest.approx(own["test"], rel=1e-5) and "400 of the 500 rows" in whole["warnings"][0]


def test_drift_is_said_where_there_is_some_and_not_otherwise(run, capsys):
    assert [scored(run, houses(150, seed))["drift"] for seed in (1, 2, 3)] == [[]] * 3
    assert "No drift beyond chance" in capsys.readouterr().out
    dearer = scored(run, houses(150, 1).assign(price=lambda own: 1.2 * own["price"]))["drift"]
    assert "errors are larger" in dearer[0] and "no longer holds" in dearer[1] and len(dearer) == 2
    moved = scored(run, houses(150, 1).assign(district="Ost"))
    assert moved["unfamiliar"] == 1 and "never saw in district" in moved["drift"][-1]


def test_a_file_as_users_save_it_scores_like_a_clean_one(run):
    new = houses(60, 1)
    new.rename(columns=str.upper).to_csv("odd.csv", sep=";", decimal=",", index=False, encoding="cp1252")
    Path("odd.csv").write_bytes(b"January\r\n\r\n" + Path("odd.csv").read_bytes())
    assert scored(run, "odd.csv", "--encoding", "cp1252")["test"] == scored(run, new)["test"]
    assert scored(run, new.assign(price=new["price"].where(new.index >= 10)))["test"]["n"] == 50


def test_bad_input_is_refused(run, capsys):
    houses(20, 1).drop(columns="price").to_csv("unlabelled.csv", index=False)
    assert "no column 'price'" in refused(capsys, "test", run, "--data", "unlabelled.csv")
    assert "no file" in refused(capsys, "test", run, "--data", "absent.csv")
    assert "--sheet says how to read --data" in refused(capsys, "test", run, "--sheet", "a")


def test_rows_that_coincide_by_chance_are_all_scored():
    def rows(seed):
        x = np.random.default_rng(seed).integers(0, 5, (600, 4))
        return pd.DataFrame(x, columns=list("abcd")).assign(y=np.where(x[:, 0] > 2, "hi", "lo"))

    run = train(*table_settings(rows(0)), "trainer.folds=1", "trainer.epochs=2")
    assert scored(run, rows(1))["test"]["n"] == 600 and scored(run, rows(0))["test"]["n"] < 150


@pytest.mark.parametrize(
    "change",
    [
        lambda own: pd.concat([own, own]),
        lambda own: own.assign(price=own["price"] + 500),
        lambda own: own.assign(area=own["area"].astype("float32").astype(float), price=own["price"].round()),
    ],
    ids=["twice", "corrected", "fewer digits"],
)
def test_trained_rows_are_known_in_another_form(run, change):
    frame = change(houses(500))
    assert scored(run, frame)["test"]["n"] == len(frame) / 5


def test_copies_in_the_training_file_do_not_hide_its_rows(capsys):
    frame = houses(200).drop(columns="sold")
    run = train(*table_settings(pd.concat([frame, frame[:100]]), "price"), "trainer.folds=1", "trainer.epochs=1")
    found = scored(run, pd.concat([frame, frame[:100], houses(1000, 1)]))
    assert found["test"]["n"] == 1000 + result_of(run)["test"]["n"]


def test_images_score_from_folders_and_arrays_alike(digits_run, capsys):
    run, pixels = shutil.copytree(digits_run, "run"), np.random.default_rng(0).integers(0, 256, (12, 8, 8), np.uint8)
    labels = np.arange(12) // 4
    np.savez("new.npz", x=pixels, y=labels)
    for index, (image, label) in enumerate(zip(pixels, labels, strict=True)):
        Path(f"new/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(f"new/{label}/{index:02}.png")
    found = scored(run, "new")
    assert found["test"] == scored(run, "new.npz")["test"] and found["unfamiliar"] == 1
    np.savez("other.npz", x=pixels, y=labels + 20)
    assert "not a class of the training data" in refused(capsys, "test", run, "--data", "other.npz")
