"""Forecasts of coefficients that are measured, with noise, once a day.

A coefficient is a level, which may wander, follow a trend or jump, plus an error that passes. Nobody knows beforehand
which of these a stream does, so a bank of Kalman filters holds one guess each, and they are weighted by how well they
have predicted. The filters hand their states to each other as in the interacting multiple model algorithm (Blom and
Bar-Shalom 1988), so a filter for quiet times starts afresh from where a jump has left the level.

Sizes are in log-odds a day, times the coefficient's `scale`. They and the chances were tuned on simulated streams,
such as those of benchmarks/drift_streams.py.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from calibrd.data.sample import Bools, Floats

WALKS = {0.0: 1.0, 0.02: 0.12, 0.06: 0.12, 0.18: 0.024}  # the level's daily step, and its prior weight
WOBBLES = {0.0: 1.0, 0.08: 0.04, 0.17: 0.05, 0.4: 0.02}  # an error that is gone the next day
LINGERING = (0.15, 0.35, 0.8, 1.8)  # errors of which a share is left the next day
LINGERING_SHARES = (0.4, 0.75)
LINGERING_WEIGHT = 0.005
TREND_WEIGHT, TREND_SIZE, TREND_STEP, TREND_KEPT = 0.3, 0.004, 0.0007, 0.995
JUMP_SIZE, JUMP_CHANCE = 0.6, 0.001
SMALL_JUMP_SIZE, SMALL_JUMP_CHANCE = 0.18, 0.0004
SETTLING_CHANCE = 0.04  # until then, a filter that has seen a jump is kept apart from the one that has not
EPISODE_SIZE, EPISODE_CHANCE, EPISODE_END_CHANCE = 0.8, 0.001, 0.25
SWITCH_CHANCE = 0.0008  # that the stream changes its ways
# How far the first day may be from where a coefficient starts: in a stream that moves, after a doubtful fit, at worst.
FIRST_SIZES = (0.3, 1.0, 20.0)
WORST_FIRST_SHARE = 0.02

# A filter's state is the raw moments of (1, level, trend, passing error). Mixing and stepping are linear in these.
_LEFT, _RIGHT = np.triu_indices(4)
_VARIANCES = [4, 7, 9]
_COEFFICIENT = np.array([0.0, 1, 0, 1])  # what is measured: the level plus the passing error


def _products(left: Floats, right: Floats) -> Floats:
    """(n, 10): the means of the products of n pairs of linear functions (n, 4) of the state, from its moments."""
    outer = left[:, :, None] * right[:, None]
    products: Floats = (outer + outer.mT)[:, _LEFT, _RIGHT] / (1 + (_LEFT == _RIGHT))
    return products


# The trend is added to the level.
_ADVANCE = _products(*(np.eye(4) + np.outer([0, 1, 0, 0], [0, 0, 1, 0]))[[_LEFT, _RIGHT]])
# The moments are extended by the means of level, trend, passing error and coefficient, and of each times the last.
_WATCHED_MEANS, _WATCHED_PRODUCTS = slice(10, 14), slice(14, 18)
_WATCHED = np.vstack([np.eye(4)[1:], _COEFFICIENT])
_EXTEND = np.vstack([np.eye(10), _products(_WATCHED, np.eye(4)[[0]]), _products(_WATCHED, _COEFFICIENT[None])])
# From a·bᵀ, where a lacks the state's leading 1, to the entries of a·bᵀ + b·aᵀ.
_SYMMETRISE = (_products(*np.eye(4)[np.indices((4, 4)).reshape(2, -1)]) * (1 + (_LEFT == _RIGHT)))[4:].T


class Priors(NamedTuple):
    """What is believed of each coefficient before any row. Every field has shape (coefficients,)."""

    scale: Floats  # of its changes, where a shift of all log-odds has 1
    error: Floats  # its standard deviation about 0 on the first day, if the fit still holds
    volatility: Floats  # how likely it is to change, where a shift of all log-odds has 1


class Forecast(NamedTuple):
    """Made at the end of each day, from that day and those before. Every field has shape (days, coefficients)."""

    mean: Floats
    spread: Floats  # the variance of the passing error that cannot be foreseen
    at_rest: Floats  # the chance that the level is neither moving nor fresh from a jump


class _Mode(NamedTuple):
    walk: float = 0
    wobble: float = 0
    renewal: float = 0  # the standard deviation of what is added to the passing error
    lingers: float = 0  # the share of the passing error that is left the next day
    trends: bool = False
    is_surprise: bool = False


class _Bank(NamedTuple):
    """Arrays over M filters."""

    mixing: Floats  # (M, M): the chance of each filter today (column), given yesterday's (row)
    kept: Floats  # (10, 1, M): the share of each moment that is left the next day
    added: Floats  # (10, 1, M): what a day adds to the moments
    wobble: Floats  # (M,), as a variance
    spread: Floats  # (M,)
    is_surprise: Bools  # (M,)
    at_rest: Floats  # (M,)
    first_weight: Floats  # (M,)
    first_variance: Floats  # (3, 1, M)
    is_doubt: Bools  # (M,): whether the filter starts from the guess that the fit does not hold


def forecast(values: Floats, information: Floats, priors: Priors, leads: range, doubt: float) -> Forecast:
    """Filters the measurements, and forecasts each coefficient's mean over the days that lie `leads` ahead.

    Parameters
    ----------
    values, information : (days, coefficients)
        The measurements and their inverse variances. A day without rows has no information.
    doubt
        The odds that the fit does not hold even on the first day.
    """
    bank = _bank()
    values, information = values / priors.scale, information * priors.scale**2
    surprises = np.where(bank.is_surprise, priors.volatility[:, None], 1)
    weights, moments = _first_day(bank, priors, doubt)  # (coefficients, M) and (10, coefficients, M)
    wobble = np.zeros((len(_EXTEND), 1, len(bank.wobble)))
    wobble[-1] = bank.wobble
    state: Floats = _times(_EXTEND, moments) + wobble
    advance, added = _EXTEND @ _ADVANCE, _times(_EXTEND, bank.added) + wobble
    # Broadcasting them each day would take longer than the arithmetic.
    kept, added = bank.kept.repeat(len(weights), axis=1), added.repeat(len(weights), axis=1)
    readout, parts = _readout(leads), np.empty((len(values), 4, len(weights), 3))
    for day, (value, precision) in enumerate(zip(values[..., None], information[..., None], strict=True)):
        means = state[_WATCHED_MEANS]
        covariances = state[_WATCHED_PRODUCTS] - means * means[-1]
        shared, inflation, error = covariances[:-1], covariances[-1] * precision + 1, value - means[-1]
        gain = precision / inflation
        step = gain * error
        surprise = step * error / 2
        weights *= np.exp(np.minimum.reduce(surprise, 1, keepdims=True) - surprise) / np.sqrt(inflation)
        weights /= np.add.reduce(weights, 1, keepdims=True)
        # The means gain shared·step and the covariances lose shared·sharedᵀ·gain: together, shared·uᵀ + u·sharedᵀ.
        update = state[:4] * step
        update[1:] += shared * ((step * step - gain) / 2)
        moments = _times(_SYMMETRISE, (shared[:, None] * update).reshape(12, *step.shape))
        moments += state[:10]
        moments *= weights
        np.matmul(moments[:4], readout, parts[day])
        moments = (moments.reshape(-1, len(bank.mixing)) @ bank.mixing).reshape(moments.shape)
        weights = moments[0] + 1e-300
        moments *= 1 / weights
        moments *= kept
        weights *= surprises
        state = _times(advance, moments)
        state += added
    mean, spread, at_rest = parts.sum(axis=1).transpose(2, 0, 1)
    return Forecast(mean * priors.scale, spread * priors.scale**2, at_rest)


def _times(matrix: Floats, arrays: Floats) -> Floats:
    """Linear combinations of `arrays`, along their first axis."""
    combined: Floats = matrix.dot(arrays.reshape(len(arrays), -1)).reshape(-1, *arrays.shape[1:])
    return combined


def _first_day(bank: _Bank, priors: Priors, doubt: float) -> tuple[Floats, Floats]:
    weights = np.outer(priors.volatility, bank.first_weight * np.where(bank.is_doubt, doubt, 1))
    weights[:, 0] = bank.first_weight[0]
    moments = np.zeros((10, *weights.shape))
    moments[0] = 1
    moments[_VARIANCES] = bank.first_variance
    moments[_VARIANCES[0]] += (priors.error / priors.scale)[:, None] ** 2
    return weights + 1e-300, moments


def _readout(leads: range) -> Floats:
    """(4, M, 3): the fields of a `Forecast` as linear functions of the filters' weights and weighted means."""
    bank = _bank()
    readout = np.zeros((4, len(bank.spread), 3))
    readout[0, :, 1], readout[0, :, 2] = bank.spread, bank.at_rest
    ahead = np.outer(_COEFFICIENT, np.ones(len(bank.spread)))
    for lead in range(1, leads.stop):
        ahead = (_ADVANCE[:4, :4].T @ ahead * bank.kept[:4, 0]) @ bank.mixing.T
        if lead in leads:
            readout[..., 0] += ahead / len(leads)
    return readout


