from concurrent.futures import ThreadPoolExecutor

import pytest

from calibrd.server.db.engine import Database
from calibrd.server.store.calibrators import get_calibrator
from calibrd.server.store.events import add_event
from tests.harness.api import binary_rows, finished, fit, observe, ok, problem
from tests.harness.server import Server


def test_every_change_says_who_made_it_and_why_and_outlives_a_delete(running, sqlite_url):
    server = running(Server(sqlite_url, api_keys="admin/alice:first-key,admin:second-key"))
    alice, nameless = (
        running(server.new_client(headers={"authorization": f"Bearer {key}-key"})) for key in ("first", "second")
    )
    path = "/calibrators/fraud"
    assert fit(alice, "fraud", method="platt", reason="fit").items() >= {"actor": "alice", "reason": "fit"}.items()
    observe(alice, "fraud", binary_rows(seed=1))
    job = ok(alice.post(f"{path}/refit", json={"promote": "never", "reason": "refit"}), 202)["job"]
    assert finished(alice, job)["actor"] == "alice"
    ok(nameless.post(f"{path}/promote", json={"version": 2, "reason": "promote"}))
    ok(alice.post(f"{path}/rollback?reason=rollback"))
    ok(alice.patch(path, json={"seasonal": "Europe/Berlin", "reason": "settings"}))
    ok(alice.put(f"{path}/schedule", json={"cron": "0 4 29 2 *", "reason": "schedule"}))
    ok(alice.delete(f"{path}/schedule"), 204)
    problem(alice.delete(path, params={"reason": "a\0b"}), 422)
    ok(alice.delete(f"{path}?reason=delete"), 204)
    events = ok(alice.get("/events?name=fraud"))
    assert [(event["type"], event["actor"], event["reason"]) for event in events] == [
        ("fit", "alice", "fit"),
        ("promotion", "alice", "fit"),
        ("refit", "alice", "refit"),
        ("promotion", "admin", "promote"),
        ("rollback", "alice", "rollback"),
        ("settings", "alice", "settings"),
        ("schedule", "alice", "schedule"),
        ("schedule", "alice", None),
        ("delete", "alice", "delete"),
    ]
    fit(alice, "fraud", method="platt")
    assert ok(alice.get(f"/events?after={events[-1]['id']}")) == ok(alice.get(f"{path}/events"))


def test_a_reader_who_pages_loses_nothing_to_a_slow_commit(server, client, name):
    for suffix in "ab":
        fit(client, name + suffix, method="platt")
    after = ok(client.get(f"/calibrators/{name}b/events"))[-1]["id"]
    database = Database(server.database_url)
    with ThreadPoolExecutor(1) as threads, server.new_client() as other:
        with database.write() as connection:
            add_event(connection, get_calibrator(connection, f"{name}a", lock=True), "settings", None, "Slow.", 0)
            later = threads.submit(other.patch, f"/calibrators/{name}b", json={"min_coverage": 0.5})
            with pytest.raises(TimeoutError):
                later.result(0.5)
            assert ok(client.get(f"/events?after={after}&type=settings")) == []
        ok(later.result())
    database.close()
    assert [event["name"] for event in ok(client.get(f"/events?after={after}&type=settings"))] == [
        f"{name}a",
        f"{name}b",
    ]
