from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax
from sklearn.isotonic import IsotonicRegression

from calibrd.data.sample import Sample
from tests.multiclass_data import answer, as_probabilities, brier, calibrated, distorted, fitted, log_loss
from tests.reference_data import noisy_multiclass, overconfident_multiclass


def codes(fit):
    return [notice.code for notice in fit.warnings]


@pytest.mark.parametrize(("loss", "temperature"), [("log_loss", 1.821776), ("brier", 1.975765)])
def test_reference_temperatures(loss, temperature):
    sample = overconfident_multiclass()
    assert fitted("temperature", sample, loss=loss).details["temperature"] == pytest.approx(temperature, abs=1e-5)
    expected = softmax(sample.scores / temperature, axis=1)
    assert_allclose(answer("temperature", sample, loss=loss).probabilities, expected, atol=1e-6)


@pytest.mark.parametrize("scale", [0.02, 1, 30])
def test_a_large_weighted_samples_temperature_agrees_with_a_direct_search(scale):
    sample = distorted(4_000, 30)
    sample = replace(sample, scores=scale * sample.scores, weights=np.random.default_rng(0).uniform(0.1, 3, 4_000))

    def loss(log_temperature):
        logs = log_softmax(sample.scores / np.exp(log_temperature), axis=1)
        return -np.average(logs[np.arange(4_000), sample.labels], weights=sample.weights)

    expected = np.exp(minimize_scalar(loss, bounds=(-6, 6), options={"xatol": 1e-7}).x)
    assert fitted("temperature", sample).details["temperature"] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(("choose", "temperature"), [(np.argmax, 0.01), (np.argmin, 100)])
def test_a_temperature_at_its_bound_is_reported(choose, temperature):
    sample = overconfident_multiclass()
    fit = fitted("temperature", replace(sample, labels=choose(sample.scores, axis=1)))
    assert fit.details["temperature"] == pytest.approx(temperature)
    assert codes(fit) == ["temperature_at_bound"]


def test_rows_left_out_as_outliers_are_reported():
    sample = overconfident_multiclass()
    sample.scores[0, sample.labels[0]] = -1e9
    fit, without = fitted("temperature", sample), fitted("temperature", sample.take(slice(1, None)))
    assert codes(fit) == ["outliers_left_out"]
    assert fit.details == pytest.approx(without.details)


def test_a_forests_exact_zeros_do_not_flatten_the_temperature():
    sample = as_probabilities(calibrated(3_000, 5))
    votes = np.random.default_rng(0).multinomial(50, sample.scores) / 50
    assert (votes[np.arange(3_000), sample.labels] == 0).sum() > 10
    assert fitted("temperature", replace(sample, scores=votes)).details["temperature"] == pytest.approx(1, abs=0.15)


def test_reference_ets():
    sample = noisy_multiclass()
    details = fitted("ets", sample, loss="brier").details
    assert details["temperature"] == pytest.approx(0.979943, abs=1e-5)
    assert details["shares"] == pytest.approx([0.8657, 0, 0.1343], abs=1e-4)
    assert brier(answer("ets", sample, loss="brier").probabilities, sample.labels) == pytest.approx(0.439148, abs=1e-5)
    assert brier(answer("ets", sample, loss="brier", joint=True).probabilities, sample.labels) <= 0.4212


def test_each_freedom_of_ets_lowers_the_log_loss_on_noisy_labels():
    sample = noisy_multiclass()
    maps = answer("temperature", sample), answer("ets", sample), answer("ets", sample, joint=True)
    assert (np.diff([log_loss(rows.probabilities, sample.labels) for rows in maps]) < -0.005).all()


@pytest.mark.parametrize(("name", "expected"), [("irm", 0.497473), ("irova", 0.488559), ("irova_ts", 0.486565)])
def test_reference_isotonic_brier_scores(name, expected):
    sample = overconfident_multiclass()
    assert brier(answer(name, sample).probabilities, sample.labels) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("name", ["irm", "irova"])
@pytest.mark.parametrize("weighted", [False, True])
def test_isotonic_methods_agree_with_scikit_learn_on_ties_and_new_scores(name, weighted):
    random = np.random.default_rng(0)
    rows, classes = 800, 4
    source = as_probabilities(distorted(rows, classes))
    scores = random.multinomial(64, source.scores) / 64
    counts = random.integers(1, 5, rows).astype(float) if weighted else np.ones(rows)
    asked, hits = as_probabilities(distorted(300, classes, seed=1)).scores, np.eye(classes)[source.labels]
    isotonic = IsotonicRegression(out_of_bounds="clip")
    if name == "irm":
        masses = isotonic.fit(scores.ravel(), hits.ravel(), np.repeat(counts, classes)).predict(asked.ravel())
    else:
        masses = np.transpose([isotonic.fit(scores[:, k], hits[:, k], counts).predict(asked[:, k]) for k in range(4)])
    masses = masses.reshape(asked.shape)
    sample = Sample(scores, source.labels, "probability", counts if weighted else None, "count")
    floor = 1 / (classes * counts.sum())
    assert_allclose(answer(name, sample, asked).probabilities, masses / masses.sum(axis=1)[:, None], atol=8 * floor)


def test_a_row_that_every_curve_sends_to_zero_is_shared_out():
    scores = np.tile([[0.6, 0.4, 0], [0, 0.6, 0.4], [0.4, 0, 0.6]], (20, 1))
    rows = answer("irova", Sample(scores, scores.argmax(axis=1), "probability"), np.array([[0.3, 0.4, 0.3]]))
    assert_allclose(rows.probabilities, 1 / 3, atol=1e-6)
    assert rows.predicted == [1]
