import gzip
import json

import numpy as np
import pytest

from tests.harness.api import binary_rows, calibrate, fit, multiclass_rows, ok, problem


@pytest.fixture
def client(sqlite_client):
    return sqlite_client


def test_a_row_gets_the_same_answer_on_the_loop_in_a_thread_and_in_a_child(client, name):
    fit(client, name, binary_rows(odds=2))
    scores = binary_rows(100)["scores"]
    alone = [calibrate(client, name, [score])["probabilities"][0] for score in scores]
    for copies in (1, 500, 20_000):
        assert calibrate(client, name, scores * copies)["probabilities"] == alone * copies


def test_a_small_body_that_unpacks_to_a_large_one_is_answered(client, name):
    fit(client, name)
    body = gzip.compress(json.dumps({"name": name, "scores": [0.25] * 200_000}).encode())
    answer = ok(client.post("/calibrate", content=body, headers={"content-encoding": "gzip"}))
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
