import gzip
import json
import uuid
from datetime import UTC, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from calibrd.data.forms import EvaluateForm, ObservationsForm
from calibrd.data.sample import EXCLUDED, UNLABELLED
from calibrd.formats.media import ARROW, CSV, JSON_LINES, PARQUET
from tests.batch_bodies import WRITERS, as_arrow, as_parquet, contents, read, refusal, sample_of

NINE = 1_799_053_200_000  # 2027-01-04T09:00:00Z
DAY = 86_400_000
TABLE = {
    "id": ["007", "9007199254740993"],
    "score": [0.125, 0.75],
    "label": [0, 1],
    "weight": [1.0, 2.5],
    "timestamp": ["2027-01-04T09:00:00Z", "2027-01-25T09:00:00Z"],
    "country": ["NA", "Côte"],
}
EXPECTED = {
    "ids": TABLE["id"],
    "scores": TABLE["score"],
    "labels": [0, 1],
    "weights": [1.0, 2.5],
    "timestamps": [NINE, NINE + 21 * DAY],
    "groups": {"country": TABLE["country"]},
}
CLEAN = """id,score,label,weight,timestamp,country
007,0.125,0,1,2027-01-04T09:00:00Z,NA
9007199254740993,0.75,1,2.5,2027-01-25T09:00:00Z,Côte
"""
QUERY = "group_column=country&weight_column=weight"
TYPED = pytest.mark.parametrize("media_type", [ARROW, PARQUET])


def each_line(change):
    return "".join(change(line) + "\n" for line in CLEAN.splitlines())


@pytest.mark.parametrize("media_type", WRITERS)
def test_every_format_gives_the_same_batch(media_type):
    body = WRITERS[media_type](TABLE)
    assert contents(body, media_type, QUERY) == EXPECTED == contents(EXPECTED)
    assert contents(bytearray(gzip.compress(body)), media_type, QUERY, encoding="gzip") == EXPECTED


@pytest.mark.parametrize("media_type", [CSV, JSON_LINES])
def test_gzip_without_its_header_is_named(media_type):
    assert "Content-Encoding: gzip" in refusal(gzip.compress(WRITERS[media_type](TABLE)), media_type).detail


SAVED = {
    "bom": "\ufeff" + CLEAN,
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r").rstrip(),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ",").replace(";0;", ";0,0;"),
    "quoted decimal commas": each_line(lambda line: ",".join(f'"{cell}"' for cell in line.split(","))).replace(
        ".", ","
    ),
    "spaces": CLEAN.replace(",", ", ").replace("NA", '"NA"'),
    "headers": CLEAN.replace("score,label,weight", "SCORE ,Labels,Weight"),
    "title": "Scores\nExported,2027-02-01\n\n" + CLEAN,
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": CLEAN.replace("NA\n", "NA\n\n  \n,,,,,\n") + ",,\n\n",
    "index": "," + CLEAN.replace("\n007", "\n0,007").replace("\n9", "\n1,9"),
    "notes": each_line(lambda line: line + ',"two\nlines, ""quoted""",5" disk,'),
    "booleans": CLEAN.replace(",0,", ",FALSE,").replace("75,1,", "75,TRUE,"),
    "numpy": CLEAN.replace(",0,", ",0.000000e+00,").replace("0.125", "1.25E-01"),
}


@pytest.mark.parametrize("body", SAVED.values(), ids=list(SAVED))
def test_a_file_as_people_save_it(body):
    assert contents(body, CSV, QUERY) == EXPECTED


def test_other_encodings_are_named_not_guessed():
    body = CLEAN.encode("cp1252")
    assert contents(body, "text/csv; charset=windows-1252", QUERY) == EXPECTED
    assert contents(body + b",,,,,\n", CSV, "weight_column=none")["scores"] == TABLE["score"]
    assert refusal(body, CSV, QUERY).detail.startswith("Line 3: ")


