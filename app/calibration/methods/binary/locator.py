"""`numpy.searchsorted` for many unsorted scores, about ten times as fast and with the same answers."""

import numpy as np

from app.calibration.sample import Floats, Ints

GRID_CELLS = 2**17
CROWDED = -2


class Locator:
    """Counts the knots at or below each score.

    A float's bits, read as an integer, rise with it. So their top bits name a cell of a grid, without any search. A
    table gives the knots below that cell, and one comparison settles a knot inside it. The few rows that fall in a cell
    with several knots are searched for. The grid affects only speed: it is fine over `busy`, the range where most
    scores are expected, and even in log-odds for probabilities, which pile up near 0 and 1.
    """

    def __init__(self, knots: Floats, busy: Floats, are_probabilities: bool) -> None:
        self._knots = knots
        self._next_knot = np.append(knots, [np.inf, np.inf])  # `CROWDED` indexes one of these, so it stays as it is
        self._are_probabilities = are_probabilities
        low, high = np.clip(busy, -1e290, 1e290).tolist()  # so that adding the lift cannot overflow
        self._lift = (high - low) - low
        first, last = self._bits(np.array([low, high])).tolist()
        self._shift = max(((last - first) // GRID_CELLS).bit_length(), 1)
        self._origin = (first >> self._shift) - 1
        cells = (last >> self._shift) - self._origin + 2
        held = np.bincount(self._cells(knots).clip(0, cells - 1), minlength=cells)
        self._knots_below = np.where(held > 1, CROWDED, np.cumsum(held) - held)
        self._knots_below = self._knots_below.astype(np.min_scalar_type(-len(knots) - 1))  # to stay in the cache

    def __call__(self, scores: Floats) -> Ints:
        below = self._knots_below.take(self._cells(scores), mode="clip")
        crowded = (below < 0).nonzero()[0]
        below += scores >= self._next_knot.take(below)
        places: Ints = below.astype(np.intp)
        if len(crowded):
            places[crowded] = self._knots.searchsorted(scores[crowded], side="right")
        return places

    def _bits(self, scores: Floats) -> Ints:
        if not self._are_probabilities:
            warped = scores + self._lift  # `busy` now spans one doubling, where bits rise evenly
        else:
            warped = (1 + 2.0**-51) - scores  # never 0, even for a knot just above 1
            np.divide(scores, warped, out=warped)
        bits: Ints = warped.view(np.int64)
        return bits

    def _cells(self, scores: Floats) -> Ints:
        cells = self._bits(scores)
        cells >>= self._shift
        cells -= self._origin
        return cells
