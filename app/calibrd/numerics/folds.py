"""Folds for cross-validation that never part a cluster, or the copies of a row."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from calibrd.data.sample import Floats, Ints, Sample
from calibrd.data.weights import row_counts, row_weights
from calibrd.numerics.ties import find_ties, input_hashes

# A score is common, like a tree's leaf, if more rows have it than either of these allows. New rows will have it too,
# so every fold needs its part of them. Set by judgement.
MOST_TIED_ROWS = 10
MOST_TIED_SHARE = 0.02


class Split(NamedTuple):
    seen: Sample  # to fit on
    held: Sample  # to judge on
    rows: Ints  # where the rows of `held` are in the whole sample


def splits(sample: Sample, folds: int, seed: int = 0) -> Iterator[Split]:
    """Holds out each of `fold_weights`'s folds in turn."""
    weights = row_weights(sample)
    for held in fold_weights(sample, folds, seed):
        yield Split(part_of(sample, weights - held), part_of(sample, held), np.flatnonzero(held > 0))


def part_of(sample: Sample, weights: Floats) -> Sample:
    """The rows of which `weights` (n,) keeps anything."""
    return (sample if sample.weights is None else replace(sample, weights=weights)).take(np.flatnonzero(weights > 0))


def fold_weights(sample: Sample, folds: int, seed: int = 0) -> Iterator[Floats]:
    """For each of up to `folds` folds, the weight (n,) that it holds out of each row. None is empty, or everything.

    Folds are random, and stratified by label. A cluster goes to one fold. Without clusters, so do rows with the same
    scores and groups, and the whole of a count weight, unless the score is common.
    """
    random, weights = np.random.default_rng(seed), row_weights(sample)
    units, divisible = _units(sample)
    fold_of_row = _deal(units, sample.labels, folds, random)
    parts = count_folds(weights[divisible], folds, random)
    for fold in range(folds):
        held = weights * (fold_of_row == fold)
        if len(divisible):
            held[divisible] = next(parts)
        if held.sum() > 0 and np.count_nonzero(held < weights):
            yield held


def _units(sample: Sample) -> tuple[Ints, Ints]:
    """Numbers (n,) that the rows which must stay together share, and the rows whose count may be divided."""
    if sample.clusters is not None and (sample.clusters != sample.clusters[0]).any():
        return find_ties(sample.clusters).of_row, np.empty(0, np.intp)
    counts, units = row_counts(sample), find_ties(input_hashes(sample)).of_row
    sizes = np.bincount(units, counts)
    is_common = (sizes > max(min(MOST_TIED_ROWS, MOST_TIED_SHARE * sizes.sum()), 1))[units] | (len(sizes) == 1)
    if is_common.any():
        units = find_ties(np.where(is_common, -1 - np.arange(len(units)), units)).of_row
    return units, np.flatnonzero(is_common & (counts >= 2))


def _deal(units: Ints, labels: Ints, folds: int, random: np.random.Generator) -> Ints:
    """Each row's fold. The units are shuffled, sorted by their highest label, and dealt out in turn."""
    count = int(units.max()) + 1
    strata = np.full(count, -1, np.int16)
    np.maximum.at(strata, units, labels.astype(np.int16))
    order, dealt = random.permutation(count), np.empty(count, np.intp)
    dealt[order[np.argsort(strata[order], kind="stable")]] = np.arange(count) % folds
    return dealt[units]


def count_folds(counts: Floats, folds: int, random: np.random.Generator) -> Iterator[Floats]:
    """The part of each count that goes to each fold, if it counts independent rows."""
    copies = np.maximum(np.rint(counts), 1)
    left = copies.astype(np.int64)
    for fold in range(folds):
        drawn = random.binomial(left, 1 / (folds - fold))
        left -= drawn
        yield counts * (drawn / copies)
