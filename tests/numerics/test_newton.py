from unittest.mock import Mock

import numpy as np
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import expit

from calibrd.numerics.newton import discriminant, fit_logistic


def test_each_model_of_a_stack_reaches_the_minimum_from_a_poor_start():
    random = np.random.default_rng(0)
    features, offset, weights = random.normal(size=(3, 4, 200)), random.normal(size=200), random.random(200)
    positives = weights * (random.random(200) < expit(features[0, 0] + offset))
    penalty = np.diag([0, 0.5, 2, 9.0])
    fit = fit_logistic(features, weights, positives, offset=offset, penalty=penalty, start=np.full(4, 30.0))

    def objective(coefficients, own):
        log_odds = coefficients @ own + offset
        return weights @ np.logaddexp(0, log_odds) - positives @ log_odds + coefficients @ penalty @ coefficients / 2

    assert fit.converged
    for own, coefficients, loss in zip(features, fit.coefficients, fit.loss, strict=True):
        best = minimize(objective, np.zeros(4), args=(own,), tol=1e-10)
        assert_allclose(coefficients, best.x, atol=1e-4)
        assert_allclose(loss, best.fun, atol=1e-8)


def test_repeated_and_empty_features_do_no_harm():
    features = np.array([[1.0] * 4, [1.0] * 4, [0.0] * 4])
    fit = fit_logistic(features, np.ones(4), np.array([1.0, 0, 0, 0]))
    assert fit.converged
    assert_allclose(expit(fit.coefficients @ features), 0.25, atol=1e-5)


def test_a_small_last_step_is_taken_without_another_evaluation(monkeypatch):
    monkeypatch.setattr(np.linalg, "solve", spy := Mock(wraps=np.linalg.solve))
    fit = fit_logistic(np.ones((1, 1)), np.array([4.0]), np.ones(1), start=np.array([0.001 - np.log(3)]))
    assert spy.call_count == 1
    assert_allclose(fit.coefficients, -np.log(3), atol=1e-6)
    assert_allclose(fit.loss, 4 * np.log(4) - 3 * np.log(3), atol=1e-9)


def test_finds_its_way_back_from_where_the_loss_is_straight():
    fit = fit_logistic(np.ones((1, 1)), np.array([4.0]), np.ones(1), start=np.array([-120.0]))
    assert fit.converged
    assert_allclose(fit.coefficients, -np.log(3), atol=1e-4)


def test_the_discriminant_is_near_the_best_line_and_is_withheld_if_too_sure():
    random = np.random.default_rng(0)
    labels = 1.0 * (random.random(5_000) < 0.2)
    features, weights = np.array([random.normal(labels), np.ones(5_000)]), np.ones(5_000)
    best = fit_logistic(features, weights, labels).coefficients
    assert_allclose(discriminant(features, weights, labels), best, atol=0.03)
    features[0] += 20 * labels
    assert discriminant(features, weights, labels) is None
