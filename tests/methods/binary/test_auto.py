from dataclasses import replace
from functools import partial
from unittest.mock import Mock

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, logit

from calibrd.fitting.pipeline import fit_calibrator
from calibrd.fitting.validation import hold_out
from calibrd.methods.binary import auto
from tests.binary_data import answers, fitted, fitted_map, sample_of, simulated, tied_and_weighted

LARGEST = np.finfo(float).max
EDGE = np.geomspace(1e-320, 5e-5, 3_000)
EVERY_PROBABILITY = np.unique([0, 5e-324, *EDGE, *np.linspace(0, 1, 10_001), *(1 - EDGE), 1 - 2**-53])
FAR = np.geomspace(10.1, 1e308, 2_000)
EVERY_MARGIN = np.concatenate([[-LARGEST], -FAR[::-1], np.linspace(-10, 10, 20_001), FAR, [LARGEST]])


def excess_log_loss(probabilities, truth):
    return np.mean(truth * np.log(truth / probabilities) + (1 - truth) * np.log((1 - truth) / (1 - probabilities)))


def drawn(scores, truth, score_type):
    return sample_of(scores, (np.random.default_rng(5).random(len(truth)) < truth).astype(int), score_type)


@pytest.mark.parametrize(
    "sample",
    [
        sample_of([0.2, 0.4, 0.6, 0.8], [0, 1, 0, 1]),
        sample_of([0.3] * 10, [0, 1] * 5),
        sample_of([0] * 500 + [1] * 500, [0] * 500 + [1] * 500),
        simulated(3_000, slope=0),
        simulated(3_000, slope=30),
        simulated(50_000, centre=-6),
    ],
)
@pytest.mark.parametrize("score_type", ["probability", "logit", "margin"])
def test_is_strictly_increasing_over_every_possible_score(sample, score_type):
    asked = EVERY_PROBABILITY if score_type == "probability" else EVERY_MARGIN
    probabilities = answers("auto", replace(sample, score_type=score_type), asked)
    assert (np.diff(probabilities) > 0).all()
    assert 0 < probabilities[0] < probabilities[-1] < 1


def test_keeps_apart_the_scores_that_it_was_fitted_on():
    sample = simulated(20_000)
    saturated = replace(sample, scores=expit(10 * logit(sample.scores) ** 3))
    assert saturated.scores.min() < 1e-300
    assert (np.diff(answers("auto", saturated, np.unique(saturated.scores))) > 0).all()


@pytest.mark.parametrize("outlier", [1e6, 1e300, -LARGEST])
@pytest.mark.parametrize("label", [0, 1])
def test_no_single_row_flattens_it(outlier, label):
    sample, asked = simulated(2_000), np.linspace(-3, 3, 13)
    clean = sample_of(logit(sample.scores), sample.labels, "margin")
    spoilt = sample_of([*clean.scores, outlier], [*clean.labels, label], "margin")
    assert_allclose(answers("auto", spoilt, asked), answers("auto", clean, asked), atol=0.025)


def test_follows_a_falling_risk_only_if_allowed():
    scores = np.linspace(0, 1, 10_000)
    sample = drawn(scores, 0.2 + 2.4 * (scores - 0.5) ** 2, "probability")
    assert_allclose(answers("auto", sample, [0.1, 0.5, 0.9], monotone=False), [0.584, 0.2, 0.584], atol=0.04)
    assert (np.diff(answers("auto", sample, [0.1, 0.5, 0.9])) > 0).all()


def test_follows_a_jump_in_risk():
    scores = np.random.default_rng(0).normal(size=30_000)
    truth = np.where(scores > 0.3, 0.9, 0.1)
    assert excess_log_loss(answers("auto", drawn(scores, truth, "margin"), scores), truth) < 1.5e-3


