"""How a method does on rows that it was not fitted on, beside the raw scores on the same rows."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from calibrd.data.sample import Calibrated, Floats, Ints, Sample
from calibrd.data.weights import class_counts
from calibrd.errors import BadData
from calibrd.methods.method import Map
from calibrd.metrics.summary import summarise, uncalibrated
from calibrd.numerics.folds import count_folds, stratified_folds

Validation = dict[str, dict[str, float | None] | None]

FOLDS = 5
FEWEST_ROWS = 20
# Up to either size every fold is held out in turn. Beyond, one fold says enough, at a fifth of the cost.
CROSS_FIT_ROWS = 1_000
CROSS_FIT_VALUES = 10_000
# A larger sample is thinned to about this size, or as near as leaves enough of its second commonest class.
MOST_ROWS = 200_000
ENOUGH_OF_A_CLASS = 5_000


def validate(sample: Sample, fit: Callable[[Sample], Map]) -> Validation | None:
    """`before` and `after` figures, or None if the rows are too few. The sample must have no weight of 0."""
    totals = np.sort(class_counts(sample))
    if totals.sum() < FEWEST_ROWS or totals[-2] < (FOLDS if sample.kind == "binary" else 2):
        return None
    random = np.random.default_rng(0)
    stride = min(len(sample) // MOST_ROWS, int(totals[-2]) // ENOUGH_OF_A_CLASS)
    if stride > 1 and (sample.weights is None or sample.weight_type == "sampling"):
        block_starts = np.arange(0, len(sample) - stride + 1, stride)
        sample = sample.take(block_starts + random.integers(stride, size=len(block_starts)))
    is_small = len(sample) <= CROSS_FIT_ROWS or sample.scores.size <= CROSS_FIT_VALUES
    answers, held_rows, held_weights = [], [], []
    for seen, rows, weights in islice(splits(sample, random), FOLDS if is_small else 1):
        held = sample.take(rows)
        try:
            answers.append(fit(seen)(held.scores, held.groups))
        except BadData:  # the method needs more rows than a fold leaves it
            return None
        held_rows.append(rows)
        held_weights += [] if weights is None else [weights]
    held = replace(
        sample.take(np.concatenate(held_rows)), weights=np.concatenate(held_weights) if held_weights else None
    )
    after = Calibrated._make(
        None if parts[0] is None else np.concatenate(parts) for parts in zip(*answers, strict=True)
    )
    before = uncalibrated(held.scores, held.score_type)
    return {"before": None if before is None else summarise(held, before), "after": summarise(held, after)}


def splits(sample: Sample, random: np.random.Generator) -> Iterator[tuple[Sample, Ints, Floats | None]]:
    """For each fold: the sample to fit on, the rows held out, and their weights."""
    weights = sample.weights
    if weights is not None and sample.weight_type == "count":
        for held in count_folds(weights, FOLDS, random):
            rows = np.flatnonzero(held)
            if len(rows) and (held < weights).any():
                yield replace(sample, weights=weights - held), rows, held[rows]
        return
    folds = stratified_folds(sample.labels, FOLDS, random)
    for fold in range(FOLDS):
        rows = np.flatnonzero(folds == fold)
        yield sample.take(np.flatnonzero(folds != fold)), rows, None if weights is None else weights[rows]
