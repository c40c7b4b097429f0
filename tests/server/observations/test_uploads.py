import pytest

from tests.harness.api import DAY, ago, binary_rows, calibrate, fit, label, observe, ok, problem, stored_report
from tests.harness.waiting import wait_for


@pytest.fixture(autouse=True)
def _fitted(client, name):
    fit(client, name, method="identity")


def undo(client, name, stored):
    return client.delete(f"/calibrators/{name}/observations/{stored['batch']}")


def label_of(client, name, key):
    return ok(client.get(f"/calibrators/{name}/predictions", params={"id": key}))["label"]


@pytest.mark.parametrize("with_ids", [False, True])
def test_stored_rows_give_the_report_of_the_posted_ones(client, name, with_ids):
    start = ago(10 * DAY)
    rows = binary_rows(900, odds=2) | {"weights": [1, 2, 5] * 300, "groups": {"os": ["a", "b", None] * 300}}
    times = [start + (row * 7919 % 900) * DAY // 100 for row in range(900)]
    ids = {"ids": [str(row) for row in range(900)]} if with_ids else {}
    assert observe(client, name, rows, timestamps=times, **ids)["stored"] == 900
    posted, stored = ok(client.post("/evaluate", json=rows | {"name": name})), stored_report(client, name)
    for key in ("rows", "brier", "log_loss", "ece", "max_group_ece"):
        assert stored[key] == pytest.approx(posted[key])
    assert stored_report(client, name, **{"from": start + DAY, "to": start + 3 * DAY})["rows"] == 200


def test_an_idempotency_key_makes_a_retry_harmless(client, name):
    def post(seed):
        return client.post(
            f"/calibrators/{name}/observations", json=binary_rows(50, seed=seed), headers={"idempotency-key": "k"}
        )

    assert ok(post(0), 201) == ok(post(0), 201)
    problem(post(1), 409)
    assert stored_report(client, name)["rows"] == 50


def test_deleting_a_batch_removes_its_rows_alone(client, name):
    observe(client, name, binary_rows(30))
    before = stored_report(client, name)
    stored = observe(client, name, binary_rows(40_000, odds=9))
    ok(undo(client, name, stored), 204)
    problem(undo(client, name, stored), 404)
    assert stored_report(client, name)["brier"] == pytest.approx(before["brier"])


def test_undoing_brings_back_the_labels_that_a_batch_replaced(client, name):
    calibrate(client, name, [0.1, 0.2], ids=["labelled", "bare"])
    label(client, name, ["labelled"], [0])
    rows = {"scores": [0.1, 0.2, 0.3], "ids": ["labelled", "bare", "new"]}
    first = observe(client, name, rows, labels=[1, 1, 1])
    second = observe(client, name, rows, labels=[0, 0, 0])
    ok(undo(client, name, second), 204)
    assert [label_of(client, name, key) for key in rows["ids"]] == [1, 1, 1]
    ok(undo(client, name, first), 204)
    assert [label_of(client, name, key) for key in rows["ids"][:2]] == [0, None]
    problem(client.get(f"/calibrators/{name}/predictions?id=new"), 404)
    assert stored_report(client, name)["rows"] == 1


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
@pytest.mark.parametrize("corrected", [False, True])
def test_a_row_stays_while_any_upload_that_brought_it_does(client, name, order, corrected):
    uploads = [observe(client, name, {"scores": [0.3], "labels": [1], "ids": ["a"]}) for _ in range(2)]
    if corrected:
        label(client, name, ["a"], [0])
    ok(undo(client, name, uploads[order[0]]), 204)
    assert label_of(client, name, "a") == (0 if corrected else 1)
    ok(undo(client, name, uploads[order[1]]), 204)
    problem(client.get(f"/calibrators/{name}/predictions?id=a"), 404)


def test_a_batch_of_many_slices_is_all_or_nothing(client, name):
    rows, ids = binary_rows(60_000), list(range(60_000))
    calibrate(client, name, [0.5], ids=[59_999])
    refusal = problem(client.post(f"/calibrators/{name}/observations", json=rows | {"ids": ids}), 409)
    assert (refusal["row"], stored_report(client, name)["rows"]) == (59_999, 0)
    rows["scores"][-1] = 0.5
    stored = observe(client, name, rows, ids=ids)
    assert stored["stored"] == stored_report(client, name)["rows"] == 60_000
    assert label_of(client, name, "55555") == rows["labels"][55_555]
    ok(undo(client, name, stored), 204)
    assert stored_report(client, name).items() >= {"rows": 0, "unlabelled_rows": 1}.items()
    fit(client, name, method="platt")
    assert calibrate(client, name, rows["scores"], ids=ids)["versions"] == [2] * 59_999 + [1]
    assert label(client, name, ids, rows["labels"]) == {"matched": 60_000}


def test_young_rows_do_not_count_and_silence_can_mean_zero(client, name):
    calibrate(client, name, [0.1, 0.2, 0.3], ids=["silent", "fraud", "young"], timestamps=[ago(3 * DAY)] * 2 + [ago(0)])
    label(client, name, ["fraud", "young"], [1, 1])
    ok(client.patch(f"/calibrators/{name}", json={"label_delay": "P2D"}))
    assert stored_report(client, name).items() >= {"rows": 1, "coverage": 0.5}.items()
    ok(client.patch(f"/calibrators/{name}", json={"missing_label": "negative"}))
    assert stored_report(client, name)["brier"] == pytest.approx((0.1**2 + 0.8**2) / 2)


def test_retention_removes_old_rows_and_keeps_erasures(client, name):
    times = [ago(20 * DAY), ago(10 * DAY + DAY // 8), ago(10 * DAY - DAY // 8), ago(DAY)]
    rows = {"scores": [0.1, 0.2, 0.3, 0.4], "labels": [0, 1, 0, 1], "timestamps": times}
    observe(client, name, rows)
    observe(client, name, rows, ids=["a", "b", "c", "d"])
    ok(client.delete(f"/calibrators/{name}/predictions?id=erased"), 204)
    ok(client.patch(f"/calibrators/{name}", json={"retention": "P10D"}))
    wait_for(lambda: stored_report(client, name)["rows"] == 4, pause=0.2)
    assert sum(step["rows"] for step in ok(client.get(f"/calibrators/{name}/series"))) == 4
    assert label(client, name, ["a", "c", "erased"], [0, 0, 0]) == {"waiting": 1, "repeated": 1, "erased": 1}
