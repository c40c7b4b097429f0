"""Decisions, comparisons, adjustments, exports and imports over HTTP."""

import gzip
import json
from pathlib import Path

import numpy as np
import pytest

from tests.harness.api import (
    DAY,
    ago,
    binary_rows,
    calibrate,
    fit,
    multiclass_rows,
    observe,
    ok,
    problem,
    refit,
    stored_report,
)
from tests.harness.server import Server

SCORES = np.linspace(0.001, 0.999, 200).tolist()
COSTS = {"costs": {"false_positive": 1, "false_negative": 4}}


def post(client, name, action, **fields):
    return client.post(f"/calibrators/{name}/{action}", json=fields)


def export(client, name, version="live", headers=None, **parameters):
    return client.get(f"/calibrators/{name}/versions/{version}/export", params=parameters, headers=headers)


def served(client, name, scores=SCORES, **fields):
    return {
        key: value for key, value in calibrate(client, name, scores, **fields).items() if key not in ("name", "version")
    }


def test_an_adjustment_can_be_previewed_before_it_goes_live(client, name):
    fit(client, name, decision=COSTS)
    version = ok(post(client, name, "adjust", odds_ratio=2, promote="never", reason="a campaign"), 201)
    assert (version["version"], version["live"], version["reason"]) == (2, False, "a campaign")
    old, new = (np.array(served(client, name, version=number)["decisions"]) for number in (1, 2))
    posted = ok(post(client, name, "compare", versions=[1, 2], scores=SCORES))
    assert (posted["rows"], posted["selected"]) == (200, [old.mean(), new.mean()])
    assert posted["flipped"] == (old != new).mean() > 0

    calibrate(client, name, SCORES, ids=list(range(200)))
    calibrate(client, name, [0.5], ids=["old"], timestamps=[ago(40 * DAY)])
    stored = ok(post(client, name, "compare", versions=[1, 2]))
    assert [stored[key] for key in ("rows", "selected", "flipped")] == [200, posted["selected"], posted["flipped"]]
    assert ok(post(client, name, "compare", versions=[1, 2], window="P50D"))["rows"] == 201
    assert ok(post(client, name, "compare", versions=[1, 2], **{"from": "2020-01-01", "to": ago(DAY)}))["rows"] == 1
    table = "p\n" + "\n".join(map(str, SCORES))
    path, as_csv = f"/calibrators/{name}/compare?versions=1,2", {"content-type": "text/csv"}
    assert ok(client.post(f"{path}&score_column=p", content=table, headers=as_csv))["flipped"] == posted["flipped"]
    problem(client.post(path, content="a,b\nx,y\n", headers=as_csv), 422)


def test_a_prevalence_is_estimated_from_stored_rows(client, name):
    fit(client, name, binary_rows(5000))
    rows = binary_rows(6000, seed=1)
    kept = [score for place, score in enumerate(rows["scores"]) if not rows["labels"][place] or place % 4 == 0]
    calibrate(client, name, kept, ids=list(range(len(kept))))
    version = ok(post(client, name, "adjust", window="P1D"), 201)
    details = version["details"]
    assert version["live"]
    assert details["prevalence_low"] < 0.2 < details["prevalence_high"] < details["prevalence_low"] + 0.15
    assert np.mean(served(client, name, kept)["probabilities"]) == pytest.approx(details["prevalence"], abs=0.002)


def test_an_estimate_that_does_not_explain_the_scores_stays_out_of_service(sqlite_client, name):
    fit(sqlite_client, name)
    version = ok(post(sqlite_client, name, "adjust", scores=np.linspace(0.55, 0.65, 1000).tolist()), 201)
    assert [warning["code"] for warning in version["warnings"]] == ["shift_unexplained", "not_promoted"]
    assert not version["live"]


def test_a_canary_is_adjusted_and_exported_on_its_own(sqlite_client, name):
    fit(sqlite_client, name, model="old")
    fit(sqlite_client, name, model="new", promote="model")
    ok(post(sqlite_client, name, "adjust", prevalence=0.1, model="new"), 201)
    assert [ok(export(sqlite_client, name, model=model))["version"] for model in ("", "old", "new")] == [1, 1, 3]
    assert (
        problem(post(sqlite_client, name, "compare", versions=[1, 3], scores=SCORES), 409)["code"] == "model_mismatch"
    )


@pytest.mark.parametrize(
    ("action", "fields", "status", "code"),
    [
        ("adjust", {}, 422, "missing_field"),
        ("adjust", {"prevalence": 0.1, "scores": SCORES}, 422, "conflicting_fields"),
        ("adjust", {"window": "P1D"}, 422, "empty_window"),
        ("adjust", {"window": "a week"}, 422, "bad_field"),
        ("compare", {"versions": [1], "scores": SCORES}, 422, "bad_field"),
        ("compare", {"versions": [1, 9], "scores": SCORES}, 404, "unknown_version"),
        ("compare", {"versions": [1, 1], "scores": SCORES, "window": "P1D"}, 422, "conflicting_fields"),
        ("import", {"scores": SCORES}, 422, "bad_export"),
    ],
)
def test_a_bad_request_names_its_cause_and_stores_nothing(sqlite_client, name, action, fields, status, code):
    fit(sqlite_client, name, binary_rows(100))
    assert problem(post(sqlite_client, name, action, **fields), status)["code"] == code
    assert len(ok(sqlite_client.get(f"/calibrators/{name}/versions"))) == 1


