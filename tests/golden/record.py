"""Records what this release stores, for later ones to open: `python -m tests.golden.record FOLDER_NAME`."""

import gzip
import json
import sys
import tempfile
from pathlib import Path

from calibrd.methods.table import METHODS
from tests.harness.api import HOUR, binary_rows, calibrate, fit, label, multiclass_rows, observe, ok, refit
from tests.harness.postgres import Postgres
from tests.harness.server import Server

START = 1_767_225_600_000
WINDOW = f"from={START}&to={START + 400 * HOUR}"
GROUPS = {"groups": {"side": ["left", "right", None] * 100}}


def store_every_method(client):
    for method in METHODS:
        name = method.kind
        rows = binary_rows(300, odds=2) if name == "binary" else multiclass_rows(300, temperature=2)
        options = {}
        if method.transfer:
            options = {"from_version": fit(client, name, rows, method="ccac_s")["version"]}
        elif method.name in ("ensemble", "compose"):
            options = {"methods": ["temperature", "isotonic" if name == "binary" else "irm"]}
        elif method.uses_groups:  # enough rows, and wrong enough in one group, to be corrected
            plain, shifted = binary_rows(3000), binary_rows(3000, odds=6, seed=1)
            rows = {key: plain[key] + shifted[key] for key in plain}
            rows["groups"] = {"side": ["left"] * 3000 + ["right"] * 3000}
        version = fit(client, name, rows, method=method.name, options=options)["version"]
        scores = [0, 0.3, 0.7, 0.99, 1] if name == "binary" else rows["scores"][:5]
        groups = {"side": ["left", "right", None, "right", "unseen"]}
        yield "POST", "/calibrate", {"name": name, "version": version, "scores": scores, "groups": groups}


def store_the_loop(client):
    times = [START + hour * HOUR for hour in range(300)]
    for name, rows in (("binary", binary_rows(300)), ("multiclass", multiclass_rows(300))):
        path, ids = f"/calibrators/{name}", [f"row-{row}" for row in range(300)]
        observe(client, name, rows, timestamps=times, weights=[1, 2, 3] * 100, **GROUPS)
        calibrate(client, name, rows["scores"], ids=ids, timestamps=times, **GROUPS)
        label(client, name, [*ids[:280], "waiting"], [None, *rows["labels"][1:281]])
        ok(client.delete(f"{path}/predictions?id=row-5"), 204)
        ok(client.patch(path, json={"label_delay": "P1D"}))
        ok(client.put(f"{path}/schedule", json={"cron": "0 0 29 2 *", "window": "P7D"}))
        refit(client, name, promote="never", method="temperature", window="P30000D")
        ok(client.post(f"{path}/rollback"))
        for tail in ("", "/versions", "/events", "/jobs", "/predictions?id=row-1", f"/series?{WINDOW}&step=P1D"):
            yield "GET", path + tail, None
        yield "GET", f"/evaluate?name={name}&{WINDOW}", None
        yield "POST", f"{path}/labels", {"ids": ["row-1", "row-5", "waiting"], "labels": [rows["labels"][1], 0, 0]}


def store_drift_and_models(client):
    """A tracked, seasonal version with a decision; a canary; an adjustment; and rows in clusters, some excluded."""
    name, path = "drifting", "/calibrators/drifting"
    fit(client, name, binary_rows(3000), model="first", decision={"top_share": 0.1}, reason="The first model")
    ok(client.patch(path, json={"seasonal": "Europe/Berlin"}))
    for hours, odds in ((range(12), 6), (range(12, 24), 1)):
        times = [START + (day * 24 + hour) * HOUR for day in range(14) for hour in hours for _ in range(12)]
        rows = binary_rows(len(times), odds=odds, seed=odds)
        more = {"clusters": [row // 2 for row in range(len(times))], "excluded": [True] + [False] * (len(times) - 1)}
        observe(client, name, rows, timestamps=times, model="first", **more)
    assert refit(client, name, window="P30000D")["outcome"] == "promoted"
    assert ok(client.get(f"{path}/versions/2"))["details"]["seasonal"]
    ok(client.post(f"{path}/adjust", json={"prevalence": 0.1, "promote": "never"}), 201)
    fit(client, name, binary_rows(300), model="second", promote="model")
    scores = {"name": name, "scores": [0.1, 0.9], "timestamps": [START + 3 * HOUR, START + 15 * HOUR]}
    for choice in ({}, {"version": 1}, {"version": 3}, {"model": "second"}):
        yield "POST", "/calibrate", scores | choice
    for tail in ("", "/versions", "/versions/2", "/events", "/models"):
        yield "GET", path + tail, None
    yield "GET", f"/evaluate?name={name}&{WINDOW}", None
    classes = multiclass_rows(300, temperature=2) | {"classes": ["a", "b", "c"]}
    fit(client, "sets", classes, decision={"coverage": 0.9})
    yield "POST", "/calibrate", {"name": "sets", "scores": classes["scores"][:5]}


def record(url):
    with Server(url) as server:
        client = server.client
        requests = [*store_every_method(client), *store_the_loop(client), *store_drift_and_models(client)]
        answers = [[*request, ok(client.request(request[0], request[1], json=request[2]))] for request in requests]
        server.terminate()
    return json.dumps(answers).encode()


def main():
    folder = Path(__file__).with_name(sys.argv[1])
    folder.mkdir()
    with tempfile.TemporaryDirectory() as scratch, Postgres() as postgres:
        url = postgres.new_database()
        files = {"sqlite.json": record(f"sqlite:///{scratch}/calibrd.db"), "postgresql.json": record(url)}
        files |= {"sqlite.db": Path(scratch, "calibrd.db").read_bytes(), "postgresql.sql": postgres.dump(url)}
    for name, content in files.items():
        (folder / f"{name}.gz").write_bytes(gzip.compress(content, mtime=0))


if __name__ == "__main__":
    main()