@pytest.mark.parametrize(
    "layout",
    [
        "2027-01-{:02} 09:00:00",
        "2027-01-{:02} 09:00:00.000 UTC",
        "2027-01-{:02}T14:30:00+05:30",
        "2027-01-{:02} 04:00:00.000000001 -0500",
        "2027/01/{:02} 09:00",
        "{:02}.01.2027 09:00",
        "{:02}/01/2027 09:00:00",
        "1/{}/2027 9:00 AM",
        "{} Jan 2027 09:00:00 GMT",
        "January {}, 2027 9:00 am",
    ],
)
def test_spellings_of_times(layout):
    body = f'score,label,timestamp\n.1,0,"{layout.format(4)}"\n.9,1,"{layout.format(25)}"'
    assert contents(body, CSV)["timestamps"] == EXPECTED["timestamps"]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("p,q,label\n.1,.2,0", ["Line 1", "score_column", "'p', 'q', 'label'"]),
        ("score,score,label\n.1,.2,0", ["2 columns", "'score'"]),
        ("score,label,timestamp\n.1,0,03/03/2027\n.2,1,03/04/2027", ["Line 3", "03/04/2027", "ambiguous"]),
        ("score,label,timestamp\n.1,0,2027-02-30", ["Line 2", "2027-02-30"]),
        ("score,label,timestamp\n.1,0,1799053200", ["Line 2", "seconds"]),
        ('score,label,weight\n0.1,0,5\n0.2,1,"1,200"', ["Line 3", "1,200", "thousands"]),
        ("score;label;weight\n0,1;0;5\n0,2;1;1.200", ["Line 3", "1.200", "thousands"]),
        ("Title\n\nscore,label\n.1,0\n\nn/a,1", ["Line 6", "n/a"]),
        ("score,label\n.1,0\nNaN,1", ["Line 3", "nan"]),
        ("score,label\n.1,0\n.2,maybe", ["Line 3", "maybe"]),
        ("score,label,note\n.1,0,a\n,,b", ["Line 3", "blank"]),
        ("score,label\n.1,0\n0,2,1", ["Line 3", "3 values"]),
        ('score,label,note\n.1,0,"open\n.2,1,b\n', ["Line 2", "not closed"]),
        ('score,label,note\n.1,0,"a\n.2,1,"b\n.3,1,c', ["Line 2", "not closed"]),
        (".1,0\nscore,label\n.2,1", ["Line 2", "after a row of data"]),
        ("score,label\n", ["no rows"]),
        ("", ["no header"]),
    ],
)
def test_what_is_unclear_is_refused_with_its_cause_and_line(body, words):
    problem = refusal(body, CSV, form=ObservationsForm)
    assert problem.status == 422
    assert all(word in problem.detail for word in words), problem.detail


def test_a_fit_needs_no_ids_or_times_and_no_blank_label():
    assert len(sample_of("id,timestamp,score,label\n,03/04/2027,.1,0", CSV)) == 1
    assert refusal("score,label\n.1,0\n.2,", CSV).code == "missing_label"
    assert sample_of("score,label\n.1,0", CSV, form=EvaluateForm).scores.tolist() == [0.1]


@pytest.mark.parametrize("media_type", WRITERS)
def test_multiclass_from_a_column_for_each_class_or_from_lists(media_type):
    rows = [[1.0, -2.0], [0.5, 3.0]]
    wide = WRITERS[media_type]({"b": [-2.0, 3.0], "a": [1.0, 0.5], "y": ["cat", "dog"]})
    query = "score_column=a&score_column=b&label_column=y&classes=dog,cat"
    assert contents(wide, media_type, query) == {"scores": rows, "labels": [1, 0]}

    def lists(rows):
        return WRITERS[media_type]({"score": list(map(str, rows)) if media_type == CSV else rows, "label": [0, 1]})

    assert contents(lists(rows), media_type)["scores"] == rows
    problem = refusal(lists([[1.0, 2.0], [3.0]]), media_type)
    assert (problem.code, problem.row) == ("ragged_rows", 1)


