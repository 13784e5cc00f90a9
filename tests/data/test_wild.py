import numpy as np
import pytest
from helpers import configure, houses, result_of, table_settings, train
from hypothesis import given, settings
from hypothesis import strategies as st

from bnnrun import load
from bnnrun.data.wild import wild_cells

SEEDS = st.integers(0, 10_000)
COLUMNS = {
    "normal": lambda random, n: random.normal(50, 10, n),
    "uniform": lambda random, n: random.uniform(-1, 1, n),
    "skewed": lambda random, n: random.lognormal(0, 1, n),
    "mostly zero": lambda random, n: random.exponential(100, n) * (random.random(n) < 0.3),
    "binary": lambda random, n: (random.random(n) < 0.4).astype(float),
}
KINDS = st.sampled_from(list(COLUMNS.values()))


@settings(max_examples=100)
@given(SEEDS, KINDS, st.sampled_from([100, 5000]), st.lists(st.sampled_from([1e4, -1e6, 1e9, 1e300]), max_size=2))
def test_wild_cells_are_found_and_no_others(seed, column, rows, factors):
    values = column(np.random.default_rng(seed), rows)
    values[: len(factors)] = np.array(factors) * np.abs(values).max()
    values[-3:] = np.nan
    assert np.flatnonzero(wild_cells(values)).tolist() == list(range(len(factors)))


def test_long_tails_are_rarely_taken_for_mistakes():
    random = np.random.default_rng(0)
    assert np.mean([wild_cells(random.pareto(1.5, 1000)).any() for _ in range(300)]) < 0.01


@pytest.mark.parametrize(("column", "value"), [("area", 99_999), ("area", 1e300), ("price", 1e9)])
@pytest.mark.parametrize("part", ["train", "test"])
def test_a_wild_cell_is_named_and_moves_no_statistic(column, value, part):
    frame = houses()
    clean = configure(*table_settings(frame, "price")).load_data()
    frame.loc[row := getattr(clean, part).rows[3].item(), column] = value
    data = configure(*table_settings(frame, "price")).load_data()
    assert f"row {row + 2}, column {column!r}" in data.warnings[0]
    assert len(getattr(data, part)) == len(getattr(clean, part)) - 1
    assert data.schema.inputs.std == pytest.approx(clean.schema.inputs.std, rel=0.02 * (part == "train"))
    assert data.schema.target.std == pytest.approx(clean.schema.target.std, rel=0.02 * (part == "train"))


def test_a_later_rise_is_no_mistake():
    frame = houses().sort_values("sold")
    frame["price"] *= np.where(np.arange(200) < 160, 1, 30)
    assert configure(*table_settings(frame, "price")).load_data().warnings == ()


def test_many_far_inputs_are_kept_and_do_not_crowd_the_rest():
    frame = houses(1000)
    frame.loc[::12, "area"] = 99_999
    run = train(*table_settings(frame, "price"), "trainer.folds=1", "trainer.max_steps=600", "trainer.draws=8")
    fresh = houses(300, seed=1)
    out = load(run).predict(fresh)
    assert (out["prediction"] - fresh["price"]).std() < 20_000 and result_of(run)["test"]["n"] >= 199
    assert "add dataset.missing=99999" in (run / "train.log").read_text()


def test_arrays_are_screened_too():
    x = np.random.default_rng(0).normal(size=(100, 3))
    y = x.sum(1)
    x[5, 2], y[7] = 1e7, -1e7
    np.savez("rows.npz", x_train=x, y_train=y)
    data = configure("dataset=arrays", "dataset.path=rows.npz").load_data()
    assert "x_train[5, 2]\n  y_train[7]" in data.notes[-1] and max(data.schema.inputs.std) < 2


@pytest.mark.parametrize(
    ("step", "value", "said"),
    [(40, None, "5 rows with a wild cell"), (5, 9_999_999, "40 rows with a wild"), (5, 9_999_999.99, "taken as real")],
)
def test_far_targets_are_left_out_or_pointed_out(step, value, said):
    frame = houses()
    frame.loc[::step, "price"] = value or frame["price"] * 1000
    assert said in configure(*table_settings(frame, "price")).load_data().warnings[0]
