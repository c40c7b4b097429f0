"""Whether scores still look like those that a version was fitted on. It needs no labels."""

import math
from typing import Any

import numpy as np

from calibrd.data.kind import TRAITS
from calibrd.data.sample import Calibrated, Floats, Ints, Sample
from calibrd.data.weights import as_counts, effective_count
from calibrd.metrics.forecasts import uncalibrated
from calibrd.metrics.own_rows import sketch_of
from calibrd.numerics.bins import cuts_before
from calibrd.numerics.division import quotient
from calibrd.numerics.pooling import distinct, quantile_starts

WINDOW_DAYS = (1, 7, 30)

# JSON: the inner `edges` of up to ten bands, each band's `shares`, and the `rows` behind them. Since 0.2.0 also the
# rows' `sketch` and, if binary, each band's event `rates`.
Reference = dict[str, Any]

_CUSTOMARY_INDEX = 0.1
_CHANCE_INDEX = 40  # with no shift the index is about χ²₉·(1/rows + 1/fitted rows), and χ²₉ passes 40 once in 10⁵

# Tuned on the simulated traffic of `benchmarks/alarm.py`.
_PREVALENCE_ODDS = 2  # the change that is worth a flag
_LEAST_MOVE = 0.04  # standard deviations, since under a weak model any move implies a large change
_RECENT_ERRORS, _FITTED_ERRORS, _DAILY_ERRORS = 5.0, 3.5, 3.5  # recent rows are looked at often, and the fit's once
_LEAST_ROWS = 200  # for the mean of skewed rates to be normal


def reference_of(sample: Sample) -> Reference:
    """The deciles of the fit's scores. Ties are never split, so there may be fewer bands, of unequal shares."""
    scaled, traits = as_counts(sample), TRAITS[sample.kind]
    claimed = uncalibrated(scaled.scores, sample.score_type) if traits.picks_class else None
    values, weights = watched(scaled.scores, claimed), scaled.weights
    if weights is None:
        values, cumulative, rows = np.sort(values), np.arange(1.0, len(values) + 1), float(len(values))
    else:
        order = np.argsort(values)
        values, cumulative = values[order], np.cumsum(weights[order])
        rows = float(cumulative[-1]) if sample.weight_type == "count" else effective_count(weights)
    # An edge goes midway to the next distinct score, so that a score that is rounded differently keeps its band.
    starts = values.searchsorted(values[quantile_starts(cumulative, np.arange(1, 10) / 10)[1:] - 1], "right")
    starts = distinct(starts[starts < len(values)], _heavy_top(values, cumulative))
    shares = np.diff(np.concatenate([[0], cumulative[starts - 1], cumulative[-1:]])) / cumulative[-1]
    reference: Reference = {"edges": cuts_before(values, starts).tolist(), "shares": shares.tolist(), "rows": rows}
    if traits.has_event:
        events = np.flatnonzero(scaled.labels != 0)
        bands = bands_of(scaled.scores[events], reference)
        counts = np.bincount(bands, None if weights is None else weights[events], len(shares))
        reference["rates"] = quotient(counts, shares * cumulative[-1]).clip(max=1).tolist()
    return reference | {"sketch": sketch_of(sample)}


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


def has_shifted(reference: Reference, shares: Floats, rows: float, daily_spread: float = 0.0) -> bool:
    """Whether `rows` recent scores, with these shares of the bands, differ from the fit's beyond chance.

    `daily_spread` is the standard deviation that ordinary days give to their mean of the reference's `rates`.
    """
    allowed = _CUSTOMARY_INDEX + _CHANCE_INDEX * (1 / rows + 1 / reference["rows"])
    return stability_index(reference, shares, rows) > allowed or _prevalence_moved(
        reference, shares, rows, daily_spread
    )


def daily_spread(reference: Reference, counts: Floats) -> float:
    """How much the mean of the reference's `rates` usually moves in a day, from D days' band counts (D, bands)."""
    counts = counts[counts.sum(axis=1) >= _LEAST_ROWS]
    if "rates" not in reference or len(counts) < 4:
        return 0.0
    rates, rows = np.array(reference["rates"]), counts.sum(axis=1)
    means = counts @ rates / rows
    luck = np.mean((counts @ rates**2 / rows - means**2) / rows)
    # The largest step is left out, as it may be the change that is looked for.
    return math.sqrt(max(np.sort(np.diff(means) ** 2)[:-1].mean() / 2 - luck, 0))


def _prevalence_moved(reference: Reference, shares: Floats, rows: float, daily_spread: float) -> bool:
    """Whether the scores have moved as they would if the odds of the event had doubled or halved.

    Unless the model is very good, that hardly changes the stability index. A change of prevalence moves the mean of
    the fit's band rates by the share of the labels' variance that they explain (Lipton, Wang and Smola 2018).
    """
    if "rates" not in reference or rows < _LEAST_ROWS:
        return False
    rates, fitted = np.array(reference["rates"]), np.array(reference["shares"])
    before = float(fitted @ rates)
    variance, move = float(fitted @ (rates - before) ** 2), float(shares @ rates) - before
    luck = variance * (_RECENT_ERRORS**2 / rows + _FITTED_ERRORS**2 / reference["rows"])
    if variance < 1e-30 or move**2 <= max(luck + (_DAILY_ERRORS * daily_spread) ** 2, _LEAST_MOVE**2 * variance):
        return False
    after = before + move * before * (1 - before) / variance
    lower, higher = sorted([before * (1 - after), after * (1 - before)])  # their ratio is that of the odds
    return higher > _PREVALENCE_ODDS * lower


def _heavy_top(values: Floats, cumulative: Floats) -> Ints:
    """Where the highest score begins, if it is tied over a tenth of the weight: no cut after it would set it apart."""
    start = np.searchsorted(values, values[-1:])
    heavy: Ints = start[(start > 0) & (cumulative[start - 1] < 0.9 * cumulative[-1])]
    return heavy
