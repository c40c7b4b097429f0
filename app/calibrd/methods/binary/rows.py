"""What the binary fits do to their rows, and to their answers."""

from functools import cache
from typing import NamedTuple, Self

import numpy as np
import scipy

from calibrd.data.sample import Floats, Ints, Sample, ScoreType
from calibrd.methods.method import Notice, Params
from calibrd.numerics.links import ABOVE_ZERO, BELOW_ONE, logit, logit_in_place, sigmoid
from calibrd.numerics.pooling import Pooled, merge, pool, run_starts

LARGEST_SCORE = 1e300  # the distance between two fitted scores must not overflow

# Cells are evenly spaced in u from −1 to 1, at the normal quantile a·u + b·u⁵. Tuned with `auto`.
_CELL_SPACING, _TAIL_SPACING = 2.6, 1.6
# Parts of this size are sorted within the processor's cache. The cells move a fit by about 1% of its standard error.
_PART_ROWS, _PART_CELLS = 2**17, 2_000

# Up to so many scores at either end are outliers if they lie beyond a gap of so many times the range of the others,
# which must be this many and keep this much of each label, or half of it. All are set by judgement.
_MOST_OUTLIERS, _OUTLYING_GAP = 5, 3
_FEWEST_INLIERS = 10


def pool_sample(sample: Sample) -> Pooled:
    """The sample's distinct scores in order, none beyond `LARGEST_SCORE`."""
    pooled = pool(sample.scores, sample.labels, sample.weights)
    if max(-pooled.scores[0], pooled.scores[-1]) <= LARGEST_SCORE:
        return pooled
    return pool(sample.scores.clip(-LARGEST_SCORE, LARGEST_SCORE), sample.labels, sample.weights)


def pool_for_curve(sample: Sample) -> Pooled:
    """`pool_sample`, or for a large sample fine cells that serve a smooth curve as well, in linear time."""
    if len(sample) <= _PART_ROWS:
        return pool_sample(sample)
    parts = [
        quantile_cells(pool_sample(sample.take(slice(first, first + _PART_ROWS))), _PART_CELLS, _MOST_OUTLIERS + 1)
        for first in range(0, len(sample), _PART_ROWS)
    ]
    cells = np.concatenate(parts, axis=1)
    ordered = Pooled(*cells.take(np.argsort(cells[0], kind="stable"), axis=1))
    return merge(ordered, run_starts(ordered.scores))


def quantile_cells(pooled: Pooled, count: int, end_scores: int = 1) -> Pooled:
    """Pools rows into about `count` cells, finer in both tails, each under its middle score.

    A score that many rows share gets a cell of its own, and so do the last `end_scores` at either end.
    """
    return cut_cells(pooled, count, end_scores)[0]


def cut_cells(pooled: Pooled, count: int, end_scores: int = 1) -> tuple[Pooled, Ints]:
    """`quantile_cells`, and the row at which each starts."""
    rows = len(pooled.scores)
    if rows <= count:
        return pooled, np.arange(rows)
    cumulative = pooled.weights.cumsum()
    marks, widths = _cell_shares(count) * cumulative[-1]
    reached = cumulative.searchsorted(marks)
    is_start = np.zeros(rows + 1, np.bool_)
    is_start[reached + 1] = is_start[reached[pooled.weights[reached] > widths]] = True
    is_start[: end_scores + 1] = is_start[rows - end_scores :] = True
    bounds = is_start.nonzero()[0]
    starts, lasts = bounds[:-1], bounds[1:] - 1
    _, weights, positives = merge(pooled, starts)
    middles = cumulative.searchsorted(cumulative[lasts] - weights / 2)
    return Pooled(pooled.scores[middles.clip(starts, lasts)], weights, positives), starts


@cache
def _cell_shares(count: int) -> Floats:
    """(2, count): the share of the weight below each cell's end, and that within the cell."""
    even = np.linspace(-1, 1, count)
    marks = scipy.special.ndtr(_CELL_SPACING * even + _TAIL_SPACING * even**5)
    return np.array([marks, np.gradient(marks)])


def with_platt_targets(pooled: Pooled) -> Pooled:
    """Counts a positive as (N₊+1)/(N₊+2) of one and a negative as 1/(N₋+2), which keeps separable fits finite."""
    positives = float(pooled.positives.sum())
    high, low = (positives + 1) / (positives + 2), 1 / (float(pooled.weights.sum()) - positives + 2)
    return pooled._replace(positives=(high - low) * pooled.positives + low * pooled.weights)


def rate_floor(pooled: Pooled) -> float:
    """No rate seen in n rows justifies a probability nearer to 0 or 1 than 1/(n + 2)."""
    return 1 / (float(pooled.weights.sum()) + 2)


def clip_rates(rates: Floats, floor: float) -> Floats:
    """Keeps probabilities at least `floor` away from 0 and 1."""
    return rates.clip(floor, 1 - floor)


