from dataclasses import replace

import numpy as np
import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import brentq
from scipy.special import expit, logit, softmax
from scipy.stats import binomtest
from sklearn import metrics
from sklearn.calibration import calibration_curve
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression

from calibrd.data.sample import Attribute, Calibrated, Sample
from calibrd.metrics import cells
from calibrd.metrics.forecasts import uncalibrated
from calibrd.metrics.report import evaluate, summarise
from calibrd.server.schemas.evaluation import Report
from tests.reference_data import ROW, overconfident_binary, overconfident_multiclass

STRATEGIES = ["quantile", "uniform", "scott", "freedman_diaconis", "sturges", "sqrt"]
EVEN_AND_THIRDS = {"even": Attribute(("yes",), -(ROW % 2)), "third": Attribute(("yes",), -np.sign(ROW % 3))}


def report_on(sample, **options):
    return evaluate(sample, uncalibrated(sample.scores, sample.score_type), **options)


def report(probabilities, labels, weights=None, weight_type="sampling", **options):
    weights = None if weights is None else np.array(weights, float)
    return report_on(
        Sample(np.array(probabilities, float), np.array(labels), "probability", weights, weight_type), **options
    )


def flat(figures, prefix=""):
    items = figures.items() if isinstance(figures, dict) else enumerate(figures)
    return {
        name: value
        for key, item in items
        for name, value in (
            flat(item, f"{prefix}{key}.") if isinstance(item, dict | list) else {f"{prefix}{key}": item}
        ).items()
    }


def assert_figures(figures, tolerance=1e-5, **expected):
    assert {name: figures[name] for name in expected} == pytest.approx(expected, abs=tolerance)


def miscalibrated(rows, seed=0):
    random = np.random.default_rng(seed)
    logits = random.normal(-1, 1.5, rows)
    return expit(logits), (random.random(rows) < expit(0.8 * logits + 0.2)).astype(int), random.lognormal(size=rows)


def test_binary_reference_values():
    figures = report_on(overconfident_binary(), strategy="uniform")
    assert_figures(figures, rows=200, brier=0.216563, log_loss=0.644543, ece=0.107242, smece=0.098339)
    assert_figures(figures, kde_ece=0.103666, debiased_ece=0.058652, slope=0.490382, intercept=-0.255877)
    assert_figures(figures, miscalibration=0.018839, discrimination=0.041251, uncertainty=0.238975)


def test_multiclass_reference_values():
    figures = report_on(overconfident_multiclass(), strategy="uniform", bins=15)
    assert_figures(figures, brier=0.550724, log_loss=0.919933, accuracy=0.605, ece=0.143871, unknown_rows=0)
    assert_figures(figures, error_auroc=0.620462, error_aupr=0.482523, error_precision_at_90=0.428571)


def test_group_reference_values():
    figures = report_on(replace(overconfident_binary(), groups=EVEN_AND_THIRDS), strategy="uniform")
    even, third = figures["groups"]
    assert_figures(even, group="even=yes", rows=100, smece=0.095674, ece=0.122465)
    assert_figures(third, group="third=yes", rows=67, smece=0.093889, ece=0.120317)
    assert_figures(figures, max_group_ece=0.122465, max_group_smece=0.095674)


@pytest.mark.parametrize(("rows", "decimals"), [(500, 2), (40_000, 15)])
@pytest.mark.parametrize("weighted", [False, True])
def test_binary_figures_equal_scikit_learns(rows, decimals, weighted):
    p, y, w = miscalibrated(rows)
    p, w = p.round(decimals).clip(0.001, 0.999), w if weighted else np.ones(rows)
    recalibrated = IsotonicRegression().fit(p, y, w).predict(p)
    brier = metrics.brier_score_loss(y, p, sample_weight=w)
    figures = report(p, y, w)
    assert_figures(
        figures,
        1e-10,
        brier=brier,
        log_loss=metrics.log_loss(y, p, sample_weight=w),
        auroc=metrics.roc_auc_score(y, p, sample_weight=w),
        accuracy=metrics.accuracy_score(y, p >= 0.5, sample_weight=w),
        miscalibration=brier - np.average((recalibrated - y) ** 2, weights=w),
        observed_expected=(w @ y) / (w @ p),
    )
    assert_figures(
        figures,
        slope=LogisticRegression(C=1e12, tol=1e-10).fit(logit(p)[:, None], y, w).coef_.item(),
        intercept=brentq(lambda shift: w @ (y - expit(logit(p) + shift)), -5, 5),
    )


def test_bins_equal_scikit_learns_with_wilson_intervals():
    p, y, _ = miscalibrated(1000)
    bins = report(p, y)["bins"]
    observed, predicted = calibration_curve(y, p, n_bins=10, strategy="quantile")
    for row, rate, mean in zip(bins, observed, predicted, strict=True):
        low, high = binomtest(round(rate * 100), 100).proportion_ci(method="wilson")
        assert_figures(
            row, 1e-9, count=100, observed_rate=rate, mean_predicted=mean, observed_low=low, observed_high=high
        )


