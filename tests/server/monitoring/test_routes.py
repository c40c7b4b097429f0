import numpy as np
import pytest

from calibrd.clock import iso
from calibrd.server.schemas.evaluation import StoredReport
from calibrd.server.schemas.monitoring import SeriesPoint
from tests.harness.api import (
    DAY,
    HOUR,
    ago,
    binary_rows,
    calibrate,
    fit,
    multiclass_rows,
    observe,
    ok,
    problem,
    stored_report,
)


def posted_report(client, name, rows, **fields):
    return ok(client.post("/evaluate", json={"name": name, **rows, **fields}))


def series(client, name, **parameters):
    points = ok(client.get(f"/calibrators/{name}/series", params=parameters))
    for point in points:
        SeriesPoint.model_validate(point)
    return points


@pytest.mark.parametrize("make_rows", [binary_rows, multiclass_rows])
def test_few_stored_rows_give_the_posted_report(client, name, make_rows):
    rows = make_rows(300, seed=1) | {"weights": [1, 2, 5] * 100, "groups": {"country": ["DE", "FR", None] * 100}}
    fit(client, name, make_rows(), method="temperature")
    observe(client, name, rows)
    stored, posted = (
        stored_report(client, name, bins=4, strategy="uniform"),
        posted_report(client, name, rows, bins=4, strategy="uniform"),
    )
    StoredReport.model_validate(stored)
    assert (stored["source"], stored["coverage"]) == ("rows", 1)
    for key, value in posted.items():
        if key in ("groups", "bins"):
            assert stored[key] == [pytest.approx(row) for row in value]
        elif key not in ("raw", "warnings"):
            assert stored[key] == pytest.approx(value)


def test_many_stored_rows_agree_with_the_posted_report_up_to_the_edges(client, name):
    rows, times = binary_rows(60_000, odds=1.5), ago(HOUR) + 7 * np.arange(60_000)
    fit(client, name, method="platt")
    observe(client, name, rows, timestamps=times.tolist())
    stored = stored_report(client, name, **{"from": times[1001], "to": iso(int(times[59_001]))})
    posted = posted_report(client, name, {key: column[1001:59_001] for key, column in rows.items()})
    assert stored["source"] == "rollups"
    for key in ("rows", "brier", "log_loss", "calibration_gain"):
        assert stored[key] == pytest.approx(posted[key], rel=1e-9)
    assert stored["ece"] == pytest.approx(posted["ece"], rel=0.01)


def test_a_series_has_a_point_for_each_step_with_predictions(client, name):
    midnight, rows = ago(10 * DAY) // DAY * DAY, binary_rows(400, seed=1)
    fit(client, name, binary_rows(odds=2), method="platt")
    observe(client, name, rows, timestamps=[midnight + HOUR] * 400)
    observe(client, name, {"scores": [0.5], "labels": [None]}, timestamps=[midnight + 2 * DAY])
    first, second = series(client, name)
    posted = posted_report(client, name, rows)
    assert (first["time"], first["rows"], first["coverage"]) == (iso(midnight), 400, 1)
    assert (first["brier"], first["raw_log_loss"]) == pytest.approx((posted["brier"], posted["raw"]["log_loss"]))
    assert first["ece_noise_floor"] == pytest.approx(posted["ece_noise_floor"])
    assert (first["ece"], first["raw_ece"]) == pytest.approx((posted["ece"], posted["raw"]["ece"]))
    assert (second["predictions"], second["rows"], second["coverage"], second["brier"]) == (1, 0, None, None)
    assert (
        series(client, name, step="PT1H")[0]["time"]
        == series(client, name, step=HOUR)[0]["time"]
        == series(client, name, step="1h")[0]["time"]
        == iso(midnight + HOUR)
    )
    assert series(client, name, **{"from": midnight + 5})[0]["time"] == iso(midnight + 5)


