"""The figures of `table.METRICS` from pooled cells, written once for rows and roll-ups, reports, groups and series."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from calibrd.data.kind import TRAITS
from calibrd.data.sample import Floats, Kind
from calibrd.metrics.binned import DEFAULT_BINNING, Binning, Diagram, expected_calibration_error
from calibrd.metrics.cells import Cells
from calibrd.metrics.design_effect import class_weight_ratio
from calibrd.metrics.ranking import decomposition, error_detection
from calibrd.metrics.regression import slope_and_intercept
from calibrd.metrics.significance import flagged, p_values, strata_of
from calibrd.metrics.smooth import kde_ece, smooth_eces
from calibrd.metrics.table import metric_names
from calibrd.numerics.ranking import pooled_auroc

Figures = dict[str, Any]  # ready for JSON

_COUNTS = ("rows", "events", "count", "unknown_rows")


class Evidence(NamedTuple):
    """The labelled rows of k subsets. The losses are weighted means, (k,), and NaN where no row has a known class."""

    cells: Cells
    brier: Floats
    log_loss: Floats


class TopLabel(NamedTuple):
    """What a multiclass report needs beyond its evidence."""

    confidence_brier: float
    unknown_rows: float
    classwise_ece: float | None


class Analysis:
    """The metrics that any number of subsets can have. Each is an attribute of shape (k,), computed on first use.

    `fallback_ratio` is the `weight_ratio` of a larger sample that the subsets are part of.
    """

    def __init__(
        self, evidence: Evidence, binning: Binning = DEFAULT_BINNING, fallback_ratio: Floats | None = None
    ) -> None:
        self.cells, self.brier, self.log_loss = evidence
        self.binning, self._fallback_ratio = binning, fallback_ratio
        self._starts = binning.starts(self.cells)

    def records(self, names: Iterable[str]) -> list[Figures]:
        """The named metrics of each subset."""
        return _records({name: getattr(self, name) for name in names})

    @cached_property
    def coarse(self) -> Cells:
        return self.cells.coarse()

    @cached_property
    def strata(self) -> Cells:
        return strata_of(self.coarse)

    @cached_property
    def weight_ratio(self) -> Floats | None:
        return None if self.cells.sampling is None else class_weight_ratio(self.strata, self._fallback_ratio)

    @cached_property
    def diagram(self) -> Diagram:
        return Diagram.of(self.cells, self._starts, self.weight_ratio, self._bins)

    @property
    def rows(self) -> Floats:
        return self._whole.rows

    @property
    def events(self) -> Floats:
        events: Floats = self._whole.sampling_or_counts()[1]
        return events

    @property
    def ece(self) -> Floats:
        return expected_calibration_error(self._bins)

    @property
    def ece_noise_floor(self) -> Floats:
        return self.diagram.noise_floor()

    @property
    def smece(self) -> Floats:
        cells = self.coarse
        residuals = cells.positives - cells.weights * cells.probabilities
        return smooth_eces(cells.probabilities, residuals, cells.subsets, self._whole.weights)

    @property
    def p_value(self) -> Floats:
        return p_values(self.strata, self.weight_ratio)

    @property
    def observed_expected(self) -> Floats:
        return self._over_expected(self._whole.positives / self._whole.weights)

    @property
    def observed_expected_low(self) -> Floats:
        return np.minimum(self._over_expected(self._rate_interval[0]), self.observed_expected)

    @property
    def observed_expected_high(self) -> Floats:
        return np.maximum(self._over_expected(self._rate_interval[1]), self.observed_expected)

    @cached_property
    def _bins(self) -> Cells:
        return self.cells.merge(self._starts)

    @cached_property
    def _whole(self) -> Cells:
        return self._bins.merge(self._bins.firsts)

    @cached_property
    def _rate_interval(self) -> tuple[Floats, Floats]:
        return Diagram.of(self._bins, self._bins.firsts, self.weight_ratio, self._whole).intervals()

    def _over_expected(self, rates: Floats) -> Floats:
        expected = self._whole.probabilities
        ratios: Floats = rates / np.where(expected > 1e-300, expected, np.nan)
        return ratios


_SUBSET_METRICS = ["rows", "events", *metric_names("group", with_intervals=True)]


def empty_figures(kind: Kind, binning: Binning) -> Figures:
    """A report's fields, as they are if there are no rows."""
    metrics = dict.fromkeys(metric_names("report", kind, with_intervals=True))
    counts = {"rows": 0, "events": 0} | ({"unknown_rows": 0} if TRAITS[kind].picks_class else {})
    return {"judged": TRAITS[kind].judged, **counts, **metrics, "strategy": binning.strategy, "bins": []}