@pytest.mark.parametrize("spread", [1.0, 0.002])
def test_many_rows_lose_nothing_by_being_pooled_for_the_smooth_figures(monkeypatch, spread):
    p, y, _ = miscalibrated(60_000)
    p = 0.3 + spread * (p - 0.3)
    pooled = report(p, y)
    monkeypatch.setattr(cells, "FEW_CELLS", 60_000)
    exact = report(p, y)
    for name in ("smece", "kde_ece", "slope", "intercept"):
        assert pooled[name] == pytest.approx(exact[name], rel=1e-3)


def test_multiclass_figures_with_unknown_classes_and_a_served_confidence():
    random = np.random.default_rng(0)
    p = softmax(random.normal(size=(400, 4)), axis=1)
    y, w = random.integers(-1, 4, 400), random.lognormal(size=400)
    predicted, confidence = random.integers(0, 4, 400), random.random(400)
    figures = evaluate(Sample(p, y, "probability", w), Calibrated(p, predicted, confidence))
    known, right = y >= 0, predicted == y
    assert_figures(
        figures,
        1e-10,
        rows=400,
        unknown_rows=(~known).sum(),
        brier=metrics.brier_score_loss(y[known], p[known], sample_weight=w[known]),
        log_loss=metrics.log_loss(y[known], p[known], sample_weight=w[known]),
        accuracy=np.average(right, weights=w),
        confidence_brier=np.average((confidence - right) ** 2, weights=w),
        error_auroc=metrics.roc_auc_score(~right, -confidence, sample_weight=w),
        error_aupr=metrics.average_precision_score(~right, -confidence, sample_weight=w),
        ece=report(confidence, right.astype(int), w)["ece"],
        classwise_ece=np.mean([report(p[:, k], (y == k).astype(int), w)["ece"] for k in range(4)]),
    )


def test_only_unknown_classes_leave_the_losses_undefined():
    figures = report_on(Sample(np.array([[0.8, 0.2], [0.4, 0.6]]), np.array([-1, -1]), "probability"), with_raw=True)
    assert_figures(figures, brier=None, log_loss=None, accuracy=0, unknown_rows=2, calibration_gain=None)


def test_the_gain_has_a_paired_standard_error():
    p, y, _ = miscalibrated(300)
    better = expit(0.8 * logit(p) + 0.2)
    figures = evaluate(Sample(logit(p), y, "logit"), Calibrated(better), with_raw=True)
    falls = (p - y) ** 2 - (better - y) ** 2
    assert_figures(figures, 1e-12, calibration_gain=falls.mean(), calibration_gain_se=falls.std(ddof=1) / 300**0.5)
    assert flat(figures["raw"]) == pytest.approx(flat(report(p, y)))


def test_margins_have_no_raw_figures():
    figures = evaluate(
        Sample(np.array([-3.0, 4]), np.array([0, 1]), "margin"), Calibrated(np.array([0.2, 0.7])), with_raw=True
    )
    assert_figures(figures, raw=None, calibration_gain=None, calibration_gain_se=None)


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("sample", [overconfident_binary(), overconfident_multiclass()], ids=["binary", "multiclass"])
def test_a_count_is_that_many_copies(sample, strategy):
    sample, counts = replace(sample, groups=EVEN_AND_THIRDS), ROW % 4
    counted = report_on(
        replace(sample, weights=counts.astype(float), weight_type="count"), strategy=strategy, with_raw=True
    )
    copied = report_on(sample.take(np.repeat(ROW, counts)), strategy=strategy, with_raw=True)
    assert flat(counted) == pytest.approx(flat(copied), abs=1e-7)


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("scale", [1e-90, 1 / 6, 1e90])
def test_neither_the_scale_of_sampling_weights_nor_row_order_matters(scale, strategy):
    p, y, w = miscalibrated(300)
    assert flat(report(p[::-1], y[::-1], w[::-1] * scale, strategy=strategy)) == pytest.approx(
        flat(report(p, y, w, strategy=strategy))
    )
    assert report(p, y, np.full(300, scale), strategy=strategy) == report(p, y, strategy=strategy)


def test_a_weight_of_zero_is_an_absent_row():
    assert report([0.2, 0.9, 0.7], [0, 0, 1], [1, 0, 1]) == report([0.2, 0.7], [0, 1])
    assert_figures(report([0.2], [1], [0]), rows=0, brier=None)


def test_weights_reach_every_step():
    figures = report([0.1, 0.1], [1, 0], [1, 9])
    assert_figures(figures, 1e-12, ece=0, smece=0, kde_ece=0, brier=0.09, observed_expected=1)
    assert figures["bins"][0]["observed_rate"] == pytest.approx(0.1)


