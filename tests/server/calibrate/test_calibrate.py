import gzip
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.harness.api import binary_rows, calibrate, fit, multiclass_rows, ok, problem
from tests.harness.server import Server


@pytest.fixture
def client(sqlite_client):
    return sqlite_client


@pytest.fixture(scope="module")
def patient_client(tmp_path_factory):
    url = f"sqlite:///{tmp_path_factory.mktemp('patient')}/calibrd.db"
    with Server(url, "--no-jobs", log_wait_seconds=60, max_pending_rows=100) as server:
        yield server.client


def post_gzipped(client, body):
    """A body that unpacks to more than 256 KiB goes to a child process."""
    return client.post(
        "/calibrate", content=gzip.compress(json.dumps(body).encode()), headers={"content-encoding": "gzip"}
    )


def test_a_row_gets_the_same_answer_on_the_loop_in_a_thread_and_in_a_child(client, name):
    fit(client, name, binary_rows(odds=2))
    scores = binary_rows(100)["scores"]
    alone = [calibrate(client, name, [score])["probabilities"][0] for score in scores]
    for copies in (1, 500):
        assert calibrate(client, name, scores * copies)["probabilities"] == alone * copies
        assert ok(post_gzipped(client, {"name": name, "scores": scores * copies}))["probabilities"] == alone * copies


def test_a_small_body_that_unpacks_to_a_large_one_is_answered(client, name):
    fit(client, name)
    answer = ok(post_gzipped(client, {"name": name, "scores": [0.25] * 200_000}))
    assert answer["probabilities"] == calibrate(client, name, [0.25])["probabilities"] * 200_000


def test_the_score_type_is_not_guessed_for_each_batch(client, name):
    fit(client, name, score_type="logit")
    assert calibrate(client, name, [0.3])["probabilities"][0] == calibrate(client, name, [0.3, 2.0])["probabilities"][0]
    fit(client, f"{name}-p")
    refusal = problem(client.post("/calibrate", json={"name": f"{name}-p", "scores": [0.3, 2.0]}), 422)
    assert (refusal["field"], refusal["row"]) == ("scores", 1)


@pytest.mark.parametrize(
    "scores", ["[0.5, NaN]", "[0.5, 1e999]", "[0.5, true]", '[0.5, "half"]', "[0.5, null]", "[0.5, [1]]"]
)
def test_non_numbers_are_refused_with_field_and_row(client, name, scores):
    fit(client, name)
    refusal = problem(client.post("/calibrate", content=f'{{"name": "{name}", "scores": {scores}}}'), 422)
    assert (refusal["field"], refusal["row"]) == ("scores", 1)


def test_scores_of_another_model_are_refused(client, name):
    fit(client, name, model="forest-7")
    calibrate(client, name, [0.5], model="forest-7")
    calibrate(client, name, [0.5])
    problem(client.post("/calibrate", json={"name": name, "scores": [0.5], "model": "forest-8"}), 409)
    problem(client.post(f"/calibrators/{name}/observations", json=binary_rows(9) | {"model": "forest-8"}), 409)


def test_multiclass_answers_name_the_class(client, name):
    rows, classes = multiclass_rows(), ["cat", "dog", "bird"]
    fit(client, name, rows, labels=[classes[label] for label in rows["labels"]], classes=classes)
    answer = calibrate(client, name, [[0, 0, 5], [4, 0, 0]])
    assert answer["predicted"] == ["bird", "cat"]
    assert np.sum(answer["probabilities"], axis=1) == pytest.approx(1)
    assert answer["confidence"] == pytest.approx(np.max(answer["probabilities"], axis=1))


def test_only_a_grouped_method_heeds_groups_and_it_demands_them(client, name):
    right, wrong = binary_rows(3000), binary_rows(3000, odds=4, seed=1)
    rows = {key: right[key] + wrong[key] for key in right} | {"groups": {"country": ["DE"] * 3000 + ["FR"] * 3000}}
    asked = {"groups": {"country": ["DE", "FR", "XX", None]}}
    assert "max_group_smece" in fit(client, name, rows)["validation"]["after"]
    assert len(set(calibrate(client, name, [0.5] * 4, **asked)["probabilities"])) == 1
    fit(client, name, rows, method="multicalibrate")
    german, french, unseen, ungrouped = calibrate(client, name, [0.5] * 4, **asked)["probabilities"]
    assert (german, french) == pytest.approx((0.5, 0.8), abs=0.04)
    assert unseen == ungrouped
    assert "country" in problem(client.post("/calibrate", json={"name": name, "scores": [0.5]}), 422)["detail"]


