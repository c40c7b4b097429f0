"""Each method against its published objective, minimised by SciPy or scikit-learn.

The tolerances allow for the faint ridge that keeps our fits finite on separable data.
"""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax
from sklearn.linear_model import LogisticRegression

from calibrd.numerics.lbfgs import minimise
from tests.multiclass_data import (
    answer,
    as_probabilities,
    calibrated,
    distorted,
    fitted,
    held_out_loss,
    log_loss,
    served,
)
from tests.reference_data import overconfident_multiclass


def direct_fit(inputs, labels, *, diagonal, off_diagonal, intercept):
    """Minimises the mean log-loss of softmax(x + Mx + b) plus ridges. With no `off_diagonal`, M is diagonal."""
    rows, classes = inputs.shape
    free = np.column_stack([np.eye(classes) + (off_diagonal is not None) > 0, np.ones(classes)])
    ridge = np.column_stack([np.where(np.eye(classes), diagonal, off_diagonal or 0), np.full(classes, intercept)])
    padded = np.column_stack([inputs, np.ones(rows)])

    def probabilities(flat):
        return softmax(inputs + padded @ (flat.reshape(free.shape) * free).T, axis=1)

    def objective(flat):
        fit, change = probabilities(flat), flat.reshape(free.shape)
        gradient = (fit - np.eye(classes)[labels]).T @ padded / rows + 2 * ridge * change
        return log_loss(fit, labels) + (ridge * change**2).sum(), (gradient * free).ravel()

    return probabilities(minimize(objective, np.zeros(free.size), jac=True, method="BFGS", tol=1e-9).x)


SAMPLES = pytest.mark.parametrize(
    ("sample", "tolerance"),
    [(overconfident_multiclass(), 2e-5), (distorted(300, 2), 2e-4), (distorted(3_000, 6), 2e-3)],
    ids=["small", "two classes", "held in float32"],
)


@SAMPLES
def test_vector_scaling(sample, tolerance):
    expected = direct_fit(sample.scores, sample.labels, diagonal=0, off_diagonal=None, intercept=0)
    assert_allclose(answer("vector", sample).probabilities, expected, atol=tolerance)


@SAMPLES
def test_structured_matrix_scaling(sample, tolerance):
    rows, classes = sample.scores.shape
    inputs = np.log((rows * answer("temperature", sample).probabilities + 1 / classes) / (rows + 1))
    ridges = {"diagonal": classes / rows, "off_diagonal": classes * (classes - 1) / rows, "intercept": classes / rows}
    assert_allclose(answer("sms", sample).probabilities, direct_fit(inputs, sample.labels, **ridges), atol=tolerance)


def test_reference_structured_matrix_scaling():
    sample = overconfident_multiclass()
    assert log_loss(answer("sms", sample).probabilities, sample.labels) == pytest.approx(0.834747, abs=1e-5)


@SAMPLES
@pytest.mark.parametrize("name", ["matrix", "dirichlet"])
def test_the_odir_penalty(name, sample, tolerance):
    inputs, classes = sample.scores if name == "matrix" else log_softmax(sample.scores, axis=1), sample.scores.shape[1]
    ridges = {"diagonal": 0, "off_diagonal": 0.5 / (classes * (classes - 1)), "intercept": 0.5 / classes}
    expected = direct_fit(inputs, sample.labels, **ridges)
    assert_allclose(answer(name, sample, penalty=0.5).probabilities, expected, atol=tolerance)


@pytest.mark.parametrize("name", ["matrix", "dirichlet"])
def test_without_a_penalty_they_are_logistic_regressions(name):
    sample = overconfident_multiclass()
    inputs = sample.scores if name == "matrix" else log_softmax(sample.scores, axis=1)
    expected = LogisticRegression(C=np.inf, tol=1e-10, max_iter=1_000).fit(inputs, sample.labels).predict_proba(inputs)
    assert_allclose(answer(name, sample, penalty=0).probabilities, expected, atol=1e-4)


@pytest.mark.parametrize("name", ["matrix", "dirichlet"])
def test_the_default_penalty_is_strong_only_where_the_matrix_is_not_needed(name):
    sample, test = calibrated(600, 12), calibrated(4_000, 12, seed=1)
    assert held_out_loss(name, sample, test) < held_out_loss(name, sample, test, penalty=0) - 0.1
    mixed = [replace(part, scores=part.scores + 0.9 * np.roll(part.scores, 1, axis=1)) for part in (sample, test)]
    assert held_out_loss(name, *mixed) < held_out_loss("vector", *mixed) - 0.1
    assert fitted(name, mixed[0]).details["penalty"] < fitted(name, sample).details["penalty"]


@pytest.mark.parametrize("name", ["vector", "matrix", "dirichlet", "sms", "auto"])
def test_a_class_with_no_rows_stays_possible(name):
    sample = calibrated(300, 4)
    rows = answer(name, sample.take(sample.labels < 3), np.array([[0.0, 0, 0, 6]]))
    assert rows.probabilities[0, 3] > 0.005


@pytest.mark.parametrize("name", ["matrix", "dirichlet"])
def test_the_penalty_is_found_on_a_draw_of_many_classes(name):
    sample, test = calibrated(3_000, 260), calibrated(2_000, 260, seed=1)
    mixed = [replace(part, scores=part.scores + 0.9 * np.roll(part.scores, 1, axis=1)) for part in (sample, test)]
    fit = fitted(name, mixed[0])
    loss = log_loss(served(fit)(mixed[1].scores).probabilities, test.labels)
    assert not fit.warnings
    assert loss < held_out_loss("vector", *mixed) - 0.1
    assert loss < held_out_loss(name, *mixed, penalty=fit.details["penalty"] / 49)


@pytest.mark.parametrize("name", ["vector", "matrix", "dirichlet", "sms"])
def test_negligible_probabilities_are_told_apart_only_if_that_helps(name):
    def scaled(part, stretch):
        return as_probabilities(replace(part, scores=stretch(part.scores - part.scores.max(axis=1, keepdims=True))))

    parts = calibrated(3_000, 5), calibrated(4_000, 5, seed=1)
    best = held_out_loss(name, *parts)
    assert held_out_loss(name, *(scaled(part, lambda gaps: 30 * gaps) for part in parts)) < best + 0.01

    def wild(gaps):
        return np.where(gaps < -3.6, np.random.default_rng(0).uniform(-700, -36, gaps.shape), 10 * gaps)

    assert held_out_loss(name, *(scaled(part, wild) for part in parts)) < best + 0.05


def test_the_optimiser_says_when_it_ran_out_of_steps_and_still_ends_lower():
    curvatures = np.geomspace(1, 1e4, 30)

    def run(most_steps):
        def objective(point):
            return curvatures @ point**2 / 2, curvatures * point

        point, converged = minimise(objective, lambda _: np.copy, np.ones(30), tolerance=1e-12, most_steps=most_steps)
        return objective(point)[0], converged

    assert run(2)[0] < curvatures.sum() / 2
    assert not run(2)[1]
    assert run(5_000) == (pytest.approx(0, abs=1e-6), True)
