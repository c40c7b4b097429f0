"""Each method against known values, and against an implementation that shares none of its code."""

from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import CubicSpline
from scipy.optimize import minimize, minimize_scalar
from scipy.special import betaln, expit, logit, softmax
from sklearn.calibration import _sigmoid_calibration, calibration_curve
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression

from calibrd.methods.binary.rows import pool_for_curve
from tests.binary_data import answers, fitted, fitted_map, sample_of, simulated, tied_and_weighted
from tests.reference_data import QUERY, overconfident_binary

GRID = np.linspace(0.003, 0.997, 57)


def log_loss(log_odds, targets, weights):
    return weights @ (np.logaddexp(0, log_odds) - targets * log_odds)


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("identity", {}, QUERY),
        ("platt", {}, [0.207688, 0.427076, 0.679470]),
        ("isotonic", {}, [0.230769, 0.4, 0.692308]),
        ("poly3", {}, [0.191685, 0.422618, 0.706807]),
        ("poly3", {"weighted": False}, [0.190539, 0.422631, 0.707112]),
        ("poly4", {}, [0.190765, 0.423913, 0.706241]),
        ("poly4", {"weighted": False}, [0.191668, 0.420801, 0.707940]),
        ("ncs", {}, [0.180123, 0.412867, 0.727072]),
        ("bbq", {}, [0.177312, 0.413262, 0.636009]),
        ("beta", {}, [0.195525, 0.440379, 0.672575]),
        ("venn_abers", {}, [0.246575, 0.428571, 0.666667]),
        ("spline", {"penalty": 1e6}, [0.207688, 0.427076, 0.679470]),  # with no room to bend, it is Platt
    ],
)
def test_known_values(name, options, expected):
    assert_allclose(answers(name, overconfident_binary(), QUERY, **options), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("platt", {}, {"a": -0.475659, "b": 0.293790}),
        ("beta", {}, {"a": 0.591106, "b": 0.380281, "c": -0.093493}),
        ("bbq", {}, {"models": 40}),
        ("histogram", {"strategy": "scott"}, {"bins": 6}),
        ("histogram", {"strategy": "freedman_diaconis"}, {"bins": 6}),
        ("histogram", {"strategy": "sturges"}, {"bins": 9}),
        ("histogram", {"strategy": "sqrt"}, {"bins": 15}),
    ],
)
def test_known_details(name, options, expected):
    assert fitted(name, overconfident_binary(), **options).details == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("sample", [tied_and_weighted(), simulated(40_000, slope=0.4, shift=-1)])
def test_platt_matches_scikit_learn(sample):
    a, b = _sigmoid_calibration(logit(sample.scores), sample.labels, sample.weights)
    assert_allclose(answers("platt", sample, GRID), expit(-a * logit(GRID) - b), atol=1e-5)


@pytest.mark.parametrize("sample", [tied_and_weighted(), simulated(5_000), simulated(12)])
def test_isotonic_matches_scikit_learn_within_the_floor(sample):
    floor = 1 / (2 + (len(sample) if sample.weights is None else sample.weights.sum()))
    oracle = IsotonicRegression(y_min=floor, y_max=1 - floor, out_of_bounds="clip")
    expected = oracle.fit(sample.scores, sample.labels, sample.weights).predict(GRID)
    assert_allclose(answers("isotonic", sample, GRID), expected, atol=1e-12)


def test_beta_matches_logistic_regression():
    sample = tied_and_weighted()
    features, asked = (np.column_stack([np.log(p), -np.log1p(-p)]) for p in (sample.scores, GRID))
    oracle = LogisticRegression(C=np.inf, tol=1e-10).fit(features, sample.labels, sample.weights)
    assert_allclose(answers("beta", sample, GRID), oracle.predict_proba(asked)[:, 1], atol=1e-5)


