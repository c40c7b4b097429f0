"""`calibrd serve --demo`, as a real process."""

import os
import signal

import pytest

from tests.harness.api import calibrate, fit, ok, refit
from tests.harness.server import Server
from tests.harness.waiting import wait_for


@pytest.fixture
def folders(tmp_path, monkeypatch):
    """The user's working folder, and the one for temporary files."""
    home, temporary = tmp_path / "home", tmp_path / "temporary %41?#"
    home.mkdir()
    temporary.mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    monkeypatch.setenv("COLUMNS", "1000")
    return home, temporary


def test_the_demo_is_a_whole_service_that_leaves_the_users_database_alone(running, folders):
    home, temporary = folders
    users = home / "calibrd.db"
    users.write_bytes(b"Any process that took this for a database would fail.")
    before = users.stat().st_mtime_ns, users.read_bytes()
    server = running(Server(f"sqlite:///{users}", "--demo", "--workers", "2", cwd=home))
    client = server.client
    for words in ("ALARM", "Refit promoted version", "temporary", f"Open {server.url}/ "):
        assert words in server.log
    assert [row["name"] for row in ok(client.get("/status")) if row["alarm"]] == ["demo-fraud"]
    assert "The last alarm began on" in client.get("/?name=demo-returns").text
    assert refit(client, "demo-fraud")["outcome"] == "promoted"  # by the job worker and its child
    assert ok(client.get("/status?name=demo-fraud"))[0]["state"] == "ok"
    assert "logistic-2" in client.get("/?name=demo-tickets").text
    fit(client, "churn")
    assert calibrate(client, "churn", [0.5], ids=["a"])["version"] == 1
    assert list(temporary.glob("calibrd-demo-*/demo.db"))

    assert server.terminate() == 0
    assert not list(temporary.iterdir())
    assert list(home.iterdir()) == [users]
    assert (users.stat().st_mtime_ns, users.read_bytes()) == before


def test_closing_the_terminal_leaves_no_database_anywhere(running, folders):
    home, temporary = folders
    server = running(Server("", "--demo", "--no-jobs", cwd=home, max_body_bytes=1000))
    os.killpg(server.popen.pid, signal.SIGHUP)
    assert server.popen.wait(60) == 0
    assert not [*home.iterdir(), *temporary.iterdir()]


def test_ctrl_c_in_the_middle_of_the_month_leaves_nothing(running, folders):
    home, temporary = folders
    server = running(Server("", "--demo", cwd=home, wait=False))
    wait_for(lambda: "day  0" in server.log, pause=0.01)
    os.killpg(server.popen.pid, signal.SIGINT)
    server.popen.wait(60)
    assert "the demo was interrupted" in server.log
    assert not [*home.iterdir(), *temporary.iterdir()]
