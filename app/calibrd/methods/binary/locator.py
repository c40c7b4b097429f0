"""`numpy.searchsorted` for many unsorted scores, about ten times as fast and with the same answers."""

import numpy as np

from calibrd.data.sample import Floats, Ints

GRID_BUCKETS = 2**17
GLANCE = 32  # rows


class Locator:
    """Counts the knots at or below each score.

    A float's bits, read as an integer, rise with it. So their top bits name a bucket, without any search. A table
    gives the knots below that bucket, and one comparison settles a knot inside it. The few rows that fall in a bucket
    with several knots are searched for. The buckets affect only speed: they are fine over `busy`, the range where most
    scores are expected, and even in log-odds for probabilities, which pile up near 0 and 1.
    """

    def __init__(self, knots: Floats, busy: Floats, are_probabilities: bool) -> None:
        self._knots = knots
        self._next_knot = np.append(knots, np.inf)
        self._are_probabilities = are_probabilities
        low, high = np.clip(busy, -1e290, 1e290).tolist()  # so that adding the lift cannot overflow
        self._lift = (high - low) - low
        first, last = self._bits(np.array([low, high])).tolist()
        self._shift = max(((last - first) // GRID_BUCKETS).bit_length(), 1)
        self._origin = (first >> self._shift) - 1
        buckets = (last >> self._shift) - self._origin + 2
        places = self._buckets(knots).clip(0, buckets - 1)
        small_integer = np.iinfo(np.min_scalar_type(-len(knots) - 1))  # to stay in the processor's cache
        bounds = np.concatenate(([-1], places, [buckets - 1]))
        self._knots_below = np.arange(len(knots) + 1, dtype=small_integer.dtype).repeat(bounds[1:] - bounds[:-1])
        # The sign bit marks a crowded bucket. The other bits hold the answer for a score of 0, common from forests.
        crowded = places[1:][places[1:] == places[:-1]]
        self._knots_below[crowded] = knots.searchsorted(0, side="right") + small_integer.min
        self._other_bits = small_integer.max

    def __call__(self, scores: Floats) -> Ints:
        buckets = self._buckets(scores)
        has_many_zeros = np.count_nonzero(scores[:GLANCE]) < GLANCE
        if has_many_zeros:
            np.maximum(buckets, 0, out=buckets)  # `take` would clip them too, but with a branch that it cannot predict
        below = self._knots_below.take(buckets, mode="clip")
        is_crowded = below < 0
        if has_many_zeros:
            is_crowded &= scores != 0
        crowded = is_crowded.nonzero()[0]
        below &= self._other_bits
        below += scores >= self._next_knot.take(below)
        positions: Ints = below.astype(np.intp)
        if len(crowded):
            positions[crowded] = self._knots.searchsorted(scores[crowded], side="right")
        return positions

    def _bits(self, scores: Floats) -> Ints:
        if not self._are_probabilities:
            warped = scores + self._lift  # `busy` now spans one doubling, where bits rise evenly
        else:
            warped = (1 + 2.0**-51) - scores  # never 0, even for a knot just above 1
            np.divide(scores, warped, out=warped)
        bits: Ints = warped.view(np.int64)
        return bits

    def _buckets(self, scores: Floats) -> Ints:
        buckets = self._bits(scores)
        buckets >>= self._shift
        buckets -= self._origin
        return buckets
