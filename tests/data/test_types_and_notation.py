"""Cells keep their types, and a file's notation is settled once."""

import datetime
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from helpers import configure, houses, refused
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from bnnrun.data.new_inputs import Reader
from bnnrun.data.schema import Column, RowInputs
from bnnrun.data.tables import delimited, layout
from bnnrun.errors import UsageError

IN_ONE_FOLDER = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def options(path, *extra, target="price"):
    return configure("dataset=table", f"dataset.path={path}", f"dataset.target={target}", *extra).dataset


def values_of(source, kind, notation=None, zones=()):
    """The numbers that `predict` gets from the column x."""
    column = Column(name="x", kind=kind, zones=list(zones))
    inputs = RowInputs(
        mean=[0.0], std=[1.0], categories=[0], flag_missing=[], columns=[column], notation=notation or {}
    )
    blocks = Reader(inputs, None).blocks(Path(source) if isinstance(source, str) else source)
    return np.concatenate([block.raw[:, 0].numpy() for block in blocks])


def workbook(sheets, name="book.xlsx", change=lambda book: None):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, frame in sheets.items():
        sheet = book.create_sheet(title)
        for row in [frame.columns, *frame.astype(object).where(frame.notna(), None).itertuples(index=False)]:
            sheet.append(list(row))
    change(book)
    book.save(name)
    return name


TYPED = st.one_of(
    st.tuples(st.just("number"), st.lists(st.integers(1001, 9999).map(lambda n: n / 1000), min_size=2, max_size=5)),
    st.tuples(st.just("duration"), st.lists(st.integers(1, 300_000), min_size=2, max_size=5)),
    st.tuples(st.just("date"), st.lists(st.integers(0, 100 * 24).map(lambda n: n / 24), min_size=2, max_size=5)),
)


@IN_ONE_FOLDER
@given(TYPED, st.booleans())
def test_typed_cells_keep_their_values_whatever_the_text_beside_them_shows(typed, with_a_word):
    kind, numbers = typed
    make = {
        "number": float,
        "duration": lambda seconds: datetime.timedelta(seconds=seconds),
        "date": lambda days: datetime.datetime(1970, 1, 1) + datetime.timedelta(days=days),
    }[kind]
    frame = pd.DataFrame({"x": list(map(make, numbers)), "german": "12,5", "day first": "25/12/2020"})
    frame.to_parquet("t.parquet")
    mixed = pd.concat([frame.astype(object), *[frame[:1].assign(x="n/a")] * with_a_word])
    for source in ("t.parquet", frame, mixed, workbook({"data": mixed})):
        found = values_of(source, kind, {"decimal": ","})
        np.testing.assert_allclose(found[: len(numbers)], numbers, rtol=1e-6, atol=1e-6)
        assert np.isnan(found[len(numbers) :]).all()


def test_times_of_day_are_numbers_typed_or_spelled():
    times = [datetime.time(hour % 24, hour % 60) for hour in range(200)]
    column = options(workbook({"data": houses().assign(at=times)})).load().schema.inputs.columns[-1]
    assert column.kind == "duration"
    frame = pd.DataFrame({"x": [datetime.time(18, 10), "18:10", "6:10 PM", "0 days 18:10:00"]})
    assert values_of(frame, "duration").tolist() == [65_400] * 4


@pytest.mark.parametrize("save", ["to_parquet", "to_csv"])
@pytest.mark.parametrize("day", ["2023-01-05", "2023-07-05"])
def test_a_time_without_a_zone_is_in_the_training_datas(save, day):
    times = pd.date_range("2023-01-01", periods=200, freq="41h", tz="America/New_York")
    getattr(pd.DataFrame({"x": times, "price": np.arange(200) % 23 + 0.5}), save)(name := f"t.{save[3:]}")
    zones = options(name).load().schema.inputs.columns[0].zones
    plain = pd.Timestamp(f"{day} 06:10")
    zoned = plain.tz_localize("America/New_York")
    forms = [plain, str(plain), zoned, str(zoned), zoned.tz_convert("UTC")]
    found = [values_of(pd.DataFrame({"x": [form]}), "date", zones=zones)[0] for form in forms]
    assert found == pytest.approx([(plain - pd.Timestamp(0)) / pd.Timedelta(days=1)] * len(forms), abs=0.005)


