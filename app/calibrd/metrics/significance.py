"""One test of calibration, with power against a shift, a wrong slope, a bend, and errors in a narrow range.

Each of these is a *contrast* g, whose sum Σ g(p)·w·(y−p) is near 0 if the probabilities are right. Its tail comes from
the saddlepoint approximation (Barndorff-Nielsen's r*), which unlike the normal one stays true when few events are
expected. Every contrast has a fixed share of the level, and Šidák's rule joins them whatever their correlation.
"""

import math

import numpy as np
from scipy.special import ndtr

from calibrd.data.sample import Bools, Floats, Ints
from calibrd.metrics.cells import Cells, clipped, clipped_logit
from calibrd.metrics.design_effect import as_sampled, design_effect, variance_terms
from calibrd.numerics.links import sigmoid

LEVEL = 0.05
SHIFT_SHARE, SLOPE_SHARE, BEND_SHARE, TAILS_SHARE = 0.35, 0.25, 0.08, 0.04
BAND_SHARES = {4: 0.14, 16: 0.09, 64: 0.05}  # by how many bands of equal variance the range is cut into
TAIL_LOG_ODDS = (6, 12)
CANDIDATES = 6  # only the most suspect contrasts get an exact tail; leaving out the rest can only raise the p-value

_FINEST = max(BAND_SHARES)
_LOG_ODDS_EDGES = sigmoid(np.arange(-14.0, 15))
_BAND_COUNTS = np.repeat(list(BAND_SHARES), list(BAND_SHARES))[:, None]
_BANDS = np.arange(_FINEST) * _BAND_COUNTS // _FINEST == np.concatenate([range(n) for n in BAND_SHARES])[:, None]
_SHARES = np.concatenate(
    [
        [SHIFT_SHARE, SLOPE_SHARE, BEND_SHARE],
        np.full(2 * len(TAIL_LOG_ODDS), TAILS_SHARE / (2 * len(TAIL_LOG_ODDS))),
        *(np.full(count, share / count) for count, share in BAND_SHARES.items()),
    ]
)


def strata_of(cells: Cells) -> Cells:
    """About a hundred cells, narrow both in log-odds and in their share of the variance."""
    if len(cells.weights) <= _FINEST:
        return cells
    keys = _finest_bands(cells) + np.searchsorted(_LOG_ODDS_EDGES, cells.probabilities, side="right")
    return cells.merge(np.flatnonzero(np.append(True, keys[1:] != keys[:-1])))


def p_value(strata: Cells, weight_ratio: Floats | None) -> float:
    """The chance of a miscalibration as striking as this one if every probability were right."""
    strata, _ = as_sampled(strata, weight_ratio)
    chances = clipped(strata.probabilities)
    variances = strata.weights * chances * (1 - chances)
    contrasts, shares = _contrasts(strata, variances)
    squared = contrasts**2
    effects: Floats = np.ones(len(shares))
    if strata.sampling is not None:
        effects = design_effect(variance_terms(strata, strata.sampling) @ squared.T)
    gaps = contrasts @ (strata.positives - strata.weights * chances) / effects
    excess = np.abs(gaps) - 0.5  # events come whole
    variance = squared @ variances / effects
    suspect = np.argsort(np.log(shares) + np.maximum(excess, 0) ** 2 / (2 * variance))[-CANDIDATES:]
    suspect = np.union1d(suspect, 0)
    suspect = suspect[excess[suspect] > 0.01 * np.sqrt(variance[suspect])]
    if not len(suspect):
        return 1.0
    upward = contrasts[suspect] * np.sign(gaps[suspect])[:, None]
    tails = _upper_tails(upward, strata.weights / effects[suspect, None], chances, excess[suspect], variance[suspect])
    return float(-np.expm1(np.log1p(-np.minimum(2 * tails, 1 - 1e-16)) / shares[suspect]).max())


def flagged(p_values: Floats) -> Bools:
    """Holm's rule: if all are calibrated, any is flagged in at most 5% of samples, however they overlap."""
    order = np.argsort(p_values)
    flags = np.empty(len(order), dtype=np.bool_)
    flags[order] = np.logical_and.accumulate(p_values[order] * np.arange(len(order), 0, -1) <= LEVEL)
    return flags


def _finest_bands(cells: Cells) -> Ints:
    chances = clipped(cells.probabilities)
    variances = cells.weights * chances * (1 - chances)
    cumulative = np.cumsum(variances)
    bands: Ints = ((cumulative - variances / 2) * (_FINEST / cumulative[-1])).astype(np.intp)
    return np.minimum(bands, _FINEST - 1)


def _contrasts(strata: Cells, variances: Floats) -> tuple[Floats, Floats]:
    """Returns contrasts (c, m), the shift first, and their shares of the level (c,)."""
    if len(variances) == 1:
        return np.ones((1, 1)), np.ones(1)
    log_odds = clipped_logit(strata.probabilities)
    importance = variances / variances.sum()
    slope = _standardised(log_odds, importance)
    limits = np.array(TAIL_LOG_ODDS)[:, None]
    contrasts = np.vstack(
        [
            np.ones(len(slope)),
            slope,
            _standardised(np.abs(slope), importance),
            log_odds < -limits,
            log_odds > limits,
            _BANDS[:, _finest_bands(strata)],
        ]
    )
    used = contrasts.any(axis=1)
    return contrasts[used], _SHARES[used] / _SHARES[used].sum()


def _standardised(values: Floats, importance: Floats) -> Floats:
    centred = values - importance @ values
    spread = math.sqrt(importance @ centred**2)
    return np.clip(centred / spread, -4, 4) if spread > 1e-9 else np.zeros(len(values))


def _upper_tails(contrasts: Floats, counts: Floats, chances: Floats, excess: Floats, variance: Floats) -> Floats:
    """P(Σ g·(y − n·p) ≥ excess) for each row g of `contrasts` (c, m), where y ~ Binomial(`counts`, `chances`)."""
    weighted = counts * contrasts
    tilt = np.log1p(excess / variance)  # exact for a Poisson count
    low, high = np.zeros(len(tilt)), np.full(len(tilt), 100.0)
    for _ in range(40):
        growth = chances * np.expm1(tilt[:, None] * contrasts)
        rise = growth * (1 - chances) / (1 + growth)
        tilted = chances + rise
        curvature = np.maximum(np.vecdot(weighted * contrasts, tilted * (1 - tilted)), 1e-300)
        miss = np.vecdot(weighted, rise) - excess
        if (miss**2 < 1e-6 * curvature).all():
            break
        low, high = np.where(miss < 0, tilt, low), np.where(miss > 0, tilt, high)
        step = tilt - np.clip(miss, -5 * curvature, 5 * curvature) / curvature
        tilt = np.where((low <= step) & (step <= high), step, (low + high) / 2)
    exponents = tilt[:, None] * contrasts
    cumulant = np.vecdot(counts, np.log1p(chances * np.expm1(exponents)) - chances * exponents)
    root = np.sqrt(np.maximum(2 * (tilt * excess - cumulant), 1e-12))
    tails: Floats = ndtr(-root - np.log(tilt * np.sqrt(curvature) / root) / root)
    return tails
