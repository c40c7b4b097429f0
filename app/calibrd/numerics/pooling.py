"""Binary rows in score order with ties pooled: the form in which row order and repeated scores cannot matter."""

from typing import NamedTuple

import numpy as np
import scipy

from calibrd.data.sample import Bools, Floats, Ints


class Pooled(NamedTuple):
    """Distinct increasing scores, each with its rows' total weight and the part of that weight labelled 1."""

    scores: Floats
    weights: Floats
    positives: Floats


def pool(scores: Floats, labels: Ints | Bools, weights: Floats | None = None) -> Pooled:
    """Sorts float64 scores (n,) with 0/1 labels, and pools ties."""
    if weights is None:
        scores, positives = _sort_with_labels(scores, labels)
        weights = np.ones(len(scores))
    else:
        order = np.argsort(scores)
        scores, weights = scores[order], weights[order]
        positives = weights * labels[order]
    is_first = np.ones(len(scores), dtype=np.bool_)
    np.not_equal(scores[1:], scores[:-1], out=is_first[1:])
    rows = Pooled(scores, weights, positives)
    return rows if is_first.all() else merge(rows, np.flatnonzero(is_first))


def _sort_with_labels(scores: Floats, labels: Ints | Bools) -> tuple[Floats, Floats]:
    """Several times faster than an argsort.

    Floats of one sign sort as their bits do, so the sign bit can make room for the label.
    """
    keys = scores.astype(np.float64, copy=False).view(np.uint64) << np.uint64(1)
    keys |= labels.astype(np.uint8)
    is_negative = scores < 0
    negatives = np.count_nonzero(is_negative)
    if negatives:
        below, above = np.compress(is_negative, keys), np.compress(~is_negative, keys)
        below.sort()
        above.sort()
        np.concatenate([below[::-1], above], out=keys)
    else:
        keys.sort()
    positives = (keys.astype(np.uint8) & 1).astype(np.float64)
    keys >>= np.uint64(1)
    ordered = keys.view(np.float64)
    ordered[:negatives] *= -1
    return ordered, positives


def merge(pooled: Pooled, starts: Ints) -> Pooled:
    """Pools each run of rows that begins at one of `starts` (increasing, from 0), under its first score."""
    return Pooled(
        pooled.scores[starts], np.add.reduceat(pooled.weights, starts), np.add.reduceat(pooled.positives, starts)
    )


def run_means(values: Floats, weights: Floats, starts: Ints) -> Floats:
    """The weighted mean of each run of rows that begins at one of `starts`."""
    means: Floats = np.add.reduceat(values * weights, starts) / np.add.reduceat(weights, starts)
    return means


def quantile_starts(cumulative_weights: Floats, shares: Floats) -> Ints:
    """Where the cells begin if one ends as soon as each of `shares` of the weight is reached. None is empty."""
    # The tolerance keeps rounding in a running sum from moving a cut by a row.
    cuts = np.searchsorted(cumulative_weights, shares * (cumulative_weights[-1] * (1 - 1e-12))) + 1
    return np.unique(np.append(cuts[cuts < len(cumulative_weights)], 0))


def isotonic_blocks(pooled: Pooled) -> tuple[Ints, Floats]:
    """Pools adjacent violators (Ayer et al. 1955). Returns each block's first row, and its increasing rate."""
    # A block can begin only where the rate rises. Merging the other rows first leaves far fewer to go through.
    rates = pooled.positives / pooled.weights
    starts = np.flatnonzero(np.append(True, rates[1:] > rates[:-1]))
    runs = merge(pooled, starts)
    fit = scipy.optimize.isotonic_regression(runs.positives / runs.weights, weights=runs.weights)
    blocks = fit.blocks[:-1]
    return starts[blocks], fit.x[blocks]
