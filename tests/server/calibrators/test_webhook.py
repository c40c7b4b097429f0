import base64
import hmac
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import pytest

from calibrd.clock import DAY
from calibrd.data.signature import Signature
from calibrd.server.db.engine import Database
from calibrd.server.db.tables.events import webhook_deliveries
from calibrd.server.migrate import migrate
from calibrd.server.store import deliveries
from calibrd.server.store.calibrators import lock_or_create_calibrator
from calibrd.server.store.events import add_event
from tests.harness.api import binary_rows, calibrate, fit, observe, ok
from tests.harness.server import Server
from tests.harness.waiting import wait_for

KEY = b"a key for this test and no other"
SECRET = "whsec_" + base64.b64encode(KEY).decode()
HANG = "hang"


class Received(NamedTuple):
    path: str
    headers: dict
    body: bytes


class Receiver(ThreadingHTTPServer):
    """Gives the `answers` in turn, and then 200."""

    def __init__(self, *answers):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/secret-path"
        self.answers, self.received, self.released = list(answers), [], threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_):
        self.released.set()
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        answer = self.server.answers.pop(0) if self.server.answers else 200
        self.server.received.append(Received(self.path, dict(self.headers), body))
        if answer == HANG:
            self.server.released.wait()
            return
        self.send_response(answer)
        self.send_header("location", "/elsewhere")
        self.end_headers()


def most_attempts(url):
    database = Database(url)
    with database.read() as connection:
        attempts = max((row.attempts for row in connection.execute(webhook_deliveries.select())), default=None)
    database.close()
    return attempts


def test_an_event_arrives_signed_through_three_failures_and_a_restart(running, sqlite_url):
    receiver = running(Receiver(500, 307, HANG))
    settings = {"webhook_url": receiver.url, "webhook_secret": SECRET}
    with Server(sqlite_url, "--no-jobs", **settings) as server:
        fit(server.client, "fraud", method="platt", reason="<!channel> & <https://example.com|this>")
        wait_for(lambda: len(receiver.received) == 3)
        fit(server.client, "fraud", method="platt")  # while the receiver hangs
        calibrate(server.client, "fraud", [0.5], ids=["a"])
        ok(server.client.post("/calibrators/fraud/rollback"))
        receiver.released.set()
        wait_for(lambda: most_attempts(sqlite_url) != 2)
        assert "The webhook failed" in server.log
        assert "secret-path" not in server.log
    client = running(Server(sqlite_url, "--no-jobs", **settings)).client
    wait_for(lambda: len(receiver.received) == 6)
    assert {path for path, _, _ in receiver.received} == {"/secret-path"}
    assert len({headers["webhook-id"] for _, headers, _ in receiver.received}) == 3
    for _, headers, body in receiver.received:
        signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
        assert headers["webhook-signature"] == "v1," + base64.b64encode(hmac.digest(KEY, signed, "sha256")).decode()
    sent = [json.loads(body) for _, _, body in receiver.received[3:]]
    for message, event in zip(sent, ok(client.get("/events?type=promotion&type=rollback")), strict=True):
        assert message == event | {"text": message["text"], "mrkdwn": False}
    escaped = "&lt;!channel&gt; &amp; &lt;https://example.com|this&gt;"
    assert sent[0]["text"] == f"fraud: Version 1 is live. By admin. Reason: {escaped}"


@pytest.fixture
def connection(new_database):
    database = Database(new_database())
    migrate(database)
    with database.write() as connection:
        yield connection
    database.close()


def test_only_new_and_notable_events_are_sent_and_a_refused_one_steps_back(connection):
    now = 1000 * DAY
    calibrator = lock_or_create_calibrator(connection, "fraud", Signature("probability"), now)
    add_event(connection, calibrator, "promotion", 1, "history", now)
    deliveries.begin_following(connection)
    add_event(connection, calibrator, "alarm_on", 1, "refused", now)
    add_event(connection, calibrator, "refit", None, "routine", now, outcome="kept")
    add_event(connection, calibrator, "refit", None, "failed", now, outcome="failed")
    tried = []
    for time in [*range(now, now + 70_000, 10_000), now + 4 * DAY]:
        event = deliveries.claim(connection, time)
        assert deliveries.claim(connection, time + 1) is None  # it is leased
        tried.append(event.text)
        if event.text == "refused":
            deliveries.postpone(connection, event.id, time)
        else:
            deliveries.forget(connection, event.id)
    assert tried == ["refused"] * 5 + ["failed"] + ["refused"] * 2
    assert not deliveries.has_work(connection, now + 5 * DAY)


def test_a_canarys_alarm_reaches_the_receiver_with_nobody_asking(running, sqlite_url):
    receiver = running(Receiver())
    client = running(Server(sqlite_url, webhook_url=receiver.url)).client
    for model, promote, odds in (("old", "always", 1), ("new", "model", 4)):
        fit(client, "fraud", binary_rows(5000), method="platt", model=model, promote=promote)
        observe(client, "fraud", binary_rows(3000, odds=odds, seed=1), model=model)
    wait_for(lambda: len(receiver.received) == 3)
    _, headers, body = receiver.received[-1]
    assert json.loads(body).items() >= {"type": "alarm_on", "model": "new", "version": 2, "actor": None}.items()
    assert "webhook-signature" not in headers
    [status] = ok(client.get("/status"))
    assert (status["state"], "'new'" in status["reason"]) == ("miscalibrated", True)
