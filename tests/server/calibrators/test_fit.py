import hashlib
import io
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest

from calibrd.methods.table import METHODS
from tests.harness.api import binary_rows, calibrate, fit, multiclass_rows, ok, problem

SIX = {"scores": [1, 2, 3, 4, 5, 6], "labels": [0, 0, 1, 0, 1, 1]}
PLATT_OF_SIX = [0.207712, 0.309328, 0.433458, 0.566542, 0.690672, 0.792288]


def test_a_fit_answers_with_held_out_figures_and_is_live(client, name):
    answer = fit(client, name, binary_rows(4000, odds=3))
    expected = {"name": name, "version": 1, "live": True, "method": "auto", "kind": "binary", "rows": 4000}
    assert answer.items() >= (expected | {"score_type": "probability", "options": {}, "warnings": []}).items()
    assert answer["validation"]["after"]["log_loss"] < answer["validation"]["before"]["log_loss"] - 0.05
    assert calibrate(client, name, [0.5])["probabilities"] == pytest.approx([0.75], abs=0.04)
    version = ok(client.get(f"/calibrators/{name}/versions/1"))
    scores, probabilities = zip(*(point.values() for point in version.pop("curve")), strict=True)
    assert version == answer
    assert calibrate(client, name, scores)["probabilities"] == list(probabilities)


@pytest.mark.parametrize("method", METHODS, ids=lambda method: f"{method.kind}-{method.name}")
def test_every_method_is_fitted_stored_and_served(sqlite_client, name, method):
    rows = binary_rows(600, odds=2) if method.kind == "binary" else multiclass_rows(600, temperature=2)
    groups = {"groups": {"side": ["left", "right", None] * 200}} if method.uses_groups else {}
    options = {}
    if method.transfer:
        options = {"from_version": fit(sqlite_client, name, rows, method="ccac_s")["version"]}
    elif method.name in ("ensemble", "compose"):
        options = {"methods": ["temperature", "isotonic" if method.kind == "binary" else "irm"]}
    assert fit(sqlite_client, name, rows, method=method.name, options=options, **groups)["method"] == method.name
    answer = calibrate(sqlite_client, name, rows["scores"], **groups)
    probabilities = np.array(answer["probabilities"])
    assert probabilities.shape == np.shape(rows["scores"])
    assert ((probabilities > 0) & (probabilities < 1)).all()
    assert ("lower" in answer) == (method.name == "venn_abers")
    assert ("confidence" in answer) == (method.kind == "multiclass")


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e8, 0), (1, 1e6), (1e-8, 0)])
def test_the_scale_of_margins_does_not_matter(sqlite_client, name, scale, offset):
    scores = [score * scale + offset for score in SIX["scores"]]
    fit(sqlite_client, name, SIX, scores=scores, method="platt", score_type="margin")
    assert calibrate(sqlite_client, name, scores)["probabilities"] == pytest.approx(PLATT_OF_SIX, abs=1e-5)


def test_the_same_request_gives_the_same_blob(client, name):
    assert fit(client, name)["checksum"] == fit(client, name)["checksum"]


def test_the_blob_opens_with_plain_joblib(client, name):
    checksum = fit(client, name, method="isotonic")["checksum"]
    blob = client.get(f"/calibrators/{name}/versions/1/blob").content
    assert hashlib.sha256(blob).hexdigest() == checksum
    assert joblib.load(io.BytesIO(blob))["method"] == "isotonic"


@pytest.mark.parametrize(
    "change",
    [{"labels": [0] * 6}, {"method": "nope"}, {"options": {"nope": 1}}, {"weights": [1, 1, 1, 1, 1, -1]}, {"extra": 1}],
)
def test_a_failed_fit_creates_nothing(client, name, change):
    problem(client.post(f"/calibrators/{name}/fit", json=SIX | change), 422)
    problem(client.get(f"/calibrators/{name}"), 404)
    assert fit(client, name)["version"] == 1


def test_swapped_labels_are_refused_and_the_live_version_stays(client, name):
    fit(client, name)
    rows = binary_rows()
    swapped = rows | {"labels": [1 - label for label in rows["labels"]]}
    assert "swapped" in problem(client.post(f"/calibrators/{name}/fit", json=swapped), 422)["detail"]
    assert calibrate(client, name, [0.5])["version"] == 1


def test_later_fits_inherit_the_signature(client, name):
    words = ["fraud" if label else "ok" for label in SIX["labels"]]
    fit(client, name, SIX, labels=words, positive_label="fraud")
    assert fit(client, name, {"scores": [0.1, 0.2, 0.3, 0.4, 0.5, 0.6], "labels": words})["score_type"] == "margin"
    for change in ({"score_type": "logit"}, {"positive_label": "ok"}, {"scores": [[0.0, 1.0]] * 6}):
        problem(client.post(f"/calibrators/{name}/fit", json=SIX | {"labels": words} | change), 409)


def test_a_binary_method_asked_of_three_classes_is_the_requests_fault(sqlite_client, name):
    request = SIX | {"scores": [[0.1, 0.3, 0.6]] * 6, "method": "platt"}
    for _ in ("new", "existing"):
        assert problem(sqlite_client.post(f"/calibrators/{name}/fit", json=request), 422)["field"] == "method"
        fit(sqlite_client, name, SIX)


def warning_codes(answer):
    return {warning["code"] for warning in answer["warnings"]}


