"""The report on labelled rows, and the summary of it by which a fit is validated."""

import math
from collections.abc import Iterator

import numpy as np

from calibrd.data.sample import Calibrated, Floats, Ints, Kind, Sample, ScoreType, Strategy
from calibrd.metrics.binned import Binning, expected_calibration_error
from calibrd.metrics.cells import cells_of
from calibrd.metrics.figures import (
    Analysis,
    Evidence,
    Figures,
    TopLabel,
    bin_records,
    empty_figures,
    group_figures,
    overall_figures,
)
from calibrd.metrics.forecasts import Forecasts, forecasts_of, subset_losses, uncalibrated, weighed
from calibrd.metrics.smooth import max_group_smece
from calibrd.metrics.table import metric_names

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
    return report | comparison(_report(sample, claimed, raw, binning), *paired_gain(raw, forecasts, sample))


class Summary:
    """The part of the full report by which a fit is validated. `sample` has been `weighed`."""

    def __init__(self, sample: Sample, calibrated: Calibrated) -> None:
        self.sample, calibrated = weighed(sample, calibrated)
        self.forecasts = forecasts_of(calibrated, self.sample.labels)
        self._analysis = Analysis(evidence_of(self.sample, self.forecasts))

    def figures(self) -> dict[str, float | None]:
        """`log_loss`, `brier` and `ece` as the report gives them by default, and `max_group_smece` with groups."""
        [figures] = self._analysis.records(metric_names("validation"))
        if self.sample.groups:
            rows = self.forecasts.probabilities, self.forecasts.outcomes, self.sample.weights
            figures["max_group_smece"] = max_group_smece(*rows, self.sample.groups)
        return figures

    def bins(self) -> list[Figures]:
        """The `bins` that the report gives by default."""
        return bin_records(self._analysis)


def summarise(sample: Sample, calibrated: Calibrated) -> dict[str, float | None]:
    """The `figures` of a `Summary`."""
    return Summary(sample, calibrated).figures()


def evidence_of(sample: Sample, forecasts: Forecasts, subsets: Ints | None = None) -> Evidence:
    """Of all rows, or of each subset that has one. `sample` has been `weighed`, and `subsets` (n,) numbers its rows."""
    cells = cells_of(
        forecasts.probabilities,
        forecasts.outcomes,
        sample.weights,
        sample.weight_type,
        clusters=sample.clusters,
        subsets=subsets,
    )
    return Evidence(cells, *subset_losses(forecasts, sample.weights, subsets))


def paired_gain(raw: Forecasts, calibrated: Forecasts, sample: Sample) -> tuple[float | None, float | None]:
    """The mean fall in Brier score, and its standard error. With clusters, the larger of theirs and the rows'."""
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
    error = standard_error(float(squares @ falls**2), total, total**2 / float(squares.sum()))
    if sample.clusters is None or error is None:
        return gain, error
    clusters = np.unique(sample.clusters, return_inverse=True)[1]
    sums, sizes = np.bincount(clusters, weights * falls), np.bincount(clusters, weights)
    clustered = standard_error(float(sums @ sums), total, total**2 / float(sizes @ sizes))
    return gain, None if clustered is None else max(clustered, error)


def comparison(raw: Figures | None, gain: float | None = None, standard_error: float | None = None) -> Figures:
    """The fields that set a report beside that of the uncalibrated scores."""
    return {"raw": raw, "calibration_gain": gain, "calibration_gain_se": standard_error}


def standard_error(scatter: float, total_weight: float, effective_rows: float) -> float | None:
    """Of a weighted mean, from its `scatter` Σv·(x − mean)², where v is w for counts and w² for sampling weights."""
    if effective_rows <= 1 + 1e-9:
        return None
    return math.sqrt(max(scatter, 0) * effective_rows / (effective_rows - 1)) / total_weight


def empty_report(kind: Kind, score_type: ScoreType, binning: Binning, *, with_raw: bool) -> Figures:
    """What `evaluate` answers if there are no labelled rows."""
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
    analysis = Analysis(evidence_of(sample, forecasts), binning)
    report = overall_figures(analysis, top_label)
    return report | group_figures(_groups(sample, forecasts), analysis) if sample.groups else report


def _groups(sample: Sample, forecasts: Forecasts) -> Iterator[tuple[list[str], Evidence]]:
    """The names and the evidence of each attribute's groups."""
    for name, (values, codes) in sample.groups.items():
        if codes.max() >= 0:
            rows = slice(None) if codes.min() >= 0 else np.flatnonzero(codes >= 0)
            names = [f"{name}={values[code]}" for code in np.flatnonzero(np.bincount(codes[rows])).tolist()]
            yield names, evidence_of(sample.take(rows), forecasts.take(rows), codes[rows])


def _classwise_ece(sample: Sample, probabilities: Floats, binning: Binning) -> float:
    weights = sample.weights
    if weights is not None and sample.weight_type == "sampling":
        weights = weights / weights.mean()
    errors = []
    for first in range(0, sample.class_count, CLASSES_AT_ONCE):
        for label, column in enumerate(probabilities[:, first : first + CLASSES_AT_ONCE].T.copy(), first):
            cells = cells_of(column, sample.labels == label, weights)
            errors.append(expected_calibration_error(cells.merge(binning.starts(cells))))
    return float(np.mean(errors))
