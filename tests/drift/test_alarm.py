import numpy as np
import pytest
from scipy.special import expit, logit
from scipy.stats import binom

from benchmarks.alarm import Case, Stream
from calibrd.drift.alarm import examine
from calibrd.metrics.cells import Cells
from calibrd.metrics.design_effect import class_weight_ratio


@pytest.mark.parametrize(("events", "nearest", "sign"), [(300, 0.1, 1), (120, -0.1, -1), (210, 0, 0), (0, -0.1, -1)])
def test_evidence_is_the_log_likelihood_ratio_against_the_nearest_tolerated_rate(events, nearest, sign):
    findings = examine(Cells(np.array([0.2]), np.array([1000.0]), np.array([float(events)])), 0.1, None)
    ratio = binom.logpmf(events, 1000, events / 1000) - binom.logpmf(events, 1000, expit(logit(0.2) + nearest))
    assert findings.evidence == pytest.approx([sign * ratio, 0, 0])
    assert findings.rarer_rows == pytest.approx(200)


def test_errors_that_cancel_show_in_the_outer_ranges():
    cells = Cells(np.array([0.1, 0.5, 0.9]), np.full(3, 1000.0), np.array([200.0, 500, 800]))
    overall, lowest, highest = examine(cells, 0.1, None).evidence
    assert (overall, lowest) == pytest.approx((0, -highest))
    assert lowest > 13


def test_significance_alone_is_no_evidence():
    assert not examine(Cells(np.array([0.3]), np.array([1e9]), np.array([1.01 * 0.3e9])), 0.1, None).evidence.any()


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_undersampled_negatives_count_as_the_rows_that_they_are(scale):
    rows, weights = np.array([[1000.0], [600]]), scale * np.array([[100], [1]])
    negatives, positives = rows * weights
    cells = Cells(np.array([0.003]), negatives + positives, positives, np.concatenate([rows, rows * weights**2]))
    as_kept = Cells(expit(logit(cells.probabilities) + np.log(100)), np.array([1600.0]), rows[1])
    assert examine(cells, 0.1, class_weight_ratio(cells)).evidence == pytest.approx(
        examine(as_kept, 0.1, None).evidence
    )


@pytest.mark.parametrize(
    "case", [Case(10, 0.05), Case(100_000, 0.5), Case(1000, 0.003, "negatives 1 in 100"), Case(1000, None)], ids=str
)
def test_months_within_the_tolerance_pass_quietly(case):
    assert Stream(case).false_alarm_rate("odds ×1.05", 10) == 0


@pytest.mark.parametrize(
    "case", [Case(1000, 0.5), Case(100_000, 0.003, "negatives 1 in 100"), Case(1000, None)], ids=str
)
def test_doubled_odds_are_noticed_within_two_days(case):
    assert Stream(case).delay_days("odds ×2") <= 2