def test_an_imported_version_answers_bit_for_bit(client, name):
    classes = multiclass_rows(300)
    for source, rows, rule in ((name, binary_rows(), {"precision": 0.8}), (f"{name}-k", classes, {"coverage": 0.9})):
        original = fit(client, source, rows, decision=rule)
        copy = ok(client.post(f"/calibrators/{source}-copy/import", json=ok(export(client, source))), 201)
        assert (copy["live"], copy["decision"]) == (True, original["decision"])
        assert served(client, f"{source}-copy", rows["scores"]) == served(client, source, rows["scores"])
    observe(client, f"{name}-copy", binary_rows())
    assert stored_report(client, f"{name}-copy")["rows"] == 1000
    document = ok(export(client, name))
    assert not ok(client.post(f"/calibrators/{name}/import?promote=never", json=document), 201)["live"]
    assert problem(client.post(f"/calibrators/{name}-k/import", json=document), 409)["code"] == "signature_mismatch"


def test_the_live_export_changes_its_etag_with_the_version_and_the_format(sqlite_client, name):
    fit(sqlite_client, name)
    tags = [export(sqlite_client, name, format=form).headers["etag"] for form in ("json", "sql", "onnx")]
    assert len(set(tags)) == 3
    assert export(sqlite_client, name, headers={"if-none-match": tags[0]}).status_code == 304
    fit(sqlite_client, name, method="spline")
    table = ok(export(sqlite_client, name, headers={"if-none-match": tags[0]}))["table"]
    assert np.interp(SCORES, *table.values()) == pytest.approx(served(sqlite_client, name)["probabilities"], rel=1e-6)
    assert '"risk score"' in export(sqlite_client, name, 1, format="sql", column="risk score").text
    assert problem(export(sqlite_client, name, 3), 404)["code"] == "unknown_version"
    problem(export(sqlite_client, name, "newest"), 422)


def test_every_version_of_release_0_1_0_travels_and_can_be_adjusted(running, tmp_path):
    golden = Path(__file__).parents[2] / "golden" / "0.1.0"
    (tmp_path / "old.db").write_bytes(gzip.decompress((golden / "sqlite.db.gz").read_bytes()))
    client = running(Server(f"sqlite:///{tmp_path}/old.db", "--no-jobs")).client
    requests = json.loads(gzip.decompress((golden / "sqlite.json.gz").read_bytes()))
    for _, path, body, _ in requests:
        if path == "/calibrate":
            name, number, scores, groups = (body[key] for key in ("name", "version", "scores", "groups"))
            document = export(client, name, number, table=False).content
            ok(client.post(f"/calibrators/{name}-copy/import", content=document), 201)
            original = served(client, name, scores, version=number, groups=groups)
            assert served(client, f"{name}-copy", scores, groups=groups) == original
    assert problem(export(client, "multiclass", format="sql"), 409)["code"] == "no_table"
    assert problem(post(client, "binary", "adjust", prevalence=0.1), 422)["field"] == "fitted_prevalence"
    details = ok(post(client, "binary", "adjust", prevalence=0.2, fitted_prevalence=0.5), 201)["details"]
    assert details["odds_ratio"] == pytest.approx(0.25)


def test_a_refit_keeps_the_rule_and_renews_its_threshold(client, name):
    first = fit(client, name, binary_rows(4000), decision={"precision": 0.7})["decision"]
    times = np.linspace(ago(6 * DAY), ago(DAY), 12_000).astype(int).tolist()
    observe(client, name, binary_rows(12_000, odds=0.3, seed=1), timestamps=times)
    job = refit(client, name)
    assert job["outcome"] == "promoted"
    assert "flips" in job["reason"]
    renewed = ok(client.get(f"/calibrators/{name}/versions/2"))["decision"]
    assert renewed["precision"] == first["precision"]
    coming = binary_rows(50_000, odds=0.3, seed=2)
    selected = np.array(served(client, name, coming["scores"])["decisions"]) == 1
    assert 0.69 < np.array(coming["labels"])[selected].mean() < 0.8


def test_a_refit_does_not_undo_an_adjustment_with_older_rows(client, name):
    fit(client, name)
    times = np.linspace(ago(6 * DAY), ago(DAY), 5000).astype(int).tolist()
    observe(client, name, binary_rows(5000, seed=1), timestamps=times)
    ok(post(client, name, "adjust", prevalence=0.1), 201)
    adjusted = served(client, name)
    assert [refit(client, name, promote=promote)["outcome"] for promote in ("if_better", "always")] == ["skipped"] * 2
    assert served(client, name) == adjusted
