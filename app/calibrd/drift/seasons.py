"""Offsets by weekday and by hour of the day, as large as their evidence allows.

Both are posterior means under a mixture of normal priors, the first of which says that there is no pattern. The sizes
are in log-odds, and were chosen to span what real streams show.
"""

from functools import cache

import numpy as np

from calibrd.data.sample import Floats, Ints
from calibrd.drift.timeline import HOURS

NO_PATTERN = 0.8  # its prior chance
WEEKDAY_SIZES = ((0.35, 0), (0.35, 0.05), (0.35, 0.15), (0, 0.1), (0, 0.3), (0.5, 0.8))  # the weekend's, each day's
HOUR_SIZES = (0.1, 0.3, 0.9)
HOUR_REACHES = (1.5, 4.0)  # in hours: how far neighbours resemble each other
# What else may move a day's rate, and must not be taken for its weekday: a wandering level, and passing errors.
WALKS, WOBBLES = (
    np.square(sizes).reshape(-1, 1) for sizes in np.meshgrid([0, 0.03, 0.1, 0.3], [0, 0.08, 0.2, 0.5, 1.3])
)

_IS_WEEKEND = np.arange(7) >= 5
_WEEKENDS = np.array([np.roll(_IS_WEEKEND - _IS_WEEKEND.mean(), days) for days in range(7)])  # the true one is first
_KIND_OF_HOUR = (HOURS * _IS_WEEKEND[:, None] + np.arange(HOURS)).ravel()  # the weekend has its own 24


