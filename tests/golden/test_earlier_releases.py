"""What a release stored must open in every later one, whole, and give the same answers."""

import gzip
import json
from datetime import datetime
from pathlib import Path

import pytest

from calibrd.methods.table import METHODS
from tests.harness.api import DAY, fit, ok
from tests.harness.server import Server

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/sqlite.db.gz"))


def read(release, name):
    return gzip.decompress((release / f"{name}.gz").read_bytes())


def assert_holds(now, then, place):
    """An answer may gain fields, but keeps all that it had."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert_holds(now[key], value, (*place, key))
    elif isinstance(then, list):
        for position, pair in enumerate(zip(now, then, strict=True)):
            assert_holds(*pair, (*place, position))
    elif (place[0], place[-1]) == ("0.1.0", "p_value") and then is not None:  # then solved to only three digits
        assert now == pytest.approx(then, rel=1e-3), place
    else:
        assert now == (pytest.approx(then, rel=1e-6, abs=1e-12) if isinstance(then, float) else then), place


def with_the_reports_bins(client, path, points):
    """Release 0.1.0 binned a series otherwise than a report. The right ECE of a step is its report's."""
    name = path.split("/")[2]
    for point in points:
        start = int(datetime.fromisoformat(point["time"]).timestamp() * 1000)
        report = ok(client.get("/evaluate", params={"name": name, "from": start, "to": start + DAY}))
        binned = {key: report[key] for key in ("ece", "ece_noise_floor")}
        binned |= {f"raw_{key}": report["raw"][key] for key in binned}
        point.update({key: value for key, value in binned.items() if key in point})
    return points


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
@pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)
def test_a_stored_database_answers_as_it_did(request, running, tmp_path, release, kind):
    if kind == "sqlite":
        (tmp_path / "calibrd.db").write_bytes(read(release, "sqlite.db"))
        url = f"sqlite:///{tmp_path}/calibrd.db"
    else:
        url = request.getfixturevalue("postgres").restore(read(release, "postgresql.sql"))
    client = running(Server(url, "--no-jobs")).client
    for method, path, body, answer in json.loads(read(release, f"{kind}.json")):
        if "/series" in path and release.name == "0.1.0":
            answer = with_the_reports_bins(client, path, answer)
        assert_holds(ok(client.request(method, path, json=body)), answer, (release.name, path, body))
    versions = ok(client.get("/calibrators/binary/versions"))
    assert fit(client, "binary")["version"] == len(versions) + 1
    ok(client.post("/calibrators/binary/refit"), 202)


def test_every_method_has_a_stored_version():
    answers = [answer for release in RELEASES for answer in json.loads(read(release, "sqlite.json"))]
    stored = {
        (row["kind"], row["method"]) for _, path, _, rows in answers if path.endswith("/versions") for row in rows
    }
    assert stored >= {(method.kind, method.name) for method in METHODS}
