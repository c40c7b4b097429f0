import numpy as np
import pytest
from sklearn import metrics

from calibrd.server.schemas.evaluation import Report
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


def post(client, **body):
    report = ok(client.post("/evaluate", json=body))
    Report.model_validate(report)
    return report


def test_two_columns_are_judged_as_binary_and_more_by_their_top_label(sqlite_client):
    rows = binary_rows(odds=2)
    one = post(sqlite_client, probabilities=rows["scores"], labels=rows["labels"])
    two = post(sqlite_client, probabilities=[[1 - p, p] for p in rows["scores"]], labels=rows["labels"])
    assert (one["judged"], two["judged"], one["events"]) == ("binary", "binary", sum(rows["labels"]))
    assert (two["brier"], two["observed_expected"]) == pytest.approx((one["brier"], one["observed_expected"]))
    assert 1 < one["observed_expected_low"] < one["observed_expected"] < one["observed_expected_high"]
    assert post(sqlite_client, **multiclass_rows(), score_type="logit")["judged"] == "top_label"


def test_a_table_says_which_columns_were_read(sqlite_client):
    answer = sqlite_client.post(
        "/evaluate?score_type=logit", content="score,label\n-2,0\n0,1\n", headers={"content-type": "text/csv"}
    )
    assert ok(answer)["columns"] == {"scores": "score", "labels": "label"}
    assert ok(answer)["brier"] == pytest.approx(((1 + np.exp(2)) ** -2 + 0.25) / 2)


def test_doubtful_rows_get_warnings(sqlite_client, name):
    rows = binary_rows(500)
    p, y = np.array(rows["scores"]), np.array(rows["labels"])

    def codes(scores, labels, **fields):
        report = post(sqlite_client, scores=scores.tolist(), labels=labels.tolist(), **fields)
        return [warning["code"] for warning in report["warnings"]]

    assert codes(p, y) == []
    assert codes(1 - p, y) == ["worse_than_chance"]
    assert codes(p, (p >= 0.5).astype(int)) == ["label_is_prediction"]
    assert codes(np.tile(p, 5), np.tile(y, 5)) == ["repeated_rows"]
    fit(sqlite_client, name, rows, method="isotonic")
    assert codes(p, y, name=name) == ["own_rows"]
    three = multiclass_rows(classes=4)
    scores, labels = np.array(three["scores"]), np.array(three["labels"])
    assert "one_based_labels" in codes(scores[labels < 3], labels[labels < 3] + 1)


def test_a_threshold_adds_the_figures_of_its_decisions(sqlite_client):
    rows = binary_rows()
    report, selected = post(sqlite_client, **rows, threshold=0.7), np.array(rows["scores"]) >= 0.7
    assert (report["threshold"], report["selected"]) == pytest.approx((0.7, selected.mean()))
    assert report["precision"] == pytest.approx(metrics.precision_score(rows["labels"], selected))
    assert report["recall_low"] < metrics.recall_score(rows["labels"], selected) < report["recall_high"]
    refused = sqlite_client.post("/evaluate", json=multiclass_rows() | {"threshold": 0.7})
    assert problem(refused, 422)["field"] == "threshold"


def test_without_labels_the_report_says_what_to_expect(sqlite_client):
    p = np.array(binary_rows()["scores"])
    report = post(sqlite_client, probabilities=p.tolist(), threshold=0.7)
    assert (report["rows"], report["brier"], report["judged"]) == (0, None, "binary")
    expected = [report["expected"][name] for name in ("event_rate", "accuracy", "precision")]
    assert expected == pytest.approx([p.mean(), np.maximum(p, 1 - p).mean(), p[p >= 0.7].mean()])
