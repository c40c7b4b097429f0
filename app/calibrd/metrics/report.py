"""The full report on labelled rows."""

import math
from collections.abc import Iterator

import numpy as np

from calibrd.data.sample import Calibrated, Floats, Kind, Sample, ScoreType, code_type
from calibrd.metrics.binned import Binning
from calibrd.metrics.cells import Cells, cells_of
from calibrd.metrics.figures import Figures, TopLabel, empty_figures, figures_of, group_figures
from calibrd.metrics.forecasts import Forecasts, Losses, forecasts_of, mean_losses, uncalibrated, weighed
from calibrd.metrics.summary import binned_ece
from calibrd.numerics.bins import Strategy
from calibrd.numerics.pooling import pool

CLASSES_AT_ONCE = 16  # columns are copied out together, as each alone would read the whole matrix's cache lines


def evaluate(
    sample: Sample, calibrated: Calibrated, *, bins: int = 10, strategy: Strategy = "quantile", with_raw: bool = False
) -> Figures:
    """Judges `calibrated` by the sample's labels. Undefined figures are None.

    `with_raw` adds `raw`, the same report on the sample's own scores, and the fall in Brier score from those to
    `calibrated` with its paired standard error. All three are None for margins.
    """
    binning = Binning(strategy, bins)
    sample, calibrated = weighed(sample, calibrated)
    if not len(sample):
        return empty_report(sample.kind, sample.score_type, binning, with_raw=with_raw)
    forecasts = forecasts_of(calibrated, sample.labels)
    report = _report(sample, calibrated, forecasts, binning)
    if not with_raw:
        return report
    claimed = uncalibrated(sample.scores, sample.score_type)
    if claimed is None:
        return report | comparison(None)
    raw = forecasts_of(claimed, sample.labels)
    return report | comparison(_report(sample, claimed, raw, binning), *_gain(raw, forecasts, sample))


def comparison(raw: Figures | None, gain: float | None = None, standard_error: float | None = None) -> Figures:
    return {"raw": raw, "calibration_gain": gain, "calibration_gain_se": standard_error}


def standard_error(scatter: float, total_weight: float, effective_rows: float) -> float | None:
    """Of a weighted mean, from its `scatter` Σv·(x − mean)², where v is w for counts and w² for sampling weights."""
    if effective_rows <= 1 + 1e-9:
        return None
    return math.sqrt(max(scatter, 0) * effective_rows / (effective_rows - 1)) / total_weight


def empty_report(kind: Kind, score_type: ScoreType, binning: Binning, *, with_raw: bool) -> Figures:
    raw = None if score_type == "margin" else empty_figures(kind, binning)
    return empty_figures(kind, binning) | (comparison(raw) if with_raw else {})


def _report(sample: Sample, calibrated: Calibrated, forecasts: Forecasts, binning: Binning) -> Figures:
    weights = sample.weights
    top_label = None
    if forecasts.known is not None:
        unknown = ~forecasts.known
        top_label = TopLabel(
            float(np.average((forecasts.probabilities - forecasts.outcomes) ** 2, weights=weights)),
            float(unknown.sum() if weights is None or sample.weight_type == "sampling" else weights @ unknown),
            _classwise_ece(sample, calibrated.probabilities, binning),
        )
    cells = cells_of(forecasts.probabilities, forecasts.outcomes, weights, sample.weight_type)
    report = figures_of(cells, mean_losses(forecasts, weights), binning, top_label)
    return report | group_figures(_groups(sample, forecasts), cells, binning) if sample.groups else report


def _groups(sample: Sample, forecasts: Forecasts) -> Iterator[tuple[str, Cells, Losses]]:
    for name, (values, codes) in sample.groups.items():
        order = np.argsort(codes.astype(code_type(len(values))), kind="stable")  # a radix sort
        ends = np.cumsum(np.bincount(codes.astype(np.intp) + 1, minlength=len(values) + 1))
        for value, start, end in zip(values, ends[:-1], ends[1:], strict=True):
            if end > start:
                rows = order[start:end]
                members, weights = forecasts.take(rows), None if sample.weights is None else sample.weights[rows]
                cells = cells_of(members.probabilities, members.outcomes, weights, sample.weight_type)
                yield f"{name}={value}", cells, mean_losses(members, weights)


def _classwise_ece(sample: Sample, probabilities: Floats, binning: Binning) -> float:
    weights = sample.weights
    if weights is not None and sample.weight_type == "sampling":
        weights = weights / weights.mean()
    classes = probabilities.shape[1]
    total = 0.0
    for first in range(0, classes, CLASSES_AT_ONCE):
        for label, column in enumerate(probabilities[:, first : first + CLASSES_AT_ONCE].T.copy(), first):
            total += binned_ece(pool(column, sample.labels == label, weights), *binning)
    return total / int(classes)


def _gain(raw: Forecasts, calibrated: Forecasts, sample: Sample) -> tuple[float | None, float | None]:
    falls = raw.briers - calibrated.briers
    weights = np.ones(len(falls)) if sample.weights is None else sample.weights
    if raw.known is not None:
        weights = weights * raw.known
    total = float(weights.sum())
    if total == 0:
        return None, None
    gain = float(weights @ falls) / total
    falls -= gain
    squares = weights**2 if sample.weight_type == "sampling" else weights
    return gain, standard_error(float(squares @ np.square(falls, out=falls)), total, total**2 / float(squares.sum()))