@IN_ONE_FOLDER
@given(st.integers(0, 599), st.booleans(), st.booleans())
def test_one_telling_cell_settles_the_whole_file(monkeypatch, position, other_way, in_own_column):
    monkeypatch.setattr(layout, "CELLS_PER_BLOCK", 500)
    monkeypatch.setattr(delimited, "BYTES_PER_GRID", 1000)
    questions = {
        "number": ("2,125", ("1,5", "1,500.5"), (2.125, 2125)),
        "date": ("02/01/1970", ("25/03/1970", "03/25/1970"), (1, 31)),
    }
    for kind, (open_cell, telling, answers) in questions.items():
        frame = pd.DataFrame({"x": [open_cell] * 600, "other": "a"})
        frame.iloc[position, int(not in_own_column)] = telling[other_way]
        frame.to_csv("t.csv", index=False)
        usual = {"decimal": "," if other_way else ".", "date_order": "dmy" if other_way else "mdy"}
        assert set(np.delete(values_of("t.csv", kind, usual), position)) == {answers[other_way]}


def test_the_training_file_decides_what_a_later_one_leaves_open():
    Path("t.csv").write_text("x;price\n" + "".join(f"1,{i:03};{i * 7 % 23},125\n" for i in range(60)))
    notation = options("t.csv", "dataset.decimal=comma").load().schema.inputs.notation
    Path("new.csv").write_text('x,note\n"2,125",a\n')
    assert values_of("new.csv", "number", notation).tolist() == [2.125]
    Path("new.csv").write_text("x,note\n2.125,a\n")
    with pytest.raises(UsageError, match="--decimal=point"):
        values_of("new.csv", "number", notation)


def test_a_row_of_empty_cells_gets_a_prediction_and_a_blank_line_does_not():
    Path("new.csv").write_text("x,note\n1,a\n,\n\n3,b\n,\n,\n")
    np.testing.assert_array_equal(values_of("new.csv", "number"), [1, np.nan, 3])
    pd.DataFrame({"x": [1, None, 3]}).to_csv("one.csv", index=False)
    Path("blank.csv").write_text("x\n1\n\n3\n\n")
    for name in ("one.csv", "blank.csv"):
        np.testing.assert_array_equal(values_of(name, "number"), [1, np.nan, 3])


@pytest.mark.parametrize(
    ("last", "count"), [("Little Snoring Parva,,", 4), ("Total,Hull,7", 4), ("Source: a survey of 2020,,", 3)]
)
def test_a_last_row_that_may_be_data_gets_a_prediction(last, count):
    Path("new.csv").write_text(f"name,town,x\na,Hull,1\nb,Hull,2\nc,York,5\n{last}\n")
    assert len(values_of("new.csv", "number")) == count


def test_odd_pandas_types_are_read():
    frame = pd.DataFrame({"x": pd.arrays.SparseArray([0, 1.5]), "mixed": pd.Categorical([1, "a"]), "z": [1j, 2j]})
    assert values_of(frame, "number").tolist() == [0, 1.5]
    with pytest.raises(UsageError, match="dmy or mdy"):
        Reader(None, None, date_order="DMY")


def test_the_sheet_is_the_visible_one_with_the_table(capsys):
    frame = houses()
    about = pd.DataFrame({"column": frame.columns[::-1], "meaning": "as it says"})
    sheets = {"old": frame[:50], "About": about, "Data": frame}
    data = options(workbook(sheets, change=lambda book: setattr(book["old"], "sheet_state", "hidden"))).load()
    assert data.notes[0] == "book.xlsx: sheet Data (not read: old, About)" and sum(map(len, data.every_split)) == 200
    asked = ["dataset=table", f"dataset.path={workbook(sheets)}", "dataset.target=price"]
    assert "dataset.sheet=old" in refused(capsys, "train", *asked)
    data = options("book.xlsx", "dataset.sheet=OLD").load()
    assert sum(map(len, data.every_split)) == 50


def test_a_merged_cell_fills_its_rows():
    frame = houses().assign(district=["Nord"] * 120 + ["Süd"] * 80)
    merged = workbook(
        {"a": frame}, "merged.xlsx", lambda book: list(map(book["a"].merge_cells, ("C2:C121", "C122:C201")))
    )
    assert options(merged).load().schema == options(workbook({"a": frame})).load().schema


def test_a_formula_without_a_value_is_refused(capsys):
    book = workbook({"a": houses()}, change=lambda book: book["a"].cell(9, 1, "=1+2"))
    message = refused(capsys, "train", "dataset=table", f"dataset.path={book}", "dataset.target=price")
    assert "cell A9" in message and "save it" in message
