import csv
import datetime
import io
import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import configure, houses, refused
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from bnnrun.data.tables import columns, delimited, layout


def load(path, *extra, target="price"):
    return configure("dataset=table", f"dataset.path={path}", f"dataset.target={target}", *extra).dataset.load()


def assert_same_data(data, clean):
    assert data.schema.target.classes == clean.schema.target.classes
    for ours, theirs in zip(data.every_split, clean.every_split, strict=True):
        torch.testing.assert_close(ours.examples(), theirs.examples(), equal_nan=True)
        torch.testing.assert_close(ours.y, theirs.y)


def saved(frame, name="clean.csv"):
    frame.to_csv(name, index=False)
    return name


def refusal(capsys, text, *extra, target="y"):
    Path("t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return refused(capsys, "train", "dataset=table", "dataset.path=t.csv", f"dataset.target={target}", *extra)


def rows(line, count=40):
    return "".join(line.format(i=i, half=i % 2, x=i * 7 % 13 + 0.5) + "\n" for i in range(count))


FORMS = st.fixed_dictionaries(
    {
        "separator": st.sampled_from(",;\t|"),
        "newline": st.sampled_from(["\n", "\r\n", "\r"]),
        "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        "dates": st.sampled_from(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%B %d, %Y", "%d-%b-%y"]),
        "case": st.sampled_from([str, str.upper, str.title]),
        "accents": st.sampled_from(["NFC", "NFD"]),
        "gap": st.sampled_from(["", "NA", "n/a", "?"]),
        "yes_no": st.sampled_from([("no", "yes"), ("FALSE", "TRUE"), ("N", "Y")]),
        "index": st.sampled_from([None, "", "Unnamed: 0"]),
        **dict.fromkeys(
            ["comma", "thousands", "bom", "title", "empty", "spaces", "trailing", "total", "units"], st.booleans()
        ),
    }
)


def write_as(frame, form):
    def cell(value):
        if isinstance(value, datetime.date):
            return value.strftime(form["dates"])
        if isinstance(value, float):
            text = f"{value:,}" if form["thousands"] else repr(value)
            return form["gap"] if np.isnan(value) else text.translate({44: 46, 46: 44}) if form["comma"] else text
        if value in ("no", "yes"):
            return form["yes_no"][value == "yes"]
        return unicodedata.normalize(form["accents"], form["case"](str(value)))

    lines = [[cell(value) for value in row] for row in [frame.columns, *frame.itertuples(index=False)]]
    if form["index"] is not None:
        lines = [[str(number - 1) if number else form["index"], *line] for number, line in enumerate(lines)]
    if form["units"]:
        lines.insert(1, [*[""] * (len(lines[0]) - 6), "m2", "-", "", "", "", "EUR"])
    if form["total"]:
        lines.append(["Total", *["1"] * (len(lines[0]) - 1)])
    lines = [[f" {c} " if form["spaces"] else c for c in line] + [""] * form["trailing"] for line in lines]
    if form["empty"]:
        lines = [*lines[:5], [], [""] * len(lines[0]), *lines[5:], []]
    if form["title"]:
        lines = [["Price"], ["Sales, by district; 2020"], [], *lines]
    text = io.StringIO()
    csv.writer(text, delimiter=form["separator"], lineterminator=form["newline"], quoting=form["quoting"]).writerows(
        lines
    )
    Path("saved.csv").write_bytes(text.getvalue().encode("utf-8-sig" if form["bom"] else "utf-8"))
    return "saved.csv"


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(FORMS)
def test_any_saved_form_gives_the_clean_files_data(form):
    assert_same_data(load(write_as(houses(), form)), load(saved(houses())))


def test_workbooks_parquet_and_small_blocks_give_the_same_data(monkeypatch):
    frame = houses()
    clean = load(saved(frame))
    frame.set_index(frame.index * 3 + 7).to_parquet("t.parquet")
    with pd.ExcelWriter("t.xlsx", engine="openpyxl") as book:
        pd.DataFrame({"about": ["the data is on the next sheet"]}).to_excel(book, sheet_name="cover")
        frame.to_excel(book, sheet_name="data", startrow=2, startcol=1)
    monkeypatch.setattr(layout, "CELLS_PER_BLOCK", 170)
    monkeypatch.setattr(delimited, "BYTES_PER_GRID", 700)
    for name in ("t.parquet", "t.xlsx", "clean.csv"):
        assert_same_data(load(name), clean)


