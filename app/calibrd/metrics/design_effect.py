"""Turning sampling weights into counts, to which unweighted statistics apply.

Neither usual variance of Σw(y−p) is enough. Σw²p(1−p) ignores that weights may depend on the label, so it has no
power once negatives are undersampled. Σw²(y−p)² collapses when, by chance, no heavy row of the rarer class turns up.
So the classes' ratio of weights is first moved from the weights into the odds (`as_sampled`), which only rescales each
residual. What still varies among the weights is then allowed for by a design effect (Kish 1965).
"""

from dataclasses import replace

import numpy as np

from calibrd.data.sample import Floats, Ints
from calibrd.metrics.cells import Cells
from calibrd.metrics.forecasts import clip_probabilities
from calibrd.numerics.division import quotient

_MAX_LOG_RATIO = 25  # keeps the ratio's square, times the squared weights, within float64
_SHRINKING_ERRORS = 2  # standard errors


def class_weight_ratio(strata: Cells, fallback: Floats | None = None) -> Floats | None:
    """How much more a row with the event weighs than one without, at the same probability: (k,), or None for counts.

    `strata` must be wide enough for some to hold both classes. In a subset where none does, the answer is `fallback`,
    the ratio in a larger sample that it is part of. Failing that, all its rows are compared, and one class gives 1.
    """
    if strata.sampling is None:
        return None
    sums = np.concatenate([[strata.negatives, strata.positives], strata.sampling])
    within, pairs = _log_ratio(sums, strata.firsts)
    otherwise = _log_ratio(strata.total(sums), np.arange(len(pairs)))[0] if fallback is None else np.log(fallback)
    ratio: Floats = np.exp(np.clip(np.where(pairs > 0, within, otherwise), -_MAX_LOG_RATIO, _MAX_LOG_RATIO))
    return ratio


def as_sampled(cells: Cells, ratio: Floats | None) -> tuple[Cells, Floats | float]:
    """The cells as if both classes had been sampled alike, and the factors (m,) that turn their residuals back."""
    if ratio is None:
        return cells, 1.0
    ratio = cells.each(ratio)
    chances = clip_probabilities(cells.probabilities)
    factors = chances + ratio * (1 - chances)
    sampling = cells.sampling_or_counts().copy()
    sampling[3] /= ratio**2
    positives = cells.positives / ratio
    weights = cells.negatives + positives
    sampled = replace(cells, probabilities=chances / factors, weights=weights, positives=positives, sampling=sampling)
    return sampled, factors


def variance_terms(cells: Cells) -> Floats:
    """Four terms per cell, (4, m), to be summed over any set of cells and passed to `design_effect`.

    They are Σw²p(1−p), Σw·p(1−p), Σw²(y−p)² and Σw·(y−p)².
    """
    chance = clip_probabilities(cells.probabilities)
    against = 1 - chance
    negative_squares, positive_squares = cells.sampling_or_counts()[2:]
    return np.stack(
        [
            chance * against * (negative_squares + positive_squares),
            chance * against * cells.weights,
            chance**2 * negative_squares + against**2 * positive_squares,
            chance**2 * cells.negatives + against**2 * cells.positives,
        ]
    )


def design_effect(terms: Floats) -> Floats:
    """How much weight is worth one row: the larger of the two variances, each over its value for counts.

    Takes summed `variance_terms`, (4, ...). It is 1 for an empty set.
    """
    effect: Floats = np.maximum(quotient(terms[0], terms[1]), quotient(terms[2], terms[3]))
    return np.where(effect > 0, effect, 1.0)


def _log_ratio(sums: Floats, firsts: Ints) -> tuple[Floats, Floats]:
    """Each subset's Mantel–Haenszel ratio over its strata, and the effective number of pairs of rows that it compares.

    It is moved towards 1, so that weights which merely vary are not taken for undersampling.
    """

    def total(values: Floats) -> Floats:
        return np.add.reduceat(values, firsts, axis=-1)

    weights, rows, squares = sums[:2], sums[2:4], sums[4:]
    without, with_event = total(quotient(weights * rows[::-1], weights.sum(axis=0)))
    log_ratio = np.log(np.where((without > 0) & (with_event > 0), quotient(with_event, without), 1.0))
    scatter = np.maximum(quotient(squares * rows, weights**2) - 1, 0) * rows
    relative_variance = quotient(total(scatter.sum(axis=0)), total(np.maximum(rows - 1, 0).sum(axis=0)))
    pairs = total(quotient(rows[0] * rows[1], rows[0] + rows[1]))
    error = np.sqrt(quotient(relative_variance, pairs))
    return np.sign(log_ratio) * np.maximum(np.abs(log_ratio) - _SHRINKING_ERRORS * error, 0), pairs
