"""A file of answers gives the same answers however a spreadsheet has saved it."""

import zipfile
from pathlib import Path
from xml.sax.saxutils import escape

import pandas as pd
import pytest

from emfs_dask.data.answers import is_unanswered, question_table, read_answers, with_classes
from emfs_dask.data.predictions import PredictionWriter
from emfs_dask.data.readers import ReadOptions
from emfs_dask.errors import InputError

CLASSES = ["walk", "007", "NA", "0.5", "-ve", "стоять"]
ROWS = [3, 1204, 17, 40, 41, 42, 43]
KEYS = [f"ask-{row}-{row:09d}e" for row in ROWS]
LABELS = [*CLASSES, ""]
EXPECTED = dict(zip(ROWS, [*CLASSES, None], strict=True))
ABOUT = pd.DataFrame(
    {
        "id": ["00123", "12345678901234567890", "=1+1", "a;b", "#4", "x\ny", "total"],
        "label": "kept",
        "start": pd.date_range("2026-02-01 10:00", periods=7, freq="90s", tz="UTC"),
    }
)


@pytest.fixture
def asked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with PredictionWriter("ask.csv") as writer:
        writer.write_table(question_table(ROWS, ABOUT, KEYS))
    return pd.read_csv("ask.csv", dtype=str, keep_default_na=False)


def answers_in(path, classes=CLASSES):
    answers = read_answers([path], ReadOptions(), regression=classes is None)
    return {a.row: a.label for a in (with_classes(answers, classes, "") if classes else answers)}


def write_workbook(path, frame):
    """Numbers as numbers, and the label of the first row as a formula with its value."""

    def cell(value):
        if value == "walk":
            return '<c t="str"><f>LOWER("WALK")</f><v>walk</v></c>'
        if value.replace(".", "").isdecimal():
            return f"<c><v>{float(value)}</v></c>"
        return f'<c t="inlineStr"><is><t>{escape(value)}</t></is></c>'

    rows = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in [frame, *frame.to_numpy()])
    with zipfile.ZipFile(path, "w") as book:
        book.writestr("[Content_Types].xml", "<Types/>")
        book.writestr(
            "_rels/.rels",
            '<Relationships><Relationship Id="w" Target="xl/workbook.xml" Type="http://schemas.'
            'openxmlformats.org/officeDocument/2006/relationships/officeDocument"/></Relationships>',
        )
        book.writestr(
            "xl/workbook.xml", '<workbook><sheets><sheet name="a" r:id="s"/></sheets></workbook>'
        )
        book.writestr(
            "xl/_rels/workbook.xml.rels",
            '<Relationships><Relationship Id="s" Target="worksheets/s.xml" Type="http://schemas.'
            'openxmlformats.org/officeDocument/2006/relationships/worksheet"/></Relationships>',
        )
        book.writestr(
            "xl/worksheets/s.xml", f"<worksheet><sheetData>{rows}</sheetData></worksheet>"
        )


def test_the_file_has_empty_labels_and_no_formula(asked):
    assert list(asked) == ["row", "id", "input_label", "start", "key", "label"]
    assert list(asked["id"][:3]) == ["00123", "12345678901234567890", "'=1+1"]
    assert is_unanswered("ask.csv", ReadOptions())
    asked.assign(label=["walk"] + [""] * 6).to_csv("ask.csv", index=False)
    assert not is_unanswered("ask.csv", ReadOptions())


@pytest.mark.parametrize(
    "dialect",
    [
        {},
        {"sep": ";", "encoding": "utf-8-sig"},
        {"sep": "\t", "encoding": "utf-16"},
        {"quoting": 1},
    ],
)
def test_what_a_spreadsheet_rewrites_changes_no_answer(asked, dialect):
    saved = asked.assign(
        row=[
            "3",
            "1.204" if dialect.get("sep") == ";" else "1,204",
            "17.0",
            "40",
            "41",
            "42",
            "43",
        ],
        id=["123", "1.23457E+19", "2", "a;b", "#4", "x\ny", "total"],
        start="01/02/2026 10:00",
        label=["Walk ", "7", "NA", "0,5", "'-ve", "Стоять", "?"],
        notes="sure, I think",
    )
    saved = saved.sort_values("label").iloc[:, ::-1].rename(columns={"label": "Label"})
    saved.to_csv("saved.csv", index=False, lineterminator="\r\n", **dialect)
    assert answers_in("saved.csv") == EXPECTED


def test_a_workbook_gives_the_values_of_its_formulas(asked):
    write_workbook("ask.xlsx", asked.assign(label=LABELS))
    assert answers_in("ask.xlsx") == EXPECTED


def test_a_regression_takes_either_decimal_mark(asked):
    asked[:3].assign(label=["1,5", "", "-2"]).to_csv("a.csv", index=False, sep=";")
    assert answers_in("a.csv", None) == {3: 1.5, 1204: None, 17: -2}
    for cell, message in {
        "1,234": "thousands",
        "ten": "not a number",
        "#REF!": "not a number",
    }.items():
        asked[:1].assign(label=cell).to_csv("a.csv", index=False)
        with pytest.raises(InputError, match=message):
            answers_in("a.csv", None)


def test_a_file_written_by_hand_needs_only_rows_and_labels(tmp_path):
    (tmp_path / "mine.csv").write_text("row,label\n5,walk\n\n9,007\n")
    assert answers_in(tmp_path / "mine.csv") == {5: "walk", 9: "007"}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"label": "wlak"}, "line 2: 'wlak' is not a class. Did you mean 'walk'"),
        ({"label": "#N/A"}, "is not a class"),
        ({"label": '=IF(A2>1,"walk")'}, "is not a class"),
        ({"key": KEYS[::-1]}, "only some of the columns sorted"),
        ({"key": ""}, "not one that `emfs ask` wrote"),
    ],
)
def test_a_doubtful_line_is_an_error(asked, changes, message):
    asked.assign(label=LABELS).assign(**changes).to_csv("a.csv", index=False)
    with pytest.raises(InputError, match=message):
        answers_in("a.csv")


def test_another_table_is_no_file_of_answers(asked):
    Path("p.csv").write_text("id,prediction\n1,walk\n")
    with pytest.raises(InputError, match="needs the column 'label'"):
        answers_in("p.csv")
    assert not is_unanswered("p.csv", ReadOptions())
    Path("p.csv").write_text("row,id,label\n1,a,walk\n2,b,walk\n3\n")
    with pytest.raises(InputError, match=r"row 4: .* delete the row. Save the answers as a CSV"):
        answers_in("p.csv")
