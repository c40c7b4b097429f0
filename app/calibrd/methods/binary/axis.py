"""The scales on which `auto` looks at scores, and the knots at which it stores its curve."""

from typing import NamedTuple

import numpy as np
import scipy

from calibrd.data.sample import Floats, ScoreType
from calibrd.methods.binary.lines import limit_slopes
from calibrd.methods.binary.logistic import bounded_log_odds, score_bounds
from calibrd.numerics.links import sigmoid
from calibrd.numerics.pooling import Pooled

LARGEST_LOG_ODDS = 750.0
LOG_ODDS_GRID = np.concatenate(
    [np.arange(-744, -36, 4), np.arange(-36, -10, 1), np.arange(-10, 10, 0.5), np.arange(10, 37, 1)], dtype=np.float64
)


class Scales(NamedTuple):
    """Each has an entry per knot."""

    log_odds: Floats  # as the scores claim them
    ranks: Floats  # the normal quantile of the share of rows below
    distances: Floats  # from the median, in robust standard deviations
    at_edges: Floats  # (2, knots): is the score a probability of exactly 0, or of exactly 1?


class Axis:
    def __init__(self, cells: Pooled, score_type: ScoreType) -> None:
        self._score_type = score_type
        self._bounds = score_bounds(cells.scores, score_type)
        self._places = bounded_log_odds(cells.scores, self._bounds, score_type)
        total = cells.weights.sum()
        self._ranks = _normal_quantile((np.cumsum(cells.weights) - cells.weights / 2) / total)
        # A margin's zero and unit are arbitrary. Even odds are put where as many rows lie above as are positive.
        even = _normal_quantile(1 - cells.positives.sum() / total)
        low, self._median, high, self._even = np.interp([-1, 0, 1, even], self._ranks, self._places).tolist()
        self._spread = (high - low) / 2 or float(np.ptp(self._places)) or 1.0

    def grid(self) -> Floats:
        """Knots that cover every possible score, near enough to each other that float64 sees the lines between rise."""
        if self._score_type == "probability":
            return np.append(sigmoid(LOG_ODDS_GRID), [0, 1])
        near = self._spread * np.sinh(np.arange(0.25, 3, 0.25))
        distances = np.append(near, np.ldexp(1.0, np.arange(np.frexp(near[-1])[1], 1024, 4)))
        largest = np.finfo(np.float64).max
        knots = np.concatenate([self._median - distances, self._median + distances, [-largest, largest]])
        return knots if self._score_type == "margin" else np.append(knots, LOG_ODDS_GRID[LOG_ODDS_GRID > -37])

    def scales(self, knots: Floats) -> Scales:
        places = bounded_log_odds(knots, self._bounds, self._score_type)
        ranks = np.interp(places, self._places, limit_slopes(self._places, self._ranks))
        reach = 1e6 * self._spread
        distances = (places - self._median).clip(-reach, reach) / self._spread
        if self._score_type == "margin":
            places = 1.5 * (distances - np.clip(self._even - self._median, -reach, reach) / self._spread)
        at_edges = (knots == np.array([[0], [1]])) * float(self._score_type == "probability")
        return Scales(places.clip(-LARGEST_LOG_ODDS, LARGEST_LOG_ODDS), ranks, distances, at_edges)


def _normal_quantile(shares: Floats) -> Floats:
    quantiles: Floats = scipy.special.ndtri(np.clip(shares, 1e-12, 1 - 1e-12))
    return quantiles
