import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.special import expit, logit
from scipy.stats import binom

from benchmarks.alarm import Case, Stream
from calibrd.drift.alarm import History, Timeline, examine
from calibrd.drift.wobble import Wobble
from calibrd.metrics.cells import Cells
from calibrd.metrics.design_effect import class_weight_ratio


def one_day(cells):
    slots = np.zeros(len(cells), int)
    return History.of_ranges(Timeline(np.array([0]), np.array([24])), cells, slots, class_weight_ratio(cells))


def many_calibrators(errors, rows):
    """`errors` (calibrators, days) are in log-odds, and every forecast is one half."""
    events = np.random.default_rng(0).binomial(rows, expit(errors)).ravel().astype(float)
    series, days = np.indices(errors.shape).reshape(2, -1)
    cells = Cells(np.full(len(events), 0.5), np.full(len(events), float(rows)), events)
    starts = 24 * np.arange(errors.shape[1])
    return History.of_groups(Timeline(starts, starts + 24), cells, days, series, None)


def share_alarmed(errors, rows, first_day):
    days = range(first_day + 1, errors.shape[1] + 1)
    found = {finding.series for day in days for finding in examine(many_calibrators(errors[:, :day], rows), 0.1)}
    return len(found) / len(errors)


@pytest.mark.parametrize(("events", "shift"), [(300, 0.1), (120, -0.1), (0, -0.1)])
def test_evidence_is_the_log_likelihood_ratio_against_a_tolerated_rate(events, shift):
    sums = one_day(Cells(np.array([0.2]), np.array([1000.0]), np.array([float(events)]))).windows(0)
    ratio = binom.logpmf(events, 1000, events / 1000) - binom.logpmf(events, 1000, expit(logit(0.2) + shift))
    assert (sums.nats(np.array(shift)).item(), sums.rarer.item()) == pytest.approx((ratio, 200))


def test_the_error_is_the_shift_of_every_rows_log_odds():
    log_odds = np.sort(np.random.default_rng(0).normal(-2, 1.5, 1000))
    cells = Cells(expit(log_odds), np.full(1000, 1e6), 1e6 * expit(log_odds + 0.5))
    assert one_day(cells).windows(0).error.item() == pytest.approx(0.5, rel=0.03)


def test_errors_that_cancel_show_in_the_outer_ranges():
    cells = Cells(np.array([0.1, 0.5, 0.9]), np.full(3, 1000.0), np.array([250.0, 500, 750]))
    assert {finding.series: np.sign(finding.error) for finding in examine(one_day(cells), 0.1)} == {1: 1, 2: -1}


def test_significance_alone_is_no_evidence():
    assert not examine(one_day(Cells(np.array([0.3]), np.array([1e9]), np.array([1.01 * 0.3e9]))), 0.1)


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_undersampled_negatives_count_as_the_rows_that_they_are(scale):
    rows, weights = np.array([[1000.0], [900]]), scale * np.array([[100], [1]])
    negatives, positives = rows * weights
    cells = Cells(np.array([0.003]), negatives + positives, positives, np.concatenate([rows, rows * weights**2]))
    as_kept = Cells(expit(logit(cells.probabilities) + np.log(100)), np.array([1900.0]), rows[1])
    [weighted], [plain] = examine(one_day(cells), 0.1), examine(one_day(as_kept), 0.1)
    assert weighted == pytest.approx(plain)


@pytest.mark.parametrize("correlation", [0, 0.5])
def test_the_wobble_is_learnt_beside_luck_and_a_lasting_change(correlation):
    random = np.random.default_rng(0)
    errors = lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], random.normal(0, 0.3, 5000))
    errors += random.normal(0, 0.1, 5000) + 5 * (np.arange(5000) > 3000)
    wobble = Wobble.learn(errors[None], np.full((1, 5000), 0.01), np.full((1, 5000), 100), prior=0.15)
    assert np.sqrt(wobble.variance[0, 0]) == pytest.approx(0.3, rel=0.1)
    assert wobble.correlation[0, 0] == pytest.approx(correlation, abs=0.07)


@pytest.mark.parametrize("history", [0, 30])
def test_a_daily_wobble_raises_an_alarm_in_at_most_one_month_in_fifty(history):
    assert share_alarmed(np.random.default_rng(1).normal(0, 0.15, (400, history + 30)), 100_000, history) <= 0.02


def test_doubled_odds_are_caught_within_three_days_despite_a_wobble():
    errors = np.random.default_rng(1).normal(0, 0.15, (400, 33)) + np.log(2) * (np.arange(33) >= 30)
    assert share_alarmed(errors, 1000, 30) >= 0.98


def test_steady_traffic_makes_a_small_error_visible():
    errors = 0.3 * (np.arange(62) >= 60) + np.zeros((20, 1))
    assert share_alarmed(errors, 100_000, 60) == 1


@pytest.mark.parametrize(
    "case", [Case(10, 0.05), Case(1000, 0.003, "negatives 1 in 100"), Case(10_000, 0.2, groups=5)], ids=str
)
def test_months_within_the_tolerance_pass_quietly(case):
    assert Stream(case, poll_hours=12).false_alarm_rate("odds ×1.05", 2) == 0


@pytest.mark.parametrize(
    "case", [Case(100_000, 0.003, "negatives 1 in 100"), Case(1000, None), Case(10_000, 0.2, groups=5)], ids=str
)
def test_doubled_odds_are_noticed_within_two_days(case):
    assert Stream(case, poll_hours=12).delay_days("odds ×2") <= 2