def test_columns_are_read_by_kind_and_the_log_says_how():
    frame = houses().assign(
        site="north", row=range(1, 201), customer_id=np.arange(200) * 37 % 211, mine=np.arange(200) % 7
    )
    frame["remark"] = [f"seen on visit number {i}" if i % 9 == 0 else "" for i in range(200)]
    frame["store_id"], frame["heat index"] = np.arange(200) % 4, np.arange(200) * 7 % 60
    frame["code"] = [f"H{i}" for i in range(200)]
    frame.loc[:2, "price"] = np.nan
    data = load(saved(frame), "dataset.drop=MINE")
    kinds = {column.name: column.kind for column in data.schema.inputs.columns}
    assert (kinds.pop("store_id"), kinds.pop("heat index")) == ("category", "number")
    assert kinds == {"area": "number", "age": "number", "district": "category", "garden": "yes/no", "sold": "date"}
    notes = "\n".join(data.notes)
    for line in ("site: left out (constant", "row: left out (an id", "customer_id: left out (an id", "code: left out"):
        assert line in notes
    assert "remark: left out (free text" in notes and "Rows without a target: 3" in notes
    assert sum(map(len, data.every_split)) == 197


def test_preprocessing_is_fitted_on_training_rows_alone():
    frame = houses()
    data = load(saved(frame))
    train = frame.iloc[data.train.rows]
    assert data.schema.inputs.mean[:2] == pytest.approx([train["area"].mean(), train["age"].mean()])
    assert data.schema.target.std == pytest.approx(train["price"].std(ddof=0))
    frame.loc[data.test.rows.tolist(), ["area", "district"]] = [1e6, "elsewhere"]
    assert load(saved(frame)).schema == data.schema


@pytest.mark.parametrize(
    ("labels", "extra", "classes"),
    [
        (["NA", "None", "EU"], [], ["EU", "NA", "None"]),
        (["01", "1", "2"], [], ["01", "1", "2"]),
        (["10", "2", "2.0", "NA"], [], ["2", "10"]),
        (["Cat", "cat ", "dog", *["Cat"] * 7], [], ["Cat", "dog"]),
        (["Cat", "cat", "dog"], ["dataset.case=ignore"], ["Cat", "dog"]),
        (["Cat", "cat", "dog"], ["dataset.case=keep"], ["Cat", "cat", "dog"]),
        (["Cat", "CAT", "Dog", "DOG"], [], ["Cat", "Dog"]),
        (["AA", "Aa", "aa"], [], ["AA", "Aa", "aa"]),
        (["1.1", "1.10", "1.2"], ["dataset.task=classification"], ["1.1", "1.2", "1.10"]),
        (["1" * 19 + "0", "1" * 20], [], ["1" * 19 + "0", "1" * 20]),
        (["cat", "dog", "#REF!"], [], ["cat", "dog"]),
        (["yes", "Yes", "no", "NA", "-"], [], ["no", "yes"]),
        (["mild", "severe", "None", "N/A"], [], ["mild", "None", "severe"]),
        (["a", "b", "NA"], ["dataset.categorical=y"], ["a", "b", "NA"]),
        (["a", "b", "unknown"], ["dataset.missing=unknown"], ["a", "b"]),
        (["1", "2", "3"], ["dataset.task=regression"], None),
        (["0.5", "1.5", "2.5"], [], None),
        (["1", "2", "other"], ["dataset.task=classification"], ["1", "2", "other"]),
    ],
)
def test_labels_and_tasks(labels, extra, classes):
    Path("t.csv").write_text("x,y\n" + "".join(f"{i * 0.37},{labels[i % len(labels)]}\n" for i in range(60)))
    assert load("t.csv", *extra, target="y").schema.target.classes == classes


def test_a_test_file_is_matched_by_name():
    frame = houses()
    frame[150:].iloc[:, ::-1].replace({"Nord": "NORD"}).to_csv("test.tsv", sep="\t")
    data = load(saved(frame[:150]), "dataset.test_path=test.tsv", target="district")
    assert [data.schema.target.classes[code] for code in data.test.y[:, 0]] == frame["district"][150:].tolist()
    area = data.test.examples()[:, 0] * data.schema.inputs.std[0] + data.schema.inputs.mean[0]
    assert area.tolist() == pytest.approx(frame["area"][150:].tolist(), rel=1e-5)


