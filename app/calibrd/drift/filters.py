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

# A filter's state is the raw moments of (1, level, trend, passing error), each times the filter's weight. Mixing and
# stepping are linear in these.
_LEFT, _RIGHT = np.triu_indices(4)
_MEANS, _SQUARES = slice(1, 4), slice(4, None)
_FIRST, _SECOND = _LEFT[_SQUARES] - 1, _RIGHT[_SQUARES] - 1
# From the six covariances to those of the level, trend and passing error with the coefficient, which is level + error.
_WITH_COEFFICIENT = np.array([[1.0, 0, 1, 0, 0, 0], [0, 1, 0, 0, 1, 0], [0, 0, 1, 0, 0, 1]])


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

    mixing: Floats  # (M, M): the chance of each filter today (row), given yesterday's (column)
    stepping: Floats  # (M, 10, 10): from yesterday's moments to today's
    wobble: Floats  # (M, 1), as a variance
    spread: Floats  # (M,)
    is_surprise: Bools  # (M, 1)
    at_rest: Floats  # (M,)
    first_weight: Floats  # (M, 1)
    first_variance: Floats  # (3, M, 1)
    is_doubt: Bools  # (M, 1): whether the filter starts from the guess that the fit does not hold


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
    surprises = np.where(bank.is_surprise, priors.volatility, 1)
    moments = _first_moments(bank, priors, doubt)
    readout = _readout(leads)
    results = np.empty((len(values), 3, values.shape[1]))
    for day, (value, precision) in enumerate(zip(values, information, strict=True)):
        weights = moments[0] + 1e-300
        moments /= weights
        means = moments[_MEANS]
        covariances = moments[_SQUARES] - means[_FIRST] * means[_SECOND]
        shared = (_WITH_COEFFICIENT @ covariances.reshape(6, -1)).reshape(means.shape)
        inflation = (shared[0] + shared[2] + bank.wobble) * precision + 1
        gain, error = precision / inflation, value - means[0] - means[2]
        step = gain * error
        surprise = step * error + np.log(inflation)
        weights *= np.exp((surprise.min(axis=0) - surprise) / 2)
        means += shared * step
        moments[_SQUARES] = covariances - shared[_FIRST] * shared[_SECOND] * gain + means[_FIRST] * means[_SECOND]
        moments *= weights / weights.sum(axis=0)
        results[day] = readout @ moments[:4].reshape(readout.shape[1], -1)
        moments = np.multiply(
            (bank.stepping @ (bank.mixing @ moments).swapaxes(0, 1)).swapaxes(0, 1), surprises, order="C"
        )
    return Forecast(results[:, 0] * priors.scale, results[:, 1] * priors.scale**2, results[:, 2])


def _first_moments(bank: _Bank, priors: Priors, doubt: float) -> Floats:
    weights = bank.first_weight * np.where(bank.is_doubt, doubt, 1) * np.ones_like(priors.scale)
    weights[1:] *= priors.volatility
    moments = np.zeros((10, *weights.shape))
    moments[0] = 1
    moments[[4, 7, 9]] = bank.first_variance
    moments[4] += (priors.error / priors.scale) ** 2
    return moments * weights


def _readout(leads: range) -> Floats:
    """(3, 4·M): the fields of a `Forecast` as linear functions of the filters' weights and means."""
    bank = _bank()
    ahead, total = np.zeros((2, 4, len(bank.spread)))
    ahead[[1, 3]] = 1
    for lead in range(1, leads.stop):
        ahead = np.einsum("im,mij->jm", ahead, bank.stepping[:, :4, :4]) @ bank.mixing
        if lead in leads:
            total += ahead
    readout = np.zeros((3, *total.shape))
    readout[0], readout[1, 0], readout[2, 0] = total / len(leads), bank.spread, bank.at_rest
    return readout.reshape(3, -1)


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


def _stepping(mode: _Mode) -> Floats:
    kept = TREND_KEPT if mode.trends else 0
    step = np.array([[1, 0, 0, 0], [0, 1, kept, 0], [0, 0, kept, 0], [0, 0, 0, mode.lingers]])
    products = np.einsum("ia,jb->ijab", step, step)[_LEFT, _RIGHT]
    stepping: Floats = (products + products.mT)[:, _LEFT, _RIGHT] / (1 + (_LEFT == _RIGHT))
    # A filter without a trend holds the prior of one, which is used if the stream switches to a trend tomorrow.
    stepping[[4, 7, 9], 0] += np.square([mode.walk, TREND_STEP if mode.trends else TREND_SIZE, mode.renewal])
    return stepping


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
    return _Bank(
        mixing=np.ascontiguousarray(((1 - SWITCH_CHANCE) * chances + SWITCH_CHANCE * prior / prior.sum()).T),
        stepping=np.array([_stepping(mode) for mode in modes]),
        wobble=np.array([[mode.wobble**2] for mode in modes]),
        spread=spread,
        is_surprise=np.array([[mode.is_surprise] for mode in modes]),
        at_rest=at_rest,
        first_weight=(prior + doubted)[:, None],
        first_variance=np.square(np.array([first_size, trend, passing]))[:, :, None],
        is_doubt=doubted[:, None] > 0,
    )
