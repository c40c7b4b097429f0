"""Inductive Venn–Abers prediction (Vovk, Petej and Fedorova 2015).

`lower` and `upper` are the isotonic fit at a score, once a row with that score and the label 0 or 1 is added.
"""

import numpy as np

from calibrd.data.sample import Calibrated, Floats, Groups, Ints, Sample, ScoreType
from calibrd.methods.binary.lines import CHUNK_ROWS, step_finder, steps_params
from calibrd.methods.binary.rows import pool_sample
from calibrd.methods.method import Fitted, Map, Method, Options, Params
from calibrd.numerics.links import clip_to_open_interval
from calibrd.numerics.pooling import Pooled, distinct, isotonic_blocks, merge, run_ends


def fit_venn_abers(sample: Sample, options: Options) -> Fitted:
    """The params are steps, each with its `lower` and `upper` rate and the probability that merges them."""
    pooled = pool_sample(sample)
    starts = _starts_near_hull(pooled)
    first_scores, weights, positives = merge(pooled, starts)
    last_scores = pooled.scores[run_ends(starts, len(pooled.scores)) - 1]
    passed, upper = _rates_with_a_positive_added(weights, positives)
    upper_edges = np.nextafter(last_scores[passed], np.inf)
    # Adding a negative is the same problem in a mirror.
    passed, mirrored = _rates_with_a_positive_added(weights[::-1], (weights - positives)[::-1])
    lower_edges, lower = first_scores[::-1][passed][::-1], 1 - mirrored[::-1]

    edges = distinct(lower_edges, upper_edges)
    steps = np.concatenate(([-np.inf], edges))
    lower, upper = lower[lower_edges.searchsorted(steps, "right")], upper[upper_edges.searchsorted(steps, "right")]
    probabilities = clip_to_open_interval(upper / (1 - lower + upper))  # the merger with the least regret in log-loss
    return Fitted(steps_params(edges, probabilities, pooled.scores) | {"lower": lower, "upper": upper})


def _starts_near_hull(pooled: Pooled) -> Ints:
    """The rows before which one added row could begin an isotonic block. Those between can be pooled without loss.

    There the running sum of positives must lie within 1 of its lower convex hull. It is enough to know that of each
    chunk's own hull, which lies no lower.
    """
    starts = []
    for first in range(0, len(pooled.scores), CHUNK_ROWS):
        chunk = Pooled(*(column[first : first + CHUNK_ROWS] for column in pooled))
        blocks, rates = isotonic_blocks(chunk)
        excess = chunk.positives - chunk.weights * rates.repeat(run_ends(blocks, len(chunk.scores)) - blocks)
        starts.append(first + (excess.cumsum() - excess < 1 + 1e-9 * chunk.weights.sum()).nonzero()[0])
    return np.concatenate(starts)


def _rates_with_a_positive_added(weights: Floats, positives: Floats) -> tuple[Ints, Floats]:
    """The isotonic fit at an added positive, as it moves up through the pooled rows.

    Returns the k rows past which the fit changes, and its k + 1 values. Each is a slope of the lower convex hull of
    the running sums (weight, positives). Passing a row moves its point by (−1, −1), which matters only if that takes
    it under the first hull; so few points are left for the loop.
    """
    weights, positives = np.concatenate(((0.0, 1.0), weights)), np.concatenate(((0.0, 1.0), positives))
    xs, ys = weights.cumsum(), positives.cumsum()
    corners = np.concatenate((isotonic_blocks(Pooled(xs[1:], weights[1:], positives[1:]))[0], [len(xs) - 1]))
    moved_xs, moved_ys = xs[2:] - 1, ys[2:] - 1
    candidates = (moved_ys < np.interp(moved_xs, xs[corners], ys[corners])).nonzero()[0]

    hull = list(zip(xs[corners].tolist(), ys[corners].tolist(), strict=True))[::-1]  # the leftmost is on top
    left_x, left_y = hull.pop()
    rows, rates = [], [(hull[-1][1] - left_y) / (hull[-1][0] - left_x)]
    for row, x, y in zip(
        candidates.tolist(), moved_xs[candidates].tolist(), moved_ys[candidates].tolist(), strict=True
    ):
        if y >= left_y + rates[-1] * (x - left_x):
            continue
        left_x, left_y = x, y
        while len(hull) > 1 and (hull[-1][0] - x) * (hull[-2][1] - y) <= (hull[-1][1] - y) * (hull[-2][0] - x):
            hull.pop()
        rows.append(row)
        rates.append((hull[-1][1] - y) / max(hull[-1][0] - x, 1.0))
    return np.array(rows, dtype=np.intp), np.array(rates).clip(0, 1)


def load_venn_abers(params: Params, score_type: ScoreType) -> Map:
    find, values, lower, upper = step_finder(params, score_type), params["values"], params["lower"], params["upper"]

    def apply(scores: Floats, groups: Groups) -> Calibrated:
        steps = find(scores)
        return Calibrated(values.take(steps), lower=lower.take(steps), upper=upper.take(steps))

    return apply


VENN_ABERS = Method(
    "venn_abers",
    "binary",
    "Venn-Abers: isotonic regression that holds back where rows are few, with a lower and an upper probability.",
    fit_venn_abers,
    load_venn_abers,
    guarantees=("non-decreasing",),
)
