"""Binary rows in score order with ties pooled: the form in which row order and repeated scores cannot matter."""

from typing import Any, NamedTuple

import numpy as np
import scipy
from numpy.typing import ArrayLike, NDArray

from calibrd.data.sample import Bools, Floats, Ints


class Pooled(NamedTuple):
    """Distinct increasing scores, each with its rows' total weight and the part of that weight labelled 1."""

    scores: Floats
    weights: Floats
    positives: Floats


def pool(scores: Floats, labels: Ints | Bools, weights: Floats | None = None) -> Pooled:
    """Sorts float64 scores (n,) with 0/1 labels, and pools ties. The weights may be read-only."""
    if weights is None:
        scores, positives = _sort_with_labels(scores, labels)
        weights = np.broadcast_to(1.0, len(scores))  # takes no memory
    else:
        order = np.argsort(scores)
        scores, weights = scores[order], weights[order]
        positives = weights * labels[order]
    is_first = np.ones(len(scores), dtype=np.bool_)
    np.not_equal(scores[1:], scores[:-1], out=is_first[1:])
    rows = Pooled(scores, weights, positives)
    return rows if np.count_nonzero(is_first) == len(scores) else merge(rows, is_first.nonzero()[0])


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


def run_ends(starts: Ints, rows: int) -> Ints:
    """Where each run of rows that begins at one of `starts` gives way to the next."""
    return np.concatenate((starts[1:], (rows,)))


def run_starts(keys: NDArray[Any]) -> Ints:
    """Where each run of equal `keys` (n,) begins."""
    is_first = np.empty(len(keys), np.bool_)
    is_first[:1] = True
    np.not_equal(keys[1:], keys[:-1], out=is_first[1:])
    return is_first.nonzero()[0]


def distinct(*parts: ArrayLike) -> NDArray[Any]:
    """The values of all the parts (n,), in order and once each. `numpy.unique` takes several times as long."""
    values: NDArray[Any] = np.concatenate(parts)
    values.sort()
    return values[run_starts(values)]


def run_means(values: Floats, weights: Floats, starts: Ints) -> Floats:
    """The weighted mean of each run of rows that begins at one of `starts`."""
    means: Floats = np.add.reduceat(values * weights, starts) / np.add.reduceat(weights, starts)
    return means


def quantile_starts(cumulative_weights: Floats, shares: Floats) -> Ints:
    """Where the cells begin if one ends as soon as each of `shares` of the weight is reached. None is empty."""
    # The tolerance keeps rounding in a running sum from moving a cut by a row.
    cuts = cumulative_weights.searchsorted(shares * (cumulative_weights[-1] * (1 - 1e-12))) + 1
    return distinct([0], cuts[cuts < len(cumulative_weights)])


def isotonic_blocks(pooled: Pooled) -> tuple[Ints, Floats]:
    """Pools adjacent violators (Ayer et al. 1955). Returns each block's first row, and its increasing rate."""
    # A block can begin only where the rate rises. Merging the other rows first leaves far fewer to go through.
    rates = pooled.positives / pooled.weights
    starts = np.concatenate(((True,), rates[1:] > rates[:-1])).nonzero()[0]
    runs = merge(pooled, starts)
    fit = scipy.optimize.isotonic_regression(runs.positives / runs.weights, weights=runs.weights)
    blocks = fit.blocks[:-1]
    return starts[blocks], fit.x[blocks]
