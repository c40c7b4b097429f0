"""Statuses that are stored: who refreshes them and when, and the events that they leave."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from benchmarks.traffic import Traffic, draw
from calibrd.clock import DAY, HOUR, iso
from calibrd.server.db.engine import Database
from calibrd.server.migrate import migrate
from calibrd.server.schemas.monitoring import Status
from calibrd.server.services import status
from calibrd.server.services.status import fresh_status, refresh_statuses, statuses
from calibrd.server.store.events import list_events
from tests.harness.api import ago, binary_rows, fit, observe, ok, problem
from tests.harness.waiting import wait_for
from tests.server.conftest import NOW
from tests.server.monitoring.test_status import change, store


@pytest.fixture(scope="module")
def database(new_database):
    """Of its own, since every calibrator in it is judged."""
    opened = Database(new_database())
    migrate(opened)
    yield opened
    opened.close()


@pytest.fixture
def judged(monkeypatch):
    """The names of the calibrators that are judged."""
    names, judge = [], status.judge
    monkeypatch.setattr(status, "judge", lambda *args: names.append(args[1].name) or judge(*args))
    return names


def listed(traffic):
    [row] = [row for row in statuses(traffic.database, now=traffic.now) if row["name"] == traffic.name]
    Status.model_validate(row)
    return row


def alarm_events(traffic):
    events = traffic.ask(lambda connection, calibrator, _: list_events(connection, calibrator, limit=None))
    return [(event.type, event.time) for event in events if event.type.startswith("alarm")]


def test_a_status_is_judged_again_only_when_rows_settings_or_time_may_have_changed_it(traffic, judged):
    random = np.random.default_rng(0)
    assert listed(traffic.fit(draw(random, 500)))["state"] == "not_enough_data"
    traffic.now += HOUR // 3
    assert (listed(traffic)["checked_at"], judged.count(traffic.name)) == (iso(traffic.now), 1)
    store(traffic, draw(random, 3000, odds=3))
    assert listed(traffic)["state"] == "miscalibrated"
    traffic.now += 60_000
    change(traffic, alarm_tolerance=2.0)
    assert listed(traffic)["state"] == "ok"
    traffic.now += 100 * DAY
    assert listed(traffic)["state"] == "not_enough_data"


def test_rows_are_judged_as_they_mature(traffic):
    random = np.random.default_rng(0)
    change(traffic.fit(draw(random, 500)), label_delay="PT10M")
    store(traffic, draw(random, 3000, odds=3), 0)
    assert listed(traffic)["alarm"] == 0
    traffic.now += 11 * 60_000
    assert listed(traffic)["alarm"] == 1


def test_a_reader_leaves_a_costly_status_to_the_workers_for_under_a_minute(traffic, monkeypatch):
    random = np.random.default_rng(0)
    monkeypatch.setattr(status, "READER_SECONDS", -1)
    judged_at = listed(traffic.fit(draw(random, 500)))["checked_at"]
    store(traffic, draw(random, 3000, odds=3))
    traffic.now += 30_000
    assert (listed(traffic)["alarm"], listed(traffic)["checked_at"]) == (0, judged_at)
    traffic.now += 30_000
    assert listed(traffic)["alarm"] == 1


def test_an_alarm_is_recorded_once_however_many_look_and_keeps_its_start(traffic):
    random = np.random.default_rng(0)
    store(traffic.fit(draw(random, 500)), draw(random, 3000, odds=3))
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda _: refresh_statuses(traffic.database, NOW), range(4)))
    traffic.now += HOUR
    assert fresh_status(traffic.fit(draw(random, 500)).database, traffic.name, traffic.now)["alarm_since"] == iso(NOW)
    traffic.fit(draw(random, 20_000, odds=3), "platt")
    assert fresh_status(traffic.database, traffic.name, traffic.now)["alarm_since"] is None
    assert alarm_events(traffic) == [("alarm_on", iso(NOW)), ("alarm_off", iso(traffic.now))]


def test_one_calibrators_fault_hides_no_other(database, monkeypatch, name):
    sample, judge = draw(np.random.default_rng(0), 100), status.judge
    Traffic(database, f"{name}-broken", NOW).fit(sample)
    monkeypatch.setattr(status, "judge", lambda *args: 1 / 0 if args[1].name.endswith("broken") else judge(*args))
    assert listed(Traffic(database, name, NOW).fit(sample))["state"] == "not_enough_data"


def test_a_worker_records_an_alarm_that_nobody_asked_about(client, name):
    fit(client, name, method="identity")
    observe(client, name, binary_rows(odds=4, seed=1))
    [event] = wait_for(lambda: ok(client.get(f"/calibrators/{name}/events", params={"type": "alarm_on"})))
    assert "too low" in event["text"]
    assert ok(client.get("/status", params={"name": name}))[0]["alarm_since"] == event["time"]


def test_statuses_are_filtered_and_paged(sqlite_client, name):
    for suffix in "abc":
        fit(sqlite_client, f"{name}-{suffix}", method="identity")
    observe(sqlite_client, f"{name}-b", binary_rows(odds=4, seed=1))
    first = sqlite_client.get("/status", params={"after": name, "limit": 2})
    assert [row["name"] for row in ok(first)] == [f"{name}-a", f"{name}-b"]
    assert ok(sqlite_client.get(first.url.join(first.links["next"]["url"])))[0]["name"] == f"{name}-c"
    assert ok(sqlite_client.get("/status", params={"name": f"{name}-b", "state": "ok"})) == []
    alarmed = ok(sqlite_client.get("/status", params={"state": "miscalibrated"}))
    assert [row["name"] for row in alarmed if row["name"].startswith(name)] == [f"{name}-b"]
    assert problem(sqlite_client.get("/status", params={"name": name}), 404)["field"] == "name"


def test_a_canary_is_judged_on_its_own_until_it_is_dropped(client, name):
    fit(client, name, method="identity", model="old")
    fit(client, name, method="identity", model="new", promote="model")
    observe(client, name, binary_rows(18_000, seed=1), model="old")
    observe(client, name, binary_rows(2000, odds=3, seed=2), model="new")
    [row] = ok(client.get("/status", params={"name": name}))
    assert (row["state"], row["version"]) == ("miscalibrated", 1)
    assert row["reason"].startswith("Model 'new':")
    assert "'old'" not in row["reason"]
    assert client.delete(f"/calibrators/{name}/models/new").is_success
    assert ok(client.get("/status", params={"name": name}))[0]["state"] == "ok"
    events = ok(client.get(f"/calibrators/{name}/events"))
    assert [(each["type"], each["model"]) for each in events if "alarm" in each["type"]] == [
        ("alarm_on", "new"),
        ("alarm_off", "new"),
    ]


def test_the_alarm_allows_for_clusters(sqlite_client, name):
    """Fourteen of twenty even games won is luck, however often each was forecast."""
    games = np.repeat(np.arange(20), 200)
    rows = {"scores": [0.5] * 4000, "labels": (games < 14).astype(int).tolist(), "timestamps": [ago(HOUR)] * 4000}
    for suffix, clusters, alarm in (("rows", {}, 1), ("games", {"clusters": games.tolist()}, 0)):
        fit(sqlite_client, f"{name}-{suffix}", method="identity")
        observe(sqlite_client, f"{name}-{suffix}", rows | clusters)
        assert ok(sqlite_client.get("/status", params={"name": f"{name}-{suffix}"}))[0]["alarm"] == alarm