def test_json_lines_may_leave_keys_out():
    rows = [{"score": 0.1, "extra": {"a": 1}}, {"score": 0.2, "label": None}, {"score": 0.3, "label": 1, "extra": 2}]
    assert contents("\n\n".join(map(json.dumps, rows)), JSON_LINES)["labels"] == [UNLABELLED, EXCLUDED, 1]
    assert refusal('{"score": 0.1, "label": 0}\n\n{"score": true, "label": 1}', JSON_LINES).detail.startswith("Line 3")


@TYPED
@pytest.mark.parametrize(
    ("name", "column", "expected"),
    [
        ("score", pa.array([0.125, 0.75], pa.float32()), [0.125, 0.75]),
        ("score", [Decimal("0.1"), Decimal("0.7")], [0.1, 0.7]),
        ("score", pa.array([[1, 2], [3, 4]], pa.list_(pa.float32(), 2)), [[1, 2], [3, 4]]),
        ("label", [False, True], [0, 1]),
        ("label", pa.array([0, 1], pa.decimal128(38, 9)), [0, 1]),
        ("label", [float("nan"), 1.0], [UNLABELLED, 1]),
        ("label", pa.DictionaryArray.from_arrays([None, 2], ["unused", "0", "1"]), [UNLABELLED, 1]),
        ("id", [7, 9007199254740993], ["7", "9007199254740993"]),
        ("id", pa.array(["007", "b"], pa.string_view()), ["007", "b"]),
        ("id", pa.array([bytes(16)] * 2, pa.uuid()), [str(uuid.UUID(int=0))] * 2),
        ("timestamp", pa.array([NINE * 10**6] * 2, pa.timestamp("ns", "Asia/Tokyo")), [NINE] * 2),
        ("timestamp", [datetime(2027, 1, 4, tzinfo=UTC).date()] * 2, [NINE // DAY * DAY] * 2),
    ],
)
def test_typed_columns(media_type, name, column, expected):
    body = WRITERS[media_type]({"nested": [{"a": 1, "b": [2]}] * 2} | TABLE | {name: column})
    assert contents(body, media_type, "weight_column=weight")[f"{name}s"] == expected


@TYPED
@pytest.mark.parametrize(
    ("name", "column", "row"),
    [
        ("score", [0.1, None], 1),
        ("score", [0.1, float("inf")], 1),
        ("score", [[0.5, 0.5], [0.5, None]], 1),
        ("score", [True, False], None),
        ("id", [1.0, 2.0**53], 1),
    ],
)
def test_bad_typed_columns(media_type, name, column, row):
    problem = refusal(WRITERS[media_type](TABLE | {name: column}), media_type, QUERY, form=ObservationsForm)
    assert (problem.status, problem.field, problem.row) == (422, f"{name}s", row)


def test_ways_to_write_arrow_and_parquet():
    for body in (as_arrow(TABLE, 1), as_arrow(TABLE, compression="zstd"), as_arrow(TABLE, new=pa.ipc.new_file)):
        assert contents(body, ARROW, QUERY) == EXPECTED
    deltas = {"use_dictionary": False, "column_encoding": {"id": "DELTA_BYTE_ARRAY"}}
    for options in ({"row_group_size": 1}, {"data_page_version": "2.0", "write_page_checksum": True}, deltas):
        assert contents(as_parquet(TABLE, **options), PARQUET, QUERY) == EXPECTED
    assert "after the end" in refusal(as_arrow(TABLE) * 2, ARROW).detail


def test_arrow_scores_are_not_copied():
    body = as_arrow({"score": np.linspace(0, 1, 100), "label": np.ones(100, int)})
    assert np.shares_memory(read(body, ARROW)[1].scores, np.frombuffer(body, np.uint8))


def test_unknown_formats():
    assert refusal(CLEAN, "application/xml").status == 415
    assert refusal(CLEAN, CSV, encoding="br").status == 415
    assert refusal(CLEAN, "text/csv; charset=zlib").status == 415
    assert refusal(gzip.compress(CLEAN.encode())[:-9], CSV, encoding="gzip").code == "bad_gzip"
