import numpy as np
import pandas as pd
import pytest
from helpers import configure, houses, table_settings
from hypothesis import given, settings
from hypothesis import strategies as st

from bnnrun.data.tables.totals import summary_rows

SEEDS = st.integers(0, 10_000)


def ordinary(random, rows):
    """Columns as tables have them, some of them following from others."""
    quantity = random.integers(1, 6, rows).astype(float)
    kinds = [
        quantity,
        (quantity * 9.99).round(2),
        random.normal(size=rows).round(2),
        random.normal(size=rows),
        random.poisson(0.3, rows).astype(float),
        random.integers(0, 2, rows).astype(float),
        random.lognormal(3, 2, rows).round(1),
        np.arange(rows, dtype=float),
        np.linspace(0, 7.5, rows),
        random.uniform(1, 100, rows).cumsum().round(2),
    ]
    return np.stack([kinds[i] for i in random.choice(len(kinds), random.integers(1, 6), replace=False)], axis=1)


@settings(max_examples=300)
@given(SEEDS, st.sampled_from([3, 5, 12, 40, 300, 2000]), st.sampled_from([1, 1, 2]))
def test_ordinary_rows_are_never_taken_for_sums(seed, rows, copies):
    assert not summary_rows(ordinary(np.random.default_rng(seed), rows).repeat(copies, axis=0)).any()


@settings(max_examples=150)
@given(SEEDS, st.sampled_from([1, 3, 12]), st.booleans(), st.booleans(), st.booleans(), st.booleans())
def test_sums_are_found_wherever_they_stand(seed, groups, on_top, averages, rounded_later, with_gaps):
    random, lines, data = np.random.default_rng(seed), [], []
    for size in random.integers(20 if groups == 1 else 1 if groups > 3 else 5, 60, groups):
        data.append(np.column_stack([random.uniform(20, 500, (size, 2)), ordinary(random, size)[:, 0].round(2)]))
        data[-1][:, :2] = data[-1][:, :2] if rounded_later else data[-1][:, :2].round(2)
        data[-1][random.random(size) < 0.1 * with_gaps, 1] = np.nan
        lines += [(row, False) for row in data[-1]] + [(np.nansum(data[-1], 0) * [1, 1, np.nan], True)] * (groups > 1)
    everything = np.concatenate(data)
    lines += [(np.nansum(everything, 0), True)] + [(np.nanmean(everything, 0), True)] * averages
    values, expected = (np.array(part)[:: -1 if on_top else 1] for part in zip(*lines, strict=True))
    assert summary_rows(values.round(2)).tolist() == expected.tolist()


@pytest.mark.parametrize("label", ["", "合計", "Gesamt (200)"])
def test_a_table_with_a_total_gives_the_clean_data_and_says_so(label):
    frame = houses()
    clean = configure(*table_settings(frame, "price")).load_data()
    frame = pd.concat([frame, pd.DataFrame([frame[["area", "age", "price"]].sum()]).assign(district=label)])
    data = configure(*(asked := table_settings(frame, "price"))).load_data()
    assert data.schema == clean.schema and "table.csv, row 202: left out, as the sum" in data.notes[0]
    assert "202" not in configure(*asked, "dataset.totals=keep").load_data().notes[0]


def test_a_label_that_is_called_total_stays():
    frame = houses()[["district", "area", "price"]].replace({"Nord": "Total"}).sort_values("district")
    data = configure(*table_settings(frame[frame["district"] != "Île Verte"], "price")).load_data()
    assert not any("left out" in note for note in data.notes)


@pytest.mark.parametrize("layout", ["listed together", "with their total", "averages between"])
def test_other_layouts_of_subtotals(layout):
    groups = np.random.default_rng(0).uniform(20, 500, (10, 20, 3)).round(2)
    if layout == "averages between":
        values = np.concatenate([groups, groups.mean(1, keepdims=True).round(2)], axis=1).reshape(-1, 3)
        expected = list(range(20, 210, 21))
    else:
        values = np.vstack([*groups, groups.sum(1), *[groups.sum((0, 1))] * (layout == "with their total")])
        expected = list(range(200, len(values)))
    assert np.flatnonzero(summary_rows(values)).tolist() == expected