def test_an_empty_window_and_empty_parameters_are_no_error(client, name):
    fit(client, name, method="platt")
    blanks = {"from": "", "to": "", "version": ""}
    report = stored_report(client, name, **blanks, bins="", strategy="")
    assert (report["rows"], report["brier"], report["coverage"], report["bins"], report["groups"]) == (
        0,
        None,
        None,
        [],
        [],
    )
    assert series(client, name, **blanks, step="") == []
    observe(client, name, binary_rows(10))
    ages = {"from": "0001-01-01T00:00:00Z", "to": "9999-12-31T23:59:59Z"}
    assert stored_report(client, name, **ages)["rows"] == series(client, name, **ages)[0]["rows"] == 10
    assert series(client, name, **{"from": ago(-DAY)}) == []


@pytest.mark.parametrize(
    ("route", "parameters", "status", "field"),
    [
        ("evaluate", {"from": "yesterday"}, 422, "from"),
        ("evaluate", {"to": "1700000000"}, 422, "to"),
        ("evaluate", {"from": "2026-02-01", "to": "2026-01-01"}, 422, "from"),
        ("evaluate", {"bins": "0"}, 422, "bins"),
        ("evaluate", {"bins": "1001"}, 413, "bins"),
        ("evaluate", {"strategy": "best"}, 422, "strategy"),
        ("evaluate", {"version": "9"}, 404, "version"),
        ("evaluate", {"name": "nobody"}, 404, "name"),
        ("series", {"step": "soon"}, 422, "step"),
        ("series", {"step": "90s"}, 422, "step"),
        ("series", {"step": "PT0S"}, 422, "step"),
        ("series", {"step": "3601"}, 422, "step"),
        ("series", {"step": "PT1M"}, 422, "step"),
        ("series", {"version": "9"}, 404, "version"),
    ],
)
def test_a_bad_parameter_is_named(sqlite_client, name, route, parameters, status, field):
    fit(sqlite_client, name, binary_rows(50), method="identity")
    path, known = ("/evaluate", {"name": name}) if route == "evaluate" else (f"/calibrators/{name}/series", {})
    assert problem(sqlite_client.get(path, params=known | parameters), status)["field"] == field


def test_the_status_lists_every_calibrator(client, name):
    fit(client, name, method="identity")
    fit(client, f"{name}-idle", method="identity", promote="never")
    observe(client, name, binary_rows(odds=3, seed=1))
    found = {status["name"]: status for status in ok(client.get("/status"))}
    flags = {"alarm": 1, "score_shift": 0, "labels_stalled": 0, "refit_overdue": 0}
    assert found[name].items() >= {"state": "miscalibrated", **flags}.items()
    assert (found[f"{name}-idle"]["state"], found[f"{name}-idle"]["reason"]) == (
        "not_enough_data",
        "No version is live.",
    )


def test_young_and_unlabelled_predictions_count_in_what_needs_no_labels(sqlite_client, name):
    fit(sqlite_client, name, binary_rows(odds=2), method="platt")
    ok(sqlite_client.patch(f"/calibrators/{name}", json={"label_delay": "P7D"}))
    scores = binary_rows(300, seed=1)["scores"]
    served = calibrate(sqlite_client, name, scores, ids=list(map(str, range(300))))["probabilities"]
    assert series(sqlite_client, name) == []
    [point] = series(sqlite_client, name, to=ago(-HOUR))
    assert (point["mean_score"], point["mean_probability"]) == pytest.approx((np.mean(scores), np.mean(served)))
    assert (point["predictions"], point["rows"], point["coverage"]) == (300, 0, None)
    report = stored_report(sqlite_client, name)
    assert (report["rows"], report["expected"]["event_rate"]) == (0, pytest.approx(np.mean(served)))