def test_beta_finds_the_best_curve_with_a_slope_at_its_bound():
    scores = np.random.default_rng(0).random(2_000)
    labels = np.random.default_rng(1).random(2_000) < expit(-0.5 * np.log(scores) - 1.5 * np.log1p(-scores) - 2)
    features = np.column_stack([np.log(scores), -np.log1p(-scores), np.ones(2_000)])
    bounds = [(0, None), (0, None), (None, None)]
    best = minimize(lambda abc: log_loss(features @ abc, labels, np.ones(2_000)), [1, 1, 0], bounds=bounds, tol=1e-13)
    found = fitted("beta", sample_of(scores, labels.astype(int))).details
    assert found["a"] == 0
    assert_allclose(list(found.values()), best.x, atol=1e-4)


def test_temperature_matches_a_direct_search():
    sample = tied_and_weighted()
    best = minimize_scalar(lambda t: log_loss(logit(sample.scores) / t, sample.labels, sample.weights), (1, 3))
    assert_allclose(answers("temperature", sample, GRID), expit(logit(GRID) / best.x), atol=1e-6)


def test_temperature_reports_its_bound_on_separable_rows():
    fit = fitted("temperature", sample_of([0.49, 0.48, 0.51, 0.52], [0, 0, 1, 1]))
    assert fit.details == {"temperature": 0.01}
    assert [warning.code for warning in fit.warnings] == ["temperature_at_bound"]


@pytest.mark.parametrize("strategy", ["uniform", "quantile"])
def test_histogram_matches_the_calibration_curve(strategy):
    sample = simulated(1_000, slope=0.5)
    rates, means = calibration_curve(sample.labels, sample.scores, n_bins=8, strategy=strategy)
    assert_allclose(answers("histogram", sample, means, bins=8, strategy=strategy), rates)


def test_an_empty_bin_takes_the_nearest_filled_bin():
    sample = sample_of([0.15] * 4 + [0.85] * 4, [0, 0, 0, 1, 0, 1, 1, 1])
    assert answers("histogram", sample, [0, 0.49, 0.5, 1], strategy="uniform").tolist() == [0.25, 0.25, 0.75, 0.75]


def test_diagram_fits_match_numpy_and_scipy():
    sample = simulated(3_000, slope=0.5)
    rates, means = calibration_curve(sample.labels, sample.scores, n_bins=10, strategy="uniform")
    counts = np.histogram(sample.scores, 10, (0, 1))[0]
    inner = np.linspace(means[0], means[-1], 30)
    for degree in (3, 4):
        expected = np.polyval(np.polyfit(means, rates, degree, w=np.sqrt(counts)), inner)
        assert_allclose(answers(f"poly{degree}", sample, inner), expected, atol=1e-9)
    spline, last = CubicSpline(means, rates, bc_type="natural"), sample.scores.max()
    assert_allclose(answers("ncs", sample, inner), spline(inner), atol=1e-9)
    assert_allclose(answers("ncs", sample, [last, 1]), rates[-1] + spline(means[-1], 1) * (last - means[-1]))


def test_spline_minimises_its_stated_objective():
    sample, penalty = simulated(400, slope=0.5), 1e-3
    knots = fitted("spline", sample, knots=6, penalty=penalty).params["knots"]
    log_odds = logit(sample.scores)
    positions, fine = (log_odds - log_odds.min()) / np.ptp(log_odds), np.linspace(0, 1, 4_001)
    positives = sample.labels.sum()
    targets = np.where(sample.labels, (positives + 1) / (positives + 2), 1 / (400 - positives + 2))
    basis = CubicSpline(knots, np.eye(6), bc_type="natural")
    at_rows, bends = basis(positions), basis(fine, 2)

    def objective(values):
        return log_loss(at_rows @ values, targets, np.ones(400)) + penalty / 2 * np.trapezoid(
            (bends @ values) ** 2, fine
        )

    expected = expit(at_rows @ minimize(objective, np.zeros(6), tol=1e-9).x)
    assert_allclose(answers("spline", sample, sample.scores, knots=6, penalty=penalty), expected, atol=1e-4)


