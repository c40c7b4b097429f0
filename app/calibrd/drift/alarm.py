"""The miscalibration alarm: strong evidence that the odds are off by more than a tolerance.

Significance alone would fire on trifles once rows are many, and an error's size alone on noise while they are few. So
the events observed are compared with the nearest count that the tolerance allows, by a binomial likelihood ratio.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import rel_entr

from calibrd.data.sample import Floats, Ints
from calibrd.metrics.cells import Cells, clipped
from calibrd.metrics.design_effect import as_sampled, design_effect, variance_terms


class Lookback(NamedTuple):
    hours: int
    threshold: float  # nats; higher for short windows, of which a month holds many
    words: str


LOOKBACKS = (
    Lookback(6, 13, "6 hours"),
    Lookback(24, 11, "day"),
    Lookback(7 * 24, 9, "7 days"),
    Lookback(30 * 24, 8, "30 days"),
    Lookback(90 * 24, 7, "90 days"),
)
RANGES = ("the probabilities", "the lowest probabilities", "the highest probabilities")
MIN_ROWS = 30  # fewer may not yet show that one class is undersampled
MIN_RARER_ROWS = 30  # with fewer expected of the rarer outcome, silence from the alarm says nothing


class Findings(NamedTuple):
    evidence: Floats  # (3, ...), in nats, for each of `RANGES`; negative where the probabilities are too high
    rarer_rows: Floats  # (...), the effective number of rows expected of the rarer outcome


def first_hour(last_hour: Ints, hours: int) -> Ints:
    """Where a lookback begins, in hours since the epoch. Long ones go back to midnight, to be read by whole days."""
    return last_hour - hours if hours <= 24 else (last_hour - hours) // 24 * 24


def examine(cells: Cells, tolerance: float, weight_ratio: Floats | None) -> Findings:
    """Looks at all cells, and at those that hold the lowest and the highest quarter of the variance.

    Parameters
    ----------
    cells : (..., m); any may be empty
    tolerance : in log-odds
    weight_ratio : (...), `class_weight_ratio` over the longest lookback, as a short one may hold one class only
    """
    cells, _ = as_sampled(cells, weight_ratio)
    chances = clipped(cells.probabilities)
    against = 1 - chances
    variances = cells.weights * chances * against
    cumulative = variances.cumsum(axis=-1)
    middles, total = cumulative - variances / 2, cumulative[..., -1:]
    ranges = np.array([np.ones_like(middles), middles < total / 4, middles > total * 3 / 4])
    effects: Floats = np.ones(ranges.shape[:-1])
    if cells.sampling is not None:
        effects = design_effect(np.vecdot(variance_terms(cells, cells.sampling)[:, None], ranges))

    def summed(values: Floats) -> Floats:
        sums: Floats = np.vecdot(values, ranges) / effects
        return sums

    # Each outcome is summed for itself, as a difference from the total would lose the rarer one.
    observed = np.array([summed(cells.positives), summed(cells.negatives)])
    evidence = np.zeros(ranges.shape[:-1])
    for direction in (1, -1):
        odds = np.exp(direction * min(tolerance, 100))
        scaled = cells.weights / (odds * chances + against)
        allowed = np.array([odds * summed(scaled * chances), summed(scaled * against)])
        is_beyond = direction * (observed[0] * allowed[1] - observed[1] * allowed[0]) > 0
        evidence += direction * np.where(is_beyond, np.maximum(rel_entr(observed, allowed).sum(axis=0), 0), 0)
    rarer = np.minimum(np.vecdot(cells.weights, chances), np.vecdot(cells.weights, against)) / effects[0]
    return Findings(evidence, rarer)
