"""The library beside a real service, whose numbers and refusals it must share."""

import copy
import datetime as dt
import gzip
import io
import json
import pickle
import sqlite3
from contextlib import closing

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure

import calibrd
from calibrd.methods.table import METHODS
from tests.harness.api import binary_rows, calibrate, fit, multiclass_rows, ok, problem
from tests.harness.server import ROOT

BINARY, MULTICLASS = binary_rows(600, odds=2), multiclass_rows(400, temperature=2)
SIDES = {"side": ["left", "right", None] * 200}
GOLDEN = ROOT / "tests/golden/0.1.0"


@pytest.mark.parametrize(
    "method", [method for method in METHODS if not method.transfer], ids=lambda method: f"{method.kind}-{method.name}"
)
def test_a_fit_is_the_services_blob_and_gives_its_numbers(sqlite_client, name, method):
    rows = BINARY if method.kind == "binary" else MULTICLASS
    groups = {"groups": SIDES} if method.uses_groups else {}
    options = {"methods": ["temperature", "identity"]} if method.name in ("ensemble", "compose") else {}
    fit(sqlite_client, name, rows, method=method.name, options=options, **groups)
    local = calibrd.fit(**rows, method=method.name, options=options, **groups)
    blob = sqlite_client.get(f"/calibrators/{name}/versions/1/blob").content
    assert local.to_bytes() == blob
    served = calibrate(sqlite_client, name, rows["scores"], **groups)
    for same in (local, calibrd.load(blob), pickle.loads(pickle.dumps(local)), copy.deepcopy(local)):
        assert same.predict(rows["scores"], **groups).tolist() == served["probabilities"]
    answer = local.calibrate(rows["scores"], **groups)
    assert {key: value.tolist() for key, value in answer.items()} == {
        key: value for key, value in served.items() if key not in ("name", "version")
    }


def test_a_method_can_start_from_another_calibrator():
    source = calibrd.fit(**MULTICLASS, method="ccac_s")
    assert calibrd.fit(**multiclass_rows(200, seed=1), method="ccac_t", source=source).method == "ccac_t"


@pytest.mark.parametrize("rows", [BINARY | {"groups": SIDES}, MULTICLASS], ids=["binary", "multiclass"])
def test_a_report_is_the_services(sqlite_client, name, rows):
    fit(sqlite_client, name, rows)
    calibrator, groups = calibrd.fit(**rows), rows.get("groups")
    served = ok(sqlite_client.post("/evaluate", json=rows | {"name": name}))
    report = calibrd.evaluate(rows["scores"], rows["labels"], calibrator=calibrator, groups=groups)
    assert json.loads(json.dumps(report)) == {key: served[key] for key in served.keys() - {"name", "version"}}
    assert report.brier < report.raw.brier
    assert report.bins[0].count == served["bins"][0]["count"]


@pytest.mark.parametrize(
    "change",
    [
        {"scores": [0.1, 0.2, 0.3]},
        {"scores": []},
        {"scores": [0.1, "high", 0.3, 0.4]},
        {"scores": [0.1, None, 0.3, 0.4]},
        {"scores": [[0.1, 0.9], [0.2], [0.3, 0.7], [0.4, 0.6]]},
        {"scores": [0.1, 0.2, 3, 0.4], "score_type": "probability"},
        {"scores": [0.1, 0.2, 1e200, 0.4]},
        {"labels": [0, 0, 0, 0]},
        {"labels": [0, 1, 2, 1]},
        {"labels": [0, 1, None, 1]},
        {"labels": [0, 0.5, 1, 1]},
        {"weights": [1, -1, 1, 1]},
        {"weights": [0, 0, 0, 0]},
        {"groups": {"side": ["left"]}},
        {"timestamps": [1_700_000_000] * 4},
        {"method": "magic"},
        {"method": "vector"},
        {"options": {"knots": 3}},
        {"score_type": "odds"},
        {"classes": ["a", "b"]},
        {"decision": {"coverage": 0.9}},
        {"wieghts": [1, 1, 1, 1]},
    ],
    ids=str,
)
def test_the_library_refuses_what_the_service_does(sqlite_server, name, change):
    request = {"scores": [0.1, 0.2, 0.3, 0.4], "labels": [0, 1, 0, 1]} | change
    refusal = problem(sqlite_server.client.post(f"/calibrators/{name}/fit", json=request), 422)
    with calibrd.Client(sqlite_server.url) as client:
        for call in (calibrd.fit, lambda **fields: client.fit(name, **fields)):
            with pytest.raises(ValueError, match=r"\w") as raised:
                call(**request)
            assert isinstance(raised.value, calibrd.BadData)
            assert (raised.value.code, raised.value.row) == (refusal["code"], refusal.get("row"))


