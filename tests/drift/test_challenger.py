import numpy as np
import pytest
from scipy.special import expit, logit

from calibrd.data.sample import Calibrated, Sample
from calibrd.data.signature import Signature
from calibrd.drift.challenger import challenge
from calibrd.fits import Fit, fit_sample
from calibrd.fitting.validation import HeldOut


@pytest.fixture(scope="module")
def identity():
    sample = Sample(np.array([0.2, 0.4, 0.6, 0.8]), np.array([0, 0, 1, 1]), "probability")
    return fit_sample(sample, Signature("probability"), "identity").calibrator


def share_won(live, *, live_error, copies=1, weighted=False):
    """The challenger errs by 0.3 in log-odds, and the live version by `live_error` the other way."""
    random, won = np.random.default_rng(0), []
    for _ in range(300):
        logits = random.normal(0, 1, 400)
        labels = (random.random(400) < expit(logits)).astype(int)
        sample = Sample(expit(logits - live_error), labels, "probability", clusters=np.arange(400))
        if weighted:
            sample = Sample(sample.scores, labels, "probability", np.full(400, 0.001), "sampling")
        sample = sample.take(np.tile(np.arange(400), copies))
        answers = Calibrated(expit(logit(sample.scores) + live_error + 0.3))
        won.append(challenge(live, Fit(live, sample, HeldOut(sample, answers))).won)
    return np.mean(won)


@pytest.mark.parametrize("rows", [{}, {"copies": 10}, {"weighted": True}])
def test_an_equal_map_seldom_wins_and_a_better_one_does(identity, rows):
    assert share_won(identity, live_error=0.3, **rows) < 0.09
    assert share_won(identity, live_error=1, **rows) > 0.9


@pytest.mark.parametrize(("odds", "won"), [(1, False), (3, True)])
def test_rows_sampled_by_label_do_not_count_against_the_live_version(identity, odds, won):
    random = np.random.default_rng(0)
    logits = random.normal(-3, 1.5, 40_000)
    labels = (random.random(len(logits)) < expit(logits + np.log(odds))).astype(int)
    kept = (labels == 1) | (random.random(len(logits)) < 0.1)
    sample, rate = Sample(expit(logits[kept]), labels[kept], "probability"), labels.mean()
    fit = fit_sample(sample, Signature("probability"), "platt", prevalence=np.array([1 - rate, rate]))
    assert challenge(identity, fit).won == won
