"""The terms of `multicalibrate`'s correction: every group, and some pairs of groups, each with a curve of its own."""

import numpy as np

from calibrd.data.sample import Floats, Ints
from calibrd.methods.grouped.catalogue import Catalogue
from calibrd.methods.grouped.packing import Packing

CHUNK_ROWS = 8_192  # keeps the temporaries in the processor's cache
GRAIN = 2.0**-30  # multiples of this add without rounding, so the order of a sum cannot show in an answer


class Terms:
    """Numbered as in the catalogue, and then `pairs` (m, 2), which hold the rows that are in both of two groups."""

    def __init__(self, catalogue: Catalogue, pairs: Ints) -> None:
        self.catalogue = catalogue
        self.pairs = pairs
        self.packing = Packing(catalogue.sizes + [1] * len(pairs))

    def pack(self, columns: Ints) -> Ints:
        """The joint codes of rows, from their `Catalogue.columns`."""
        if columns.shape[1] > CHUNK_ROWS:
            starts = range(0, columns.shape[1], CHUNK_ROWS)
            return np.hstack([self.pack(columns[:, start : start + CHUNK_ROWS]) for start in starts])
        first, second = self.catalogue.members(columns, self.pairs.T)
        return self.packing.pack(np.concatenate([columns, first & second]))


class Curves:
    """Adds to a row's log-odds the `curves` (terms, k) of its terms: linear between `knots` (k,), and flat beyond."""

    def __init__(self, terms: Terms, knots: Floats, curves: Floats) -> None:
        curves = np.round(curves / GRAIN) * GRAIN
        self._terms = terms
        # A last, level segment takes the log-odds at and above the last knot.
        self._knots, self._widths = knots, np.append(np.diff(knots), 1.0)
        heights = terms.packing.tabulate(curves)
        self._table = heights + 1j * np.diff(
            heights, append=heights[:, -1:]
        )  # so one look-up reads a segment's rise too

    def correct(self, log_odds: Floats, columns: Ints) -> Floats:
        """The corrected `log_odds` (n,) of rows with these `Catalogue.columns`."""
        within = np.maximum(log_odds, self._knots[0])
        segments = self._knots.searchsorted(within, side="right") - 1
        totals = self._terms.packing.totals(self._terms.pack(columns), self._table, segments)
        shares = (within - self._knots.take(segments)) / self._widths.take(segments)
        corrected: Floats = log_odds + (totals.real + shares * totals.imag)
        return corrected
