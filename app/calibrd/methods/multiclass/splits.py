"""Repeatable subsets of rows that leave no class out."""

from dataclasses import replace

import numpy as np

from calibrd.data.sample import Floats, Sample
from calibrd.data.weights import row_weights
from calibrd.numerics.folds import fold_weights

# All are set by judgement, to bound the time of a fit.
FOLDS = 3
_FEWEST_ROWS = 1_000
_LEAST_OF_AN_EVEN_SHARE = 0.2  # of the rows drawn, for each class
_ENOUGH_HELD_OUT_ROWS = 2_500
_ENOUGH_VALUES = 1_000_000


def validation_folds(sample: Sample) -> list[Floats]:
    """The folds of a cross-validation, of which a large sample needs only one."""
    folds, rows = list(fold_weights(sample, FOLDS)), len(sample) // FOLDS
    one_is_enough = rows >= _ENOUGH_HELD_OUT_ROWS or (rows >= _FEWEST_ROWS and sample.scores.size >= _ENOUGH_VALUES)
    return folds[:1] if one_is_enough else folds


def subsample(sample: Sample, values: int) -> Sample:
    """About `values` scores' worth of rows, and at least a thousand rows, drawn in proportion to their counts.

    A rare class is drawn more often than its share. The rows kept are weighted to stand for the others, on a scale
    that says how much they alone tell.
    """
    rows = max(values // sample.scores.shape[1], _FEWEST_ROWS)
    if len(sample) <= rows:
        return sample
    counts, classes = row_weights(sample), sample.labels.astype(np.intp) + 1
    totals = np.bincount(classes, counts)
    chances = counts * np.maximum(
        1 / totals.sum(), _LEAST_OF_AN_EVEN_SHARE / (np.count_nonzero(totals) * totals[classes])
    )
    chances = np.minimum(chances * (rows / chances.sum()), 1)
    order = np.argsort(classes + np.random.default_rng(0).random(len(sample)))  # shuffled within each class
    kept = np.sort(order[np.diff(np.floor(np.cumsum(chances[order]) + 0.5), prepend=0) > 0])
    weights = counts[kept] / chances[kept]
    return replace(sample.take(kept), weights=weights * (counts[kept].sum() / weights.sum()))
