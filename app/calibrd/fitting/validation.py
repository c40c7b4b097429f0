"""How a method does on rows that it was not fitted on, beside the raw scores on the same rows."""

from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from calibrd.data.sample import Calibrated, Sample, take_groups
from calibrd.data.weights import class_counts, class_totals, row_weights
from calibrd.errors import BadData
from calibrd.fitting.kinds import RULES
from calibrd.methods.method import FoldFitter, Map
from calibrd.metrics.forecasts import uncalibrated
from calibrd.metrics.report import Summary
from calibrd.numerics.folds import fold_weights, part_of

FOLDS = 5
FEWEST_ROWS = 20
# Up to either size every fold is held out in turn. Beyond, one fold says enough, at a fifth of the cost.
CROSS_FIT_ROWS = 1_000
CROSS_FIT_VALUES = 10_000
# A larger sample is thinned to about this size, or as near as leaves enough of its second commonest class.
MOST_ROWS = 200_000
ENOUGH_OF_A_CLASS = 5_000


class HeldOut(NamedTuple):
    """Rows of a fit, each with the answer of a map that was fitted without it, its copies or its cluster."""

    sample: Sample  # in the order of the folds; a count that was divided among them has a row in each
    calibrated: Calibrated


def hold_out(
    sample: Sample, fit: Callable[[Sample], Map], fit_folds: FoldFitter | None = None, *, cross_fit: bool = False
) -> HeldOut | None:
    """Every row if the sample is small or `cross_fit` is set, otherwise a fifth; or None if the rows are too few.

    The sample must have no weight of 0. `fit_folds`, if there is one, takes the place of a `fit` for each fold.
    """
    totals = np.sort(class_counts(sample))
    if totals.sum() < FEWEST_ROWS or totals[-2] < RULES[sample.kind].fewest_to_validate:
        return None
    if not cross_fit and (stride := min(len(sample) // MOST_ROWS, int(totals[-2]) // ENOUGH_OF_A_CLASS)) > 1:
        sample = _thin(sample, stride)
    is_small = len(sample) <= CROSS_FIT_ROWS or sample.scores.size <= CROSS_FIT_VALUES
    has_few_clusters = sample.clusters is not None and len(np.unique(sample.clusters)) <= CROSS_FIT_ROWS
    folds = FOLDS if cross_fit or is_small or has_few_clusters else 1
    weights, rows, held = row_weights(sample), [], []
    everyone = class_totals(sample.labels, None, sample.class_count)
    for fold in islice(fold_weights(sample, FOLDS), folds):
        rows.append(own := (fold > 0).nonzero()[0])
        held.append(fold[own])
        unseen = class_totals(sample.labels[own[held[-1] == weights[own]]], None, sample.class_count)
        if np.count_nonzero(everyone - unseen) < 2:  # one cluster has all the other classes
            return None
    seen = (weights - np.bincount(own, part, len(sample)) for own, part in zip(rows, held, strict=True))
    maps = (fit(part_of(sample, fold)) for fold in seen) if fit_folds is None else fit_folds(sample, seen)
    try:
        answers = [
            calibrate(sample.scores[own], take_groups(sample.groups, own))
            for calibrate, own in zip(maps, rows, strict=True)
        ]
    except BadData:  # the method needs more rows than a fold leaves it
        return None
    judged = sample.take(np.concatenate(rows))
    columns = (None if parts[0] is None else np.concatenate(parts) for parts in zip(*answers, strict=True))
    return HeldOut(
        judged if judged.weights is None else replace(judged, weights=np.concatenate(held)), Calibrated._make(columns)
    )


def _thin(sample: Sample, stride: int) -> Sample:
    """One row from each run of `stride` rows. Counts are left whole, since one row may hold most of them."""
    if sample.weights is not None and sample.weight_type == "count":
        return sample
    starts = np.arange(0, len(sample) - stride + 1, stride)
    return sample.take(starts + np.random.default_rng(0).integers(stride, size=len(starts)))


def summaries(held_out: HeldOut) -> dict[str, Summary | None]:
    """Of the held-out rows `before` and `after` calibration. Margins have none before."""
    sample, after = held_out
    before = uncalibrated(sample.scores, sample.score_type)
    return {"before": None if before is None else Summary(sample, before), "after": Summary(sample, after)}