def _regimes() -> dict[_Mode, float]:
    """The ways in which a stream may behave from one ordinary day to the next, with their prior weights."""
    regimes = {
        _Mode(walk, wobble): walk_weight * wobble_weight
        for walk, walk_weight in WALKS.items()
        for wobble, wobble_weight in WOBBLES.items()
    }
    regimes |= {_Mode(trends=True): TREND_WEIGHT, _Mode(0.01, 0.1, trends=True): TREND_WEIGHT / 10}
    for size in LINGERING:
        for share in LINGERING_SHARES:
            regimes[_Mode(size / 15, 0.3 * size, size * np.sqrt(1 - share**2), share)] = LINGERING_WEIGHT
    return regimes


def _family(usual: _Mode) -> tuple[list[_Mode], Floats]:
    """A regime's filters, and the chance of going from each (row) to each (column).

    Every regime has ordinary days and jumps. In a quiet one, small jumps and episodes stand out too.
    """
    jump = usual._replace(walk=JUMP_SIZE, is_surprise=True)
    if usual.walk > 0.02 or usual.wobble > 0.1 or usual.renewal or usual.trends:
        return [usual, jump], np.array([[1 - JUMP_CHANCE, JUMP_CHANCE]] * 2)
    small_jump = jump._replace(walk=SMALL_JUMP_SIZE)
    episode_starts, episode_lasts = usual._replace(renewal=EPISODE_SIZE, is_surprise=True), usual._replace(lingers=1)
    modes = [usual, jump, usual, small_jump, episode_starts, episode_lasts]  # the third follows a jump
    chances = np.tile([1, JUMP_CHANCE, 0, SMALL_JUMP_CHANCE, EPISODE_CHANCE, 0], (6, 1))
    chances[1:4, [0, 2]] = SETTLING_CHANCE, 1 - SETTLING_CHANCE
    chances[4:, [0, 5]] = EPISODE_END_CHANCE, 1 - EPISODE_END_CHANCE
    return modes, chances / chances.sum(axis=1, keepdims=True)