def test_group_values_that_the_fit_never_met_are_named(client, name):
    fit(client, name, binary_rows(400) | {"groups": {"country": ["DE", "FR"] * 200}}, method="multicalibrate")
    assert "unseen_groups" not in calibrate(client, name, [0.5] * 2, groups={"country": ["DE", None]})
    assert calibrate(client, name, [0.5] * 2, groups={"country": ["DE", "de"]})["unseen_groups"] == {"country": ["de"]}
    table = 'score,country\n0.5,"é\r\nx: y"\n'
    headers = {"content-type": "text/csv", "accept": "text/csv"}
    response = client.post(f"/calibrate?name={name}&group_column=country", content=table, headers=headers)
    assert json.loads(response.headers["calibrd-unseen-groups"]) == {"country": ["é\r\nx: y"]}
    assert json.loads(response.headers["calibrd-columns"]) == {"scores": "score", "groups": ["country"]}


def test_the_answer_to_a_table_says_which_columns_were_read(client, name):
    fit(client, name, method="identity")
    answer = ok(
        client.post(f"/calibrate?name={name}", content="ID,Score\na,0.5\n", headers={"content-type": "text/csv"})
    )
    assert answer["columns"] == {"ids": "ID", "scores": "Score"}
    assert "columns" not in calibrate(client, name, [0.5])


def test_a_model_is_served_by_its_own_live_version_wherever_the_work_runs(client, name):
    fit(client, name, model="old", method="platt")
    fit(client, name, binary_rows(odds=3), model="canary", method="platt", promote="model")
    for model, version in ((None, 1), ("old", 1), ("canary", 2)):
        assert calibrate(client, name, [0.5], model=model)["version"] == version
        assert calibrate(client, name, [0.5] * 100_000, model=model)["version"] == version
        assert ok(post_gzipped(client, {"name": name, "scores": [0.5] * 100_000, "model": model}))["version"] == version


def test_decisions_and_sets_come_with_the_probabilities(client, name):
    fit(client, name, method="identity", decision={"costs": {"false_positive": 1, "false_negative": 3}})
    assert calibrate(client, name, [0.2, 0.3])["decisions"] == [0, 1]
    for _ in range(2):  # the second time, the answer is the one that was stored
        assert calibrate(client, name, [0.2, 0.3], ids=["a", "b"])["decisions"] == [0, 1]
    fit(client, name, method="identity", decision={"costs": {"false_positive": 1, "false_negative": 1}})
    assert calibrate(client, name, [0.3, 0.3], ids=["b", "c"])["decisions"] == [1, 0]
    fit(client, f"{name}-sets", multiclass_rows(), method="temperature", decision={"coverage": 0.9})
    for _ in range(2):
        assert calibrate(client, f"{name}-sets", [[9, 0, 0], [0, 9, 9]], ids=["a", "b"])["sets"] == [[0], [1, 2]]


def test_if_possible_says_whether_the_rows_were_logged(patient_client, name):
    fit(patient_client, name, method="identity")
    assert calibrate(patient_client, name, [0.2], ids=["a"], log="if_possible")["logged"] is True
    assert ok(patient_client.get(f"/calibrators/{name}/predictions?id=a"))["probability"] == 0.2
    for fields, code in (({"ids": ["a"]}, "id_conflict"), ({}, "no_ids")):
        answer = calibrate(patient_client, name, [0.7], log="if_possible", **fields)
        assert (answer["probabilities"], answer["logged"], answer["log_error"]) == ([0.7], False, code)
    problem(patient_client.post("/calibrate", json={"name": name, "scores": [7], "log": "if_possible"}), 422)


def test_large_logged_requests_take_turns_and_none_is_refused(patient_client, name):
    fit(patient_client, name, method="identity")
    batches = [[f"{batch}-{row}" for row in range(5000)] for batch in range(6)]
    with ThreadPoolExecutor(6) as threads:
        answers = threads.map(lambda ids: calibrate(patient_client, name, [0.5] * len(ids), ids=ids), batches)
    assert [answer["ids"] for answer in answers] == batches


@pytest.mark.parametrize("rows", [60_000, 100_001], ids=["handed back", "logged by the child"])
def test_rows_that_a_child_served_are_logged(client, name, rows):
    fit(client, name, method="identity")
    ids = [str(row) for row in range(rows)]
    assert ok(post_gzipped(client, {"name": name, "scores": [0.25] * rows, "ids": ids}))["ids"] == ids
    assert ok(client.get(f"/calibrators/{name}/predictions?id={rows - 1}"))["probability"] == 0.25