def weekly_offsets(
    current: Floats, hours_of_week: Ints, daily: Floats, residuals: Floats, information: Floats
) -> Floats:
    """One round of backfitting: better offsets than `current`, which is (168, series), as is the result.

    Parameters
    ----------
    hours_of_week : (days, 24)
    daily : (days, series)
        Each day's own offset, measured with `current` in place.
    residuals, information : (days, 24, series)
        The log-likelihood's slope and curvature in each hour's offset.
    """
    totals = information.sum(axis=1) + 1e-12
    shares = information / totals[:, None]
    values = current[hours_of_week]
    weekdays = (hours_of_week[..., None] // HOURS == np.arange(7)).astype(np.float64)

    by_day = current.reshape(7, HOURS, -1).mean(axis=1)
    # Within a day only differences between hours are known, as its own offset takes up their mean.
    within = values - weekdays @ by_day
    residuals = residuals - shares * residuals.sum(axis=1, keepdims=True)
    contrast = information * (1 - shares)
    by_hour = _hour_offsets(_KIND_OF_HOUR[hours_of_week], residuals + contrast * within, contrast)[_KIND_OF_HOUR]
    by_hour = by_hour.reshape(7, HOURS, -1)
    by_hour -= by_hour.mean(axis=1, keepdims=True)

    daily = daily + (shares * (values - by_hour.reshape(current.shape)[hours_of_week])).sum(axis=1)
    by_day = _weekday_offsets(daily, totals, shares.mT @ weekdays, _WEEKENDS[:1])
    offsets: Floats = (by_hour + by_day[:, None]).reshape(current.shape)
    return offsets


def weekly_rhythm(daily: Floats, information: Floats) -> Floats:
    """The part of each day's measurement (days, series) that comes back every seventh day, whichever day that is."""
    weekdays = np.arange(len(daily)) % 7
    shares = np.broadcast_to(np.eye(7)[weekdays, None], (*daily.shape, 7))
    offsets = _weekday_offsets(daily, information, shares, _WEEKENDS)
    # A busy day counts for more in the mean that one map serves all week.
    mean = (offsets[weekdays] * information).sum(axis=0) / information.sum(axis=0)
    rhythm: Floats = offsets[weekdays] - mean
    return rhythm


def _hour_offsets(kinds: Ints, scores: Floats, information: Floats) -> Floats:
    """(48, series), from each hour's measurement times its information."""
    members = (kinds.ravel() == np.arange(2 * HOURS)[:, None]).astype(np.float64)
    scores, information = (values.reshape(kinds.size, -1) for values in (scores, information))
    sums, totals = members @ scores, members @ information
    # Rows of one hour are often alike, which makes the hours of one kind differ by more than chance.
    deviations = scores - information * (sums / (totals + 1e-12))[kinds.ravel()]
    expected = information * (1 - information / (totals + 1e-12)[kinds.ravel()])
    dispersion = np.maximum((deviations**2).sum(axis=0) / (expected.sum(axis=0) + 1e-12), 1)
    priors = _hour_priors()[:, None]
    system, slope = np.eye(2 * HOURS) + priors * (totals / dispersion).T[:, None], (sums / dispersion).T
    means = np.linalg.solve(system, priors @ slope[..., None])[..., 0]
    gains = (np.vecdot(means, slope) - np.linalg.slogdet(system).logabsdet) / 2
    offsets: Floats = np.einsum("ps,psn->ns", _prior_weights(gains[:, None], np.zeros((1, 1)))[:, 0], means)
    return offsets


def _weekday_offsets(daily: Floats, information: Floats, shares: Floats, weekends: Floats) -> Floats:
    """(7, series), by generalised least squares. `shares` is (days, series, 7), and `weekends` (W, 7) are guesses.

    One Kalman filter for each guess at the noise whitens the measurements and the regressors alike (de Jong 1991).
    """
    columns = np.concatenate([shares, daily[..., None]], axis=-1)
    level, variance = np.zeros((len(WALKS), *columns.shape[1:])), np.full((len(WALKS), daily.shape[1]), 4.0)
    errors, variances = np.empty((len(daily), *level.shape)), np.empty((len(daily), *variance.shape))
    for day, (column, noise) in enumerate(zip(columns, 1 / information, strict=True)):
        errors[day], variances[day] = column - level, variance + WOBBLES + noise
        gain = variance / variances[day]
        level += gain[..., None] * errors[day]
        variance += WALKS - gain * variance
    whitened = np.moveaxis(errors / np.sqrt(variances)[..., None], 0, -1)
    products = whitened @ whitened.mT
    evidence = -(products[..., 7, 7] + np.log(variances).sum(axis=0)) / 2
    return _weekday_posterior(products[..., :7, :7], products[..., :7, 7], evidence, weekends)


def _weekday_posterior(curvature: Floats, slope: Floats, evidence: Floats, weekends: Floats) -> Floats:
    """(7, series), if the log-likelihood of x is evidence + slope·x − x·curvature·x / 2, each for (guesses, series).

    Along the curvature's axes each day's own size acts on its own, and the weekend's adds a term of rank one. So one
    eigendecomposition serves all the priors, which are (sizes, weekends).
    """
    centring = np.eye(7) - 1 / 7
    values, axes = np.linalg.eigh(centring @ curvature @ centring)
    values, slope, weekends = np.maximum(values, 0), np.vecmat(slope @ centring, axes), weekends @ axes
    together, own = np.square(WEEKDAY_SIZES).T[..., None, None, None]
    left = 1 / (1 + own * values)  # (sizes, guesses, series, 7): the share of a pattern that the days' own leave
    weekend_slopes, inflation = np.matvec(weekends, left * slope), 1 + together * np.matvec(weekends**2, left * values)
    amounts = together * weekend_slopes / inflation
    of_days = (own * left * slope**2 + np.log(left)).sum(axis=-1, keepdims=True)
    gains = np.moveaxis(of_days + amounts * weekend_slopes - np.log(inflation), -1, 1) / 2
    weights = np.moveaxis(_prior_weights(gains.reshape(-1, *evidence.shape), evidence).reshape(gains.shape), 1, -1)
    means = left * (own * slope * weights.sum(axis=-1, keepdims=True) + np.vecmat(weights * amounts, weekends))
    offsets: Floats = np.matvec(axes, means.sum(axis=0)).sum(axis=0).T
    return offsets


def _prior_weights(gains: Floats, evidence: Floats) -> Floats:
    """The chance of each prior and guess at the noise, or 0 in a series for which no pattern is likelier.

    `gains` (priors, guesses, series) are in log-evidence, over the `evidence` (guesses, series) for no pattern.
    """
    log_weights = evidence + np.concatenate(
        [np.zeros_like(gains[:1]), gains + np.log((1 / NO_PATTERN - 1) / len(gains))]
    )
    weights = np.exp(log_weights - log_weights.max(axis=(0, 1)))
    weights /= weights.sum(axis=(0, 1))
    return np.where(weights[0].sum(axis=0) < 0.5, weights[1:], 0)


@cache
def _hour_priors() -> Floats:
    """Smooth around the clock, with a little that each hour has alone. The weekend resembles the other days."""
    apart = HOURS / np.pi * np.sin(np.pi / HOURS * np.subtract.outer(np.arange(HOURS), np.arange(HOURS)))
    shapes = [np.exp(-((apart / reach) ** 2) / 2) + 0.2 / reach**2 * np.eye(HOURS) for reach in HOUR_REACHES]
    return np.array([size**2 * np.kron([[1, 0.85], [0.85, 1]], shape) for size in HOUR_SIZES for shape in shapes])
