"""Checks the filters against the days that they forecast, and leans on simpler forecasts where those did better.

Real streams break the filters' assumptions: a day's rows are alike, and its errors depend on its scores. So their
log-odds are moved towards those of plain refits, and towards the last hours' rate, by shares that are fitted to each
past day's forecast and the labels that followed it (stacking, Wolpert 1992). A share stays 0 without clear evidence.
"""

import numpy as np

from calibrd.data.sample import Floats
from calibrd.drift.timeline import HOURS
from calibrd.numerics.links import sigmoid

# Tuned on simulated streams and three real ones.
HALF_LIVES = np.array([1.5, 10, 40])  # in days, of the rows in the plain refits
REFIT_PRIOR = (3.0, 1.5, 0.5)  # standard deviations of their shift, their slope and each of their bends
LAST_HOURS = (1, 3, 8)
MEMORY = 60  # the half-life in days of the forecasts that are judged
WARM_UP = 3  # days whose forecasts rest on too little to be judged
SHARE_PRECISION = 10.0
LEAST_EVIDENCE = 1.75  # in standard errors, which are taken off each share


def stack(filtered: Floats, counts: Floats, positives: Floats, start: Floats, shapes: Floats, ahead: range) -> Floats:
    """The log-odds to serve in each cell, (cells,).

    Parameters
    ----------
    filtered : (days, cells)
        The filters' forecast at the end of each day.
    counts, positives : (days, 24, cells)
    start, shapes : (cells,) and (cells, J)
        The log-odds that the plain refits start from, and the functions that they add to them.
    ahead
        The hours after a day's end that its forecast is for.
    """
    days = len(filtered)
    later_counts, later_positives = (_sums_ahead(values, ahead) for values in (counts, positives))
    stacked: Floats = filtered[-1]
    if not later_counts[WARM_UP:].any():
        return stacked
    refits = _plain_refits(counts.sum(axis=1), positives.sum(axis=1), start, shapes, filtered)
    moves = np.concatenate([refits - filtered, _last_hours(filtered, counts, positives)])
    weights = 0.5 ** (np.arange(days)[::-1] / MEMORY) * (np.arange(days) >= WARM_UP)
    shares: Floats = np.zeros(len(moves))
    for _ in range(2):
        rates = sigmoid(filtered + np.tensordot(shares, moves, 1))
        slopes = np.vecdot(moves, later_positives - later_counts * rates)
        weighted = moves * (weights[:, None] * later_counts * rates * (1 - rates))
        curvature = weighted.reshape(len(moves), -1) @ moves.reshape(len(moves), -1).T
        # The days are the independent units, and their slopes show how much less the rows are worth than their number.
        # Forecasts for several days overlap, and each counts for a part.
        dispersion = max((slopes**2 @ weights).sum() / (np.trace(curvature) + 1e-12), 1) * max(len(ahead) / HOURS, 1)
        slope, curvature = (slopes @ weights + curvature @ shares) / dispersion, curvature / dispersion
        shares = _best_shares(slope - LEAST_EVIDENCE * np.sqrt(np.diag(curvature)), curvature)
        if not shares.any():
            break
    shares[: len(refits)] /= max(shares[: len(refits)].sum(), 1)
    return np.asarray(stacked + shares @ moves[:, -1])


def _sums_ahead(values: Floats, ahead: range) -> Floats:
    """(days, cells): the sums over the hours `ahead` of each day's end, as far as those have passed."""
    daily = values.sum(axis=1)
    before_day = np.concatenate([np.zeros_like(daily[:1]), daily.cumsum(axis=0)])

    def running(hours: int) -> Floats:
        """The sums up to so many hours after each day's end."""
        days = np.minimum(np.arange(len(values)) + 1 + hours // HOURS, len(values))
        sums = before_day.copy()
        sums[:-1] += values[:, : hours % HOURS].sum(axis=1)
        return sums[days]

    return running(ahead.stop) - running(ahead.start)


def _plain_refits(counts: Floats, positives: Floats, start: Floats, shapes: Floats, guess: Floats) -> Floats:
    """(half-lives, days, cells): logistic regressions on the rows up to each day, with older rows discounted."""
    ages = np.subtract.outer(np.arange(len(counts)), np.arange(len(counts)))
    discounts = np.tril(np.power.outer(0.5 ** (1 / HALF_LIVES), np.arange(len(counts)))[:, np.abs(ages)])
    counts, positives = discounts @ counts, discounts @ positives
    size = shapes.shape[1]
    precision = np.append(REFIT_PRIOR, [REFIT_PRIOR[-1]] * size)[:size] ** -2
    pairs = (shapes[:, :, None] * shapes[:, None]).reshape(len(shapes), -1)
    # Each step solves for the coefficients afresh, so the first can start from log-odds outside their span.
    log_odds: Floats = discounts @ guess / discounts.sum(axis=-1, keepdims=True)
    for _ in range(3):
        rates = sigmoid(log_odds)
        information = counts * rates * (1 - rates)
        targets = (information * (log_odds - start) + positives - counts * rates) @ shapes
        curvature = (information @ pairs).reshape(*targets.shape, size) + np.diag(precision)
        step = start + np.linalg.solve(curvature, targets[..., None])[..., 0] @ shapes.T - log_odds
        log_odds += np.clip(step, -1.5, 1.5)
    return log_odds


def _last_hours(filtered: Floats, counts: Floats, positives: Floats) -> Floats:
    """(spans, days, cells): the shift that each day's last hours ask of the forecast made after them."""
    rates = sigmoid(filtered)
    variance = (counts.sum(axis=1) * rates * (1 - rates)).sum() / counts.sum()
    shifts = []
    for hours in LAST_HOURS:
        rows = counts[:, -hours:].sum(axis=1)
        excess = positives[:, -hours:].sum(axis=(1, 2)) - np.vecdot(rows, rates)
        shifts.append(excess / (variance * rows.sum(axis=1) + 0.25))
    moves: Floats = np.array(shifts)[..., None] * np.ones_like(filtered)
    return moves


def _best_shares(slope: Floats, curvature: Floats) -> Floats:
    """Maximises slope·x − x·curvature·x / 2 and a normal prior, for x between 0 and 1, by coordinate ascent."""
    curvature = curvature + SHARE_PRECISION * np.eye(len(slope))
    shares = np.zeros(len(slope))
    for _ in range(15 if slope.max() > 0 else 0):
        for index, row in enumerate(curvature):
            shares[index] = min(max(shares[index] + (slope[index] - row @ shares) / row[index], 0), 1)
    return shares
