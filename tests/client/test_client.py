"""The client against a real service, through a proxy that records its requests and can lose their answers."""

import datetime as dt
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pandas as pd
import polars as pl
import pytest

import calibrd
from calibrd.client import columns, transport
from calibrd.errors import Unavailable
from calibrd.formats.media import ARROW, JSON
from tests.harness.api import binary_rows, multiclass_rows, ok
from tests.harness.server import Server
from tests.harness.waiting import free_port

BINARY = binary_rows(400, odds=2)
LOST = Unavailable("database_unavailable", "The database went away after the commit.")


class Proxy(ThreadingHTTPServer):
    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), Forwarding)
        self.upstream, self.requests, self.answers_to_lose = upstream, [], 0
        self.url = f"http://127.0.0.1:{self.server_port}"


class Forwarding(BaseHTTPRequestHandler):
    def forward(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        headers = {name: value for name, value in self.headers.items() if name.lower() != "host"}
        answer = self.server.upstream.request(self.command, self.path, content=body, headers=headers)
        self.server.requests.append((self.command, self.path.partition("?")[0], self.headers.get("content-type")))
        if self.command != "GET" and self.server.answers_to_lose:
            self.server.answers_to_lose -= 1
            answer = type(answer)(503, json=LOST.document(), headers={"retry-after": "0"})
        self.send_response(answer.status_code)
        for name, value in answer.headers.items():
            if name not in ("transfer-encoding", "content-encoding", "connection"):
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(answer.content)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = forward

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with Server(f"sqlite:///{tmp_path_factory.mktemp('client')}/calibrd.db") as running:
        yield running


@pytest.fixture
def proxy(service):
    with Proxy(service.client) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,)).start()
        yield running
        running.shutdown()


@pytest.fixture
def client(proxy):
    with calibrd.Client(proxy.url) as opened:
        yield opened


def test_a_weeks_work_calls_every_route(client, proxy, service, name, tmp_path):
    scores, ids = BINARY["scores"], [f"row-{row}" for row in range(400)]
    assert client.fit(name, **BINARY, model="old", reason="launch").version == 1
    assert client.settings(name, retention=dt.timedelta(days=400), seasonal="UTC").retention == "P400D"
    assert client.settings(name, seasonal=None).seasonal is client.settings(name).seasonal is None
    served = client.calibrate(name, scores, ids=ids, model="old")
    assert client.label(name, ids, BINARY["labels"]).matched == 400
    assert client.prediction(name, "row-3").probability == served.probabilities[3]
    np.testing.assert_array_equal(client.load(name).predict(scores), served.probabilities)
    assert client.report(name).log_loss == pytest.approx(client.evaluate(scores, BINARY["labels"], name=name).log_loss)
    assert client.series(name, step=dt.timedelta(days=1))[-1].rows > 0
    client.rows(name, tmp_path / "rows.parquet")
    assert sorted(pl.read_parquet(tmp_path / "rows.parquet")["id"]) == sorted(ids)
    client.undo(name, client.observe(name, **binary_rows(50)).batch)
    client.erase(name, "row-3", reason="asked to")
    assert client.refit(name, wait=True, promote="never").outcome == "stored"
    assert client.jobs(name)[0].version == 2
    assert client.schedule(name, "0 4 * * *", timezone="Europe/Berlin") == client.schedule(name)
    client.unschedule(name)
    assert client.adjust(name, odds_ratio=3, promote="never").version == 3
    assert client.compare(name, [1, 3], scores).mean_change > 0.1
    assert client.compare(name, [1, 3], start=dt.date(2020, 1, 1)).rows == 399
    assert client.promote(name, 3).live_version == 3
    assert client.rollback(name).live_version == 1
    assert client.push(name, calibrd.fit(**BINARY, model="new/2"), promote="model").live
    assert [entry.model for entry in client.models(name)] == ["old", "new/2"]
    assert client.load(name, model="new/2").model == "new/2"
    client.drop_model(name, "new/2")
    assert [version.version for version in client.versions(name)] == [1, 2, 3, 4]
    assert calibrd.load(client.blob(name, 1)).curve == client.version(name, 1).curve
    assert "score" in client.export(name, "sql")
    assert client.status(name).name == name
    assert [row.name for row in client.status()] == [row.name for row in client.calibrators()]
    assert client.events(name, type=["fit"])[0].reason == "launch"
    assert "auto" in [method.name for method in client.methods()]
    assert client.risk_bound(family="log_loss", classes=10, excess_risk=0.01)
    assert (client.health().status, client.readiness().database) == ("ok", "up")
    assert "calibrd_" in client.metrics()
    client.delete(name)
    assert client.events(type="delete")[-1].name == name

    called = [(method.lower(), path) for method, path, _ in proxy.requests]
    for template, operations in ok(service.client.get("/openapi.json"))["paths"].items():
        pattern = re.sub(r"{\w+}", "[^/]+", template)
        for method in operations:
            assert any(method == used and re.fullmatch(pattern, path) for used, path in called), (method, template)


