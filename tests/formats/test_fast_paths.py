"""Usual tables skip the slow, general readers, and unusual ones that come close are still read by them."""

import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest

from calibrd.formats.media import ARROW, CSV, PARQUET
from calibrd.formats.tables import numbers, parquet, times
from tests.batch_bodies import WRITERS, as_arrow, as_parquet, contents, read, refusal

NINE = 1_799_053_200_000  # 2027-01-04T09:00:00Z
DAY = 86_400_000
CLASS_ROWS = [[("b", 0.25), ("a", 0.75)], [("a", 0.125), ("b", 0.875)], [("b", 0.5), ("a", 0.5)]]
CLASS_COLUMNS = {
    "pairs": lambda rows: pa.array([[{"score": p, "label": name} for name, p in row] for row in rows]),
    "maps": lambda rows: pa.array(rows, pa.map_(pa.string(), pa.float32())),
    "structs": lambda rows: pa.array(list(map(dict, rows))),
}


@pytest.mark.parametrize(
    "body",
    [
        "score,label\n0.25,0\n1e-1,1",
        "score, label\n0.25, 0\n 0.1 , 1\n",
        "label;score;note\r\n0,0;0,25;x\r\n1,0;,1;\r\n;;\r\n \r\n",
        "score,label\n0.25,0\n0.1,1\n" + ",\n" * 1000,
    ],
)
def test_plain_numbers_are_parsed_as_the_rows_are_split(body, monkeypatch):
    monkeypatch.delattr("calibrd.formats.tables.row_reader.RowReader.as_bytes")
    assert contents(body, CSV) == {"scores": [0.25, 0.1], "labels": [0, 1]}


def test_a_later_row_need_not_be_as_plain_as_the_first():
    assert contents("score;label\n1;1\n;\n0,5;0", CSV)["scores"] == [1, 0.5]
    assert refusal("score;label\n0,5;1\n1.234;0", CSV).code == "ambiguous_number"
    assert refusal("score,label\n0.5,1\n,0", CSV).detail.startswith("Line 3: `scores` holds a blank")


def test_a_column_of_numbers_may_also_be_a_group():
    assert contents("score,label\n0.50,1\n1,0", CSV, "group_column=score")["groups"] == {"score": ["0.50", "1"]}


@pytest.mark.parametrize("labels", [["0", "1", "1"], ["01", "", "1"], ["0", "1", "2"], ["1", "/", "0"]])
def test_short_labels_are_read_as_written(labels):
    values, codes = read("score,label\n" + "".join(f"0.5,{label}\n" for label in labels), CSV)[1].labels.column
    assert [values[code] for code in codes] == labels


def test_zeros_and_ones_in_text_are_not_hashed(monkeypatch):
    monkeypatch.delattr("calibrd.formats.tables.columns.as_text")
    assert contents("score,label\n0.5,1\n0.5,0", CSV)["labels"] == [1, 0]


@pytest.mark.parametrize("bad", ["5", "5%%", "1e1%", "%", "five%"])
def test_each_percentage_is_checked(bad):
    assert refusal(f"score,label\n5%,1\n7 %,0\n{bad},0", CSV).row == 2


def test_iso_times_of_day_are_read_together(monkeypatch):
    seen, read_moment = set(), times._read_moment
    monkeypatch.setattr(times, "_read_moment", lambda text, order: seen.add(text) or read_moment(text, order))
    found = contents("score,label,timestamp\n.5,0,04/01/2027 09:00:01\n.5,1,25/01/2027 09:00:02", CSV)
    assert found["timestamps"] == [NINE + 1000, NINE + 21 * DAY + 2000]
    assert seen == {"04/01/2027", "25/01/2027"}


@pytest.mark.parametrize("build", CLASS_COLUMNS.values(), ids=list(CLASS_COLUMNS))
def test_only_the_first_row_of_named_classes_becomes_python_objects(build, monkeypatch):
    sizes, python_rows = [], numbers._python_rows
    monkeypatch.setattr(
        numbers, "_python_rows", lambda rows, *rest: sizes.append(len(rows)) or python_rows(rows, *rest)
    )
    _, batch = read(as_arrow({"score": build(CLASS_ROWS), "label": ["a", "b", "a"]}, rows=2), ARROW)
    assert (batch.score_names, batch.ordered) == (("a", "b"), False)
    assert batch.scores.tolist() == [[0.75, 0.25], [0.125, 0.875], [0.5, 0.5]]
    assert sizes == [1]


@pytest.mark.parametrize("build", CLASS_COLUMNS.values(), ids=list(CLASS_COLUMNS))
@pytest.mark.parametrize("last", [[("a", 0.5), ("a", 0.5)], [("a", 1.0)], [("a", 0.5), ("b", None)]])
def test_a_row_that_lacks_a_class_is_named(build, last):
    assert refusal(as_arrow({"score": build([*CLASS_ROWS, last]), "label": ["a"] * 4}), ARROW).row == 3


def test_parquet_ids_stay_a_dictionary_only_if_they_might_not_fit(monkeypatch):
    asked, open_file = [], parquet._open
    monkeypatch.setattr(parquet, "_open", lambda body, **options: asked.append(options) or open_file(body, **options))
    ids = [f"order-{row}" for row in range(1000)]
    body = as_parquet({"id": ids, "score": np.zeros(1000), "label": np.zeros(1000, int)})
    for limit, dictionaries in ((2**28, []), (2**20, [0])):
        assert contents(body, PARQUET, max_body_bytes=limit)["ids"] == ids
        assert asked[-1]["read_dictionary"] == dictionaries


def test_reading_a_table_does_not_import_pandas(tmp_path):
    table = {"id": ["a", "b"], "score": [0.1, 0.9], "label": [0, 1], "timestamp": ["25/01/2027 09:00"] * 2}
    paths = {CSV: tmp_path / "a.csv", PARQUET: tmp_path / "a.parquet", ARROW: tmp_path / "a.arrow"}
    for media_type, path in paths.items():
        path.write_bytes(WRITERS[media_type](table))
    program = """if True:
        import sys
        from calibrd.data.forms import ObservationsForm
        from calibrd.formats.files import read_file
        print([read_file(path, ObservationsForm, {})[1].rows for path in sys.argv[1:]], "pandas" in sys.modules)
    """
    run = subprocess.run([sys.executable, "-c", program, *paths.values()], capture_output=True, text=True, check=True)
    assert run.stdout.strip() == "[2, 2, 2] False"


@pytest.mark.parametrize(
    "texts",
    [["2027-01-04T09:00:00Z", "2027-01-04 11:00:00.0019999+02:00"], ["2027-01-04T09:00", "2027-01-04T09:00:00.001"]],
)
def test_iso_times_in_json_are_read_together(texts, monkeypatch):
    monkeypatch.delattr("calibrd.data.values._read_time")
    assert contents({"scores": [0.5] * 2, "labels": [0, 1], "timestamps": texts})["timestamps"] == [NINE, NINE + 1]


@pytest.mark.parametrize(
    ("other", "time"), [("2027-01-04T09:00", NINE), ("2027-01-04t09:00z", NINE), ("1801011200000", 1_801_011_200_000)]
)
def test_times_in_json_may_be_written_in_several_ways(other, time):
    body = {"scores": [0.5] * 2, "labels": [0, 1], "timestamps": ["2027-01-04T09:00Z", other]}
    assert contents(body)["timestamps"] == [NINE, time]
