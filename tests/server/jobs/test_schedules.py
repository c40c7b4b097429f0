from datetime import datetime

import pytest

from calibrd.clock import iso, to_ms
from calibrd.cron import next_tick
from tests.harness.api import fit, ok, problem


def test_a_schedule_is_set_read_and_deleted(client, name):
    fit(client, name, method="platt")
    path = f"/calibrators/{name}/schedule"
    answer = ok(client.put(path, json={"cron": "30 4 * * *", "timezone": "Asia/Kolkata", "window": "P7D"}))
    assert answer.items() >= {"window": "P7D", "promote": "if_better"}.items()
    assert answer["next_run"].endswith("T23:00:00Z")
    assert ok(client.get(path)) == answer
    ok(client.delete(path), 204)
    problem(client.get(path), 404)


@pytest.mark.parametrize(
    "change",
    [
        {"cron": "0 0 30 2 *"},
        {"cron": "* * * * * *"},
        {"cron": "61 * * * *"},
        {"cron": "R * * * *"},
        {"timezone": "../UTC"},
        {"window": "P61D"},
    ],
)
def test_a_schedule_that_could_not_run_is_refused(sqlite_client, name, change):
    fit(sqlite_client, name, method="platt")
    ok(sqlite_client.patch(f"/calibrators/{name}", json={"retention": "P60D"}))
    refusal = problem(sqlite_client.put(f"/calibrators/{name}/schedule", json={"cron": "0 4 * * *"} | change), 422)
    assert refusal["field"] in change


@pytest.mark.parametrize(
    ("cron", "after", "expected"),
    [
        ("30 2 * * *", "2027-10-31T00:30:00Z", "2027-11-01T01:30:00Z"),
        ("30 * * * *", "2027-10-31T00:30:00Z", "2027-10-31T01:30:00Z"),
        ("30 2 * * *", "2027-03-27T12:00:00Z", "2027-03-28T01:00:00Z"),
    ],
)
def test_a_daily_tick_comes_once_when_the_clocks_change(cron, after, expected):
    assert iso(next_tick(cron, "Europe/Berlin", to_ms(datetime.fromisoformat(after)))) == expected