@pytest.mark.parametrize(
    ("rows", "fields"),
    [
        (BINARY, {"method": "venn_abers", "decision": {"top_share": 0.2}}),
        (BINARY, {"method": "multicalibrate", "groups": {"region": ["NA", "x"] * 200, "size": [1, 2.5] * 200}}),
        (multiclass_rows(400), {"classes": ["a", "b", "c"], "decision": {"error_rate": 0.2}}),
        (multiclass_rows(400), {"method": "temperature", "decision": {"coverage": 0.9}}),
    ],
    ids=["bounds", "groups", "named classes", "sets"],
)
def test_arrow_and_json_give_what_the_library_does(client, proxy, monkeypatch, name, rows, fields):
    more = {"weights": np.arange(400) % 3 + 1.0, "clusters": np.arange(400) // 2}
    local, groups = calibrd.fit(**rows, **fields, **more), fields.get("groups")
    expected = local.calibrate(rows["scores"], groups=groups)
    for least, content_type in ((1, ARROW), (10**9, JSON)):
        monkeypatch.setattr(columns, "ARROW_VALUES", least)
        version = client.fit(name, **rows, **fields, **more).version
        assert client.blob(name, version) == local.to_bytes()
        ids = [f"{version}0{row}.0" for row in range(400)]
        answer = client.calibrate(name, np.array(rows["scores"]), groups=groups, ids=ids)
        assert proxy.requests[-1][2] == content_type
        answer.pop("columns", None)
        np.testing.assert_equal(answer, {"name": name, "version": version, "ids": ids, **expected})
        assert client.label(name, ids, rows["labels"]).matched == 400


def test_large_batches_go_as_arrow_and_an_attribute_is_not_taken_for_another_column(client, proxy, name):
    rows = binary_rows(2000)
    plain = client.fit(name, **rows)
    assert proxy.requests[-1][2] == ARROW
    for scores in (rows["scores"], np.column_stack([1 - np.array(rows["scores"]), rows["scores"]]).astype(np.float32)):
        report = client.evaluate(scores, rows["labels"], groups={"weight": ["light", "heavy"] * 1000})
        assert [group.group for group in report.groups] == ["weight=heavy", "weight=light"]
    assert client.fit(name, pd.DataFrame(rows)).validation == plain.validation


@pytest.mark.parametrize("size", [4, 4000])
@pytest.mark.parametrize("series", [pd.Series, pl.Series])
def test_a_missing_label_in_a_frame_is_skipped_and_not_excluded(client, name, series, size):
    client.fit(name, **BINARY)
    client.calibrate(name, np.full(size, 0.5), ids=np.arange(size))
    counts = client.label(name, series(np.arange(size, dtype=float)), series([1, None] * (size // 2)))
    assert (counts.matched, counts.skipped) == (size // 2, size // 2)
    assert client.report(name).excluded_rows == 0
    client.exclude(name, series(np.arange(1, size, 2)))
    assert client.report(name).excluded_rows == size // 2


def test_a_lost_answer_is_retried_and_counts_once(client, proxy, name):
    for _ in range(3):
        proxy.answers_to_lose = 2
        client.fit(name, **BINARY)
    proxy.answers_to_lose = 2
    client.observe(name, **BINARY)
    proxy.answers_to_lose = 1
    assert client.rollback(name).live_version == 2
    assert (len(client.versions(name)), client.report(name).rows) == (3, 400)


def test_what_could_count_twice_is_not_retried(client, proxy, name):
    client.fit(name, **BINARY)
    proxy.answers_to_lose = 1
    with pytest.raises(calibrd.Unavailable):
        client.adjust(name, odds_ratio=2)
    assert len(client.versions(name)) == 2


def test_retries_pause_for_longer_each_time_and_then_end(client, proxy, monkeypatch, name):
    pauses = []
    monkeypatch.setattr(transport, "_pause", lambda response, tries: pauses.append(tries) or 0)
    proxy.answers_to_lose = 100
    with pytest.raises(calibrd.Unavailable, match="went away"):
        client.fit(name, **BINARY)
    assert pauses == [0, 1, 2, 3]


def test_a_list_is_read_to_its_last_page(client, proxy, name):
    client.fit(name, **BINARY)
    client.fit(name, **BINARY)
    whole = client.events(name)
    assert len(whole) == 4
    assert client._requests.read_all(f"/calibrators/{name}/events", {"limit": 1}) == whole
    assert client.events(name, limit=3) == whole[:3]


def test_refusals_keep_their_kind_and_names_stay_names(client, name):
    with pytest.raises(calibrd.NotFound) as raised:
        client.calibrate(name, [0.5])
    assert raised.value.code == "unknown_calibrator"
    client.fit(name, **BINARY)
    for odd in (f"x/../{name}", f"{name}?x=1", f"{name}#", "..", ""):
        with pytest.raises((calibrd.BadData, calibrd.NotFound)):
            client.delete(odd)
    assert client.settings(name).live_version == 1
    with pytest.raises(calibrd.Unreachable, match="calibrd serve"):
        calibrd.Client(f"127.0.0.1:{free_port()}").health()


def test_the_address_and_key_come_from_the_environment_and_the_key_is_never_shown(running, sqlite_url, monkeypatch):
    key = "0123456789abcdef" * 2
    monkeypatch.setenv("CALIBRD_URL", running(Server(sqlite_url, "--no-jobs", api_keys=f"read:{key}")).url)
    with calibrd.Client() as client, pytest.raises(calibrd.Unauthorized):
        client.calibrators()
    monkeypatch.setenv("CALIBRD_KEY", key)
    with calibrd.Client() as client:
        assert client.calibrators() == []
        assert key not in repr(client)
        with pytest.raises(calibrd.Forbidden):
            client.delete("any")