@pytest.mark.parametrize(
    ("cell", "number"),
    [("$1,234.50", 1234.5), ("−2.5", -2.5), ("(3.5)", -3.5), ("12.5%", 0.125), ("1 234.5", 1234.5), ("+.5e1", 5.0)],
)
def test_spellings_of_a_number(cell, number):
    Path("t.csv").write_text(f'x,y\n1,"{cell}"\n' + rows("{x},{x}"))
    data = load("t.csv", "dataset.wild=keep", target="y")
    assert {int(row): y for split in data.every_split for row, y in zip(split.rows, split.y, strict=True)}[0] == number


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x,y\n" + rows("{x},{x}") + "\nheavy,1.5\n", "row 43, column 'x': 'heavy' is not a finite number"),
        ("x,y\n" + rows("{x},{x}") + "inf,1.5\n", "row 42, column 'x': 'inf'"),
        ("x,y\n" + rows("{x},{x}") + "1,tbd\n", "row 42, column 'y': 'tbd'"),
        ("x;y\n" + rows("1,{i:03};{half}"), "dataset.decimal=comma"),
        ("x,y\n" + rows("0{half}/02/2020,{x}").replace("00/", "03/"), "dataset.date_order=dmy"),
        ("x,y\n" + rows("2020-01-1{half},{x}") + "2020-13-01,1\n", "'2020-13-01' is not a date"),
        ("x,z,y\n" + rows("{x},1,{x}") + "1,2\n1,2,3\n", "row 42: 2 cells under a header of 3"),
        ("x,y\n" + rows("{x},{x}") + "1,2,3\n", "row 42: 3 cells"),
        ("y,x\n" + rows("{x},a") + '1,"b\n2,c', "row 42: a quotation mark is left open"),
        ("x,x,y\n" + rows("{x},{x},{x}"), "2 columns called 'x'"),
        ("x,yy\n" + rows("{x},{x}"), "no column 'y'"),
        ("x,y\n" + rows("{x},M") + rows("{x},m") + rows("{x},F"), "dataset.case=ignore"),
        ("x,y\n", "no rows"),
        ("", "no rows"),
        ("x,y\n" + rows("{x},same"), "one class"),
        ("x,y\n" + rows("{x},name{i}"), "40 classes in 40 rows"),
        ("x,y\n" + rows("1,{x}"), "no column to learn from"),
        (("é,y\n" + rows("{x},{x}")).encode("cp1252"), "dataset.encoding=cp1252"),
        ("y" + ",x" * 10_000 + "\n1\n", "limit is 10,000"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_bad_tables_are_refused_with_the_cause(text, cause, capsys):
    assert cause in refusal(capsys, text)
    assert not Path("experiments").exists()


def test_options_settle_what_is_ambiguous():
    Path("t.csv").write_bytes(("é;y\n" + rows("1,{i:03};{half}")).encode("cp1252"))
    for mark, mean in (("comma", 1.02), ("point", 1020)):
        data = load("t.csv", "dataset.encoding=cp1252", f"dataset.decimal={mark}", "dataset.numeric=é", target="y")
        assert data.schema.inputs.mean[0] == pytest.approx(mean, rel=0.01)


def test_too_many_categories(monkeypatch, capsys):
    monkeypatch.setattr(columns, "MOST_CATEGORIES", 5)
    assert "limit is 5" in refusal(capsys, "x,y\n" + rows("c{x},{x}"))


def test_case_tells_inputs_apart_where_each_spelling_is_common():
    gene, town = np.resize(["AA", "Aa", "aa"], 200), ["bath", *np.resize(["Bath", "York"], 199)]
    inputs = load(saved(houses().assign(gene=gene, town=town))).schema.inputs
    assert [sorted(column.categories) for column in inputs.columns[-2:]] == [["AA", "Aa", "aa"], ["bath", "york"]]


@pytest.mark.parametrize(("mark", "written"), [("-999", "-999.0"), ("-999.0", "-999"), ("9999", '"9,999.00"')])
def test_a_number_for_a_gap_matches_as_a_number(mark, written):
    Path("t.csv").write_text(f"x,y\n{written},1.5\n2.5,{written}\n" + rows("{x},{x}"))
    data = load("t.csv", f"dataset.missing={mark},tbd", "dataset.test_fraction=0.1", target="y")
    notes = "\n".join(data.notes)
    assert "x: number; 1 gap" in notes and "Rows without a target: 1, left out (t.csv, row 3" in notes
    assert data.warnings == ("dataset.missing=tbd matches no cell.",)


def test_packed_files_json_lines_and_parquet_folders_give_the_same_data():
    frame = houses().sort_values("district", ignore_index=True)
    frame = frame[[*frame.columns.drop("district"), "district"]]
    clean = load(saved(frame))
    frame.to_parquet("parts", partition_cols=["district"])
    Path("parts/_SUCCESS").touch()
    frame.assign(sold=frame["sold"].astype(str)).to_json("t.jsonl.gz", orient="records", lines=True)
    for name in ("t.jsonl.gz", *(saved(frame, f"t.csv.{ending}") for ending in ("gz", "bz2", "zip"))):
        assert_same_data(load(name), clean)
    folder = load("parts")
    assert folder.schema.inputs.mean == pytest.approx(clean.schema.inputs.mean)
    assert sorted(folder.schema.inputs.columns[-1].categories) == sorted(clean.schema.inputs.columns[-1].categories)
