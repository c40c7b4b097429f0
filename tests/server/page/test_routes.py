"""The page over plain HTTP: headers, bad parameters, odd data and many calibrators."""

import gzip
import re
from html import unescape
from urllib.parse import urljoin

import pytest

from calibrd.clock import now_ms
from calibrd.data.batch import Upload
from calibrd.server.api.page.windows import PERIODS
from calibrd.server.db.engine import Database
from calibrd.server.migrate import migrate
from calibrd.server.services.context import Context
from calibrd.server.services.fit import fit_upload, store_fit
from calibrd.server.settings import Settings
from calibrd.server.store.version_cache import VersionCache
from tests.harness.api import DAY, ago, binary_rows, fit, multiclass_rows, observe, ok, problem
from tests.harness.server import ROOT, Server

LABELS = [0, 0, 1, 0, 1, 1]
ODD_FITS = {
    "six rows": {"scores": [0.1, 0.3, 0.4, 0.6, 0.8, 0.9], "labels": LABELS},
    "constant": {"scores": [0.5] * 6, "labels": LABELS},
    "all zero": {"scores": [0.0] * 6, "labels": LABELS, "method": "identity"},
    "certain": {"scores": LABELS, "labels": LABELS, "method": "identity"},
    "constant margin": {"scores": [-7.0] * 6, "labels": LABELS},
    "vast margins": {"scores": [-1e100, -1e50, 0, 5, 1e50, 1e100], "labels": LABELS, "method": "isotonic"},
    "logits": {"scores": [-900, -2, 0, 1, 3, 900], "labels": LABELS, "score_type": "logit"},
    "named labels": {"scores": LABELS, "labels": ["ab"[label] for label in LABELS], "positive_label": "b"},
    "venn-abers": binary_rows(50) | {"method": "venn_abers"},
    "grouped": binary_rows(200) | {"method": "multicalibrate", "groups": {"side": ["left", None] * 100}},
    "weighted": binary_rows(50) | {"weights": [0, 1e-9, 1, 1e9, 2] * 10},
    "unknown classes": multiclass_rows(60) | {"labels": [-1, 0, 1, 2] * 15, "method": "identity"},
    "multiclass margins": multiclass_rows(60) | {"score_type": "margin", "method": "temperature"},
}


def text_of(client, **parameters):
    response = client.get("/", params=parameters)
    assert response.status_code == 200, response.text
    assert not re.search(r"\b(nan|inf|None)\b", response.text)
    return response.text


@pytest.mark.parametrize("request_body", ODD_FITS.values(), ids=ODD_FITS)
def test_odd_data_is_drawn_inside_its_plot(sqlite_client, name, request_body):
    fit(sqlite_client, name, request_body)
    assert "No labelled predictions" in text_of(sqlite_client, name=name)
    observe(sqlite_client, name, {key: value for key, value in request_body.items() if key != "method"})
    for axes in ("linear", "log-odds"):
        places = re.findall(r' c[xy]="([^"]*)%"', text_of(sqlite_client, name=name, axes=axes))
        assert places
        assert all(0 <= float(place) <= 100 for place in places)
    assert name in text_of(sqlite_client, search=name.upper())


@pytest.mark.parametrize("delay", ["PT0S", "P3D", "P99Y"])
def test_every_window_is_drawn_whatever_the_label_delay(client, name, delay):
    fit(client, name)
    ok(client.patch(f"/calibrators/{name}", json={"label_delay": delay}))
    observe(client, name, binary_rows(4) | {"timestamps": [ago(days * DAY) for days in (0.5, 3.5, 50, 300)]})
    counts = [re.findall(r'id="rows">(\d+)', text_of(client, name=name, window=window)) for window in PERIODS]
    expected = {"PT0S": "12234", "P3D": "11123", "P99Y": ""}[delay]
    assert "".join(count for found in counts for count in found) == expected


