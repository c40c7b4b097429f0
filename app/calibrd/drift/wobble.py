"""How much a calibrator's error usually differs from day to day, beyond the luck of the labels.

It is learnt from the differences between days (a variogram; Matheron 1963), so that a lasting change, which is what
the alarm looks for, hardly counts as usual. Days are taken to follow an AR(1) process.
"""

from typing import NamedTuple, Self

import numpy as np
import scipy

from calibrd.data.sample import Floats, Ints

# Tuned on the simulated traffic of `benchmarks/alarm.py`.
_PRIOR_DAYS = 4.0  # how many pairs of days the prior is worth
_HOURLY_WOBBLE = 0.15  # in log-odds: what the time of day may add to a window of a few hours
_MAX_CORRELATION = 0.7  # a slower wander is drift
_RATIO_ERROR = 1.5  # times the root of the pairs: what chance adds to the ratio that gives the correlation
_BASE_FREEDOM = 20.0  # degrees of freedom of Student's correction while no day is known

_FAR_LAG = 3
_LEAST_RARER_ROWS = 5  # in a day, for the variance of its log-odds to be known
_WINSOR_ERRORS, _WINSOR_ROUNDS = 2.5, 4  # larger differences are cut down, unless one in six is as large


class Wobble(NamedTuple):
    """For S series, as it is known to a window that begins on each of D days: (S, D)."""

    variance: Floats  # of a day's error, in log-odds
    correlation: Floats  # with the day before
    pairs: Floats  # of days behind the estimate

    @classmethod
    def learn(cls, errors: Floats, luck: Floats, rarer_rows: Floats, prior: float) -> Self:
        """All are (S, D): each day's error, its sampling variance, and the rows expected of the rarer outcome."""
        luck = np.where(rarer_rows >= _LEAST_RARER_ROWS, luck, np.inf)
        (near, pairs), (far, _) = (_semivariance(errors, luck, lag, prior) for lag in (1, _FAR_LAG))
        # For an AR(1) process, far / near = 1 + ρ + ρ².
        ratio = np.maximum(far / near - _RATIO_ERROR / np.sqrt(_PRIOR_DAYS + pairs), 1)
        correlation = np.minimum(np.sqrt(ratio - 0.75) - 0.5, _MAX_CORRELATION)
        return cls(near / (1 - correlation), correlation, pairs)

    def at(self, days: Ints) -> Self:
        return type(self)(*(field[:, days] for field in self))

    def allowance(self, days: Floats, hours: Ints, level: float) -> Floats:
        """The mean error over so many days, or over so few hours, that the wobble passes with the chance `level`."""
        rho, share_of_day = self.correlation, np.minimum(hours / 24, 1)
        of_mean = ((1 + rho) / (1 - rho) - 2 * rho * (1 - rho**days) / (days * (1 - rho) ** 2)) / days
        variance = self.variance * of_mean / share_of_day + _HOURLY_WOBBLE**2 * (1 - share_of_day)
        quantile = -float(scipy.special.ndtri(level))
        students = quantile * (1 + (quantile**2 + 1) / (4 * (_BASE_FREEDOM + self.pairs)))
        allowances: Floats = students * np.sqrt(variance)
        return allowances


def _semivariance(errors: Floats, luck: Floats, lag: int, prior: float) -> tuple[Floats, Floats]:
    """Half the mean squared difference between days `lag` apart, less luck's part; and the pairs behind it: (S, D).

    The estimate for a day leaves out the pairs that straddle its start, since a change there is what is tested.
    """
    squares, noise = (errors[:, lag:] - errors[:, :-lag]) ** 2 / 2, (luck[:, lag:] + luck[:, :-lag]) / 2
    weights = (prior**2 / (prior**2 + noise)) ** 2  # a pair's precision, if the prior is right
    noise = np.where(weights > 0, noise, 0)

    def estimate(excess: Floats, pairs: Floats) -> Floats:
        return (_PRIOR_DAYS * prior**2 + np.maximum(excess, 0)) / (_PRIOR_DAYS + pairs)

    usual = np.full((len(errors), 1), prior**2)
    for _ in range(_WINSOR_ROUNDS):
        terms = weights * (np.minimum(squares, _WINSOR_ERRORS**2 * (usual + noise)) - noise)
        usual = estimate(terms.sum(axis=1, keepdims=True), weights.sum(axis=1, keepdims=True))
    running = np.pad(np.cumsum([terms, weights], axis=-1), [(0, 0), (0, 0), (1, 0)])
    days, last = np.arange(errors.shape[1]), running.shape[-1] - 1
    excess, pairs = running[..., -1:] - running[..., days.clip(max=last)] + running[..., (days - lag).clip(0, last)]
    return estimate(excess, pairs), pairs
