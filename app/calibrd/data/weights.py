"""What weights mean to a fit: sampling weights have no scale of their own, so they are given one."""

from dataclasses import replace

import numpy as np

from calibrd.data.kind import TRAITS
from calibrd.data.sample import Bools, Floats, Ints, Sample

MAX_TOTAL_COUNT = 1e15  # 1 − 1/total must still be below 1


def effective_count(weights: Floats) -> float:
    """Kish's (Σw)²/Σw²: how many equally weighted rows would give a mean as precise."""
    largest = weights.max(initial=0)
    if largest == 0:
        return 0.0
    relative = weights / largest
    return float(relative.sum() ** 2 / (relative @ relative))


def row_weights(sample: Sample) -> Floats:
    """Each row's weight (n,), which is 1 if the sample has none."""
    return np.ones(len(sample)) if sample.weights is None else sample.weights


def row_counts(sample: Sample) -> Floats:
    """How many rows each one is (n,). A row of count 3 is three; a row with a sampling weight is one."""
    return row_weights(sample) if sample.weight_type == "count" else np.ones(len(sample))


def class_totals(labels: Ints, weights: Floats | None, classes: int) -> Floats:
    """The weight of each class 0..classes−1. Rows of an unknown class are left out."""
    if classes == 2 and weights is None:
        return np.array([np.count_nonzero(labels == label) for label in (0, 1)], dtype=np.float64)
    return np.bincount(labels.astype(np.intp) + 1, weights, classes + 1)[1:].astype(np.float64)


def class_counts(sample: Sample) -> Floats:
    """How many rows each class has. A row of count 3 is three; a row with a sampling weight is one."""
    counts = sample.weights if sample.weight_type == "count" else None
    return class_totals(sample.labels, counts, sample.class_count)


def has_weight(sample: Sample) -> Bools:
    """False for a weight of 0, and for one so slight that it changes no sum and its square would vanish."""
    if sample.weights is None:
        return np.ones(len(sample), dtype=np.bool_)
    return sample.weights > float(sample.weights.max(initial=0)) * 1e-100


def as_counts(sample: Sample) -> Sample:
    """Drops rows of weight 0, and rescales sampling weights so that priors and penalties can treat them as counts."""
    weights = sample.weights
    if weights is None:
        return replace(sample, weight_type="count")
    present = has_weight(sample)
    if not present.all():
        return as_counts(sample.take(present))
    largest = float(weights.max(initial=0))
    relative = weights / largest
    if sample.weight_type == "sampling" and (relative == 1).all():
        return replace(sample, weights=None, weight_type="count")
    if sample.weight_type == "sampling":
        weights = relative * _count_per_weight(relative, sample)
    elif largest * float(relative.sum()) > MAX_TOTAL_COUNT:
        weights = relative * (MAX_TOTAL_COUNT / relative.sum())
    return replace(sample, weights=weights, weight_type="count")


def with_count_scale(sample: Sample) -> Sample:
    """As `as_counts`, but the weights keep their type, which still says whether a row of weight 3 is three rows."""
    return sample if sample.weights is None else replace(as_counts(sample), weight_type=sample.weight_type)


def variance_inflation(labels: Ints, weights: Floats, rates: Floats) -> Floats:
    """How much noisier sampling weights make a binary rate than counts would, at each of `rates`.

    If negatives are kept 1 in 100, a rate near 0 is as precise as ever, and one near 1 is 100 times as noisy. Weights
    divided by this are true counts at every rate, and fit more precisely.
    """
    totals, squares = (class_totals(labels, power, 2) for power in (weights, weights * weights))
    if not totals.all():
        return np.full(len(rates), squares.sum() / totals.sum())
    of_negatives, of_positives = (squares / totals).tolist()
    inflation: Floats = (1 - rates) * of_positives + rates * of_negatives
    return inflation


def _count_per_weight(weights: Floats, sample: Sample) -> float:
    """The rarer class carries most of the information, so it is made to sum to its own effective count.

    The effective count of all rows would turn 300 positives into 3 when negatives are kept 1 in 100. The general
    form of the same idea matches the likelihood's curvature Σw·r² to its slope's variance Σw²·r², where r is one
    minus the share of the row's class. It serves many classes, and bounds the binary rule where weights have been
    chosen to make a rare class look common.
    """
    labels = sample.labels.astype(np.intp) + 1
    totals, squares = np.bincount(labels, weights), np.bincount(labels, weights * weights)
    totals, squares = totals[totals > 0], squares[totals > 0]
    surprise = np.maximum(1 - totals / totals.sum(), 1e-12) ** 2
    matched = float(surprise @ totals / (surprise @ squares))
    if not TRAITS[sample.kind].has_event:
        return matched
    rarer = totals.argmin()
    return min(float(totals[rarer] / squares[rarer]), 2 * matched)
