import pytest

from tests.harness.api import binary_rows, calibrate, fit, multiclass_rows, observe, ok, problem, stored_report


def fit_versions(client, name, count):
    for _ in range(count):
        fit(client, name, method="platt")


def test_nothing_is_live_until_it_is_promoted(client, name):
    assert fit(client, name, promote="never")["live"] is False
    problem(client.post("/calibrate", json={"name": name, "scores": [0.5]}), 409)
    assert calibrate(client, name, [0.5], version=1)["version"] == 1
    problem(client.post(f"/calibrators/{name}/promote", json={"version": 2}), 404)
    assert ok(client.post(f"/calibrators/{name}/promote", json={"version": 1}))["live_version"] == 1
    assert calibrate(client, name, [0.5])["version"] == 1


def test_rollbacks_walk_back_and_hold(client, name):
    fit_versions(client, name, 3)
    rollback = f"/calibrators/{name}/rollback"
    problem(client.post(rollback, json={"from_version": 2}), 409)
    assert ok(client.post(rollback, json={"from_version": 3})).items() >= {"live_version": 2, "held": True}.items()
    assert calibrate(client, name, [0.5])["version"] == 2
    assert ok(client.post(rollback))["live_version"] == 1
    problem(client.post(rollback), 409)
    assert ok(client.post(f"/calibrators/{name}/promote", json={"version": 1}))["held"] is False
    events = ok(client.get(f"/calibrators/{name}/events"))
    assert [(event["type"], event["version"]) for event in events[4:]] == [
        ("fit", 3),
        ("promotion", 3),
        ("rollback", 2),
        ("rollback", 1),
        ("promotion", 1),
    ]
    assert len(ok(client.get(f"/calibrators/{name}/events?type=rollback&from=&to=2100-01-01"))) == 2
    times = [event["time"] for event in events if event["type"] != "fit"]
    assert ok(client.get(f"/calibrators/{name}/versions/2"))["live_periods"] == [
        {"start": times[1], "end": times[2]},
        {"start": times[3], "end": times[4]},
    ]
    listed = [
        (version["live_from"], version["live_until"]) for version in ok(client.get(f"/calibrators/{name}/versions"))
    ]
    assert listed == [(times[4], None), (times[3], times[4]), (times[2], times[3])]


def test_a_deleted_name_starts_empty_and_never_reuses_a_number(client, name):
    fit_versions(client, name, 2)
    calibrate(client, name, [0.5], version=1, ids=["a"])
    observe(client, name, binary_rows(50))
    ok(client.put(f"/calibrators/{name}/schedule", json={"cron": "0 4 * * *"}))
    ok(client.delete(f"/calibrators/{name}"), 204)
    for body in ({}, {"version": 1}):
        problem(client.post("/calibrate", json={"name": name, "scores": [0.5], **body}), 404)
    assert fit(client, name, multiclass_rows(), method="temperature")["version"] == 3
    assert stored_report(client, name)["rows"] == 0
    problem(client.get(f"/calibrators/{name}/schedule"), 404)
    problem(client.get(f"/calibrators/{name}/predictions?id=a"), 404)


@pytest.mark.parametrize("path", ["/calibrators", "/calibrators/{}/versions", "/calibrators/{}/events"])
def test_lists_are_flat_and_paged(client, name, path):
    fit_versions(client, name, 3)
    for suffix in "ab":
        fit_versions(client, name + suffix, 1)
    whole = ok(client.get(path.format(name)))
    paged, link = [], path.format(name) + "?limit=2"
    while link:
        response = client.get(link)
        assert 1 <= len(ok(response)) <= 2
        paged += response.json()
        link = "next" in response.links and response.url.join(response.links["next"]["url"])
    assert paged == whole
    assert not any(isinstance(value, dict | list) for item in whole for value in item.values())


def test_settings_change_one_at_a_time(client, name):
    fit_versions(client, name, 1)
    ok(client.patch(f"/calibrators/{name}", json={"label_delay": "P2D", "retention": "P90D"}))
    answer = ok(client.patch(f"/calibrators/{name}", json={"missing_label": "negative", "retention": None}))
    expected = {"label_delay": "P2D", "missing_label": "negative", "retention": None, "min_coverage": 0.8}
    assert answer.items() >= expected.items()


@pytest.mark.parametrize(
    "change",
    [
        {"missing_label": "negative"},
        {"label_delay": "3 days"},
        {"label_delay": "-P1D"},
        {"label_delay": None},
        {"min_coverage": 1.5},
        {"retention": "PT0S"},
        {"retention": "P29D"},
        {"seasonal": "Mars/Olympus"},
        {"live_version": 1},
    ],
)
def test_bad_settings_are_refused_by_name(client, name, change):
    fit_versions(client, name, 1)
    ok(client.put(f"/calibrators/{name}/schedule", json={"cron": "0 4 * * *"}))
    before = ok(client.get(f"/calibrators/{name}"))
    assert problem(client.patch(f"/calibrators/{name}", json=change), 422)["field"] in change
    assert ok(client.get(f"/calibrators/{name}")) == before
