"""What is kept of each row, and GET /calibrators/{name}/rows."""

import io

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from calibrd.formats.media import ARROW, CSV, PARQUET
from tests.harness.api import (
    DAY,
    ago,
    binary_rows,
    calibrate,
    fit,
    label,
    multiclass_rows,
    observe,
    ok,
    problem,
    stored_report,
)

READERS = {PARQUET: pq.read_table, CSV: pyarrow.csv.read_csv, ARROW: lambda file: pa.ipc.open_stream(file).read_all()}


def download(client, name, media_type=PARQUET, **window):
    response = client.get(f"/calibrators/{name}/rows", params=window, headers={"accept": media_type})
    assert (response.status_code, response.headers["content-type"].split(";")[0]) == (200, media_type), response.text
    return response.content


def rows_of(client, name, **window):
    return pq.read_table(io.BytesIO(download(client, name, **window))).to_pylist()


def post_table(client, path, table, media_type=CSV, **query):
    return client.post(path, content=table, headers={"content-type": media_type}, params=query)


def test_a_row_keeps_all_that_was_said_of_it(client, name):
    fit(client, name, method="identity", model="m1")
    facts = {"clusters": ["u", "u", None], "groups": {"os": ["x", None, "y"]}, "weights": [2, 1, 1]}
    calibrate(client, name, [0.1, 0.2, 0.3], ids=["a", "b", "c"], excluded=[False, True, False], model="m1", **facts)
    calibrate(client, name, [0.4], ids=["d"], timestamps=[ago(DAY)], clusters=["u"])
    observe(client, name, {"scores": [0.5], "labels": [1], "probabilities": [0.75], "clusters": ["v"]})
    label(client, name, ["d"], [1])
    rows = {row["id"]: row for row in rows_of(client, name)}
    expected = {
        "a": {"score": 0.1, "label": None, "excluded": False, "weight": 2, "os": "x", "model": "m1", "version": 1},
        "b": {"label": None, "excluded": True, "os": None, "cluster": rows["a"]["cluster"]},
        "c": {"cluster": None, "labelled_at": None},
        "d": {"label": 1, "model": None, "cluster": rows["a"]["cluster"]},
        None: {"score": 0.5, "probability": 0.75, "label": 1},
    }
    assert {key: {field: rows[key][field] for field in fields} for key, fields in expected.items()} == expected
    assert rows[None]["cluster"] not in (None, rows["a"]["cluster"])
    assert rows["d"]["timestamp"] < rows["a"]["timestamp"] <= rows["d"]["labelled_at"]
    assert [row["id"] for row in rows_of(client, name, to=ago(DAY // 2))] == ["d"]
    assert rows_of(client, name, to=ago(2 * DAY)) == []


@pytest.mark.parametrize("media_type", READERS)
@pytest.mark.parametrize(
    ("kind", "ids"), [("binary", "all"), ("binary", "none"), ("named", "some"), ("multiclass", "all")]
)
def test_the_file_gives_the_same_report_in_another_calibrator(client, name, media_type, kind, ids):
    rows, fields = multiclass_rows(300) if kind == "multiclass" else binary_rows(300), {"method": "temperature"}
    if kind == "named":
        rows["labels"] = [("ham", "spam")[label] for label in rows["labels"]]
        fields["positive_label"] = "spam"
    fit(client, name, rows, **fields)
    fit(client, f"{name}-copy", rows, **fields | {"method": "identity"})
    more = {"timestamps": [ago(row * DAY // 100) for row in range(300)], "weights": [1, 2, 3] * 100}
    if ids != "all":
        observe(client, name, rows | more, excluded=[True, False, False] * 100)
    if ids != "none":
        calibrate(client, name, rows["scores"], ids=list(range(300)), **more)
        label(client, name, list(range(250)), [None, *rows["labels"][1:250]])
    file = download(client, name, media_type)
    assert len(READERS[media_type](io.BytesIO(file))) == (600 if ids == "some" else 300)
    ok(post_table(client, f"/calibrators/{name}-copy/observations", file, media_type), 201)
    original, copy = stored_report(client, name), stored_report(client, f"{name}-copy")
    for figure in ("rows", "unlabelled_rows", "excluded_rows", "log_loss"):
        assert copy[figure] == pytest.approx(original[figure], rel=1e-9)


def test_single_rows_survive_being_merged_and_tallied(client, name):
    fit(client, name, method="identity")
    scores = np.linspace(0.01, 0.99, 270).tolist()
    for row, score in enumerate(scores):
        calibrate(client, name, [score], ids=[row], **({"groups": {"odd": ["yes"]}} if row % 2 else {}))
    assert label(client, name, list(range(0, 270, 9)), [1] * 30) == {"matched": 30}
    assert [(row["id"], row["score"], row["odd"], row["label"]) for row in rows_of(client, name)] == [
        (str(row), score, "yes" if row % 2 else None, None if row % 9 else 1) for row, score in enumerate(scores)
    ]
    assert sum(step["rows"] for step in ok(client.get(f"/calibrators/{name}/series"))) == 30


def test_times_over_a_day_ahead_are_refused(client, name):
    fit(client, name, method="identity")
    ahead = {"ids": ["a"], "timestamps": [ago(-2 * DAY)]}
    for path, body in (
        ("/calibrate", {"name": name, "scores": [0.5]}),
        (f"/calibrators/{name}/observations", {"scores": [0.5], "labels": [1]}),
        (f"/calibrators/{name}/labels", {"labels": [1]}),
    ):
        assert problem(client.post(path, json=body | ahead), 422)["code"] == "bad_time"
    assert rows_of(client, name) == []


def test_ids_that_a_table_wrote_as_floats_join_either_spelling(client, name):
    fit(client, name, method="identity")
    calibrate(client, name, [0.1, 0.2, 0.3], ids=[101, "102.0", 102])
    counts = ok(post_table(client, f"/calibrators/{name}/labels", "id,label\n101.0,1\n102.0,0\n"))
    assert (counts["matched"], counts["columns"]) == (2, {"ids": "id", "labels": "label"})
    assert {row["id"]: row["label"] for row in rows_of(client, name)} == {"101": 1, "102.0": 0, "102": None}


def test_an_erasure_leaves_one_event_without_the_id(client, name):
    fit(client, name, method="identity")
    for _ in range(2):
        ok(client.delete(f"/calibrators/{name}/predictions?id=ann-7&reason=ann-7 asked"), 204)
    [event] = [event for event in ok(client.get(f"/calibrators/{name}/events")) if event["type"] == "erasure"]
    assert (event["actor"], event["reason"]) == ("admin", "[erased] asked")
    assert "ann-7" not in str(event)


def test_moved_rows_stay_in_the_cluster_of_later_ones(client, name):
    fit(client, name, method="identity")
    observe(client, name, {"scores": [0.1, 0.2], "labels": [0, 1], "clusters": ["ann", None]})
    ok(post_table(client, f"/calibrators/{name}/observations", download(client, name), PARQUET), 201)
    first, second, *moved = (row["cluster"] for row in rows_of(client, name))
    assert (first is None, second, moved) == (False, None, [first, None])
