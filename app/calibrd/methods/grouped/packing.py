"""Sums over overlapping groups, in a few passes over the rows however many groups there are.

Several attributes share a column of joint codes, as digits share a number, so that one `bincount` serves them all.
"""

import math
from collections.abc import Sequence
from itertools import count

import numpy as np
import scipy

from calibrd.data.sample import Floats, Ints

MAX_JOINT_CODES = 256


class Packing:
    """For attributes of `sizes` groups each, numbered in that order. `packed` is always (columns, n), from `pack`."""

    def __init__(self, sizes: Sequence[int]) -> None:
        radices: list[list[int]] = [[]]
        for size in sizes:
            if radices[-1] and math.prod(radices[-1]) * (size + 1) > MAX_JOINT_CODES:
                radices.append([])
            radices[-1].append(size + 1)
        # Each column's digits: their attributes and place values. Columns with fewer digits are padded with 0.
        self._attributes = np.zeros((len(radices), max(map(len, radices))), np.intp)
        self._place_values = np.zeros((*self._attributes.shape, 1), np.min_scalar_type(max(map(math.prod, radices))))
        attributes = count()
        for column, digits in enumerate(radices):
            for digit in range(len(digits)):
                self._attributes[column, digit] = next(attributes)
                self._place_values[column, digit] = math.prod(digits[digit + 1 :])
        self.group_count = sum(sizes)
        self.code_counts = [math.prod(column) for column in radices]
        self._starts = np.cumsum([0, *self.code_counts])
        codes: list[Ints] = []  # for each group, the joint codes that include it
        for start, size, digits in zip(self._starts[:-1], self.code_counts, radices, strict=True):
            higher = 1  # how many values the digits before this one can take
            for radix in digits:
                joint = np.arange(start, start + size).reshape(higher, radix, -1)
                codes += [joint[:, position].ravel() for position in range(1, radix)]
                higher *= radix
        ends = np.cumsum([0, *map(len, codes)])
        self._incidence = scipy.sparse.csr_array(
            (np.ones(ends[-1]), np.concatenate(codes), ends), (len(codes), self._starts[-1])
        )

    def pack(self, positions: Ints) -> Ints:
        """`positions` (attributes, n) gives which of each attribute's groups a row is in, from 1, or 0 for none."""
        digits = np.multiply(positions[self._attributes], self._place_values, dtype=self._place_values.dtype)
        packed: Ints = digits.sum(axis=1, dtype=digits.dtype)
        return packed

    def sums(self, packed: Ints, values: Floats, cells: Ints | int = 0, cell_count: int = 1) -> Floats:
        """(groups, cell_count): the sum of `values` (n,) over the rows of each group in each of `cells` (n,)."""
        by_code = [
            np.bincount(np.multiply(codes, cell_count, dtype=np.intp) + cells, values, size * cell_count)
            for codes, size in zip(packed, self.code_counts, strict=True)
        ]
        sums: Floats = self._incidence @ np.concatenate(by_code).reshape(-1, cell_count)
        return sums

    def tabulate(self, values: Floats) -> Floats:
        """Turns `values` (groups, cells) into the table that `totals` reads, which has a row for each joint code."""
        table: Floats = self._incidence.T @ values
        return table

    def totals(self, packed: Ints, table: Floats, cells: Ints) -> Floats:
        """For each row, the sum over its groups of their values in its one of `cells` (n,)."""
        entries = packed + self._starts[:-1, None]
        entries *= table.shape[1]
        entries += cells
        totals: Floats = table.take(entries).sum(axis=0)
        return totals
