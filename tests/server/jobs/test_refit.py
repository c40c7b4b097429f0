import numpy as np
import pytest

from tests.harness.api import (
    DAY,
    ago,
    binary_rows,
    calibrate,
    fit,
    label,
    multiclass_rows,
    observe,
    ok,
    problem,
    refit,
)


def spread(rows, days=10, until=0):
    return np.linspace(ago((days + until) * DAY), ago(until * DAY + 1000), rows).astype(int).tolist()


def log(client, name, rows, times, prefix="row", **fields):
    ids = [f"{prefix}-{row}" for row in range(len(times))]
    calibrate(client, name, rows["scores"], ids=ids, timestamps=times, **fields)
    return ids


def label_positives(client, name, ids, rows):
    positives = [key for key, value in zip(ids, rows["labels"], strict=True) if value]
    label(client, name, positives, [1] * len(positives))


def test_the_loop_closes_after_a_drift(client, name):
    fit(client, name, binary_rows(5000))
    drifted = binary_rows(5000, odds=3, seed=1)
    label(client, name, log(client, name, drifted, spread(5000)), drifted["labels"])
    job = refit(client, name)
    assert (job["state"], job["outcome"], job["version"]) == ("done", "promoted", 2)
    assert calibrate(client, name, [0.5])["probabilities"] == pytest.approx([0.75], abs=0.04)
    assert refit(client, name)["outcome"] == "skipped"  # the new version has seen every row
    refits = ok(client.get(f"/calibrators/{name}/events?type=refit"))
    assert [job["reason"] in event["text"] for event in refits] == [True, False]
    assert [listed["outcome"] for listed in ok(client.get(f"/calibrators/{name}/jobs"))] == ["skipped", "promoted"]


@pytest.mark.parametrize(
    ("odds", "lost", "outcome"), [(1, [0], "skipped"), (1, [1], "skipped"), (2, [0, 1], "promoted")]
)
def test_labels_of_one_class_going_missing_are_not_taken_for_drift(client, name, odds, lost, outcome):
    fit(client, name, binary_rows(5000))
    rows = binary_rows(5000, odds=odds, seed=1)
    ids, labels = np.array(log(client, name, rows, spread(5000))), np.array(rows["labels"])
    arrives = ~np.isin(labels, lost) | (np.random.default_rng(2).random(5000) > 0.32 / len(lost))
    label(client, name, ids[arrives].tolist(), labels[arrives].tolist())
    job = refit(client, name)
    assert job["outcome"] == outcome
    assert ("biased" in job["reason"]) == (outcome == "skipped")


@pytest.mark.parametrize("method", ["multicalibrate", "hkrr"])
def test_a_refit_asks_callers_for_no_new_attribute(client, name, method):
    fitted = {"os": ["a", "b"] * 500}
    fit(client, name, method=method, groups=fitted)
    observe(client, name, binary_rows(odds=3, seed=1), groups=fitted | {"age": ["young"] * 500 + ["old"] * 500})
    assert refit(client, name)["outcome"] == "promoted"
    assert calibrate(client, name, [0.5], groups={"os": ["a"]})["version"] == 2


def test_a_map_that_is_still_right_is_kept(client, name):
    fit(client, name, binary_rows(20_000))
    observe(client, name, binary_rows(3000, seed=1), timestamps=spread(3000))
    assert refit(client, name).items() >= {"outcome": "kept", "version": None}.items()
    assert refit(client, name, promote="never", method="platt").items() >= {"outcome": "stored", "version": 2}.items()
    assert refit(client, name, promote="always").items() >= {"outcome": "promoted", "version": 3}.items()


def test_no_refit_undoes_a_rollback(client, name):
    fit(client, name)
    fit(client, name)
    ok(client.post(f"/calibrators/{name}/rollback"))
    observe(client, name, binary_rows(3000, odds=4, seed=1))
    assert [refit(client, name, promote=mode)["outcome"] for mode in ("if_better", "always")] == ["stored", "stored"]
    assert ok(client.get(f"/calibrators/{name}"))["live_version"] == 1


@pytest.mark.parametrize("kind", ["multiclass", "weighted", "grouped"])
def test_every_kind_goes_through_the_loop(client, name, kind):
    make = {"multiclass": lambda drift, seed: multiclass_rows(3000, temperature=drift, seed=seed)}.get(
        kind, lambda drift, seed: binary_rows(3000, odds=drift, seed=seed)
    )
    extra = {"weighted": {"weights": [1, 3] * 1500}, "grouped": {"groups": {"os": ["a", "b"] * 1500}}}.get(kind, {})
    fit(client, name, make(1, 0), method="multicalibrate" if kind == "grouped" else "auto", **extra)
    drifted = make(3, 1)
    label(client, name, log(client, name, drifted, spread(3000), **extra), drifted["labels"])
    assert refit(client, name)["outcome"] == "promoted"


def test_a_few_early_positives_carry_no_refit(client, name):
    fit(client, name)
    ids = log(client, name, {"scores": [0.02] * 1000}, spread(1000))
    label(client, name, ids[:5], [1] * 5)
    for mode in ("if_better", "always"):
        job = refit(client, name, promote=mode)
        assert (job["outcome"], "coverage" in job["reason"]) == ("skipped", True)