def test_gives_rows_at_zero_and_one_their_own_rates():
    scores = np.clip(np.random.default_rng(0).normal(0.5, 0.6, 20_000), 0, 1)
    truth = np.select([scores == 0, scores == 1], [0.02, 0.97], 0.3 + 0.4 * scores)
    assert_allclose(
        answers("auto", drawn(scores, truth, "probability"), [0, 0.1, 0.9, 1]), [0.02, 0.34, 0.66, 0.97], atol=0.02
    )


@pytest.mark.parametrize(
    "truth",
    [
        lambda x: expit(x),
        lambda x: expit(x / 2.5),
        lambda x: expit(x - 4),
        lambda x: 0.1 + 0.8 * expit(2 * x),
        lambda x: expit(np.maximum(x, 0.2 * x) - 1),
    ],
)
def test_comes_nearer_the_truth_than_venn_abers_and_is_never_far_behind_platt(truth):
    losses = {"auto": 0, "platt": 0, "venn_abers": 0}
    for seed in range(8):
        random = np.random.default_rng(seed)
        log_odds, asked = 2 * random.normal(size=(2, 1_000))
        sample = sample_of(expit(log_odds), (random.random(1_000) < truth(log_odds)).astype(int))
        for name in losses:
            losses[name] += excess_log_loss(answers(name, sample, expit(asked)), truth(asked)) / 8
    assert losses["auto"] < losses["venn_abers"]
    assert losses["auto"] < losses["platt"] + 5e-4


def test_does_not_chase_the_noise_of_heavily_weighted_negatives():
    losses = []
    for seed in range(5):
        full = simulated(100_000, seed=seed, centre=-6)
        kept = full.take((full.labels == 1) | (np.arange(100_000) % 100 == 0))
        weighted = replace(kept, weights=np.where(kept.labels, 1.0, 100.0))
        losses.append(excess_log_loss(answers("auto", weighted, full.scores), full.scores))
    assert np.mean(losses) < 1e-4


def held_out_answers(sample, *, shared):
    fit_folds = fitted("auto", sample).fit_folds if shared else None
    return hold_out(sample, partial(fitted_map, "auto"), fit_folds).calibrated.probabilities


@pytest.mark.parametrize(
    "sample",
    [
        simulated(300, slope=0.5),
        simulated(6_000, centre=-4, shift=1),
        simulated(30_000, slope=2),
        tied_and_weighted(),
        drawn(np.linspace(-3, 3, 5_000), np.repeat([0.1, 0.9], 2_500), "logit"),
    ],
)
def test_folds_that_are_fitted_together_answer_as_if_fitted_apart(sample):
    together, apart = (held_out_answers(sample, shared=shared) for shared in (True, False))
    assert np.abs(together - apart).mean() < 0.2 / np.sqrt(len(sample))  # a small part of a map's own error


@pytest.mark.parametrize("rows", [40, 3_000])
def test_a_fold_owes_nothing_to_the_labels_that_it_does_not_see(rows):
    sample, is_seen = simulated(rows, slope=2), np.arange(rows) % 5 > 0
    labels = sample.labels.copy()
    labels[~is_seen] = np.sort(labels[~is_seen])[::-1][np.argsort(np.argsort(sample.scores[~is_seen]))]
    maps = [
        fitted("auto", each).fit_folds(each, 1.0 * is_seen[None])[0]
        for each in (sample, replace(sample, labels=labels))
    ]
    assert_allclose(*(calibrate(sample.scores, {}).probabilities for calibrate in maps), atol=0.003)


@pytest.mark.parametrize(
    ("changes", "priors"),
    [({}, 1), ({"score_type": "margin"}, 6), ({"weights": np.linspace(1, 9, 500), "weight_type": "sampling"}, 6)],
)
def test_folds_share_the_priors_unless_those_would_give_labels_away(monkeypatch, changes, priors):
    monkeypatch.setattr(auto, "curve_priors", spy := Mock(wraps=auto.curve_priors))
    assert fit_calibrator(replace(simulated(500), **changes), "auto", {}).validation
    assert spy.call_count == priors
