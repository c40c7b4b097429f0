"""One test of calibration, with power against a shift, a wrong slope, a bend, and errors in a narrow range.

Each of these is a *contrast* g, whose sum Σ g(p)·w·(y−p) is near 0 if the probabilities are right. Its tail comes from
the saddlepoint approximation (Barndorff-Nielsen 1986, r*), which unlike the normal one stays true when few events are
expected. Every contrast has a fixed share of the level, and Šidák's rule joins them whatever their correlation.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy

from calibrd.data.sample import Bools, Floats, Ints
from calibrd.metrics.cells import Cells
from calibrd.metrics.design_effect import as_sampled, design_effect, variance_terms
from calibrd.metrics.forecasts import clip_probabilities, clipped_logit
from calibrd.numerics.division import quotient
from calibrd.numerics.links import sigmoid

LEVEL = 0.05

# Shares of the level, chosen by how common each kind of error is. They sum to 1.
SHIFT_SHARE, SLOPE_SHARE, BEND_SHARE, TAIL_SHARE = 0.35, 0.25, 0.08, 0.01
BAND_SHARES = {4: 0.14, 16: 0.09, 64: 0.05}  # by how many bands of equal variance the range is cut into
TAIL_LOG_ODDS = (6, 12)  # each gives a tail at either end

_FINEST = max(BAND_SHARES)
_LOG_ODDS_EDGES = sigmoid(np.arange(-14.0, 15))
_MAX_STANDARD_VALUE = 4  # so that one far-out cell cannot make up a smooth contrast alone
# A contrast this many nats behind another gets no exact tail. Leaving it out can only raise the p-value.
_CANDIDATE_MARGIN = 1.5
_NEGLIGIBLE_NATS = 5e-5  # a hundredth of a standard error, where r* divides by almost 0
_TOLERANCE = 1e-5  # in standard errors; less near 0, where r* divides by the square of its root
_MAX_TILT, _MAX_TILT_STEP, _NEWTON_STEPS = 100.0, 5, 40


class _Family(NamedTuple):
    """Contrasts that cut each subset into `runs` runs of cells, and are each 0 outside their own."""

    share: float  # of the level, for each
    runs: int
    parts: Ints  # (m,), the subset times `runs`, plus the run
    values: Floats  # (m,)


class _Sums(NamedTuple):
    """Of each contrast, in effective rows."""

    gaps: Floats
    variances: Floats
    effects: Floats


def strata_of(cells: Cells) -> Cells:
    """About a hundred cells in each subset at most, narrow both in log-odds and in their share of the variance."""
    if cells.sizes.max() <= _FINEST:
        return cells
    keys = _finest_bands(cells) + np.searchsorted(_LOG_ODDS_EDGES, cells.probabilities, side="right")
    return cells.merge_equal(np.where(cells.sizes[cells.subsets] > _FINEST, keys, np.arange(len(cells))))


def p_values(strata: Cells, weight_ratio: Floats | None) -> Floats:
    """The chance of a miscalibration as striking as each subset's if all its probabilities were right: (k,)."""
    ratios = None if weight_ratio is None else np.broadcast_to(weight_ratio, len(strata.firsts))
    blocks = (as_sampled(block, None if ratios is None else ratios[own])[0] for own, block in strata.blocks())
    return np.concatenate([_p_values(block) for block in blocks])


def _p_values(strata: Cells) -> Floats:
    chances = clip_probabilities(strata.probabilities)
    residuals, variances = strata.positives - strata.weights * chances, strata.weights * chances * (1 - chances)
    terms = None if strata.sampling is None else variance_terms(strata)
    families = list(_families(strata, variances))
    sums = (_sums(strata, family, residuals, variances, terms) for family in families)
    gaps, variance, effects = map(np.concatenate, zip(*sums, strict=True))
    # From here on, the contrasts of all families lie end to end, and those that no cell varies are left out.
    subset_count, varied = len(strata.firsts), variance.nonzero()[0]
    runs = np.array([family.runs for family in families])
    ends = subset_count * runs.cumsum()
    firsts, of_contrast = ends - subset_count * runs, ends.searchsorted(varied, side="right")
    subsets = (varied - firsts[of_contrast]) // runs[of_contrast]
    shares = np.array([family.share for family in families])[of_contrast]
    levels = np.bincount(subsets, shares, subset_count)
    excess, variance = np.maximum(np.abs(gaps[varied]) - 0.5, 0), variance[varied]  # events come whole
    chosen = _candidates(excess, variance, shares, subsets, subset_count)
    is_chosen = np.zeros(len(gaps), np.bool_)
    is_chosen[varied[chosen]] = True
    subsets, shares = subsets[chosen], shares[chosen]

    contrasts = np.array([family.parts for family in families]) + firsts[:, None]
    in_family, cells = is_chosen[contrasts].nonzero()
    of_entry, values = contrasts[in_family, cells], np.array([family.values for family in families])[in_family, cells]
    entries = values * np.sign(gaps[of_entry]), strata.weights[cells] / effects[of_entry], chances[cells]
    sizes = np.bincount(of_entry)[varied[chosen]]
    tails = _upper_tails(np.array(entries), sizes, excess[chosen], variance[chosen])
    adjusted = np.ones(subset_count)
    np.minimum.at(adjusted, subsets, -np.expm1(np.log1p(-np.minimum(2 * tails, 1 - 1e-16)) * levels[subsets] / shares))
    return adjusted


def flagged(p_values: Floats) -> Bools:
    """Holm's rule (1979): if all are calibrated, any is flagged in at most 5% of samples, however they overlap."""
    order = np.argsort(p_values)
    flags = np.empty(len(order), dtype=np.bool_)
    flags[order] = np.logical_and.accumulate(p_values[order] * np.arange(len(order), 0, -1) <= LEVEL)
    return flags