def score_bounds(scores: Floats, score_type: ScoreType) -> Floats:
    """What to clip to before taking log-odds, given the distinct, increasing scores of a fit.

    An exact 0 or 1 goes half as far from the edge as the nearest other score. At the nearest float instead, with
    log-odds of −744, a forest's zeros would decide the whole curve.
    """
    if score_type != "probability":
        return np.array([-LARGEST_SCORE, LARGEST_SCORE])
    inner = scores[int(scores[0] == 0) : len(scores) - int(scores[-1] == 1)]
    lowest, highest = (min(inner[0], 0.5), max(inner[-1], 0.5)) if len(inner) else (0.5, 0.5)
    low, high = lowest / 2 if scores[0] == 0 else 0, (1 + highest) / 2 if scores[-1] == 1 else 1
    return np.array([max(low, ABOVE_ZERO), min(high, BELOW_ONE)])


def bounded_log_odds(scores: Floats, bounds: Floats, score_type: ScoreType) -> Floats:
    """Scores (n,) clipped to `bounds` (2,). Probabilities, whose bounds lie inside (0, 1), then become log-odds."""
    bounded = scores.clip(bounds[0], bounds[1])
    return logit_in_place(bounded) if score_type == "probability" else bounded


class Inliers(NamedTuple):
    rows: Pooled
    limits: Floats  # (2,): what a map should clip scores to; infinite at an end without outliers
    warnings: tuple[Notice, ...]


def drop_outliers(pooled: Pooled, score_type: ScoreType) -> Inliers:
    """Leaves out a few scores that lie very far from all the others, such as a −9999 that stands for "missing".

    They would decide the whole of any map that depends on the distances between scores, not only on their order.
    """
    count, limits = len(pooled.scores), np.array([-np.inf, np.inf])
    most = min(_MOST_OUTLIERS, (count - _FEWEST_INLIERS) // 2)
    if most < 1:
        return Inliers(pooled, limits, ())
    ends = np.concatenate([pooled.scores[: most + 1], pooled.scores[-most - 1 :]])
    positions = bounded_log_odds(ends, score_bounds(pooled.scores, score_type), score_type).tolist()
    low, high = positions[: most + 1], positions[:most:-1]  # each from the outside in
    below, above = _outliers(low, high[-1]), _outliers(high, low[-1])
    if not below and not above:
        return Inliers(pooled, limits, ())
    rows = Pooled(*(column[below : count - above] for column in pooled))
    kept, whole = (np.array([each.positives.sum(), (each.weights - each.positives).sum()]) for each in (rows, pooled))
    if (kept < np.minimum(whole / 2, _FEWEST_INLIERS)).any():
        return Inliers(pooled, limits, ())
    listed = ", ".join(f"{score:.6g}" for score in np.delete(pooled.scores, np.s_[below : count - above]))
    detail = (
        f"Scores that lie far from all the others ({listed}) were left out, and get the probability of the nearest "
        "other score. If they stand for a missing score, do not send those rows."
    )
    limits = np.where([below, above], rows.scores[[0, -1]], limits)
    return Inliers(rows, limits, (Notice("outliers_left_out", detail),))


def _outliers(inwards: list[float], other_end: float) -> int:
    """How many of one end's log-odds, listed from the outside in, lie beyond the innermost wide gap."""
    for count in range(len(inwards) - 1, 0, -1):
        if abs(inwards[count - 1] - inwards[count]) > _OUTLYING_GAP * abs(inwards[count] - other_end) > 0:
            return count
    return 0


class UnitScale(NamedTuple):
    """Probabilities stay as they are, logits become probabilities, and margins are scaled by their fitted range."""

    score_type: ScoreType
    lowest: float
    highest: float

    @classmethod
    def of(cls, increasing_scores: Floats, score_type: ScoreType) -> Self:
        return cls(score_type, float(increasing_scores[0]), float(increasing_scores[-1]))

    @classmethod
    def load(cls, params: Params, score_type: ScoreType) -> Self:
        return cls(score_type, params["lowest"], params["highest"])

    def params(self) -> Params:
        return {"lowest": self.lowest, "highest": self.highest}

    def clamp(self, scores: Floats) -> Floats:
        """Scores within the fitted range."""
        return scores.clip(self.lowest, self.highest)

    def to_unit(self, scores: Floats) -> Floats:
        """Scores (n,) on [0, 1]."""
        if self.score_type == "margin":
            return (self.clamp(scores) - self.lowest) / (self.highest - self.lowest or 1)
        return sigmoid(scores) if self.score_type == "logit" else scores

    def from_unit(self, unit: Floats) -> Floats:
        """The inverse of `to_unit`."""
        if self.score_type == "margin":
            return self.lowest + unit * (self.highest - self.lowest)
        return logit(unit) if self.score_type == "logit" else unit
