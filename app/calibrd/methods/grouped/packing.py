"""Sums over overlapping groups, in a few passes over the rows however many groups there are.

Several attributes share a column of joint codes, as digits share a number, so that one `bincount` serves them all.
"""

import math
from collections.abc import Iterable, Sequence

import numpy as np
import scipy

from calibrd.data.sample import Bools, Floats, Ints

MAX_JOINT_CODES = 256


class Packing:
    """For attributes of `sizes` groups each, numbered in that order. `packed` is always (columns, n), from `pack`."""

    def __init__(self, sizes: Sequence[int]) -> None:
        radices: list[list[int]] = [[]]
        for size in sizes:
            if radices[-1] and math.prod(radices[-1]) * (size + 1) > MAX_JOINT_CODES:
                radices.append([])
            radices[-1].append(size + 1)
        self._radices = radices
        self.group_count = sum(sizes)
        self.code_counts = [math.prod(column) for column in radices]
        self._starts = np.cumsum([0, *self.code_counts]).tolist()
        codes: list[Ints] = []  # for each group, the joint codes that include it
        for start, count, digits in zip(self._starts[:-1], self.code_counts, radices, strict=True):
            higher = 1  # how many values the digits before this one can take
            for radix in digits:
                joint = np.arange(start, start + count).reshape(higher, radix, -1)
                codes += [joint[:, place].ravel() for place in range(1, radix)]
                higher *= radix
        ends = np.cumsum([0, *map(len, codes)])
        self._incidence = scipy.sparse.csr_array(
            (np.ones(ends[-1]), np.concatenate(codes), ends), (len(codes), self._starts[-1])
        )

    def pack(self, attributes: Iterable[Ints | Bools], rows: int) -> Ints:
        """Each attribute gives every row's place among its groups, from 1, or 0 for none."""
        packed = np.zeros((len(self._radices), rows), dtype=np.min_scalar_type(max(self.code_counts)))
        places = iter(attributes)
        for codes, digits in zip(packed, self._radices, strict=True):
            for radix in digits:
                codes *= radix
                codes += next(places)
        return packed

    def sums(self, packed: Ints, values: Floats, cells: Ints | int = 0, cell_count: int = 1) -> Floats:
        """(groups, cell_count): the sum of `values` (n,) over the rows of each group in each of `cells` (n,)."""
        by_code = [
            np.bincount(np.multiply(codes, cell_count, dtype=np.intp) + cells, values, size * cell_count)
            for codes, size in zip(packed, self.code_counts, strict=True)
        ]
        sums: Floats = self._incidence @ np.concatenate(by_code).reshape(-1, cell_count)
        return sums

    def tabulate(self, values: Floats) -> list[Floats]:
        """Turns a value for each group and cell into the tables that `totals` reads."""
        return np.split(self._incidence.T @ values, self._starts[1:-1])

    def totals(self, packed: Ints, tables: Sequence[Floats], cells: Ints) -> Floats:
        """For each row, the sum over its groups of their values in its cell. `cells` is (..., n), as is the result."""
        totals = np.zeros(cells.shape)
        for codes, table in zip(packed, tables, strict=True):
            totals += table.take(np.multiply(codes, table.shape[1], dtype=np.intp) + cells)
        return totals
