"""What the binary fits do to their rows, and to their answers."""

import numpy as np
import scipy

from calibrd.data.sample import Floats, Sample
from calibrd.numerics.pooling import Pooled, merge, pool

LARGEST_SCORE = 1e300  # the distance between two fitted scores must not overflow


def pool_sample(sample: Sample) -> Pooled:
    pooled = pool(sample.scores, sample.labels, sample.weights)
    if max(-pooled.scores[0], pooled.scores[-1]) <= LARGEST_SCORE:
        return pooled
    return pool(sample.scores.clip(-LARGEST_SCORE, LARGEST_SCORE), sample.labels, sample.weights)


def quantile_cells(pooled: Pooled, count: int) -> Pooled:
    """Pools rows into about `count` cells, finer in both tails, each under its middle score.

    A score that many rows share gets a cell of its own, and so does each end score.
    """
    distinct = len(pooled.scores)
    if distinct <= count:
        return pooled
    cumulative = np.cumsum(pooled.weights)
    even = np.linspace(-1, 1, count)
    marks = scipy.special.ndtr(2.6 * even + 1.6 * even**5) * cumulative[-1]
    reached = np.searchsorted(cumulative, marks)
    shared = reached[pooled.weights[reached] > np.gradient(marks)]
    starts = np.unique(np.concatenate([[0, 1, distinct - 1], reached + 1, shared]).clip(max=distinct - 1))
    ends = np.append(starts[1:], distinct) - 1
    cells = merge(pooled, starts)
    middles = np.searchsorted(cumulative, cumulative[ends] - cells.weights / 2).clip(starts, ends)
    return cells._replace(scores=pooled.scores[middles])


def with_platt_targets(pooled: Pooled) -> Pooled:
    """Counts a positive as (N₊+1)/(N₊+2) of one and a negative as 1/(N₋+2), which keeps separable fits finite."""
    positives = pooled.positives.sum()
    high, low = (positives + 1) / (positives + 2), 1 / (pooled.weights.sum() - positives + 2)
    return pooled._replace(positives=(high - low) * pooled.positives + low * pooled.weights)


def rate_floor(pooled: Pooled) -> float:
    """No rate seen in n rows justifies a probability nearer to 0 or 1 than 1/(n + 2)."""
    return 1 / (float(pooled.weights.sum()) + 2)


def clip_rates(rates: Floats, floor: float) -> Floats:
    return np.minimum(np.maximum(rates, floor), 1 - floor)
