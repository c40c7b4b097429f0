"""Finding the rows that have the same scores and groups."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from calibrd.data.sample import Floats, Ints, Sample
from calibrd.numerics.pooling import run_ends, run_starts

Hashes = NDArray[np.uint64]

_BLOCK_VALUES = 2**16  # keeps the temporaries in the processor's cache
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)  # the multiplier of Fibonacci hashing (Knuth 1998, section 6.4)


class Ties(NamedTuple):
    """Sets of rows with equal keys, numbered in the order of their first rows."""

    of_row: Ints  # (n,)
    first_rows: Ints  # (sets,)


def find_ties(keys: Hashes | Ints) -> Ties:
    """Numbers the distinct values among `keys` (n,)."""
    starts = run_starts(np.sort(keys))  # several times faster than the argsort that it usually spares
    if len(starts) == len(keys):
        return Ties(starts, starts.copy())
    order = np.argsort(keys)
    first_rows = np.minimum.reduceat(order, starts)
    numbers, of_row = np.empty(len(first_rows), np.intp), np.empty(len(keys), np.intp)
    numbers[np.argsort(first_rows)] = np.arange(len(first_rows))
    of_row[order] = numbers.repeat(run_ends(starts, len(keys)) - starts)
    return Ties(of_row, np.sort(first_rows))


def mix(keys: Hashes | Ints | Floats) -> Hashes:
    """Scrambles 64-bit values one to one, so that each bit of the result depends on many of theirs."""
    bits = keys.view(np.uint64)
    mixed: Hashes = bits >> np.uint64(32)
    mixed ^= bits
    mixed *= _GOLDEN_RATIO
    return mixed


def input_hashes(sample: Sample) -> Hashes:
    """A hash (n,) of all that a map can see of each row: its scores and its groups."""
    scores = sample.scores.reshape(len(sample), -1)
    multipliers = mix(mix(np.arange(1, scores.shape[1] + 1))) | np.uint64(1)
    hashes, step = np.empty(len(scores), np.uint64), _BLOCK_VALUES // scores.shape[1] + 1
    for first in range(0, len(scores), step):
        block = np.add(scores[first : first + step], 0.0, dtype=np.float64)  # adding 0 turns −0 into 0
        hashes[first : first + step] = np.einsum("nk,k->n", mix(block), multipliers)
    for attribute in sample.groups.values():
        hashes = mix(hashes) + attribute.codes.astype(np.uint64)
    return hashes
