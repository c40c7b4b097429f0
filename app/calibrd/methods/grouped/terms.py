"""The terms of `multicalibrate`'s correction: every group, and some pairs of groups, each with a curve of its own."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import chain

import numpy as np

from calibrd.data.sample import Floats, Ints
from calibrd.methods.grouped.catalogue import Catalogue
from calibrd.methods.grouped.packing import Packing

GRAIN = 2.0**-30  # multiples of this add without rounding, so the order of a sum cannot show in an answer


class Terms:
    """Numbered as in the catalogue, and then `pairs` (m, 2), which hold the rows that are in both of two groups."""

    def __init__(self, catalogue: Catalogue, pairs: Ints) -> None:
        self.catalogue = catalogue
        self.pairs: list[list[int]] = pairs.tolist()
        self.packing = Packing(catalogue.sizes + [1] * len(pairs))

    def pack(self, columns: Sequence[Ints]) -> Ints:
        members = self.catalogue.members
        both = (members(columns, first) & members(columns, second) for first, second in self.pairs)
        return self.packing.pack(chain(columns, both), len(columns[0]))


class Curves:
    """Adds to a row's log-odds the `curves` (terms, k) of its terms: linear between `knots` (k,), and flat beyond."""

    def __init__(self, terms: Terms, knots: Floats, curves: Floats) -> None:
        # A last, level segment takes the log-odds at and above the last knot.
        curves = np.round(np.column_stack([curves, curves[:, -1]]) / GRAIN) * GRAIN
        self._terms = terms
        self._knots, self._widths = knots, np.append(np.diff(knots), 1.0)
        self._tables = terms.packing.tabulate(curves)
        self._row_knots, self._row_widths = knots.tolist(), self._widths.tolist()
        self._row_curves = curves.T.tolist()
        self._partners: list[dict[int, int]] = [{} for _ in terms.catalogue.places]
        for term, (first, second) in enumerate(terms.pairs, len(self._partners)):
            self._partners[first][second] = term

    def correct(self, log_odds: Floats, columns: Sequence[Ints]) -> Floats:
        packed = self._terms.pack(columns)
        within = np.maximum(log_odds, self._knots[0])
        segments = self._knots.searchsorted(within, side="right") - 1
        low, high = self._terms.packing.totals(packed, self._tables, np.stack([segments, segments + 1]))
        shares = (within - self._knots.take(segments)) / self._widths.take(segments)
        corrected: Floats = log_odds + (low + shares * (high - low))
        return corrected

    def correct_row(self, log_odds: float, groups: list[int]) -> float:
        """As `correct`, to the same bits."""
        within = max(log_odds, self._row_knots[0])
        segment = bisect_right(self._row_knots, within) - 1
        lows, highs = self._row_curves[segment : segment + 2]
        low = high = 0.0
        for group in groups:
            low += lows[group]
            high += highs[group]
            if partners := self._partners[group]:
                for other in groups:
                    if other in partners:
                        term = partners[other]
                        low += lows[term]
                        high += highs[term]
        share = (within - self._row_knots[segment]) / self._row_widths[segment]
        corrected: float = log_odds + (low + share * (high - low))
        return corrected