def test_the_live_version_is_listed_however_old_and_the_rest_are_paged(sqlite_client, name):
    for number in range(23):
        fit(sqlite_client, name, ODD_FITS["six rows"], method="identity", promote="never" if number else "always")
    first = text_of(sqlite_client, name=name)
    assert list(map(int, re.findall(r">v(\d+)</a>", first))) == [*range(23, 13, -1), 1]
    for section, pattern in (("versions", r">v(\d+)</a>"), ("events", r"Version (\d+) was fitted")):
        text, found = first, re.findall(pattern, first)
        while onwards := re.search(rf'rel="next" href="([^"]*)#{section}"', text):
            text = sqlite_client.get("/" + unescape(onwards[1])).text
            found += re.findall(pattern, text)
        assert set(map(int, found)) == set(range(1, 24))


def test_the_policy_allows_nothing_but_the_pages_own_style(sqlite_client):
    policy = sqlite_client.get("/").headers["content-security-policy"]
    assert policy.startswith("default-src 'none'; style-src 'sha256-")
    assert "frame-ancestors 'none'" in policy
    assert not re.search("unsafe|script|http", re.sub(r"sha256-\S+", "", policy))


@pytest.mark.parametrize("query", ["form=2026-01-01", "window=2d", "version=0", "version=x", "page=0", "axes=x"])
def test_bad_parameters_are_named(sqlite_client, query):
    assert problem(sqlite_client.get(f"/?{query}"), 422)["field"].startswith(query.partition("=")[0])


def test_any_window_is_drawn_or_refused_by_name(client, name):
    fit(client, name)
    observe(client, name, binary_rows(50))
    ok(client.patch(f"/calibrators/{name}", json={"label_delay": "PT1S"}))
    for start, end in [
        ("1971-01-01", "2199-01-01"),
        (ago(90_000), ""),
        ("2001-01-01", "2001-01-02"),
        ("", "1971-01-01"),
    ]:
        assert "Predictions from" in text_of(client, name=name, **{"from": start, "to": end})
    for start, end in [("last week", ""), ("2026-02-01", "2026-01-01"), (ago(-DAY), "")]:
        assert problem(client.get("/", params={"name": name, "from": start, "to": end}), 422)["field"] == "from"


def test_links_and_hints_hold_behind_a_path_prefix(running, sqlite_url):
    server = running(Server(sqlite_url, "--no-jobs", root_path="/ml/calibrd"))
    fit(server.client, "churn")
    fit(server.client, "churn")
    root = f"{server.url}/ml/calibrd/"
    for query in ("", "?name=absent", "?name=churn"):
        text = server.client.get(root + query).text
        addresses = {urljoin(root, unescape(link)) for link in re.findall(r'(?:<a [^>]*href|action)="([^"]*)"', text)}
        assert all(address.startswith(root) and server.client.get(address).is_success for address in addresses)
    assert f"<span>{root[:-1]}</span>" in text


def test_among_a_thousand_calibrators_the_alarm_comes_first(running, sqlite_url):
    database = Database(sqlite_url)
    migrate(database)
    body = b'{"scores": [0.2, 0.8], "labels": [0, 1], "method": "identity"}'
    context = Context(Settings.model_construct(), database, VersionCache(database))
    fitted = fit_upload(context, Upload(body, "application/json"), "any", None)
    for number in range(1000):
        store_fit(database, f"model-{number:03}", fitted, now_ms())
    database.close()
    client = running(Server(sqlite_url, "--no-jobs", api_keys="admin:secret")).client
    problem(client.get("/"), 401)
    client.headers["authorization"] = "Bearer secret"
    observe(client, "model-777", binary_rows(2000, odds=4))
    ok(client.get("/status", params={"name": "model-777"}))  # as a worker would have, within seconds

    def names(**parameters):
        return re.findall(r">model-(\d+)</a>", text_of(client, **parameters))

    assert names(show="miscalibrated") == ["777"]
    assert names() == ["777", *(f"{number:03}" for number in range(23))]
    assert names(search="model-1", page=99) == ["196", "197", "198", "199"]


def test_what_release_0_1_0_stored_is_shown(running, tmp_path):
    stored = tmp_path / "old.db"
    stored.write_bytes(gzip.decompress((ROOT / "tests/golden/0.1.0/sqlite.db.gz").read_bytes()))
    client = running(Server(f"sqlite:///{stored}", "--no-jobs")).client
    names = re.findall(r'<h2><a href="\./\?name=([^"]*)"', text_of(client))
    assert names
    for name in names:
        assert '<path class="served"' in text_of(client, name=name, **{"from": "2020-01-01"})
