"""The correction that will hold next for a binary map: a curve, and offsets for groups and seasons."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from calibrd.corrections import Correction
from calibrd.data.sample import Calibrated, Floats, Ints, Sample
from calibrd.drift.coefficients import Setting, track
from calibrd.drift.filters import Priors
from calibrd.drift.groups import track_groups
from calibrd.drift.stacking import stack
from calibrd.drift.timeline import HOURS, Timeline
from calibrd.methods.binary.locator import Locator
from calibrd.numerics.links import logit, sigmoid

# The curve's coefficients are a shift, a slope and four bends. Tuned on simulated streams.
PRIORS = Priors(
    scale=np.array([1, 0.32, 0.5, 0.06, 0.06, 0.06]),
    error=np.array([1, 0.3, 0.0125, 0.005, 0.005, 0.005]),
    volatility=np.array([1, 0.5, 0.3, 0.05, 0.05, 0.05]),
)
FREE_COEFFICIENTS = 4  # the last two bends hardly move
CELL_QUANTILES = np.linspace(-2.7, 2.7, 31)  # in standard normal deviations
BEND_REACH = 2.3  # likewise; beyond it the bends are level
SUREST = 16.0  # log-odds beyond this are compressed, so that a slope can mend a model that answers 0 or 1
LEAST_SLOPE = 0.01  # of the corrected log-odds on the method's, which keeps the scores' order

_QUADRATURE = np.polynomial.hermite_e.hermegauss(5)
_FAR = np.geomspace(SUREST, 700, 12)[1:]
_COARSE_EDGES = sigmoid(np.concatenate([-_FAR[::-1], np.arange(-SUREST, SUREST + 1), _FAR[:2]]))
_KNOTS = np.union1d([0, 1], np.append(_COARSE_EDGES, sigmoid(np.arange(-SUREST, SUREST, 0.2))))


class Tracking(NamedTuple):
    correction: Correction
    at_rest: Floats  # for each coefficient that is free to move, the chance that it is not on the move


@dataclass(frozen=True)
class _Cells:
    """Rows pooled by hour and probability. `counts` and `positives` are (days, 24, cells), and sums of weights."""

    counts: Floats
    positives: Floats
    day_counts: Floats
    day_positives: Floats
    start: Floats  # (cells,): the log-odds when every coefficient is 0
    shapes: Floats  # (cells, J)

    def log_odds(self, coefficients: Floats) -> Floats:
        return self.start + coefficients @ self.shapes.T

    def daily(self, coefficients: Floats) -> tuple[Floats, Floats]:
        return self._derivatives(self.day_counts, self.day_positives, sigmoid(self.log_odds(coefficients)))

    def hourly(self, coefficients: Floats) -> tuple[Floats, Floats]:
        return self._derivatives(self.counts, self.positives, sigmoid(self.log_odds(coefficients))[:, None])

    def with_offsets(self, offsets: Floats, coefficients: Floats) -> Self:
        """Takes out the positives that the offsets account for, so that a day's hours can still be pooled."""
        rates = sigmoid(self.log_odds(coefficients))[:, None]
        events = rates * np.exp(offsets)
        positives = self.positives - self.counts * (events / (1 - rates + events) - rates)
        return replace(self, positives=positives, day_positives=positives.sum(axis=1))

    def _derivatives(self, counts: Floats, positives: Floats, rates: Floats) -> tuple[Floats, Floats]:
        expected = counts * rates
        return (positives - expected) @ self.shapes, (expected * (1 - rates)) @ self.shapes**2


def track_binary(rows: Sample, origin: Correction, guess: Correction, setting: Setting) -> Tracking:
    """`rows` are in time order, with the method's probabilities as scores, and weights that act as counts.

    The result is `origin` plus a few smooth functions, and those start out as near to `guess` as they can be.
    """
    cell_of_row, probabilities = _cells_of(rows.scores)
    counts, positives = _pool(rows, cell_of_row, len(probabilities), setting.timeline)
    day_counts, day_positives = counts.sum(axis=1), positives.sum(axis=1)
    at_origin = _log_odds(origin, probabilities)
    shapes, shares, pooled_fit = _shapes(at_origin, day_counts.sum(axis=0), day_positives.sum(axis=0))
    guessed = (shares * (_log_odds(guess, probabilities) - at_origin)) @ shapes
    cells = _Cells(counts, positives, day_counts, day_positives, at_origin + shapes @ guessed, shapes)
    priors = Priors(*(values[: shapes.shape[1]] for values in PRIORS))
    cells, fitted, ahead, weekly = track(cells, pooled_fit - guessed, priors, setting, varying=2, seasonal=1)

    filtered = _averaged_over_noise(cells.log_odds(ahead.mean), ahead.spread @ shapes.T**2)
    log_odds = stack(filtered, cells.counts, cells.positives, cells.start, shapes, setting.timeline.ahead)
    at_rest, groups = ahead.at_rest[-1, :FREE_COEFFICIENTS], guess.groups
    if rows.groups:
        changes = (cells.log_odds(fitted) - compressed_logit(probabilities))[setting.timeline.day_of_row(), cell_of_row]
        if weekly is not None and setting.timezone is not None:
            changes += weekly[setting.timeline.hours_of_week(setting.timezone).ravel(), 0][
                setting.timeline.hour_of_row()
            ]
        groups, groups_at_rest = track_groups(rows, compressed_logit(rows.scores) + changes, guess.groups, setting)
        at_rest = np.append(at_rest, groups_at_rest)
    if weekly is not None:
        weekly = weekly / np.sqrt(1 + np.pi / 8 * ahead.spread[-1, 0])  # as `_averaged_over_noise` flattens the curve
    curve = _curve(origin, probabilities, log_odds - at_origin, shares)
    return Tracking(Correction(curve=curve, groups=groups, weekly=weekly, timezone=setting.timezone or "UTC"), at_rest)