@pytest.mark.parametrize(
    "scores",
    [
        [0.1, float("nan")],
        np.array([0.1, np.nan]),
        np.array([0.1, np.inf], np.float32),
        np.ma.array([0.1, 0.2], mask=[False, True]),
        pd.Series([0.1, None], dtype="Float64"),
        pl.Series([0.1, None]),
    ],
    ids=lambda scores: type(scores).__name__,
)
def test_a_missing_score_is_refused_by_its_row(scores):
    with pytest.raises(calibrd.BadData) as raised:
        calibrd.fit(**BINARY).predict(scores)
    assert (raised.value.code, raised.value.row) == ("bad_number", 1)


@pytest.mark.parametrize("scores", [None, "scores", {0.1, 0.2}, np.zeros((2, 2, 2)), np.zeros((0, 3)), [[0.1] * 3]])
def test_what_is_not_a_column_of_scores_is_refused(scores):
    with pytest.raises(calibrd.BadData):
        calibrd.fit(**BINARY).predict(scores)


def test_every_kind_of_column_gives_the_same_calibrator(tmp_path):
    start = dt.datetime(2026, 1, 1, tzinfo=dt.UTC)
    times = [start + dt.timedelta(minutes=row) for row in range(600)]
    columns = {"score": BINARY["scores"], "label": BINARY["labels"], "side": SIDES["side"], "timestamp": times}
    frame, polars_frame = pd.DataFrame(columns), pl.DataFrame(columns)
    polars_frame.write_parquet(tmp_path / "rows.parquet")
    scores, labels = np.array(BINARY["scores"]), np.array(BINARY["labels"])
    zoned = frame.timestamp.dt.tz_convert("Asia/Tokyo")
    calls = [
        dict(BINARY, groups=SIDES, timestamps=times),
        dict(BINARY, groups=SIDES, timestamps=[time.isoformat() for time in times]),
        {"scores": scores[:, None], "labels": labels == 1, "groups": frame[["side"]], "timestamps": zoned},
        {"scores": tuple(scores), "labels": labels * 1.0, "groups": frame.side.astype("category"), "timestamps": times},
        {
            "scores": list(scores),
            "labels": list(labels),
            "groups": frame.side,
            "timestamps": frame.timestamp.dt.tz_convert(None).to_numpy(),
        },
        {"scores": frame.score, "labels": frame.label.astype("UInt8"), "groups": SIDES, "timestamps": zoned},
        {
            "scores": polars_frame["score"],
            "labels": polars_frame["label"],
            "groups": polars_frame.select("side"),
            "timestamps": polars_frame["timestamp"],
        },
        *({"scores": table, "group_column": "side"} for table in (frame, polars_frame, tmp_path / "rows.parquet")),
    ]
    fits = [calibrd.fit(**call, method="multicalibrate") for call in calls]
    assert [fitted.to_bytes() == fits[0].to_bytes() for fitted in fits] == [True] * len(calls)
    assert fits[0].fitted_through == times[-1].timestamp() * 1000


@pytest.mark.parametrize("frame_of", [pd.DataFrame, pl.DataFrame])
def test_a_frames_columns_are_matched_to_the_classes_by_name(frame_of):
    names = np.array(["cat", "dog", "owl"])
    columns = dict(zip(names.tolist(), np.transpose(MULTICLASS["scores"]), strict=True))
    calibrator = calibrd.fit(frame_of(columns), names[MULTICLASS["labels"]], classes=names)
    reordered = calibrator.calibrate(frame_of(dict(reversed(columns.items()))))
    np.testing.assert_array_equal(reordered.probabilities, calibrator.predict(MULTICLASS["scores"]))
    np.testing.assert_array_equal(reordered.predicted, names[reordered.probabilities.argmax(axis=1)])


def test_two_columns_are_fitted_as_binary_and_answered_as_two():
    scores = np.array(BINARY["scores"])
    both = np.column_stack([1 - scores, scores])
    probabilities = calibrd.fit(both, BINARY["labels"]).predict(both)
    np.testing.assert_allclose(probabilities[:, 1], calibrd.fit(**BINARY).predict(scores))
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)


