"""Bin edges by each strategy. Bins are closed on the left, and the last on both sides."""

import math

import numpy as np

from calibrd.data.sample import Floats, Ints, Strategy
from calibrd.numerics.pooling import quantile_starts, run_ends

MAX_RULE_BINS = 1000  # scores piled at one end make Freedman–Diaconis ask for millions

_SCOTT = 3.5  # standard deviations, over the cube root of the rows (Scott 1979)


def bin_edges(scores: Floats, weights: Floats, strategy: Strategy, bins: int = 10) -> Floats:
    """All edges, the outer two included.

    Parameters
    ----------
    scores : (m,) distinct and increasing, within [0, 1]
    weights : (m,) counts
    strategy : `quantile` and `uniform` cover [0, 1] with up to `bins` bins. The four rules choose their own number of
        equal bins, between the lowest and the highest score.
    """
    if strategy == "uniform":
        return np.arange(bins + 1) / bins
    if strategy == "quantile":
        return np.concatenate([[0.0], quantile_cuts(scores, weights.cumsum(), bins), [1.0]])
    return np.linspace(scores[0], scores[-1], _bins_by_rule(scores, weights, strategy) + 1)


def quantile_cuts(scores: Floats, cumulative_weights: Floats, bins: int) -> Floats:
    """The inner edges of up to `bins` bins of equal weight, each midway between two distinct scores."""
    return cuts_before(scores, quantile_starts(cumulative_weights, np.arange(1, bins) / bins)[1:])


def cuts_before(scores: Floats, rows: Ints) -> Floats:
    """Edges that part each of `rows` from the row before, even where the two are neighbouring floats."""
    below, above = scores[rows - 1], scores[rows]
    return (below / 2 + above / 2).clip(np.nextafter(below, np.inf), above)


def filled_bins(scores: Floats, edges: Floats) -> tuple[Ints, Ints]:
    """The number of each bin that holds any of the increasing `scores`, and the row at which it starts."""
    starts = np.concatenate(([0], scores.searchsorted(edges[1:-1])))
    filled = (run_ends(starts, len(scores)) - starts).nonzero()[0]
    return filled, starts[filled]


def _bins_by_rule(scores: Floats, weights: Floats, rule: Strategy) -> int:
    if len(scores) == 1:
        return 1
    rows = max(float(weights.sum()), 1.0)
    if rule == "sturges":
        wanted = 1 + math.log2(rows)
    elif rule == "sqrt":
        wanted = math.sqrt(rows)
    else:
        unit = (scores - scores[0]) / (scores[-1] - scores[0])
        spread = 2 * _interquartile_range(unit, weights) if rule == "freedman_diaconis" else 0.0
        variance = np.average((unit - np.average(unit, weights=weights)) ** 2, weights=weights)
        spread = spread or _SCOTT * math.sqrt(variance)
        wanted = math.cbrt(rows) / max(spread, 1e-300)
    return math.ceil(min(wanted, rows, MAX_RULE_BINS) - 1e-9)


def _interquartile_range(scores: Floats, counts: Floats) -> float:
    """As `numpy.percentile` would give it if each score were repeated by its count."""
    cumulative = np.cumsum(counts)
    places = np.array([0.25, 0.75]) * max(cumulative[-1] - 1, 0)
    below, above = (
        scores.take(np.searchsorted(cumulative, np.floor(places) + step, side="right"), mode="clip") for step in (0, 1)
    )
    lower, upper = below + places % 1 * (above - below)
    return float(upper - lower)
