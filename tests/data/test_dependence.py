"""Groups, time and repeats stay on one side of every split."""

from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import configure, refused, table_settings
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from bnnrun.data.dependence import find_repeats
from bnnrun.data.division import Division
from bnnrun.data.sources import base
from bnnrun.data.splits import Split
from bnnrun.training.plan import settled


def rows(count=300, seed=0, **columns):
    random = np.random.default_rng(seed)
    return pd.DataFrame({"x": random.normal(size=count), **columns, "y": random.normal(size=count)})


def days(count, per_day=1):
    return (pd.Timestamp("2021-01-01") + pd.to_timedelta(np.arange(count) // per_day, "D")).date


def load(frame, *extra):
    return configure(*table_settings(frame), *extra).load_data()


def sides(data):
    return [*data.folds, (data.train, data.test)]


def is_kept_apart(data, values):
    values = np.asarray(values)
    return all(not set(values[first.rows]) & set(values[second.rows]) for first, second in sides(data))


@given(st.lists(st.integers(2, 40), min_size=4, max_size=30), st.integers(0, 1000), st.booleans(), st.booleans())
def test_every_row_is_held_out_once_and_no_group_is_cut(sizes, seed, classes, dated):
    unit = torch.repeat_interleave(torch.tensor(sizes))
    random = np.random.default_rng(seed)
    y = torch.from_numpy(random.integers(0, 3, (len(unit), 1)) if classes else random.normal(size=(len(unit), 1)))
    time = torch.from_numpy(random.normal(size=len(unit))) if dated else None
    everything = Split(unit, torch.arange(len(unit)), y, unit=unit, grouped=True, time=time)
    splits = Division(0.1, None, None, 10**6, None, seed).divide({"train": everything})
    assert sorted(torch.cat([part.rows for part in (*splits.held, splits.test)]).tolist()) == list(range(len(unit)))
    assert all(map(len, splits.held))
    for index, (train, held) in enumerate(splits.folds):
        judged = splits.test if splits.test.judge is None else splits.test.select(splits.test.judge == index)
        assert not torch.isin(torch.cat([held.unit, judged.unit]), train.unit).any()


@pytest.mark.parametrize("name", ["id", "patient_id", "subject#", "CustomerNo", "userID", "PATIENTID", "Patient"])
def test_an_identifier_that_repeats_is_a_group_and_no_input(name):
    patients = np.random.default_rng(1).integers(100, 130, 300)
    data = load(rows(**{name: patients}))
    assert is_kept_apart(data, patients) and len(data.folds) == 5
    assert [column.name for column in data.schema.inputs.columns] == ["x"]
    assert any(name in note and "dataset.group=none" in note for note in data.notes)


@pytest.mark.parametrize("name", ["paid", "humid", "Reynolds number", "zip code", "rooms", "no of rooms", "NO"])
def test_other_whole_numbers_stay_inputs(name):
    data = load(rows(**{name: np.random.default_rng(1).integers(100, 130, 300)}))
    assert data.train.unit is None and len(data.schema.inputs.columns) == 2


def test_groups_can_be_named_dropped_and_overruled():
    patient, farm = np.arange(300) % 30, [f"farm {index % 7}" for index in range(300)]
    frame = rows(patient_id=patient, farm=farm)
    assert is_kept_apart(load(frame, "dataset.group=FARM"), farm)
    assert is_kept_apart(load(frame, "dataset.drop=patient_id"), patient)
    assert is_kept_apart(load(frame, "dataset.val_fraction=0.2"), patient)
    for overruling in ("dataset.group=none", "dataset.categorical=patient_id"):
        assert not is_kept_apart(load(frame, overruling), patient)


def test_of_several_identifiers_the_nested_join_and_the_crossed_stays_an_input():
    order = np.arange(600) // 3
    frame = rows(600, order_id=order, product_id=np.arange(600) % 11, customer_id=order % 40)
    data = load(frame)
    assert is_kept_apart(data, frame["customer_id"])
    assert [column.name for column in data.schema.inputs.columns] == ["x", "product_id"]


def test_seeds_of_a_grouped_table_get_the_same_settings():
    settings = table_settings(rows(900, patient_id=np.random.default_rng(1).geometric(0.1, 900)))
    configs = [configure(*settings, f"dataset.seed={seed}") for seed in range(4)]
    assert len({settled(config, config.load_data()).trainer for config in configs}) == 1


@pytest.mark.parametrize("extra", [[], ["dataset.val_fraction=0.2"], ["dataset.drop=sold"]])
def test_the_latest_rows_are_tested_on_and_folds_are_stretches(extra):
    frame = rows(born=days(300)[::-1] + pd.Timedelta(days=900), joined=days(300, 9)[::-1], sold=days(300, 7))
    frame = frame.sample(frac=1, random_state=0)
    data, sold = load(frame, *extra), frame["sold"].to_numpy()
    in_order = [*data.held, data.test] if len(data.folds) > 1 else [data.train, *data.held, data.test]
    assert all(sold[first.rows].max() < sold[second.rows].min() for first, second in pairwise(in_order))
    assert any("Time: sold" in note and "dataset.time=none" in note for note in data.notes)


def test_time_can_be_a_number_or_be_switched_off():
    frame = rows(year=np.arange(300) % 10 + 2000, sold=days(300))
    assert frame["year"][load(frame, "dataset.time=year").test.rows.numpy()].min() == 2008
    assert load(frame, "dataset.time=none").test.rows.min() < 100


@pytest.mark.parametrize("extra", [[], ["dataset.val_fraction=0.2"]])
def test_where_groups_span_all_dates_a_test_row_is_later_and_of_a_group_new_to_its_copy(extra):
    data = load(rows(600, store_id=np.arange(600) % 20, day=days(600, 20)), *extra)
    assert data.test.time.min() > data.train.time.max() and len(data.test) == (24 if extra else 120)
    for index, (train, held) in enumerate(data.folds):
        assert not torch.isin(torch.cat([held.unit, data.test.unit[data.test.judge == index]]), train.unit).any()
    assert extra or (held.time > train.time.max()).float().mean() > 0.15


def test_groups_that_follow_each_other_in_time_stay_whole():
    frame = rows(patient_id=np.arange(300) // 7 + 50, seen=days(300))
    data = load(frame)
    assert is_kept_apart(data, frame["patient_id"]) and data.test.time.min() > data.train.time.max()


def test_a_patient_comes_before_a_counter_or_a_session():
    patient = np.arange(300) // 20
    frame = rows(
        trial_no=np.arange(300) % 20, item_id=np.arange(300) % 30, session_id=np.arange(300) // 5, ptid=patient
    )
    data = load(frame)
    assert is_kept_apart(data, patient) and "Not taken as a group, though it repeats too: item_id" in data.notes
    assert [column.name for column in data.schema.inputs.columns] == ["x", "trial_no", "item_id"]


def test_answers_that_coincide_do_not_chain_the_patients_together():
    random = np.random.default_rng(0)
    answers = (random.normal(3, 1, (1600, 1)) + random.normal(0, 0.4, (1600, 10))).round().clip(1, 5).astype(int)
    frame = pd.DataFrame(answers).add_prefix("q").assign(patient_id=np.arange(1600) // 8, y=answers[:, 0] > 3)
    assert len(load(frame).train.unit.unique()) == 160


@pytest.mark.parametrize(
    ("columns", "time"),
    [
        ({"date": np.arange(300) % 28 + 1}, "none"),
        ({"date": np.arange(300) % 12 * 10**6 + 1_012_020 + np.arange(300) % 3}, "none"),
        ({"date": np.arange(300) % 28 + 20210101}, "date"),
        ({"month": [f"{2020 + index % 2}-{index % 12 + 1:02}" for index in range(300)]}, "month"),
        ({"season": [f"20{index % 9 + 10}-{index % 9 + 11}" for index in range(300)]}, "none"),
        ({"sale_date": days(300), "expiry_date": days(300) + pd.Timedelta(days=400)}, "sale_date"),
        ({"loaded": days(300)[np.arange(300).clip(max=8)]}, "none"),
    ],
)
def test_what_is_taken_for_the_time(columns, time):
    assert load(rows(**columns)).settled["time"] == time


def test_an_oversampled_class_stays_with_its_originals():
    frame = rows(108, a=np.arange(108) * 0.7, b=np.arange(108) * 0.3).assign(y=["common"] * 100 + ["rare"] * 8)
    frame = pd.concat([frame[:100], *[frame[100:]] * 12])
    assert is_kept_apart(load(frame), frame["x"])


def test_copies_stay_together_though_their_row_numbers_differ():
    frame = pd.concat([rows(60).assign(original=np.arange(60))] * 4).sample(frac=1, random_state=0)
    original = frame.pop("original")
    frame["key"] = ["", "", *(f"k{index}" for index in range(238))]
    assert is_kept_apart(load(frame), original)
    assert not is_kept_apart(load(frame, "dataset.repeats=none"), original)
    np.savez("a.npz", x_train=frame[["x"]], y_train=frame["y"])
    assert is_kept_apart(configure("dataset=arrays", "dataset.path=a.npz").load_data(), original)


def test_copies_of_an_image_stay_together():
    pixels = np.random.default_rng(0).integers(0, 256, (20, 8, 8), np.uint8)
    for index in range(60):
        Path(f"photos/{index % 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels[index % 20]).save(f"photos/{index % 2}/{index}.png")
    data = configure("dataset=images", "dataset.path=photos").load_data()
    assert is_kept_apart(data, [image.tobytes() for image in data.train.source.numpy()])


def test_rows_that_coincide_by_chance_or_are_a_common_case_are_no_copies():
    random = np.random.default_rng(0)
    assert find_repeats(random.integers(0, 3, (4, 2000))) is None
    assert find_repeats(random.normal(size=(3, 500)) * (np.arange(500) > 150)) is None


def test_folds_give_way_to_one_split_for_large_data_and_on_request(monkeypatch):
    frame = rows()
    rows(40, seed=1).to_csv("val.csv", index=False)
    given = load(frame, "dataset.val_path=val.csv")
    assert [len(split) for split in given.every_split] == [240, 40, 60]
    assert given.held[0].y[:, 0].tolist() == pytest.approx(rows(40, seed=1)["y"].tolist())
    assert [len(load(frame, key).folds) for key in ("trainer.folds=3", "trainer.folds=1", "seed=1")] == [3, 1, 5]
    monkeypatch.setattr(base.Examples.__init__, "__defaults__", (*base.Examples.__init__.__defaults__[:-1], 200))
    assert [len(split) for split in load(frame).every_split] == [216, 24, 60]
    assert len(load(frame, "dataset.test_fraction=0").train) == 300


def test_a_test_file_that_shares_groups_or_lies_in_the_past_is_pointed_out():
    frame = rows(patient_id=np.arange(300) % 30, seen=days(300))
    frame[:10].to_csv("test.csv", index=False)
    notes = "\n".join(load(frame, "dataset.test_path=test.csv").warnings)
    assert "test.csv shares 10 values of patient_id" in notes and "test.csv is not later" in notes
    assert "10 of the 10 test examples repeat a training one" in notes


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("dataset.group=patent", "Did you mean patient?"),
        ("dataset.group=y", "cannot also be"),
        ("dataset.group=site", "dataset.group=none"),
        ("dataset.time=site", "dates or numbers"),
        ("dataset.val_fraction=0.3 trainer.folds=3", "Keep one"),
        ("dataset.val_path=table.csv trainer.folds=3", "unused"),
        ("dataset.test_fraction=0 dataset.val_fraction=0", "nothing can be measured"),
    ],
)
def test_what_cannot_be_split_is_refused_with_the_cause(settings, cause, capsys):
    frame = rows(patient=np.arange(300) % 30, site="north")
    assert cause in refused(capsys, "train", *table_settings(frame), *settings.split())
