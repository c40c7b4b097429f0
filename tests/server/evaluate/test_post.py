import pytest

from tests.harness.api import binary_rows, calibrate, fit, multiclass_rows, ok, problem


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ({"probabilities": [0.1, 0.1], "labels": [1, 0], "weights": [1, 9]}, {"ece": 0, "brier": 0.09}),
        ({"probabilities": [0.92, 1], "labels": [1, 0], "strategy": "uniform"}, {"ece": 0.46}),
        ({"probabilities": [0, 0.04], "labels": [1, 0], "strategy": "uniform"}, {"ece": 0.48}),
        (
            {"probabilities": [0.45, 0.5, 0.55], "labels": [0, 1, 1], "strategy": "uniform", "bins": 2},
            {"ece": 0.466667},
        ),
        ({"probabilities": [0.1, 0.2], "labels": [0, 0]}, {"brier": 0.025, "log_loss": 0.164252, "auroc": None}),
        ({"probabilities": [0.9, 0.1], "labels": ["fraud", "ok"], "positive_label": "fraud"}, {"log_loss": 0.105361}),
    ],
)
def test_known_values(sqlite_client, body, expected):
    report = ok(sqlite_client.post("/evaluate", json=body))
    assert {key: report[key] for key in expected} == pytest.approx(expected, abs=1e-6)


def test_the_order_of_labels_is_never_guessed(sqlite_client):
    body = {"probabilities": [0.9, 0.1], "labels": ["fraud", "ok"]}
    assert "positive_label" in problem(sqlite_client.post("/evaluate", json=body), 422)["detail"]


@pytest.mark.parametrize("rows", [binary_rows(3000, odds=3), multiclass_rows(3000, temperature=3)])
def test_a_named_report_judges_what_is_served_beside_the_raw_scores(sqlite_client, name, rows):
    fit(sqlite_client, name, rows)
    report = ok(sqlite_client.post("/evaluate", json=rows | {"name": name}))
    served = calibrate(sqlite_client, name, rows["scores"])["probabilities"]
    direct = ok(sqlite_client.post("/evaluate", json={"probabilities": served, "labels": rows["labels"]}))
    assert report["version"] == 1
    assert report["brier"] == pytest.approx(direct["brier"])
    assert report["calibration_gain"] == pytest.approx(report["raw"]["brier"] - report["brier"])
    assert report["calibration_gain"] > 0.02
