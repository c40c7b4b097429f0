"""Thresholds are judged on populations whose true figures are known."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, ndtri
from scipy.stats import binom

from calibrd.decisions.rates import Weights
from calibrd.decisions.thresholds import (
    budget_threshold,
    coverage_threshold,
    false_positive_threshold,
    precision_threshold,
    recall_threshold,
)

DRAWS = 200
MOST_MISSES = binom.ppf(0.995, DRAWS, 0.1)  # what a true rate of 10% could show
NORMAL = ndtri((np.arange(20_000) + 0.5) / 20_000)
LOG_ODDS = 2 * NORMAL - 1


def independent(random):
    log_odds = random.choice(LOG_ODDS, 1500)
    return log_odds, random.random(1500) < expit(log_odds), Weights.equal(1500)


def undersampled(random):
    log_odds = random.choice(LOG_ODDS, 6000)
    labels = random.random(6000) < expit(log_odds)
    kept = labels | (random.random(6000) < 0.1)
    sizes = np.where(labels, 1.0, 10)[kept]
    return log_odds[kept], labels[kept], Weights(sizes, sizes**2)


def in_games(random):
    """A game's rows share their outcome, and nearly their score."""
    log_odds, labels, _ = independent(random)
    games = np.arange(600).repeat(4)
    return log_odds[games] + random.normal(0, 0.01, 2400), labels[games], Weights.equal(2400)._replace(clusters=games)


def true_figures(threshold):
    chances = expit(LOG_ODDS)
    selected = chances >= (2 if threshold is None else threshold)
    precision = chances[selected].mean() if selected.any() else 1
    return precision, chances @ selected / chances.sum(), (1 - chances) @ selected / (1 - chances).sum()


@pytest.mark.parametrize("draw", [independent, undersampled, in_games])
def test_each_target_is_met_in_nine_fits_of_ten_and_not_by_selecting_little(draw):
    random, figures = np.random.default_rng(0), []
    for _ in range(DRAWS):
        log_odds, labels, weights = draw(random)
        targets = (precision_threshold, 0.75), (recall_threshold, 0.9), (false_positive_threshold, 0.05)
        figures.append([true_figures(find(expit(log_odds), labels, weights, aim, 0.9)) for find, aim in targets])
    for_precision, for_recall, for_false_positives = np.transpose(figures, (1, 2, 0))
    assert (for_precision[0] < 0.75).sum() <= MOST_MISSES
    assert (for_recall[1] < 0.9).sum() <= MOST_MISSES
    assert (for_false_positives[2] > 0.05).sum() <= MOST_MISSES
    assert for_precision[1].mean() > 0.4
    assert for_recall[1].mean() < 0.94
    assert for_false_positives[2].mean() > 0.03


@pytest.mark.parametrize("target", [0.3, 0.9])
def test_a_precision_just_out_of_reach_at_every_rank_is_rarely_claimed(target):
    random, values = np.random.default_rng(0), np.linspace(0, 1, 2000)
    found = [
        precision_threshold(values, random.random(2000) < target - 1e-4, Weights.equal(2000), target, 0.9)
        for _ in range(DRAWS)
    ]
    assert DRAWS - found.count(None) <= MOST_MISSES


def test_a_few_wrong_labels_at_the_top_do_not_end_the_walk():
    values, ranks = np.linspace(1, 0, 1000), np.arange(1000)
    threshold = precision_threshold(values, (ranks >= 5) & (ranks < 500), Weights.equal(1000), 0.9, 0.9)
    assert 530 < (values >= threshold).sum() < 550


def test_the_recall_threshold_is_the_order_statistic_of_a_tolerance_limit():
    values, labels = np.arange(1, 201) / 201, np.ones(200, bool)
    threshold = recall_threshold(values, labels, Weights.equal(200), 0.9, 0.9)
    assert (values < threshold).sum() == np.flatnonzero(binom.cdf(np.arange(200), 200, 0.1) <= 0.1)[-1]
    # 0.9²² is the first power under 0.1.
    assert recall_threshold(values[:21], labels[:21], Weights.equal(21), 0.9, 0.9) is None
    assert recall_threshold(values[:22], labels[:22], Weights.equal(22), 0.9, 0.9) <= values[0]


@pytest.mark.parametrize("find", [precision_threshold, recall_threshold, false_positive_threshold])
def test_counts_and_order_do_not_change_a_threshold(find):
    random = np.random.default_rng(0)
    log_odds, labels, weights = independent(random)
    values = expit(log_odds).round(2)
    (pooled, pooled_labels), counts = np.unique([values, labels], axis=1, return_counts=True)
    order, counted = random.permutation(1500), Weights(counts.astype(float), counts.astype(float))
    expected = find(values, labels, weights, 0.7, 0.9)
    assert find(values[order], labels[order], weights, 0.7, 0.9) == expected
    assert find(pooled, pooled_labels == 1, counted, 0.7, 0.9) == expected


def test_a_budget_is_never_exceeded():
    values = np.arange(1000) / 1000
    assert (values >= budget_threshold(values, Weights.equal(1000), 0.005)).sum() == 5
    tied = np.minimum(values, 0.99)
    assert budget_threshold(tied, Weights.equal(1000), 0.005) is None
    assert (tied >= budget_threshold(tied, Weights.equal(1000), 0.0105)).sum() == 10


def test_the_conformal_threshold_covers_exactly_on_average():
    random = np.random.default_rng(0)
    thresholds = [coverage_threshold(random.random(49), Weights.equal(49), 0.9) for _ in range(2000)]
    assert_allclose(1 - np.mean(thresholds), 0.9, atol=0.003)
    assert coverage_threshold(random.random(8), Weights.equal(8), 0.9) is None
    with_unknown_class = np.where(np.arange(100) < 20, -1, random.random(100))
    assert coverage_threshold(with_unknown_class, Weights.equal(100), 0.9) is None
