"""Thresholds that meet a target on new rows. A row is selected if its value is at least the threshold.

Each function takes n values (probabilities or confidences) with their `Weights`, and gives None if the rows cannot
support the target.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from calibrd.data.sample import Bools, Floats, Ints
from calibrd.decisions.rates import Rate, Weights, leading_rates, ranked, running, trailing_rates

STEP = 1.002  # each selection that is tested is this much larger than the last, or one row larger
# Where a walk may start. These three affect only how much is selected, not the guarantee, and were chosen on real
# scores: starts are this far apart, have this many rows, and would pass at this share of the error level if pure.
START_STEP = 1.25
FEWEST_START_ROWS = 10
FIRST_START_LEVEL = 0.3
# A threshold keeps this share of the gap to the next value, so that rounding cannot carry tied rows across it.
CLEARANCE = 0.01
WALK_BLOCK = 128  # selections that are tested at a time. A walk seldom goes further than the next start


class ScoreOrder(NamedTuple):
    """The rows from the highest score to the lowest, and their scores."""

    order: Ints
    scores: Floats

    @classmethod
    def of(cls, scores: Floats) -> Self:
        order = (-scores).argsort()
        return cls(order, scores[order])


def precision_threshold(
    values: Floats, is_hit: Bools, weights: Weights, target: float, confidence: float, ranking: ScoreOrder | None = None
) -> float | None:
    """The lowest threshold above which the rate of hits is shown to be at least `target`.

    This is Learn then Test (Angelopoulos et al. 2021) with exact binomial tests, walked down the ranks until one
    fails. Short selections have too few rows to pass, so the walk starts from the last of a grid of starts that
    passes at a stricter level, which allows for all of them together. It assumes that a row's chance of a hit does
    not rise as its value falls. Where that chance is level, the starts bound the error; where it falls steeply, the
    walk does. Simulations find the error smaller in between.

    `ranking` is by scores of which the values are a non-decreasing function. It breaks their ties, which a map such
    as isotonic regression has placed by looking at these very labels.
    """
    order, ordered = ranking or ScoreOrder.of(values)
    weights, level = weights.take(order), 1 - confidence
    rows = running(weights.counts)
    ends = _selections(ordered, rows)[1:]
    rate = leading_rates(is_hit[order], weights, ends)

    first = max(FEWEST_START_ROWS, math.ceil(math.log(FIRST_START_LEVEL * level) / math.log(target)))
    starts = _geometric(rows[ends], first, START_STEP)
    could_pass = (rate.hits.total + rate.misses.total)[starts] * target <= rate.hits.total[-1]
    starts = starts[: max(np.count_nonzero(could_pass), 1)]
    start_level = _level_for_each(rows[ends[starts]], level)
    # The starts' level comes from a normal approximation, which mid p-values follow and exact ones fall short of. An
    # exact test must pass as well, at the level that the later starts leave.
    at_starts, levels_left = rate.take(starts), np.linspace(level, start_level, len(starts))[::-1]
    starts = starts[(at_starts.p_values(target, mid=True) <= start_level) & (at_starts.p_values(target) <= levels_left)]
    if not len(starts):
        return None
    end = ends[_first_failure(rate, starts[-1], target, level) - 1]
    return 0.0 if end == len(values) else just_above(values[order[end]], values)


def recall_threshold(values: Floats, is_hit: Bools, weights: Weights, target: float, confidence: float) -> float | None:
    """The highest threshold that is shown to keep `target` of the hits: a tolerance limit (Wilks 1941)."""
    first_kept = _after_tail(values[is_hit], weights.take(is_hit), target, confidence)
    return None if first_kept is None else just_below(first_kept, values)


def false_positive_threshold(
    values: Floats, is_hit: Bools, weights: Weights, target: float, confidence: float
) -> float | None:
    """The lowest threshold that is shown to pass at most `target` of the misses (Tong, Feng and Li 2018)."""
    first_kept = _after_tail(-values[~is_hit], weights.take(~is_hit), 1 - target, confidence)
    return None if first_kept is None else just_above(-first_kept, values)


def budget_threshold(values: Floats, weights: Weights, share: float) -> float | None:
    """The lowest threshold that selects no more than `share` of the weight. Ties are never split."""
    negated, weights = ranked(-values, weights)
    spent = weights.sizes.cumsum()
    first_left = -negated[min(np.searchsorted(spent, share * spent[-1] * (1 + 1e-12), "right"), len(spent) - 1)]
    selected = values[values > first_left]
    return just_below(selected.min(), values) if len(selected) else None


def coverage_threshold(values: Floats, weights: Weights, coverage: float) -> float | None:
    """The conformal quantile of the probabilities given to the true classes (Sadinle, Lei and Wasserman 2019).

    A class that no set can hold has a negative value. The new row weighs as a typical one (Tibshirani et al. 2019).
    """
    if not len(values):
        return None
    (values, weights), unseen = ranked(values, weights), weights.typical()
    missed = running(weights.sizes)[:-1] + unseen
    allowed = np.searchsorted(missed, (1 - coverage) * (weights.sizes.sum() + unseen) * (1 + 1e-12), "right")
    if allowed == 0 or values[allowed - 1] < 0:
        return None
    return just_below(values[allowed - 1], values)


def just_above(value: float, values: Floats) -> float:
    """A threshold that leaves out `value`, and none of the higher `values`."""
    higher = np.where(values > value, values, 1.0).min(initial=1.0)
    return float(max(value + CLEARANCE * (higher - value), np.nextafter(value, np.inf)))


def just_below(value: float, values: Floats) -> float:
    """A threshold that takes in `value`, and none of the lower `values`."""
    return float(value - CLEARANCE * (value - (values * (values < value)).max(initial=0.0)))


def _first_failure(rate: Rate, start: int, target: float, level: float) -> int:
    """The first selection from `start` on whose test fails, or else their number."""
    count = len(rate.hits.total)
    for first in range(start, count, WALK_BLOCK):
        passes = rate.take(slice(first, first + WALK_BLOCK)).p_values(target) <= level
        if not passes.all():
            return first + int(passes.argmin())
    return count


def _after_tail(values: Floats, weights: Weights, kept: float, confidence: float) -> float | None:
    """The highest of the values that is shown to have the share `kept` of new rows at or above it."""
    if not len(values):
        return None
    values, weights = ranked(values, weights)
    ends = _selections(values, running(weights.counts))[:-1]
    passed = ends[trailing_rates(weights, ends).p_values(kept) <= 1 - confidence]
    return float(values[passed[-1]]) if len(passed) else None


def _selections(ordered: Floats, rows: Floats) -> Ints:
    """The lengths of the selections to test, from none to all, which split no tie. `rows` is the running count."""
    ends: Ints = np.concatenate([[True], ordered[1:] != ordered[:-1], [True]]).nonzero()[0]
    return ends.take(np.append(0, 1 + _geometric(rows[ends[1:]], max(rows[ends[1]], 1e-9), STEP)))


def _geometric(sizes: Floats, first: float, step: float) -> Ints:
    """Where the increasing `sizes` first reach each term of a geometric series, and their last place."""
    terms = math.ceil(math.log(max(sizes[-1] / first, 1)) / math.log(step)) + 1
    places: Ints = np.minimum(sizes.searchsorted(first * step ** np.arange(terms) * (1 - 1e-12)), len(sizes) - 1)
    return places.compress(np.concatenate([[True], places[1:] != places[:-1]]))


def _level_for_each(sizes: Floats, level: float) -> float:
    """The level at which to test nested samples of these sizes, so that any passes by chance at most at `level`.

    Hunter's (1976) bound: the first test passes, or one passes after its neighbour failed. Their statistics have
    correlation √(smaller / larger).
    """
    from scipy.special import ndtr, ndtri, owens_t  # slow to import

    correlations = np.sqrt(sizes[:-1] / sizes[1:])
    quantiles = np.linspace(3, 0, 40) - ndtri(level)
    crossings = 2 * owens_t(quantiles[:, None], np.sqrt((1 - correlations) / (1 + correlations))).sum(axis=1)
    return float(ndtr(-np.interp(np.log(level), np.log(ndtr(-quantiles) + crossings), quantiles)))
