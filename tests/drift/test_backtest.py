import json
from datetime import timedelta

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import csv, parquet
from scipy.special import expit, softmax
from sklearn.metrics import log_loss

import calibrd
from benchmarks.drift_streams import START, simulate
from calibrd.cli.main import main
from calibrd.clock import DAY, HOUR, iso


def stream(days=12, per_day=500, shift=lambda day: 1.0 * (day >= 3), seed=0):
    random = np.random.default_rng(seed)
    times = START + np.arange(-7 * per_day, days * per_day) * DAY // per_day
    log_odds = random.normal(-1, 1.2, len(times))
    labels = random.random(len(times)) < expit(log_odds + shift((times - START) / DAY))
    return expit(log_odds), labels.astype(int), times


def test_the_loop_follows_a_jump_and_says_what_it_gained():
    scores, labels, times = stream()
    result, later = calibrd.backtest(scores, labels, times, start=START), times >= START
    first = calibrd.fit(scores[~later], labels[~later]).predict(scores[later])
    np.testing.assert_array_equal(result.probabilities[result.versions == 1], first[result.versions == 1])
    assert times[later][result.versions > 1].min() == START + 4 * DAY
    for side, probabilities in (("loop", result.probabilities), ("never_refitted", first), ("raw", scores[later])):
        assert result.summary[side].log_loss == pytest.approx(log_loss(labels[later], probabilities))
    assert "would have lowered log-loss by 0.0" in str(result)
    assert "`seasonal` would not help" in str(result)


@pytest.mark.parametrize(("delay", "cron"), [(0, "0 0 * * *"), (50, "0 0 * * *"), (1, "30 */8 * * *")])
def test_no_label_is_seen_early(delay, cron):
    scores, labels, times = stream(days=8)
    changed_from = START + 4 * DAY
    other = np.where(times >= changed_from, stream(days=8, shift=lambda day: -1)[1], labels)
    one, two = (
        calibrd.backtest(scores, column, times, start=START, cron=cron, label_delay=timedelta(hours=delay))
        for column in (labels, other)
    )
    differs = times[times >= START][one.probabilities != two.probabilities]
    assert changed_from + delay * HOUR < differs.min() <= changed_from + delay * HOUR + 2 * DAY
    assert one.summary.fitted_rows == np.count_nonzero(times < START - delay * HOUR)


def test_rows_may_come_in_any_order_and_are_answered_in_it():
    scores, labels, times = stream(days=6)
    order = np.random.default_rng(0).permutation(len(times))
    ordered, shuffled = (
        calibrd.backtest(scores[rows], labels[rows], times[rows], start=START) for rows in (..., order)
    )
    places = order[times[order] >= START] - np.count_nonzero(times < START)
    np.testing.assert_array_equal(shuffled.probabilities, ordered.probabilities[places])


def test_a_steady_stream_is_seldom_promoted():
    steady = simulate("none", "light", seed=0)
    result = calibrd.backtest(steady.scores, steady.labels, steady.times, start=START)
    assert len(result.refits) == 111
    assert result.versions.max() - 1 <= 11


def test_says_that_seasonal_would_help_and_it_does():
    rows = stream(days=21, shift=lambda day: 0.8 * (day % 7 >= 5))
    plain, seasonal = (calibrd.backtest(*rows, start=START, seasonal=zone) for zone in (None, "UTC"))
    assert "`seasonal` would help" in str(plain)
    gain = plain.summary.loop.log_loss - seasonal.summary.loop.log_loss
    assert plain.summary.seasons.gain == pytest.approx(gain, rel=0.5)


def test_years_without_rows_cost_no_refits():
    scores, labels, times = stream(days=4)
    times[-500:] += 20_000 * DAY
    result = calibrd.backtest(scores, labels, times, start=START, window="P5D")
    assert len(result.probabilities) == 2_000
    assert len(result.refits) < 12


def test_unlabelled_and_excluded_rows_are_served_and_not_judged():
    scores, labels, times = stream(days=5)
    excluded, blank = scores > 0.7, np.arange(len(times)) % 20 == 0
    spelt = np.where(blank, "", np.where(excluded, 0, labels).astype(str)).tolist()
    result = calibrd.backtest(scores, spelt, times, excluded=excluded, start=START)
    judged = ~(excluded | blank)[times >= START]
    assert result.summary.loop.log_loss == pytest.approx(
        log_loss(labels[times >= START][judged], result.probabilities[judged])
    )


@pytest.mark.parametrize(
    ("keywords", "field"),
    [
        ({"start": START - 30 * DAY}, "start"),
        ({"start": START + 30 * DAY}, "start"),
        ({"start": "soon"}, "start"),
        ({"label_delay": "P30D"}, "start"),
        ({"label_delay": "3 days"}, "label_delay"),
        ({"cron": "daily"}, "cron"),
        ({"seasonal": "Mars"}, "seasonal"),
        ({"window": "PT0S"}, "window"),
        ({"min_coverage": 80}, "min_coverage"),
        ({"method": "dirichlet"}, "method"),
    ],
)
def test_a_bad_argument_is_named(keywords, field):
    with pytest.raises(calibrd.BadData) as refusal:
        calibrd.backtest(*stream(days=2), **{"start": START} | keywords)
    assert refusal.value.field == field


def test_the_command_writes_each_served_row(tmp_path, capsys):
    scores, labels, times = stream(days=6)
    parquet.write_table(pa.table({"p": scores, "label": labels, "timestamp": times}), tmp_path / "rows.parquet")
    command = ["backtest", str(tmp_path / "rows.parquet"), "--start", iso(START), "--score-column", "p"]
    assert main([*command, "-o", str(tmp_path / "out.csv"), "--label-delay", "PT2H"]) == 0
    expected = calibrd.backtest(scores, labels, times, start=START, label_delay="PT2H")
    written = csv.read_csv(tmp_path / "out.csv").to_pydict()
    assert written == {"probability": expected.probabilities.tolist(), "version": expected.versions.tolist()}
    printed = capsys.readouterr()
    assert "Never refitting" in printed.out
    assert "3,000 of 3,000 rows" in printed.err
    assert main([*command, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["columns"]["scores"] == "p"


def test_the_command_writes_a_column_for_each_class(tmp_path):
    random = np.random.default_rng(0)
    scores = softmax(2 * random.normal(size=(900, 3)), axis=1)
    labels = np.array(["a", "b", "c"])[(scores.cumsum(axis=1)[:, :-1] < random.random((900, 1))).sum(axis=1)]
    columns = {f"score_{name}": column for name, column in zip("abc", scores.T, strict=True)}
    csv.write_csv(
        pa.table(columns | {"label": labels, "timestamp": START + np.arange(-450, 450) * HOUR // 5}),
        tmp_path / "in.csv",
    )
    command = ["backtest", str(tmp_path / "in.csv"), "--start", iso(START), "--classes", "a,b,c"]
    command += [word for name in columns for word in ("--score-column", name)]
    assert main([*command, "-o", str(tmp_path / "out.parquet")]) == 0
    written = parquet.read_table(tmp_path / "out.parquet")
    assert written.column_names == ["probability", "version", "probability_a", "probability_b", "probability_c"]
    assert len(written) == 450


def test_the_window_is_not_put_through_the_methods_map_again_at_each_refit(monkeypatch):
    scores, labels, times = stream(days=6)
    monkeypatch.setattr("calibrd.drift.tracking.load_method_map", None)
    refits = calibrd.backtest(scores, labels, times, start=START).refits
    assert {refit.outcome for refit in refits} & {"kept", "promoted"}