@pytest.mark.parametrize("count", [2000, 52_000], ids=["rows", "rollups"])
@pytest.mark.parametrize(
    ("make_rows", "decision", "figures"),
    [
        (binary_rows, {"top_share": 0.2}, ["selected", "precision", "recall", "false_positive_rate"]),
        (multiclass_rows, {"error_rate": 0.2}, ["selected", "error_rate"]),
        (multiclass_rows, {"coverage": 0.9}, ["set_coverage", "set_size"]),
    ],
)
def test_reports_and_series_show_how_a_decision_fares(sqlite_client, name, make_rows, decision, figures, count):
    fit(sqlite_client, name, make_rows(), method="temperature", decision=decision)
    observe(sqlite_client, name, rows := make_rows(count, seed=1))
    posted, stored = posted_report(sqlite_client, name, rows), stored_report(sqlite_client, name)
    StoredReport.model_validate(stored)
    [point] = series(sqlite_client, name)
    for figure in figures:
        assert posted[figure] > 0
        assert stored[figure] == point[figure] == pytest.approx(posted[figure])
    assert stored["expected"]["accuracy"] == pytest.approx(stored["accuracy"], abs=0.04)


def test_a_large_report_takes_a_threshold_and_allows_for_clusters(sqlite_client, name):
    few = binary_rows(3000, seed=1)
    rows = {key: np.repeat(column, 20).tolist() for key, column in few.items()}
    rows |= {"clusters": np.repeat(np.arange(3000), 20).tolist(), "groups": {"half": ["a"] * 30_000 + ["b"] * 30_000}}
    fit(sqlite_client, name, method="identity")
    observe(sqlite_client, name, rows)
    stored, posted = (
        stored_report(sqlite_client, name, threshold=0.7),
        posted_report(sqlite_client, name, few, threshold=0.7),
    )
    assert stored["source"] == "rollups"
    for figure in ("precision", "precision_low", "ece_noise_floor", "observed_expected_low"):
        assert stored[figure] == pytest.approx(posted[figure], rel=0.02)
    assert not any(group["flagged"] for group in stored["groups"])


@pytest.mark.parametrize("count", [2000, 52_000], ids=["rows", "rollups"])
def test_a_multiclass_calibrator_of_two_classes_is_judged_as_binary(sqlite_client, name, count):
    assert fit(sqlite_client, name, multiclass_rows(classes=2), method="dirichlet")["kind"] == "multiclass"
    observe(sqlite_client, name, rows := multiclass_rows(count, classes=2, seed=1))
    stored, posted = stored_report(sqlite_client, name, threshold=0.5), posted_report(sqlite_client, name, rows)
    served = np.array(calibrate(sqlite_client, name, rows["scores"])["probabilities"])[:, 1]
    assert (stored["judged"], posted["judged"], stored["events"]) == ("binary", "binary", sum(rows["labels"]))
    briers = [stored["brier"], posted["brier"], series(sqlite_client, name)[0]["brier"]]
    assert briers == pytest.approx([np.mean((served - rows["labels"]) ** 2)] * 3)
    unlabelled = posted_report(sqlite_client, name, {"scores": rows["scores"]})
    rates = [stored["expected"]["event_rate"], unlabelled["expected"]["event_rate"]]
    assert rates == pytest.approx([served.mean()] * 2)
    assert ok(sqlite_client.get("/status", params={"name": name}))[0]["state"] == "ok"


@pytest.mark.parametrize("count", [2000, 26_000], ids=["rows", "rollups"])
@pytest.mark.parametrize(
    ("make_rows", "rule", "figure"),
    [(binary_rows, "top_share", "precision"), (multiclass_rows, "error_rate", "error_rate")],
)
def test_each_row_is_expected_to_fare_by_its_own_versions_decision(sqlite_client, name, make_rows, rule, figure, count):
    for seed, target in enumerate([0.25, 0.1]):
        fit(sqlite_client, name, make_rows(3000), method="identity", decision={rule: target})
        observe(sqlite_client, name, make_rows(count, seed=seed + 1))
    report = stored_report(sqlite_client, name)
    assert report["expected"]["selected"] == pytest.approx(report["selected"])
    assert report["expected"][figure] == pytest.approx(report[figure], abs=0.04)