def compressed_logit(probabilities: Floats) -> Floats:
    log_odds = logit(probabilities)
    far = np.flatnonzero(np.abs(log_odds) > SUREST)
    log_odds[far] = np.sign(log_odds[far]) * (SUREST + np.log1p(np.abs(log_odds[far]) - SUREST))
    return log_odds


def _log_odds(correction: Correction, probabilities: Floats) -> Floats:
    """What the correction makes of the method's probabilities, for a row in no group and no season."""
    corrected = replace(correction, weekly=None)(Calibrated(probabilities), {})
    return compressed_logit(corrected.probabilities)


def _cells_of(probabilities: Floats) -> tuple[Ints, Floats]:
    """Each row's cell, and each cell's mean probability. A cell holds few of the rows, and spans little log-odds."""
    from scipy.special import ndtr

    some = np.sort(probabilities[:: len(probabilities) // 20_000 + 1])
    edges = np.union1d(some[(ndtr(CELL_QUANTILES) * len(some)).astype(np.intp)], _COARSE_EDGES)
    cells = Locator(edges, some[[0, -1]], are_probabilities=True)(probabilities)
    counts = np.bincount(cells)
    filled = counts > 0
    means = np.bincount(cells, probabilities)[filled] / counts[filled]
    return (filled.cumsum() - 1).take(cells), np.maximum.accumulate(np.minimum(means, 1))


def _pool(rows: Sample, cell_of_row: Ints, cells: int, timeline: Timeline) -> tuple[Floats, Floats]:
    size = timeline.days * HOURS * cells * 2
    keys = np.arange(0, size, cells * 2).repeat(np.diff(timeline.bounds))
    keys += cell_of_row
    keys += rows.labels * np.int16(cells)
    sums = np.bincount(keys, rows.weights, size).reshape(timeline.days, HOURS, 2, cells)
    positives = sums[:, :, 1].astype(np.float64)
    return sums[:, :, 0] + positives, positives


def _shapes(log_odds: Floats, counts: Floats, positives: Floats) -> tuple[Floats, Floats, Floats]:
    """A constant, the log-odds and powers of their rank, made orthonormal under the information that the rows hold.

    Returns those (cells, J), each cell's share of the information, and the coefficients that fit all rows pooled.
    """
    from scipy.special import ndtri

    ranks = ndtri((counts.cumsum() - counts / 2) / counts.sum()).clip(-BEND_REACH, BEND_REACH)
    candidates = np.array([np.ones(len(ranks)), log_odds, ranks**2, ranks, ranks**3, ranks**4])
    # The rows' own rates are a safe place to start, however wrong the map is. A cell's few rows lean on the map.
    fitted = logit((positives + 0.5 * sigmoid(log_odds.clip(-4, 4))) / (counts + 0.5))
    for _ in range(6):
        rates = sigmoid(fitted)
        information = counts * rates * (1 - rates) + 1e-9 * counts
        shares = information / information.sum()
        shapes = _orthonormal(candidates, shares)
        precision = information.sum() + (5 * PRIORS.scale[: shapes.shape[1]]) ** -2 * (np.arange(shapes.shape[1]) != 1)
        coefficients = (information * (fitted - log_odds) + positives - counts * rates) @ shapes / precision
        fitted += np.clip(log_odds + shapes @ coefficients - fitted, -2, 2)
    return shapes, shares, coefficients


def _orthonormal(candidates: Floats, shares: Floats) -> Floats:
    """Gram–Schmidt, which leaves out a function that those before it span, as when the scores take few values."""
    shapes = candidates[:1]
    for candidate in candidates[1:]:
        rest = candidate - (shapes @ (shares * candidate)) @ shapes
        size = np.sqrt(shares @ rest**2)
        if size > 1e-4 * np.sqrt(shares @ candidate**2) + 1e-9:
            shapes = np.vstack([shapes, rest / size])
    return shapes.T


def _averaged_over_noise(log_odds: Floats, variances: Floats) -> Floats:
    """The log-odds of the mean probability when normal noise is added to `log_odds`, by Gauss–Hermite quadrature."""
    nodes, weights = _QUADRATURE
    rates = sigmoid(log_odds[..., None] + np.sqrt(np.minimum(variances, 9))[..., None] * nodes)
    return logit(rates @ (weights / weights.sum()))


def _curve(origin: Correction, probabilities: Floats, changes: Floats, shares: Floats) -> Floats:
    """The increasing curve that adds `changes` to the origin's log-odds at the cells, and keeps their slope beyond."""
    from scipy.optimize import isotonic_regression

    knots = np.union1d(_KNOTS, probabilities)
    at_knots, at_cells = _log_odds(origin, knots), _log_odds(origin, probabilities)
    centred = at_cells - shares @ at_cells
    slope = max((shares * centred) @ changes / (shares @ centred**2 + 1e-3), LEAST_SLOPE - 1)
    beyond = at_knots - at_knots.clip(at_cells[0], at_cells[-1])
    log_odds = at_knots + np.interp(at_knots, at_cells, changes) + slope * beyond
    weights = np.full(len(knots), 1e-9)
    weights[knots.searchsorted(probabilities)] += shares
    ramp = LEAST_SLOPE * at_knots
    return np.array([knots, sigmoid(isotonic_regression(log_odds - ramp, weights=weights).x + ramp)])
