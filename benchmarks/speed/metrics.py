"""Every metric from the rows up, in this process, beside the libraries that offer it."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import probcal.metrics as probcal
import relplot
from model_diagnostics.scoring import SquaredError, decompose
from probcal import corp_reliability, reliability_binned
from sklearn import metrics as sklearn
from sklearn.calibration import calibration_curve

from benchmarks.speed.inputs import FEW_GROUPS, MULTICLASS, Shape
from benchmarks.speed.plan import TARGET_ROWS, Plan
from benchmarks.speed.results import Result
from benchmarks.speed.timing import race
from calibrd.data.sample import Calibrated, Floats, Ints, Sample
from calibrd.metrics.binned import DEFAULT_BINNING, Diagram, expected_calibration_error
from calibrd.metrics.cells import Cells, cells_of
from calibrd.metrics.forecasts import Losses, forecasts_of, mean_losses, uncalibrated
from calibrd.metrics.ranking import decomposition
from calibrd.metrics.regression import slope_and_intercept
from calibrd.metrics.report import evaluate, summarise
from calibrd.metrics.significance import p_values, strata_of
from calibrd.metrics.smooth import kde_ece, smooth_ece
from calibrd.numerics.ranking import pooled_auroc

CROWDS = [Shape(rows, attributes=1, values=10_000) for rows in (10**5, 10**6)]

Metric = Callable[[Ints, Floats], Any]  # of labels and probabilities


def _cells(y: Ints, p: Floats) -> Cells:
    return cells_of(p, y == 1, None, "count")


def _diagram(y: Ints, p: Floats) -> Diagram:
    cells = _cells(y, p)
    return Diagram.of(cells, DEFAULT_BINNING.starts(cells), None)


def _ece(y: Ints, p: Floats) -> Floats:
    cells = _cells(y, p)
    return expected_calibration_error(cells.merge(DEFAULT_BINNING.starts(cells)))


def _losses(y: Ints, p: Floats) -> Losses:
    return mean_losses(forecasts_of(Calibrated(p), y), None)


def _together(*metrics: Metric) -> Metric:
    return lambda y, p: [metric(y, p) for metric in metrics]


_their_ece = partial(probcal.ece, n_bins=10)
_their_curve = partial(calibration_curve, n_bins=10, strategy="quantile")

# Ours, then the rivals. Figures that we only ever compute together are timed together, on both sides.
METRICS: dict[str, tuple[Metric, dict[str, Metric]]] = {
    "brier+log_loss": (
        _losses,
        {
            "probcal": _together(probcal.brier_score, probcal.log_loss),
            "scikit-learn": _together(sklearn.brier_score_loss, sklearn.log_loss),
        },
    ),
    "ece": (_ece, {"probcal": _their_ece, "scikit-learn": _their_curve}),
    "brier+log_loss+ece": (
        lambda y, p: summarise(Sample(p, y, "probability"), Calibrated(p)),
        {
            "probcal": _together(probcal.brier_score, probcal.log_loss, _their_ece),
            "scikit-learn": _together(sklearn.brier_score_loss, sklearn.log_loss, _their_curve),
        },
    ),
    "bins": (lambda y, p: _diagram(y, p).intervals(), {"probcal": reliability_binned, "scikit-learn": _their_curve}),
    "mce": (lambda y, p: _diagram(y, p).largest_gap(), {"probcal": partial(_their_ece, norm="max")}),
    "debiased_ece": (lambda y, p: _diagram(y, p).debiased_ece(), {"probcal": partial(probcal.ece_debiased, n_bins=10)}),
    "ece_noise_floor": (lambda y, p: _diagram(y, p).noise_floor(), {}),
    "smece": (
        lambda y, p: smooth_ece(p, y),
        {"probcal": probcal.smooth_ece, "relplot": lambda y, p: relplot.smECE(p, y)},
    ),
    "kde_ece": (lambda y, p: kde_ece(*_cells(y, p).coarse().pooled, len(y)), {}),
    "p_value": (lambda y, p: p_values(strata_of(_cells(y, p).coarse()), None), {"probcal": probcal.calibration_test}),
    "auroc": (lambda y, p: pooled_auroc(_cells(y, p).pooled), {"scikit-learn": sklearn.roc_auc_score}),
    "decomposition": (
        lambda y, p: decomposition(_cells(y, p), _losses(y, p).brier),
        {
            "model-diagnostics": lambda y, p: decompose(y, p, scoring_function=SquaredError()),
            "probcal": partial(corp_reliability, bands=None),
        },
    ),
    "slope+intercept": (
        lambda y, p: slope_and_intercept(cells := _cells(y, p).coarse(), strata_of(cells)),
        {"probcal": _together(probcal.calibration_slope, probcal.calibration_intercept)},
    ),
    "report": (lambda y, p: evaluate(Sample(p, y, "probability"), Calibrated(p)), {}),
}


def measure(plan: Plan) -> Iterator[Result]:
    samples = [Shape(rows).sample() for rows in plan.sizes]
    small = Shape(500).sample()
    for name, (ours, rivals) in METRICS.items():
        if not plan.wants(name):
            continue
        _together(ours, *rivals.values())(small.labels, small.scores)  # keeps first-call costs off the clock
        for sample in samples:
            rows = sample.labels, sample.scores
            times = race(partial(ours, *rows), {library: partial(metric, *rows) for library, metric in rivals.items()})
            speedup = 2 if len(sample) in TARGET_ROWS else None
            yield Result("Metrics", f"`{name}`", f"{len(sample):,}", *times, speedup=speedup)
    for shape in (*MULTICLASS, FEW_GROUPS, *CROWDS):
        if plan.wants("report") and plan.fits(shape):
            sample = shape.sample()
            report = partial(evaluate, sample, uncalibrated(sample.scores, sample.score_type))
            yield Result("Metrics", "`report`", str(shape), *race(report, {}), ceiling=1 if shape in CROWDS else None)