def test_one_score_gives_one_number_and_inputs_are_left_alone():
    scores = np.array(BINARY["scores"])
    scores.flags.writeable = False
    calibrator = calibrd.fit(scores, BINARY["labels"])
    assert calibrator.predict(0.3) == calibrator.predict([0.3])[0]
    assert np.ndim(calibrator.predict(0.3)) == 0


def test_a_saved_file_opens_with_its_findings_and_in_plain_joblib(tmp_path):
    calibrator, path = calibrd.fit(**BINARY, decision={"top_share": 0.1}), tmp_path / "churn.joblib"
    calibrator.save(path)
    for source in (path, str(path), path.read_bytes(), io.BytesIO(path.read_bytes()), calibrator.export().encode()):
        loaded = calibrd.load(source)
        assert (loaded.validation, loaded.decision) == (calibrator.validation, calibrator.decision)
        assert loaded.calibrate(BINARY["scores"]).decisions.mean() == pytest.approx(0.1, abs=0.01)
    assert joblib.load(path)["method"] == "auto"
    assert [file.name for file in tmp_path.iterdir()] == [path.name]


@pytest.mark.parametrize("data", [b"", b"score,label", pickle.dumps({"a": 1}), pickle.dumps(io.BytesIO()), b"{}"])
def test_another_file_is_not_loaded(data):
    with pytest.raises(calibrd.BadData):
        calibrd.load(data)


def test_every_blob_of_the_first_release_gives_the_answers_that_it_gave(tmp_path):
    (tmp_path / "old.db").write_bytes(gzip.decompress((GOLDEN / "sqlite.db.gz").read_bytes()))
    with closing(sqlite3.connect(tmp_path / "old.db")) as database:
        query = "SELECT name, number, blob FROM versions JOIN calibrators ON id = calibrator_id"
        blobs = {(name, number): blob for name, number, blob in database.execute(query)}
    recorded = json.loads(gzip.decompress((GOLDEN / "sqlite.json.gz").read_bytes()))
    served = [(request, answer) for _, path, request, answer in recorded if path == "/calibrate"]
    assert len(served) > 25
    for request, answer in served:
        calibrator = calibrd.load(blobs[request["name"], request["version"]])
        probabilities = calibrator.predict(request["scores"], groups=request["groups"])
        np.testing.assert_allclose(probabilities, answer["probabilities"], rtol=1e-6, atol=1e-12)
        assert calibrator.method in str(calibrator)
        if calibrator.method in ("vector", "irova", "ccac"):
            with pytest.raises(calibrd.BadData, match="rows of 3"):
                calibrator.predict(np.zeros((2, 4)))


def test_plots_draw_the_figures_on_the_axes_given():
    calibrator = calibrd.fit(**BINARY)
    report = calibrd.evaluate(BINARY["scores"], BINARY["labels"], calibrator=calibrator)
    left, right = Figure().subplots(1, 2)
    assert (calibrator.plot(left), report.plot(right)) == (left, right)
    scores, probabilities = left.get_lines()[0].get_data()
    np.testing.assert_allclose(probabilities, calibrator.predict(scores))
    drawn = [container.lines[0].get_ydata().tolist() for container in right.containers]
    assert drawn == [[point.observed_rate for point in side.bins] for side in (report.raw, report)]
    held_out = calibrator.plot_reliability(Figure().subplots()).containers[1].lines[0].get_data()
    assert np.abs(np.subtract(*held_out)).mean() == pytest.approx(calibrator.validation.after.ece, abs=1e-3)
    assert calibrd.adjust(calibrator, odds_ratio=2).reliability is None


def test_notebooks_and_terminals_show_the_figures_and_users_text_stays_text():
    report = calibrd.evaluate(BINARY["scores"], BINARY["labels"], groups=["<b>x</b>", "\x1b[2J"] * 300)
    for shown in (report._repr_html_(), repr(report)):
        assert f"{report.brier:.4f}" in shown
    assert "&lt;b&gt;x" in report._repr_html_()
    assert "<b>" not in report._repr_html_()
    assert "\x1b" not in repr(report)
    calibrator = calibrd.fit(**BINARY)
    for shown in (calibrator._repr_html_(), str(calibrator)):
        assert f"{calibrator.validation.after.log_loss:.4f}" in shown
