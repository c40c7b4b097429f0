"""Maps stored as a table: straight lines between knots, or steps between edges."""

from collections.abc import Callable
from functools import cache

import numpy as np

from calibrd.data.sample import Calibrated, Floats, Groups, Ints, ScoreType
from calibrd.methods.binary.locator import Locator
from calibrd.methods.method import Map, Params

FEW_ROWS = 160  # measured: below this, one call of numpy's own search beats the several that a `Locator` makes
CHUNK_ROWS = 16_384  # keeps the temporaries in the processor's cache
STEEPEST = 1e308


def busy_range(scores: Floats) -> Floats:
    """Where nearly all of the distinct, increasing `scores` lie. An end score is often an outlier, or an exact 0."""
    skipped = min(len(scores) // 1000 + 1, (len(scores) - 1) // 2)
    return scores[[skipped, -1 if scores[-1] == 1 else -1 - skipped]]  # many rows may share a probability of 1


def lines_params(knots: Floats, values: Floats, fitted_scores: Floats) -> Params:
    """The map through (knots, values), level beyond its ends. `knots` and `fitted_scores` strictly increase."""
    return {"knots": knots, "values": limit_slopes(knots, values), "busy": busy_range(fitted_scores)}


def limit_slopes(knots: Floats, values: Floats) -> Floats:
    """Eases any line so steep that its slope is infinite, which can happen only among subnormal scores."""
    values, gaps = values.copy(), knots[1:] - knots[:-1]
    for left in (gaps < 1 / STEEPEST).nonzero()[0].tolist():
        reach, height = gaps.item(left) * STEEPEST / 2, values.item(left)
        values[left + 1] = min(max(values.item(left + 1), height - reach), height + reach)
    return values


@cache
def _interp_is_unfused() -> bool:
    """Where numpy was built to fuse multiply and add, `interp` rounds otherwise than two separate operations do."""
    points, height, rise = np.linspace(0.01, 0.99, 200), 0.1, 0.7 - 0.1
    return np.array_equal(np.interp(points, [0, 1], [0.1, 0.7]), points * rise + height)


def _locator(knots: Floats, params: Params, score_type: ScoreType) -> Callable[[], Locator]:
    """Builds it when a large batch first needs it, since that takes as long as a search for a thousand scores."""
    return cache(lambda: Locator(knots, params["busy"], score_type == "probability"))


def load_lines(params: Params, score_type: ScoreType) -> Map:
    """Linear interpolation between `knots` (m,) and `values` (m,), to the same bits in a batch of any size."""
    knots, values = np.array(params["knots"]), np.array(params["values"])  # `interp` copies read-only arrays each call
    locator, few_rows = _locator(knots, params, score_type), FEW_ROWS if _interp_is_unfused() else 0
    # Line i serves scores with i knots at or below them. The level lines start at 0, so that no difference overflows.
    starts = np.concatenate([[0.0], knots[:-1], [0.0]])
    slopes = np.concatenate([[0.0], (values[1:] - values[:-1]) / (knots[1:] - knots[:-1]), [0.0]])
    heights = np.concatenate([values[:1], values])

    def on_lines(scores: Floats) -> Floats:
        lines = locator()(scores)
        result: Floats = starts.take(lines)
        np.subtract(scores, result, out=result)
        result *= slopes.take(lines)
        result += heights.take(lines)
        return result

    def apply(scores: Floats, groups: Groups) -> Calibrated:
        if len(scores) < few_rows:
            return Calibrated(np.interp(scores, knots, values))
        return Calibrated(in_chunks(on_lines, scores))

    return apply


def step_finder(params: Params, score_type: ScoreType) -> Callable[[Floats], Ints]:
    """Gives each score's step. Steps are closed on the left, and the outer two have no end."""
    edges = params["edges"]
    locator = _locator(edges, params, score_type)
    return lambda scores: edges.searchsorted(scores, side="right") if len(scores) < FEW_ROWS else locator()(scores)


def steps_params(edges: Floats, values: Floats, fitted_scores: Floats) -> Params:
    """`values` has one entry more than the inner `edges`."""
    return {"edges": edges, "values": values, "busy": busy_range(fitted_scores)}


def load_steps(params: Params, score_type: ScoreType) -> Map:
    """Gives each score its step's entry of `values`."""
    find, values = step_finder(params, score_type), params["values"]
    return lambda scores, groups: Calibrated(in_chunks(lambda chunk: values.take(find(chunk)), scores))


def in_chunks(function: Callable[[Floats], Floats], scores: Floats) -> Floats:
    """An elementwise `function` of scores (n,), a cache-sized part at a time."""
    if len(scores) <= CHUNK_ROWS:
        return function(scores)
    result = np.empty(len(scores))
    for first in range(0, len(scores), CHUNK_ROWS):
        result[first : first + CHUNK_ROWS] = function(scores[first : first + CHUNK_ROWS])
    return result
