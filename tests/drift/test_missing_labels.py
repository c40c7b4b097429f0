import numpy as np
import pytest
from scipy.special import expit

from calibrd.data.sample import UNLABELLED
from calibrd.drift.missing_labels import lost_class, outside_label_gaps


def verdicts(rows, centre, odds, chance_of_loss, runs=100):
    random, found = np.random.default_rng(0), []
    for _ in range(runs):
        log_odds = random.normal(centre, 1.2, rows)
        served, labels = expit(log_odds), (random.random(rows) < expit(log_odds + np.log(odds))).astype(np.int8)
        lost = random.random(rows) < chance_of_loss(labels, served)
        found.append(lost_class(np.c_[1 - served, served], np.where(lost, UNLABELLED, labels), np.ones(rows)))
    return found


@pytest.mark.parametrize(
    ("rows", "centre", "label", "share"), [(5000, 0, 0, 0.3), (5000, 0, 1, 0.3), (5000, -3.6, 1, 0.5)]
)
def test_a_class_that_loses_labels_is_named(rows, centre, label, share):
    assert verdicts(rows, centre, 1, lambda labels, _: share * (labels == label)).count(label) >= 95


@pytest.mark.parametrize("centre", [0, -3.6])
@pytest.mark.parametrize("odds", [0.5, 1.5, 2])
@pytest.mark.parametrize("share", [0, 0.01, 0.15])
def test_a_real_drift_with_labels_lost_at_random_passes(centre, odds, share):
    assert verdicts(5000, centre, odds, lambda *_: share).count(None) >= 98


@pytest.mark.parametrize("odds", [0.5, 2])
def test_a_drift_beyond_what_the_loss_could_cause_passes(odds):
    assert verdicts(5000, 0, odds, lambda _, served: 0.1 * served).count(None) == 100


def test_labels_missing_at_random_cost_no_rows_and_a_gap_costs_its_own():
    times = np.arange(100_000) * 1000
    has_label = np.random.default_rng(0).random(len(times)) > 0.1
    assert outside_label_gaps(times, has_label, 0.8).all()
    has_label[40_000:50_000:2] = False
    kept = times[outside_label_gaps(times, has_label, 0.8)]
    assert not ((kept > 40_100_000) & (kept < 49_900_000)).any()
    assert len(kept) > 89_000