def overall_figures(analysis: Analysis, top_label: TopLabel | None = None) -> Figures:
    """Every figure of a report on one subset, but its groups. `top_label` is None if binary."""
    cells, coarse, diagram = analysis.cells, analysis.coarse, analysis.diagram
    [figures] = analysis.records(_SUBSET_METRICS)
    figures |= {
        "mce": float(diagram.largest_gap()[0]),
        "debiased_ece": float(diagram.debiased_ece()[0]),
        "kde_ece": kde_ece(*coarse.pooled, coarse.effective_rows()),
        "auroc": pooled_auroc(cells.pooled),
        "bins": bin_records(analysis),
    }
    if top_label is None:
        split = np.searchsorted(cells.probabilities, 0.5)
        right = cells.weights[:split].sum() - cells.positives[:split].sum() + cells.positives[split:].sum()
        figures |= decomposition(cells, figures["brier"]) | slope_and_intercept(coarse, analysis.strata)
    else:
        right = coarse.positives.sum()
        figures |= decomposition(cells, top_label.confidence_brier) | error_detection(cells) | top_label._asdict()
        figures |= {"error_auroc": figures["auroc"], "unknown_rows": _counts(np.array([top_label.unknown_rows]))[0]}
    figures["accuracy"] = min(max(float(right / coarse.weights.sum()), 0.0), 1.0)
    return empty_figures("binary" if top_label is None else "multiclass", analysis.binning) | figures


def group_figures(groups: Iterable[tuple[Sequence[str], Evidence]], overall: Analysis) -> Figures:
    """A row per group, in order of name, and the worst errors among them. Evidence comes with its subsets' names."""
    rows = [
        {"group": name, **record}
        for names, evidence in groups
        for name, record in zip(
            names, Analysis(evidence, overall.binning, overall.weight_ratio).records(_SUBSET_METRICS), strict=True
        )
    ]
    rows.sort(key=lambda row: row["group"])
    for row, flag in zip(rows, flagged(np.array([row["p_value"] for row in rows])).tolist(), strict=True):
        row["flagged"] = flag
    worst = {f"max_group_{name}": max((row[name] for row in rows), default=None) for name in ("ece", "smece")}
    return {"groups": rows, **worst}


def bin_records(analysis: Analysis) -> list[Figures]:
    """The reliability diagram of one subset."""
    diagram, edges = analysis.diagram, analysis.binning.edges(analysis.cells)
    bins, (low, high) = diagram.bins, diagram.intervals()
    numbers = edges[1:-1].searchsorted(bins.probabilities, "right")
    return _records(
        {
            "lower": edges[numbers],
            "upper": edges[numbers + 1],
            "count": bins.rows,
            "share": bins.weights / bins.weights.sum(),
            "mean_predicted": bins.probabilities,
            "observed_rate": diagram.rates,
            "observed_low": low,
            "observed_high": high,
        }
    )


def _records(columns: Mapping[str, Floats]) -> list[Figures]:
    lists = [_counts(column) if name in _COUNTS else _figures(column) for name, column in columns.items()]
    return [dict(zip(columns, row, strict=True)) for row in zip(*lists, strict=True)]


def _figures(values: Floats) -> list[float | None]:
    return [None if value != value else value for value in values.tolist()]


def _counts(values: Floats) -> list[int | float]:
    """Only count weights can make a number of rows fractional."""
    return [round(value) if abs(value - round(value)) <= 1e-12 * value else value for value in values.tolist()]
