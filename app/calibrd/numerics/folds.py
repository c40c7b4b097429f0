"""Dealing rows out to folds."""

from collections.abc import Iterator

import numpy as np

from calibrd.data.sample import Floats, Ints


def stratified_folds(labels: Ints, folds: int, random: np.random.Generator) -> Ints:
    """Each row's fold. Every class is shuffled, then dealt out evenly."""
    order = random.permutation(len(labels))
    dealt = np.empty(len(labels), dtype=np.intp)
    dealt[order[np.argsort(labels[order].astype(np.int16), kind="stable")]] = np.arange(len(labels)) % folds
    return dealt


def count_folds(counts: Floats, folds: int, random: np.random.Generator) -> Iterator[Floats]:
    """The part of each count that goes to each fold. A row of count 3 is three rows, which go their own ways."""
    copies = np.maximum(np.rint(counts), 1)
    left = copies.astype(np.int64)
    for fold in range(folds):
        drawn = random.binomial(left, 1 / (folds - fold))
        left -= drawn
        yield counts * (drawn / copies)
