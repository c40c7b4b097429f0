"""Copies and clusters count for what they tell, and the tied scores of independent rows count in full."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, softmax

from calibrd.data.sample import Sample
from calibrd.fitting.dependence import allow_for_copies, discount_clusters, group_copies
from calibrd.fitting.pipeline import fit_calibrator
from calibrd.maps import load_map
from tests.binary_data import answers, sample_of, simulated
from tests.multiclass_data import calibrated, distorted, log_loss


def probabilities(result, scores):
    return load_map(result.params)(scores, {}).probabilities


def codes(result):
    return [warning.code for warning in result.warnings]


@pytest.mark.parametrize("once", [simulated(300, slope=0.6), distorted(300, 5)], ids=["binary", "multiclass"])
def test_five_copies_give_the_map_of_one(once):
    expected = probabilities(fit_calibrator(once, "auto", {}), once.scores)
    copied = once.take(np.random.default_rng(0).permutation(np.arange(300).repeat(5)))
    for sample in (copied, replace(once, weights=np.full(300, 5.0), weight_type="count")):
        result = fit_calibrator(sample, "auto", {})
        assert "repeated_rows" in codes(result)
        assert_allclose(probabilities(result, once.scores), expected, atol=1e-9)


def test_uneven_copies_are_not_memorised():
    once, test = calibrated(300, 5), calibrated(5_000, 5, seed=1)
    copied = once.take(np.arange(300).repeat(np.random.default_rng(7).integers(1, 20, 300)))
    result, raw = fit_calibrator(copied, "auto", {}), softmax(test.scores, axis=1)
    assert "repeated_rows" in codes(result)
    assert result.validation["after"]["log_loss"] > result.validation["before"]["log_loss"] - 0.01
    assert log_loss(probabilities(result, test.scores), test.labels) < log_loss(raw, test.labels) + 0.02
    assert len(set(result.held_out.sample.clusters)) == len(set(group_copies(copied).clusters)) == 300


def test_a_published_formula_takes_uneven_counts_at_their_word():
    sample = replace(simulated(300), weights=1.0 + np.arange(300) % 4, weight_type="count")
    result = fit_calibrator(sample, "platt", {})
    assert "repeated_rows" in codes(result)
    assert_allclose(probabilities(result, sample.scores), answers("platt", sample, sample.scores))


def test_copies_are_found_in_a_large_sample():
    once = simulated(50_000)
    assert len(allow_for_copies(once.take(np.tile(np.arange(50_000), 5))).sample) == 50_000


@pytest.mark.parametrize("levels", [3, 30, 300, 3_000])
@pytest.mark.parametrize("rows", [200, 5_000])
def test_rounded_scores_of_independent_rows_are_no_copies(levels, rows):
    for seed in range(20):
        sample = simulated(rows, seed=seed, slope=2)
        assert allow_for_copies(replace(sample, scores=np.round(sample.scores * levels) / levels)).warnings == ()


def test_a_table_of_round_counts_is_no_repetition():
    rates = np.linspace(0.05, 0.95, 19)
    counts = np.round(1_000 * np.append(rates, 1 - rates))
    sample = sample_of([*rates, *rates], [1] * 19 + [0] * 19, weights=counts, weight_type="count")
    assert allow_for_copies(sample).warnings == ()


def games(count, seed):
    """Thirty true forecasts of each game, which share its outcome."""
    random = np.random.default_rng(seed)
    labels = random.integers(2, size=count)
    evidence = random.normal(0.05 * (2 * labels[:, None] - 1), np.sqrt(0.1), (count, 30))
    return Sample(
        expit(evidence.cumsum(axis=1).ravel()), labels.repeat(30), "probability", clusters=np.arange(count).repeat(30)
    )


def two_columns(sample):
    return replace(sample, scores=np.column_stack([1 - sample.scores, sample.scores]))


@pytest.mark.parametrize("shape", [lambda sample: sample, two_columns], ids=["binary", "multiclass"])
def test_clusters_keep_a_fit_from_learning_its_games_luck(shape):
    test = games(1_000, seed=99)

    def loss(sample):
        answer = probabilities(fit_calibrator(shape(sample), "auto", {}), shape(test).scores)
        return log_loss(answer if answer.ndim == 2 else np.column_stack([1 - answer, answer]), test.labels)

    raw = log_loss(two_columns(test).scores, test.labels)
    told, untold = np.mean(
        [(loss(each), loss(replace(each, clusters=None))) for each in map(games, [60] * 4, range(4))], 0
    )
    assert told - raw < min(0.01, (untold - raw) / 2)


def test_the_design_effect_is_the_cluster_size_for_copies_and_one_for_strangers():
    copies = replace(simulated(500).take(np.arange(500).repeat(8)), clusters=np.arange(500).repeat(8))
    assert discount_clusters(copies).weights.sum() == pytest.approx(500, rel=0.01)
    for sample in (simulated(4_000), distorted(4_000, 5)):
        weights = discount_clusters(replace(sample, clusters=copies.clusters)).weights
        assert weights is None or weights.min() > 0.85


def test_the_map_stays_true_of_rows_when_large_clusters_differ():
    clusters = np.append(np.arange(40).repeat(100), np.arange(40, 1_040))
    sample = replace(simulated(5_000, shift=np.where(clusters < 40, -1, 1)), clusters=clusters)
    assert answers("auto", sample, sample.scores).mean() == pytest.approx(sample.labels.mean(), abs=0.02)


def test_every_row_is_held_out_on_request():
    sample = calibrated(4_000, 3)
    assert len(fit_calibrator(sample, "temperature", {}).held_out.sample) == 800
    held, answer = fit_calibrator(sample, "identity", {}, cross_fit=True).held_out
    assert sorted(held.scores[:, 0]) == sorted(sample.scores[:, 0])
    assert_allclose(answer.probabilities, softmax(held.scores, axis=1))


def test_rows_of_no_weight_do_not_hinder_the_search_for_copies():
    sample = replace(simulated(300), weights=np.arange(300.0) % 4, weight_type="count")
    assert len(group_copies(sample).clusters) == 300