def _finest_bands(cells: Cells) -> Ints:
    chances = clip_probabilities(cells.probabilities)
    shares = cells.weights * chances * (1 - chances)
    shares /= cells.each(cells.total(shares))
    # Each subset's shares add up to 1, so their running sum has passed its number when it begins.
    middles = shares.cumsum() - shares / 2 - cells.subsets + 1e-9
    bands: Ints = (middles * _FINEST).clip(0, _FINEST - 1).astype(np.intp)
    return bands


def _families(strata: Cells, variances: Floats) -> Iterator[_Family]:
    subsets, log_odds = strata.subsets, clipped_logit(strata.probabilities)
    yield _Family(SHIFT_SHARE, 1, subsets, np.ones(len(strata)))
    importance = variances / strata.each(strata.total(variances))
    slope = _standardised(strata, log_odds, importance)
    yield _Family(SLOPE_SHARE, 1, subsets, slope)
    yield _Family(BEND_SHARE, 1, subsets, _standardised(strata, np.abs(slope), importance))
    has_several = (strata.sizes > 1)[subsets].astype(np.float64)  # in a single cell, all contrasts are the shift
    for limit in TAIL_LOG_ODDS:
        if (in_tail := np.abs(log_odds) > limit).any():
            yield _Family(TAIL_SHARE, 2, 2 * subsets + (log_odds > 0), has_several * in_tail)
    finest = subsets * _FINEST + _finest_bands(strata)
    for count, share in BAND_SHARES.items():
        yield _Family(share / count, count, finest // (_FINEST // count), has_several)


def _standardised(strata: Cells, values: Floats, importance: Floats) -> Floats:
    centred = values - strata.each(strata.total(importance * values))
    spreads = np.sqrt(strata.total(importance * centred**2))
    standard = centred * strata.each(quotient(spreads > 1e-9, spreads))
    return standard.clip(-_MAX_STANDARD_VALUE, _MAX_STANDARD_VALUE)


def _sums(strata: Cells, family: _Family, residuals: Floats, variances: Floats, terms: Floats | None) -> _Sums:
    size, squared = len(strata.firsts) * family.runs, family.values**2
    effects: Floats = np.ones(size)
    if terms is not None:
        effects = design_effect(np.array([np.bincount(family.parts, term * squared, size) for term in terms]))
    if strata.clustering is not None:
        effects = effects * strata.clustering.design_effects(family.parts, size, family.values)
    gaps = np.bincount(family.parts, residuals * family.values, size)
    return _Sums(gaps / effects, np.bincount(family.parts, variances * squared, size) / effects, effects)


def _candidates(excess: Floats, variance: Floats, shares: Floats, subsets: Ints, subset_count: int) -> Ints:
    """The contrasts that may be their subset's most striking, and so need an exact tail."""
    log_shares, ratios, leading = np.log(shares), excess / variance, np.full(subset_count, -np.inf)
    # Bennett's bound: a tail is about this many nats at the least, however skewed.
    np.maximum.at(leading, subsets, (variance + excess) * np.log1p(ratios) - excess + log_shares)
    needed = np.maximum(leading[subsets] - log_shares - _CANDIDATE_MARGIN, _NEGLIGIBLE_NATS)
    chosen: Ints = (excess * ratios / 2 > needed).nonzero()[0]
    return chosen


def _upper_tails(entries: Floats, sizes: Ints, excess: Floats, variance: Floats) -> Floats:
    """P(Σ g·(y − n·p) ≥ excess) for each of c contrasts, where y ~ Binomial(n, p).

    Parameters
    ----------
    entries : (3, e): g, n and p in each cell of the first contrast, then of the second, and so on
    sizes, excess, variance : (c,): each contrast's number of cells, its observed sum, and that sum's variance
    """
    tails, pending = np.empty(len(sizes)), np.arange(len(sizes))
    # The saddlepoint is the tilt of the log-odds, along g, under which the excess is expected.
    tilt = np.minimum(np.log1p(excess / variance), _MAX_TILT)  # exact for a Poisson count
    low, high = np.zeros(len(sizes)), np.full(len(sizes), _MAX_TILT)
    for _ in range(_NEWTON_STEPS):
        if not len(pending):
            break
        (contrasts, counts, chances), starts = entries, sizes.cumsum() - sizes
        exponents = tilt.repeat(sizes) * contrasts
        growth = chances * np.expm1(exponents)
        rise = growth * (1 - chances) / (1 + growth)
        tilted, weighted = chances + rise, counts * contrasts
        curvature = np.maximum(np.add.reduceat(weighted * contrasts * tilted * (1 - tilted), starts), 1e-300)
        miss = np.add.reduceat(weighted * rise, starts) - excess
        cumulant = np.add.reduceat(counts * (np.log1p(growth) - chances * exponents), starts)
        step = miss / np.maximum(curvature, np.abs(miss) / _MAX_TILT_STEP)
        root = np.sqrt(np.maximum(2 * (tilt * excess - cumulant), 1e-12))
        tails[pending] = scipy.special.ndtr(-root - np.log(tilt * np.sqrt(curvature) / root) / root)
        low, high = np.where(miss < 0, tilt, low), np.where(miss > 0, tilt, high)
        tilt = tilt - step
        tilt = np.where((low < tilt) & (tilt < high), tilt, (low + high) / 2)
        going = miss**2 > _TOLERANCE**2 * curvature * np.minimum(root, 1) ** 4
        if np.count_nonzero(going) < len(going):
            entries = entries.compress(going.repeat(sizes), axis=1)
            pending, sizes, excess, tilt, low, high = (
                each[going] for each in (pending, sizes, excess, tilt, low, high)
            )
    return tails
