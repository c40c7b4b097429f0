"""How much a calibrator's error usually differs from day to day, beyond the luck of the labels.

It is learnt from the differences between days (a variogram; Matheron 1963), so that a lasting change, which is what
the alarm looks for, hardly counts as usual. Days are taken to follow an AR(1) process.
"""

from typing import NamedTuple, Self

import numpy as np
import scipy

from calibrd.data.sample import Floats, Ints
from calibrd.numerics.division import quotient

# Tuned on the simulated traffic of `benchmarks/alarm.py`.
_PRIOR_DAYS = 4.0  # how many pairs of days the prior is worth
_HOURLY_WOBBLE = 0.15  # in log-odds: what the time of day may add to a window of a few hours
_MAX_CORRELATION = 0.7  # a slower wander is drift
_RATIO_ERROR = 1.5  # times the root of the pairs: what chance adds to a ratio of variances
_BASE_FREEDOM = 20.0  # degrees of freedom of Student's correction while no day is known

_FAR_LAG = 3
_LEAST_RARER_ROWS = 5  # in a day, for the variance of its log-odds to be known
_WINSOR_ERRORS = 2.5  # larger differences are cut down, unless one in six is as large
_ROUNDS = 5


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

    def at_least_the_first(self) -> Self:
        return self._replace(variance=np.maximum(self.variance, self.variance[0]))

    def allowance(self, days: Floats, hours: Ints, level: float) -> Floats:
        """The mean error over so many days, or over so few hours, that the wobble passes with the chance `level`."""
        rho, share_of_day = self.correlation, np.minimum(hours / 24, 1)
        of_mean = ((1 + rho) / (1 - rho) - 2 * rho * (1 - rho**days) / (days * (1 - rho) ** 2)) / days
        variance = self.variance * of_mean / share_of_day + _HOURLY_WOBBLE**2 * (1 - share_of_day)
        quantile = -float(scipy.special.ndtri(level))
        students = quantile * (1 + (quantile**2 + 1) / (4 * (_BASE_FREEDOM + self.pairs)))
        allowances: Floats = students * np.sqrt(variance)
        return allowances


def overdispersion(residuals: Floats, variances: Floats, rarer_rows: Floats) -> Floats:
    """The factor (S,) by which events come in bursts, on days too sparse to show a wobble (Wedderburn 1974).

    All are (S, D): each day's events less those expected, that number's variance, and the rows expected of the rarer
    outcome. The largest difference between two days is left out, as it may be the change that is looked for.
    """
    is_sparse = rarer_rows < _LEAST_RARER_ROWS
    is_pair = is_sparse[:, 1:] & is_sparse[:, :-1]
    squares, pairs = np.diff(residuals) ** 2 * is_pair, is_pair.sum(axis=1)
    expected = ((variances[:, 1:] + variances[:, :-1]) * is_pair).sum(axis=1)
    factors = quotient(squares.sum(axis=1) - squares.max(axis=1, initial=0), expected)
    excess = np.maximum(factors - 1 - _RATIO_ERROR / np.sqrt(pairs + 1), 0)
    effects: Floats = 1 + excess * quotient((variances * is_sparse).sum(axis=1), variances.sum(axis=1))
    return effects


def _semivariance(errors: Floats, luck: Floats, lag: int, prior: float) -> tuple[Floats, Floats]:
    """Half the mean squared difference between days `lag` apart, less luck's part; and the pairs behind it: (S, D).

    The estimate for a day leaves out the pairs that straddle its start, since a change there is what is tested.
    """
    squares, noise = (errors[:, lag:] - errors[:, :-lag]) ** 2 / 2, (luck[:, lag:] + luck[:, :-lag]) / 2
    is_known = np.isfinite(noise)
    noise = np.where(is_known, noise, 0)

    def estimate(excess: Floats, pairs: Floats) -> Floats:
        return (_PRIOR_DAYS * prior**2 + np.maximum(excess, 0)) / (_PRIOR_DAYS + pairs)

    # From above, since an estimate that is too low gives noisy days too little weight to raise it.
    usual = estimate(((squares - noise) * is_known).sum(axis=1, keepdims=True), is_known.sum(axis=1, keepdims=True))
    for _ in range(_ROUNDS):
        scale = np.maximum(usual, prior**2)
        weights = is_known * (scale / (scale + noise)) ** 2  # a pair's precision
        terms = weights * (np.minimum(squares, _WINSOR_ERRORS**2 * (usual + noise)) - noise)
        usual = estimate(terms.sum(axis=1, keepdims=True), weights.sum(axis=1, keepdims=True))
    running = np.pad(np.cumsum([terms, weights], axis=-1), [(0, 0), (0, 0), (1, 0)])
    days, last = np.arange(errors.shape[1]), running.shape[-1] - 1
    excess, pairs = running[..., -1:] - running[..., days.clip(max=last)] + running[..., (days - lag).clip(0, last)]
    return estimate(excess, pairs), pairs