def test_a_fit_that_ranks_nothing_or_meets_a_hold_goes_live_only_if_told_to(sqlite_client, name):
    shuffled = binary_rows() | {"labels": binary_rows(seed=1)["labels"]}
    fit(sqlite_client, name, method="platt")
    answer = fit(sqlite_client, name, shuffled, method="platt")
    assert not answer["live"]
    assert warning_codes(answer) >= {"no_signal", "not_promoted"}
    assert fit(sqlite_client, name, shuffled, method="platt", promote="always")["live"]
    assert fit(sqlite_client, name, shuffled, method="platt")["live"]  # as the live version ranks nothing either
    ok(sqlite_client.post(f"/calibrators/{name}/rollback"))
    for promote in ({}, {"promote": "if_better"}):
        answer = fit(sqlite_client, name, method="platt", **promote)
        assert (answer["live"], warning_codes(answer)) == (False, {"not_promoted"})
    assert fit(sqlite_client, name, method="platt", promote="always")["live"]
    assert ok(sqlite_client.get(f"/calibrators/{name}"))["held"] is False


@pytest.mark.parametrize("kind", ["binary", "multiclass"])
def test_if_better_promotes_only_a_fit_that_beats_the_live_version(sqlite_client, name, kind):
    def goes_live(drift, seed):
        rows = binary_rows(odds=drift, seed=seed) if kind == "binary" else multiclass_rows(temperature=drift, seed=seed)
        return fit(sqlite_client, name, rows, promote="if_better")["live"]

    assert [goes_live(1, 0), goes_live(1, 1), goes_live(3, 2), goes_live(3, 2)] == [True, False, True, False]


def test_if_better_judges_a_canary_against_its_own_model_and_leaves_it_a_canary(sqlite_client, name):
    fit(sqlite_client, name, binary_rows(odds=3), method="platt", model="old")
    fit(sqlite_client, name, method="platt", model="new", promote="model")
    assert fit(sqlite_client, name, binary_rows(odds=3), method="platt", model="new", promote="if_better")["live"]
    assert ok(sqlite_client.get(f"/calibrators/{name}"))["live_version"] == 1


def test_a_retried_fit_stores_one_version(server, client, name):
    def send(rows):
        with server.new_client(headers={"Idempotency-Key": "monday"}) as sender:
            return sender.post(f"/calibrators/{name}/fit", json=rows | {"method": "platt"})

    with ThreadPoolExecutor(3) as threads:
        answers = [ok(response, 201) for response in threads.map(send, [binary_rows()] * 3)]
    assert answers == [ok(send(binary_rows()), 201)] * 3
    assert problem(send(binary_rows(seed=1)), 409)["code"] == "idempotency_conflict"
    assert len(ok(client.get(f"/calibrators/{name}/versions"))) == 1


def test_a_version_records_its_rows_whatever_their_format(sqlite_client, name):
    times, sides = [f"2026-03-0{day}T00:00:00Z" for day in range(1, 7)], ["right", "left"] * 3
    as_json = fit(sqlite_client, name, SIX, timestamps=times, groups={"side": sides})
    lines = ["p,y,timestamp,side", *(",".join(map(str, row)) for row in zip(*SIX.values(), times, sides, strict=True))]
    path = f"/calibrators/{name}/fit?score_column=p&label_column=y&group_column=side"
    as_csv = ok(sqlite_client.post(path, content="\n".join(lines), headers={"content-type": "text/csv"}), 201)
    assert as_csv["columns"].items() >= {"scores": "p", "labels": "y"}.items()
    assert (as_csv["fitted_from"], as_csv["fitted_through"]) == (times[0], times[-1])
    other = fit(sqlite_client, name, SIX, timestamps=times, groups={"side": sides[::-1]})
    assert as_csv["rows_digest"] == as_json["rows_digest"] != other["rows_digest"]
    ahead = sqlite_client.post(f"/calibrators/{name}/fit", json=SIX | {"timestamps": ["2172-01-01"] * 6})
    assert problem(ahead, 422)["field"] == "timestamps"


def test_concurrent_first_fits_get_distinct_versions_and_one_signature(server, name):
    def fit_one(number):
        scores = [score / (1 if number % 2 else 10) for score in SIX["scores"]]
        with server.new_client() as client:
            return client.post(f"/calibrators/{name}/fit", json=SIX | {"scores": scores, "method": "platt"})

    with ThreadPoolExecutor(12) as threads:
        responses = list(threads.map(fit_one, range(12)))
    fitted = [response.json() for response in responses if response.status_code == 201]
    assert {response.status_code for response in responses} <= {201, 422}  # 422: margins, once it takes probabilities
    assert len(fitted) >= 6
    assert sorted(answer["version"] for answer in fitted) == list(range(1, len(fitted) + 1))
    assert len({answer["score_type"] for answer in fitted}) == 1


def test_a_transfer_starts_from_another_calibrator(sqlite_client, name):
    rows = multiclass_rows(600, temperature=2)
    fit(sqlite_client, f"{name}-source", rows, method="ccac_s")
    body = rows | {"method": "ccac_t", "options": {"from_name": f"{name}-source", "from_version": 2}}
    problem(sqlite_client.post(f"/calibrators/{name}/fit", json=body), 404)
    body["options"]["from_version"] = 1
    assert fit(sqlite_client, name, body)["version"] == 1


def test_methods_are_listed_once_each_with_kinds_and_options(sqlite_client):
    methods = {method["name"]: method for method in ok(sqlite_client.get("/methods"))}
    assert methods.keys() == {method.name for method in METHODS}
    assert methods["auto"]["kinds"] == ["binary", "multiclass"]
    assert methods["auto"]["options"]["properties"].keys() >= {"monotone", "preserve_accuracy"}
