"""Turning sampling weights into counts, to which unweighted statistics apply.

Neither usual variance of Σw(y−p) is enough. Σw²p(1−p) ignores that weights may depend on the label, so it has no
power once negatives are undersampled. Σw²(y−p)² collapses when, by chance, no heavy row of the rarer class turns up.
So the classes' ratio of weights is first moved from the weights into the odds (`as_sampled`), which only rescales each
residual. What still varies among the weights is then allowed for by a design effect (Kish 1965).
"""

import numpy as np

from calibrd.data.sample import Floats
from calibrd.metrics.cells import Cells, clipped


def class_weight_ratio(strata: Cells, fallback: Floats | None = None) -> Floats | None:
    """How much more a row with the event weighs than one without, at the same probability: (...), or None for counts.

    `strata` must be wide enough for some to hold both classes. If none does, the answer is `fallback`, the ratio in a
    larger sample that these rows are part of. Failing that, all rows are compared, and one class alone gives 1.
    """
    if strata.sampling is None:
        return None if fallback is None or (strata.positives.any() and strata.negatives.any()) else fallback
    sums = np.concatenate([[strata.negatives, strata.positives], strata.sampling])
    within, pairs = _log_ratio(sums)
    otherwise = _log_ratio(sums.sum(axis=-1, keepdims=True))[0] if fallback is None else np.log(fallback)
    ratio: Floats = np.exp(np.clip(np.where(pairs > 0, within, otherwise), -25, 25))
    return ratio


def as_sampled(cells: Cells, ratio: Floats | None) -> tuple[Cells, Floats | float]:
    """The cells as if both classes had been sampled alike, and the factors that turn their residuals back."""
    if ratio is None:
        return cells, 1.0
    ratio = ratio[..., None]
    chances = clipped(cells.probabilities)
    factors = chances + ratio * (1 - chances)
    sampling = cells.sampling_or_counts().copy()
    sampling[3] /= ratio**2
    positives = cells.positives / ratio
    return Cells(chances / factors, cells.negatives + positives, positives, sampling), factors


def variance_terms(cells: Cells, sampling: Floats) -> Floats:
    """Four terms per cell, (4, ..., m), to be summed over any set of cells and passed to `design_effect`."""
    chance = clipped(cells.probabilities)
    against = 1 - chance
    negative_squares, positive_squares = sampling[2:]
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
    effect: Floats = np.maximum(_quotient(terms[0], terms[1]), _quotient(terms[2], terms[3]))
    return np.where(effect > 0, effect, 1.0)


def _log_ratio(sums: Floats) -> tuple[Floats, Floats]:
    """A Mantel–Haenszel ratio over strata, and the effective number of pairs of rows that it compares.

    It is moved two standard errors towards 1, so that weights which merely vary are not taken for undersampling.
    """
    weights, rows, squares = sums[:2], sums[2:4], sums[4:]
    without, with_event = _quotient(weights * rows[::-1], weights.sum(axis=0)).sum(axis=-1)
    log_ratio = np.log(np.where((without > 0) & (with_event > 0), _quotient(with_event, without), 1.0))
    scatter = np.maximum(_quotient(squares * rows, weights**2) - 1, 0) * rows
    relative_variance = _quotient(scatter.sum(axis=(0, -1)), np.maximum(rows - 1, 0).sum(axis=(0, -1)))
    pairs = _quotient(rows[0] * rows[1], rows[0] + rows[1]).sum(axis=-1)
    error = np.sqrt(_quotient(relative_variance, pairs))
    return np.sign(log_ratio) * np.maximum(np.abs(log_ratio) - 2 * error, 0), pairs


def _quotient(above: Floats, below: Floats) -> Floats:
    """0 where `below` is 0."""
    quotient: Floats = above / np.where(below > 0, below, np.inf)
    return quotient
