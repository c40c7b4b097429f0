"""How much noisier sampling weights make a sum of residuals than counts of the same size would (Kish 1965).

Dividing weights by this *design effect* turns them into counts to which unweighted statistics apply. Neither usual
estimate is enough alone. Σw²p(1−p) ignores that weights may depend on the label, so it has no power once negatives
are undersampled. Σw²(y−p)² collapses when, by chance, no heavy row of the rarer class turns up. So the first is
corrected for the classes' ratio of weights, the second for how many events happened, and the larger is used.
"""

import numpy as np

from app.calibration.metrics.cells import Cells, clipped
from app.calibration.sample import Floats


def variance_terms(cells: Cells, sampling: Floats, weight_ratio: Floats) -> Floats:
    """Four terms per cell, (4, ..., m), to be summed over any set of cells and passed to `design_effect`."""
    chance = clipped(cells.probabilities)
    against = 1 - chance
    negative_squares, positive_squares = sampling[2:]
    ratio = weight_ratio[..., None]
    variance = chance * against
    return np.stack(
        [
            variance * (ratio * negative_squares + positive_squares) * (against + chance / ratio),
            variance * cells.weights,
            chance**2 * negative_squares + against**2 * positive_squares,
            chance**2 * cells.negatives + against**2 * cells.positives,
        ]
    )


def design_effect(terms: Floats) -> Floats:
    """Takes summed `variance_terms`, (4, ...). It is 1 for an empty set."""
    effect: Floats = np.maximum(_quotient(terms[0], terms[1]), _quotient(terms[2], terms[3]))
    return np.where(effect > 0, effect, 1.0)


def class_weight_ratio(strata: Cells, sampling: Floats) -> Floats:
    """How much more a row with the event weighs than one without, at the same probability. Returns (...).

    A Mantel–Haenszel ratio over the strata, moved two standard errors towards 1 so that weights which merely vary are
    not taken for undersampling. With one class only, it is 1.
    """
    rows, squares = sampling[:2], sampling[2:]
    weights = np.stack([strata.negatives, strata.positives])
    lighter, heavier = _quotient(weights * rows[::-1], strata.weights).sum(axis=-1)
    log_ratio = np.log(np.where((lighter > 0) & (heavier > 0), _quotient(heavier, lighter), 1.0))
    scatter = np.maximum(_quotient(squares * rows, weights**2) - 1, 0) * rows
    relative_variance = _quotient(scatter.sum(axis=(0, -1)), np.maximum(rows - 1, 0).sum(axis=(0, -1)))
    pairs = _quotient(rows[0] * rows[1], rows[0] + rows[1]).sum(axis=-1)
    error = np.sqrt(_quotient(relative_variance, pairs))
    ratio: Floats = np.exp(np.sign(log_ratio) * np.maximum(np.abs(log_ratio) - 2 * error, 0))
    return ratio


def _quotient(above: Floats, below: Floats) -> Floats:
    """0 where `below` is 0."""
    quotient: Floats = above / np.where(below > 0, below, np.inf)
    return quotient
