import pytest

from tests.harness.api import binary_rows, calibrate, fit, observe, ok, problem, refit


def fit_for(client, name, model, **fields):
    return fit(client, name, method="platt", model=model, **fields)


def serving(client, name, *models):
    return [calibrate(client, name, [0.5], **({"model": model} if model else {}))["version"] for model in models]


def roll_back(client, name, **fields):
    return client.post(f"/calibrators/{name}/rollback", json=fields)


def test_a_canary_serves_its_own_model_with_no_pinning(client, name):
    fit_for(client, name, "old")
    assert fit_for(client, name, "new", rows=binary_rows(4000, odds=3), promote="model")["live"] is True
    assert serving(client, name, None, "old", "new") == [1, 1, 2]
    assert calibrate(client, name, [0.5], model="new")["probabilities"] == pytest.approx([0.75], abs=0.04)
    stranger = client.post("/calibrate", json={"name": name, "scores": [0.5], "model": "other"})
    assert problem(stranger, 409)["code"] == "model_mismatch"
    assert ok(client.get(f"/calibrators/{name}/models")) == [
        {"model": "old", "live_version": 1, "held": False, "default": True},
        {"model": "new", "live_version": 2, "held": False, "default": False},
    ]
    ok(client.post(f"/calibrators/{name}/promote", json={"version": 2}))
    assert serving(client, name, None, "old", "new") == [2, 1, 2]
    assert ok(roll_back(client, name)).items() >= {"live_version": 1, "live_model": "old", "held": True}.items()
    assert serving(client, name, None, "old", "new") == [1, 1, 2]


def test_a_canary_is_refitted_and_rolled_back_on_its_own(client, name):
    fit_for(client, name, "old")
    fit_for(client, name, "new", promote="model")
    assert problem(roll_back(client, name, model="new"), 409)["code"] == "no_earlier_version"
    observe(client, name, binary_rows(2700, seed=1), model="old")
    observe(client, name, binary_rows(300, odds=3, seed=2), model="new")
    assert refit(client, name, model="new", promote="always").items() >= {"outcome": "promoted", "model": "new"}.items()
    assert ok(client.get(f"/calibrators/{name}/versions/3")).items() >= {"model": "new", "rows": 300}.items()
    assert serving(client, name, None, "old", "new") == [1, 1, 3]
    problem(roll_back(client, name, model="new", from_version=1), 409)
    assert ok(roll_back(client, name, model="new", from_version=3))["held"] is False
    assert serving(client, name, None, "old", "new") == [1, 1, 2]
    assert refit(client, name, model="new", promote="always")["outcome"] == "stored"
    assert refit(client, name, promote="always")["outcome"] == "promoted"
    assert serving(client, name, None, "old", "new") == [5, 5, 2]


def test_a_rollback_to_another_model_takes_that_models_newest_live_version(sqlite_client, name):
    for model, promote in (("old", "always"), ("new", "always"), ("old", "model"), ("new", "always")):
        fit_for(sqlite_client, name, model, promote=promote)
    for expected in ([2, 3, 2], [3, 3, 2], [1, 1, 2]):
        ok(roll_back(sqlite_client, name))
        assert serving(sqlite_client, name, None, "old", "new") == expected
    problem(roll_back(sqlite_client, name), 409)


def test_a_rollback_undoes_all_that_one_promotion_did(sqlite_client, name):
    for model in ("old", "new", "old"):
        fit_for(sqlite_client, name, model)
    ok(roll_back(sqlite_client, name))
    assert serving(sqlite_client, name, None, "old", "new") == [2, 1, 2]


def test_a_version_without_a_model_serves_every_model_but_a_canary(sqlite_client, name):
    fit_for(sqlite_client, name, None)
    fit_for(sqlite_client, name, "new", promote="model")
    assert serving(sqlite_client, name, None, "any", "new") == [1, 1, 2]
    refusal = sqlite_client.post(f"/calibrators/{name}/fit", json=binary_rows() | {"promote": "model"})
    assert problem(refusal, 422)["field"] == "model"
    problem(sqlite_client.post(f"/calibrators/{name}/promote", json={"version": 1, "promote": "model"}), 422)


def test_a_fit_cannot_drop_the_binding_to_a_model(sqlite_client, name):
    fit_for(sqlite_client, name, "old")
    assert problem(sqlite_client.post(f"/calibrators/{name}/fit", json=binary_rows()), 409)["field"] == "model"
    assert len(ok(sqlite_client.get(f"/calibrators/{name}/versions"))) == 1


def test_a_dropped_model_is_neither_served_nor_scheduled_nor_rolled_back_to(client, name):
    path = f"/calibrators/{name}"
    for model in ("first", "team/retired", "newest"):
        fit_for(client, name, model)
    ok(client.put(f"{path}/schedule", json={"cron": "0 4 * * *", "model": "team/retired"}))
    assert problem(client.delete(f"{path}/models/newest"), 409)["code"] == "model_is_live"
    ok(client.delete(f"{path}/models/team/retired", params={"reason": "No traffic"}), 204)
    problem(client.post("/calibrate", json={"name": name, "scores": [0.5], "model": "team/retired"}), 409)
    for refused in (
        client.delete(f"{path}/models/team/retired"),
        client.get(f"{path}/schedule", params={"model": "team/retired"}),
        client.post(f"{path}/refit", json={"model": "team/retired"}),
        roll_back(client, name, model="team/retired"),
    ):
        problem(refused, 404)
    assert [version["live"] for version in ok(client.get(f"{path}/versions"))] == [True, False, True]
    assert ok(roll_back(client, name))["live_version"] == 1
