"""Short forms of the calls that most tests make."""

import time

import numpy as np
from scipy.special import expit, softmax

from tests.harness.waiting import wait_for

HOUR = 3_600_000
DAY = 24 * HOUR


def ago(ms):
    return int(time.time() * 1000 - ms)


def ok(response, status=200):
    assert response.status_code == status, response.text
    return response.json() if response.content else None


def problem(response, status):
    assert response.headers["content-type"] == "application/problem+json", response.text
    document = ok(response, status)
    assert document["status"] == status
    assert document.keys() >= {"title", "detail", "code"}
    return document


def binary_rows(rows=1000, *, odds=1.0, seed=0):
    """Scores that are right but for a factor on the odds."""
    random = np.random.default_rng(seed)
    logits = random.normal(0, 1.5, rows)
    labels = random.random(rows) < expit(logits + np.log(odds))
    return {"scores": expit(logits).tolist(), "labels": labels.astype(int).tolist()}


def multiclass_rows(rows=1000, *, classes=3, temperature=1.0, seed=0):
    random = np.random.default_rng(seed)
    logits = random.normal(0, 2, (rows, classes))
    labels = (softmax(logits / temperature, axis=1).cumsum(axis=1) < random.random((rows, 1))).sum(axis=1)
    return {"scores": logits.tolist(), "labels": labels.tolist()}


def fit(client, name, rows=None, **fields):
    return ok(client.post(f"/calibrators/{name}/fit", json=(rows or binary_rows()) | fields), 201)


def calibrate(client, name, scores, **fields):
    return ok(client.post("/calibrate", json={"name": name, "scores": scores, **fields}))


def observe(client, name, rows, **fields):
    return ok(client.post(f"/calibrators/{name}/observations", json=rows | fields), 201)


def label(client, name, ids, labels, **fields):
    """The counts that are not zero."""
    counts = ok(client.post(f"/calibrators/{name}/labels", json={"ids": ids, "labels": labels, **fields}))
    return {key: count for key, count in counts.items() if count}


def stored_report(client, name, **parameters):
    return ok(client.get("/evaluate", params={"name": name, **parameters}))


def finished(client, job):
    return wait_for(lambda: (state := ok(client.get(f"/jobs/{job}")))["state"] in ("done", "failed") and state)


def refit(client, name, **fields):
    return finished(client, ok(client.post(f"/calibrators/{name}/refit", json=fields), 202)["job"])