def test_undersampled_negatives_bring_no_bias():
    figures = report(np.full(2000, 1 / 11), np.arange(2000) % 2, np.tile([10, 1], 1000))
    assert_figures(figures, 1e-9, ece=0, observed_expected=1, p_value=1)


@pytest.mark.parametrize(
    ("probabilities", "labels", "bins", "ece"),
    [([0.92, 1], [1, 0], 10, 0.46), ([0, 0.04], [1, 0], 10, 0.48), ([0.45, 0.5, 0.55], [0, 1, 1], 2, 0.466667)],
)
def test_bins_are_closed_on_the_left_and_the_last_on_both_sides(probabilities, labels, bins, ece):
    assert_figures(report(probabilities, labels, bins=bins, strategy="uniform"), ece=ece)


def test_one_class_is_evaluated():
    assert_figures(report([0.1, 0.2], [0, 0]), brier=0.025, log_loss=0.164252, auroc=None, slope=None, intercept=None)


def test_separated_or_constant_probabilities_have_no_slope():
    assert_figures(report([0.1, 0.4, 0.4, 0.8], [0, 0, 1, 1]), slope=None)
    assert_figures(report([0.2] * 4, [0, 0, 1, 1]), slope=None, intercept=np.log(4), smece=0.3, kde_ece=0.3)


def test_probabilities_of_zero_and_one_get_their_full_weight():
    figures = report([1] * 100 + [0.5] * 100, [1] * 80 + [0] * 20 + [0, 1] * 50)
    assert_figures(figures, smece=0.1, log_loss=(20 * np.log(1e15) + 100 * np.log(2)) / 200, p_value=0)


def test_a_small_ece_does_not_hide_a_doubled_rare_risk():
    random = np.random.default_rng(0)
    p = expit(random.normal(-6.65, 1.2, 500_000))
    figures = report(p, (random.random(len(p)) < 2 * p).astype(int))
    assert figures["ece"] < 0.003
    assert figures["observed_expected"] == pytest.approx(2, abs=0.1)
    assert figures["p_value"] < 1e-50


def test_the_summary_agrees_with_the_report():
    for sample in (overconfident_binary(), overconfident_multiclass()):
        sample = replace(sample, weights=1.0 + ROW % 7, groups=EVEN_AND_THIRDS)
        summary = summarise(sample, uncalibrated(sample.scores, sample.score_type))
        assert summary.keys() == {"log_loss", "brier", "ece", "max_group_smece"}
        assert_figures(report_on(sample), 1e-9, **summary)


PROBABILITIES = st.sampled_from([0, 5e-324, 1e-300, 1e-17, 0.3, 0.5, 1 - 2**-53, 1]) | st.floats(0, 1)
WEIGHTS = st.sampled_from([0, 5e-324, 1e-90, 1e-20, 1, 1, 3, 1e20, 1e100])


@settings(max_examples=400, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.tuples(PROBABILITIES, st.integers(0, 1), WEIGHTS, st.integers(-1, 1)), min_size=1, max_size=12),
    st.sampled_from([None, "sampling", "count"]),
    st.sampled_from(STRATEGIES),
    st.booleans(),
)
def test_any_rows_give_a_finite_report_whose_bins_hold_them(rows, weight_type, strategy, multiclass):
    p, y, w, codes = (np.array(column) for column in zip(*rows, strict=True))
    p, w = p.astype(float), w.astype(float) if weight_type else None
    scores = np.column_stack([1 - p, p]) if multiclass else p
    sample = Sample(scores, y, "probability", w, weight_type or "sampling", {"a": Attribute(("x", "y"), codes)})
    figures = report_on(sample, strategy=strategy, with_raw=True)
    Report.model_validate(figures)
    assert orjson.loads(orjson.dumps(figures)) == figures
    assert sum(row["count"] for row in figures["bins"]) == pytest.approx(figures["rows"])
    for row in figures["bins"]:
        assert row["lower"] <= row["mean_predicted"] <= row["upper"]
        assert 0 <= row["observed_low"] <= row["observed_rate"] <= row["observed_high"] <= 1
        if weight_type is None and not multiclass:
            below_upper = p <= row["upper"] if row is figures["bins"][-1] else p < row["upper"]
            assert row["count"] == ((row["lower"] <= p) & below_upper).sum()


def test_saturated_forecasts_have_an_intercept():
    probabilities, labels = np.repeat([1e-20, 0.5, 1.0], [100, 10, 100]), np.repeat([0, 0, 0, 1], [100, 10, 75, 25])
    report = evaluate(Sample(probabilities, labels, "probability"), Calibrated(probabilities))
    assert report["intercept"] == pytest.approx(np.log(1e-15) - np.log(3), abs=0.01)
