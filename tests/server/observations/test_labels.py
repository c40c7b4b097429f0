import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness.api import (
    DAY,
    HOUR,
    ago,
    binary_rows,
    calibrate,
    fit,
    label,
    multiclass_rows,
    ok,
    problem,
    stored_report,
)


@pytest.fixture(autouse=True)
def _fitted(client, name):
    fit(client, name, method="identity")


def prediction(client, name, key):
    return client.get(f"/calibrators/{name}/predictions", params={"id": key})


def test_only_rows_with_ids_are_logged(client, name):
    calibrate(client, name, [0.1])
    calibrate(client, name, [0.2], ids=["unlogged"], log=False)
    calibrate(client, name, [0.3], ids=[7], timestamps=["2027-01-01T10:00:00+01:00"], groups={"os": ['it\'s\n"x"']})
    problem(prediction(client, name, "unlogged"), 404)
    expected = {"score": 0.3, "probability": 0.3, "version": 1, "timestamp": "2027-01-01T09:00:00Z", "label": None}
    assert ok(prediction(client, name, "7")).items() >= (expected | {"groups": {"os": 'it\'s\n"x"'}}).items()


def test_the_first_prediction_stands(client, name):
    calibrate(client, name, [0.3], ids=["a"])
    fit(client, name, binary_rows(odds=5), method="platt")
    answer = calibrate(client, name, [0.3, 0.3, 0.3], ids=["a", "b", "b"])
    assert answer["versions"] == [1, 2, 2]
    assert answer["probabilities"][0] == 0.3 < answer["probabilities"][1]
    assert "versions" not in calibrate(client, name, [0.3], ids=["b"])


@pytest.mark.parametrize("ids", [["new", "a"], ["new", "new"]])
def test_another_score_for_an_id_is_a_conflict_and_stores_nothing(client, name, ids):
    calibrate(client, name, [0.3], ids=["a"])
    assert problem(client.post("/calibrate", json={"name": name, "scores": [0.1, 0.2], "ids": ids}), 409)["row"] == 1
    problem(prediction(client, name, "new"), 404)


def test_labels_match_repeat_correct_and_wait(client, name):
    calibrate(client, name, [0.2, 0.4, 0.6], ids=["a", "b", "c"])
    assert label(client, name, ["a", "b", "early"], [0, 0, 1]) == {"matched": 2, "waiting": 1}
    assert label(client, name, ["a", "b", "c"], [0, 1, None]) == {"repeated": 1, "corrected": 1, "matched": 1}
    calibrate(client, name, [0.9, 0.5], ids=["early", "silent"])
    report = stored_report(client, name)
    assert (report["rows"], report["coverage"]) == (3, 0.75)
    assert report["brier"] == pytest.approx((0.2**2 + 0.6**2 + 0.1**2) / 3)
    assert ok(prediction(client, name, "c"))["excluded"] is True


def test_a_late_retry_does_not_undo_a_dated_correction(client, name):
    calibrate(client, name, [0.2], ids=["a"])
    label(client, name, ["a"], [1], timestamps=[ago(HOUR)])
    assert label(client, name, ["a"], [0], timestamps=[ago(DAY)]) == {"repeated": 1}
    assert ok(prediction(client, name, "a"))["label"] == 1


def test_a_weight_sent_with_a_label_replaces_the_predictions(client, name):
    calibrate(client, name, [0.1, 0.1], ids=["a", "b"], weights=[1, 2])
    label(client, name, ["a"], [1])
    label(client, name, ["b"], [0], weights=[9])
    assert label(client, name, ["b"], [0]) == {"repeated": 1}
    assert stored_report(client, name)["brier"] == pytest.approx(0.09)


def test_table_ids_stay_text_and_a_blank_label_is_skipped(client, name):
    calibrate(client, name, [0.1, 0.2, 0.3], ids=["007", "9007199254740993", "7"])
    table = "id,label\n007,1\n9007199254740993,0\n7,\n"
    counts = ok(client.post(f"/calibrators/{name}/labels", content=table, headers={"content-type": "text/csv"}))
    assert (counts["matched"], counts["skipped"]) == (2, 1)
    assert [ok(prediction(client, name, key))["label"] for key in ("007", "9007199254740993", "7")] == [1, 0, None]


def test_no_later_write_brings_back_an_erased_id(client, name):
    calibrate(client, name, [0.2], ids=["a"])
    label(client, name, ["a"], [1])
    for key in ("a", "still-to-come"):
        ok(client.delete(f"/calibrators/{name}/predictions", params={"id": key}), 204)
        assert calibrate(client, name, [0.7], ids=[key])["probabilities"] == [0.7]
        assert label(client, name, [key], [1]) == {"erased": 1}
        observation = {"scores": [0.2], "labels": [1], "ids": [key]}
        assert ok(client.post(f"/calibrators/{name}/observations", json=observation), 201)["stored"] == 0
        problem(prediction(client, name, key), 404)
    assert stored_report(client, name)["rows"] == 0


def test_multiclass_rows_keep_their_class_names(client, name):
    rows, classes = multiclass_rows(), ["cat", "dog", "bird"]
    name += "-k"
    fit(client, name, rows, labels=[classes[k] for k in rows["labels"]], classes=classes, method="temperature")
    first = calibrate(client, name, [[0, 3, 0], [2, 0, 0]], ids=["a", "b"])
    assert calibrate(client, name, [[0, 3, 0], [2, 0, 0]], ids=["a", "b"]) == first
    label(client, name, ["a", "b"], ["bird", -1])
    assert (
        ok(prediction(client, name, "a")).items() >= {"predicted": "dog", "label": "bird", "score": [0, 3, 0]}.items()
    )
    assert stored_report(client, name)["unknown_rows"] == 1


def test_racing_writes_agree_with_a_recount(server, name):
    start = ago(3 * DAY)

    def write(seed):
        draw = random.Random(seed)
        numbers = draw.sample(range(200), 30)
        ids = [f"id-{number}" for number in numbers]
        with server.new_client() as client:
            if seed % 2:
                return label(client, name, ids, draw.choices([0, 1, None], k=30))
            times = [start + number * HOUR // 4 for number in numbers]
            scores = [number / 200 for number in numbers]
            if seed % 10 == 0:  # a conflict fails its own request, and none that shares its commit
                body = {"name": name, "scores": [0.1, 0.2], "ids": ["twice", "twice"]}
                return problem(client.post("/calibrate", json=body), 409)
            return calibrate(client, name, scores, ids=ids, timestamps=times)

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(write, range(80)))
    stored = [
        response.json() for n in range(200) if (response := prediction(server.client, name, f"id-{n}")).is_success
    ]
    errors = [(row["probability"] - row["label"]) ** 2 for row in stored if row["label"] is not None]
    series = [step for step in ok(server.client.get(f"/calibrators/{name}/series")) if step["rows"]]
    assert sum(step["rows"] for step in series) == len(errors) > 100
    assert sum(step["rows"] * step["brier"] for step in series) == pytest.approx(sum(errors))


def test_an_id_that_repeats_in_one_delivery_keeps_its_last_label(client, name):
    calibrate(client, name, [0.2], ids=["a"])
    counts = label(client, name, ["a", "early", "a", "early", "a"], [1, 0, 1, 1, 0])
    assert counts == {"matched": 1, "repeated": 1, "corrected": 1, "waiting": 2}
    calibrate(client, name, [0.2], ids=["early"])
    assert [ok(prediction(client, name, key))["label"] for key in ("a", "early")] == [0, 1]