def test_recent_days_with_only_the_fast_labels_are_not_taken_for_drift(client, name):
    fit(client, name, binary_rows(20_000))
    settled, recent = binary_rows(8000, seed=1), binary_rows(2000, seed=2)
    label(client, name, log(client, name, settled, spread(8000, days=8, until=2)), settled["labels"])
    ids = log(client, name, recent, spread(2000, days=2), prefix="recent")
    label_positives(client, name, ids, recent)
    label(client, name, ids[::3], recent["labels"][::3])
    job = refit(client, name)
    assert (job["outcome"], "too few labels" in job["reason"]) == ("kept", True)


def test_silence_counts_as_zero_only_while_labels_flow(client, name):
    fit(client, name, binary_rows(5000))
    ok(client.patch(f"/calibrators/{name}", json={"label_delay": "P1D", "missing_label": "negative"}))
    drifted = binary_rows(4000, odds=1 / 3, seed=1)
    ids = log(client, name, drifted, spread(4000))
    assert "stalled" in refit(client, name)["reason"]
    assert refit(client, name, promote="always")["outcome"] == "skipped"
    label_positives(client, name, ids, drifted)
    assert refit(client, name)["outcome"] == "promoted"
    assert calibrate(client, name, [0.5], version=2)["probabilities"] == pytest.approx([0.25], abs=0.04)


def test_a_swapped_feed_is_never_promoted(client, name):
    fit(client, name)
    rows = binary_rows(3000, seed=1)
    observe(client, name, rows, labels=[1 - value for value in rows["labels"]])
    assert {refit(client, name, promote=mode)["outcome"] for mode in ("if_better", "always")} <= {"skipped", "kept"}


@pytest.mark.parametrize("versions_name_models", [True, False])
def test_refits_never_mix_models(client, name, versions_name_models):
    for rows, model, until in ((700, "old", 5), (400, "new", 0)):
        fit(client, name, **({"model": model} if versions_name_models else {}))
        observe(client, name, binary_rows(rows), model=model, timestamps=spread(rows, days=1, until=until))
    version = refit(client, name, promote="never")["version"]
    assert ok(client.get(f"/calibrators/{name}/versions/{version}"))["rows"] == 400


@pytest.mark.parametrize("change", [{"window": "PT0S"}, {"window": 30}, {"method": "sms"}, {"options": {"nope": 1}}])
def test_a_bad_refit_is_refused_before_it_is_queued(client, name, change):
    fit(client, name)
    problem(client.post(f"/calibrators/{name}/refit", json=change), 422)
    problem(client.put(f"/calibrators/{name}/schedule", json={"cron": "0 4 * * *"} | change), 422)
    assert ok(client.get(f"/calibrators/{name}/jobs")) == []


def test_labels_that_come_after_a_manual_fit_are_unseen_by_it(client, name):
    fit(client, name)
    rows = binary_rows(3000, odds=3, seed=1)
    ids = log(client, name, rows, spread(3000, until=100))
    fit(client, name)
    label(client, name, ids, rows["labels"])
    assert refit(client, name)["outcome"] == "promoted"


@pytest.mark.parametrize("is_declared", [False, True])
def test_blocked_rows_do_not_teach_that_high_scores_are_safe(client, name, is_declared):
    fit(client, name, binary_rows(5000))
    ok(client.patch(f"/calibrators/{name}", json={"label_delay": "P1D", "missing_label": "negative"}))
    rows = binary_rows(6000, seed=1)
    blocked = np.array(rows["scores"]) > 0.7
    ids = log(client, name, rows, spread(6000), **({"excluded": blocked.tolist()} if is_declared else {}))
    label_positives(client, name, ids, {"labels": np.array(rows["labels"]) * ~blocked})
    assert ("no label came" in refit(client, name)["reason"]) != is_declared
    assert calibrate(client, name, [0.85])["probabilities"] == pytest.approx([0.85], abs=0.05)


def test_seasonal_offsets_are_served_by_each_rows_time(client, name):
    fit(client, name, binary_rows(5000))
    ok(client.patch(f"/calibrators/{name}", json={"seasonal": "UTC"}))
    times = np.array(spread(12_000, days=21))
    for rows, odds in ((times % DAY < DAY // 2, 1), (times % DAY >= DAY // 2, 3)):
        observe(client, name, binary_rows(int(rows.sum()), odds=odds, seed=odds), timestamps=times[rows].tolist())
    assert "times as high at" in refit(client, name)["reason"]
    # Which rows fall in which hour depends on the clock, and one hour has too few to be judged alone.
    answer = calibrate(client, name, [0.5] * 24, timestamps=[20_000 * DAY + hour * DAY // 24 for hour in range(24)])
    assert np.reshape(answer["probabilities"], (2, 12)).mean(axis=1) == pytest.approx([0.5, 0.75], abs=0.02)


def test_an_adjustment_outlasts_the_rows_from_before_it(client, name):
    fit(client, name)
    observe(client, name, binary_rows(3000, seed=1), timestamps=spread(3000))
    ok(client.post(f"/calibrators/{name}/adjust", json={"odds_ratio": 3}), 201)
    assert [refit(client, name, promote=mode)["outcome"] for mode in ("if_better", "always")] == ["skipped", "skipped"]