def test_spline_is_near_the_splinecalib_package():
    assert_allclose(answers("spline", overconfident_binary(), QUERY), [0.214, 0.431, 0.713], atol=0.04)


def test_spline_chooses_to_bend_when_the_truth_does():
    random = np.random.default_rng(0)
    scores, asked = random.uniform(-3, 3, 20_000), np.linspace(-2.8, 2.8, 30)
    sample = sample_of(scores, (random.random(20_000) < expit(scores + np.sin(2 * scores))).astype(int), "margin")
    assert_allclose(answers("spline", sample, asked), expit(asked + np.sin(2 * asked)), atol=0.04)


def test_bbq_matches_a_plain_loop():
    sample = simulated(120, slope=0.5)
    ordered, evidences, curves = np.sort(sample.scores), [], []
    for bins in range(1, 25):
        cuts = [-(-cut * 120 // bins) for cut in range(1, bins)]
        edges = np.array([0, *((ordered[cut - 1] + ordered[cut]) / 2 for cut in cuts), 1])
        rows, positives = (np.histogram(sample.scores, edges, weights=w)[0] for w in (None, sample.labels))
        alpha = 2 * np.clip((edges[1:] + edges[:-1]) / 2, 0.005, 0.995)
        evidences.append(sum(betaln(positives + alpha, rows - positives + 2 - alpha) - betaln(alpha, 2 - alpha)))
        curves.append(((positives + alpha) / (rows + 2))[np.digitize(GRID, edges) - 1])
    assert_allclose(answers("bbq", sample, GRID), softmax(evidences) @ curves, atol=1e-9)


@pytest.mark.parametrize("seed", range(6))
def test_venn_abers_matches_two_isotonic_refits_per_score(seed):
    sample = tied_and_weighted(40, seed)
    sample = replace(sample, weights=sample.weights * [1, 0.3, 7][seed % 3])
    asked = np.concatenate([sample.scores[:10], sample.scores[10:20] + 0.005, [0, 1]])
    lower, upper = (
        np.array(
            [
                IsotonicRegression()
                .fit([*sample.scores, score], [*sample.labels, label], [*sample.weights, 1])
                .predict([score])[0]
                for score in asked
            ]
        )
        for label in (0, 1)
    )
    answer = fitted_map("venn_abers", sample)(asked, {})
    assert_allclose([answer.lower, answer.upper], [lower, upper], atol=1e-9)
    assert_allclose(answer.probabilities, upper / (1 - lower + upper), atol=1e-9)


def test_a_fit_in_parts_is_within_a_hundredth_of_its_standard_error_of_the_exact_one():
    sample = simulated(300_000, slope=0.4, shift=-1)
    assert len(pool_for_curve(sample).scores) < 7_000
    a, b = _sigmoid_calibration(logit(sample.scores), sample.labels)
    assert fitted("platt", sample).details == pytest.approx({"a": a, "b": b}, abs=3e-5)


def test_venn_abers_over_several_chunks_matches_isotonic_refits():
    sample = simulated(40_000, slope=0.5)
    asked = np.append(np.sort(sample.scores)[[0, 16_383, 16_384, 39_999]], [0.31, 0.77])
    answer = fitted_map("venn_abers", sample)(asked, {})
    for bound, label in ((answer.lower, 0), (answer.upper, 1)):
        refits = (IsotonicRegression().fit(np.append(sample.scores, s), np.append(sample.labels, label)) for s in asked)
        assert_allclose(bound, [fit.predict([s])[0] for fit, s in zip(refits, asked, strict=True)], atol=1e-9)


@pytest.mark.parametrize("name", ["platt", "beta"])
def test_a_small_logistic_fit_takes_few_steps(monkeypatch, name):
    monkeypatch.setattr(np.linalg, "solve", spy := Mock(wraps=np.linalg.solve))
    fitted(name, simulated(1_000))
    assert spy.call_count <= 3
