"""Whether scores still look like those that a version was fitted on. It needs no labels."""

from typing import Any

import numpy as np

from calibrd.data.sample import Calibrated, Floats, Ints, Sample
from calibrd.data.weights import as_counts, effective_count
from calibrd.metrics.forecasts import uncalibrated
from calibrd.numerics.bins import cuts_before
from calibrd.numerics.pooling import quantile_starts

WINDOW_DAYS = (1, 7, 30)

Reference = dict[str, Any]  # JSON: inner `edges` of up to ten bands, each band's `shares`, and the `rows` behind them


def reference_of(sample: Sample) -> Reference:
    """The deciles of the fit's scores. Ties are never split, so there may be fewer bands, of unequal shares."""
    scaled = as_counts(sample)
    claimed = uncalibrated(scaled.scores, sample.score_type) if sample.kind == "multiclass" else None
    values, weights = watched(scaled.scores, claimed), scaled.weights
    if weights is None:
        values, cumulative, rows = np.sort(values), np.arange(1.0, len(values) + 1), float(len(values))
    else:
        order = np.argsort(values)
        values, cumulative = values[order], np.cumsum(weights[order])
        rows = float(cumulative[-1]) if sample.weight_type == "count" else effective_count(weights)
    # An edge goes midway to the next distinct score, so that a score that is rounded differently keeps its band.
    starts = np.unique(
        np.searchsorted(values, values[quantile_starts(cumulative, np.arange(1, 10) / 10)[1:] - 1], "right")
    )
    starts = np.union1d(starts[starts < len(values)], _heavy_top(values, cumulative))
    shares = np.diff(np.concatenate([[0], cumulative[starts - 1], cumulative[-1:]])) / cumulative[-1]
    return {"edges": cuts_before(values, starts).tolist(), "shares": shares.tolist(), "rows": rows}


def watched(scores: Floats, claimed: Calibrated | None) -> Floats:
    """One number per row: the score. If multiclass, the confidence that the scores claim, or the largest margin."""
    if claimed is not None and claimed.confidence is not None:
        return claimed.confidence
    largest: Floats = scores if scores.ndim == 1 else scores.max(axis=1).astype(np.float64)
    return largest


def bands_of(values: Floats, reference: Reference) -> Ints:
    """Which of the reference's bands each `watched` value falls in."""
    bands = np.zeros(len(values), dtype=np.int8)
    for edge in reference["edges"]:  # far quicker than a binary search among so few
        bands += values >= edge
    return bands


def stability_index(reference: Reference, shares: Floats, rows: float) -> float:
    """The population stability index of `rows` recent scores, with half a row added to every band on both sides."""
    fitted, recent = np.array(reference["shares"]) * reference["rows"] + 0.5, shares * rows + 0.5
    fitted, recent = fitted / fitted.sum(), recent / recent.sum()
    return float((recent - fitted) @ np.log(recent / fitted))


def has_shifted(reference: Reference, shares: Floats, rows: float) -> bool:
    """The customary 0.1, plus room for chance: with no shift the index is about χ²₉ times (1/rows + 1/fitted rows)."""
    return bool(stability_index(reference, shares, rows) > 0.1 + 40 * (1 / rows + 1 / reference["rows"]))


def _heavy_top(values: Floats, cumulative: Floats) -> Ints:
    """Where the highest score begins, if it is tied over a tenth of the weight: no cut after it would set it apart."""
    start = np.searchsorted(values, values[-1:])
    heavy: Ints = start[(start > 0) & (cumulative[start - 1] < 0.9 * cumulative[-1])]
    return heavy