@cache
def _bank() -> _Bank:
    regimes = _regimes()
    families = [_family(usual) for usual in regimes]
    modes = [mode for family, _ in families for mode in family]
    chances = np.zeros((len(modes), len(modes)))
    prior, doubted, spread, at_rest, first_size = np.zeros((5, len(modes)))
    first = 0
    for (usual, weight), (family, within) in zip(regimes.items(), families, strict=True):
        own = slice(first, first + len(family))
        chances[own, own] = within
        prior[first], doubted[first + 1] = weight, weight * WORST_FIRST_SHARE
        first_size[first : first + 2] = FIRST_SIZES[0] if first else 0, FIRST_SIZES[2]
        spread[own] = usual.wobble**2 + usual.renewal**2 + usual.walk**2
        at_rest[first] = not (usual.walk or usual.trends)
        first = own.stop
    doubted[2], first_size[2] = 1, FIRST_SIZES[1]
    trend = [TREND_SIZE if mode.trends else 0 for mode in modes]
    passing = [mode.renewal / np.sqrt(1 - mode.lingers**2) if mode.renewal else 0 for mode in modes]
    kept = np.transpose([[1, 1, TREND_KEPT * mode.trends, mode.lingers] for mode in modes])
    # A filter without a trend holds the prior of one, which is used if the stream switches to a trend tomorrow.
    steps = np.transpose([[mode.walk, TREND_STEP if mode.trends else TREND_SIZE, mode.renewal] for mode in modes])
    added = np.zeros((10, len(modes)))
    added[_VARIANCES] = steps**2
    return _Bank(
        mixing=(1 - SWITCH_CHANCE) * chances + SWITCH_CHANCE * prior / prior.sum(),
        kept=(kept[_LEFT] * kept[_RIGHT])[:, None],
        added=added[:, None],
        wobble=np.array([mode.wobble**2 for mode in modes]),
        spread=spread,
        is_surprise=np.array([mode.is_surprise for mode in modes]),
        at_rest=at_rest,
        first_weight=prior + doubted,
        first_variance=np.square(np.array([first_size, trend, passing]))[:, None],
        is_doubt=doubted > 0,
    )
