"""A sparse table of sums. An entry tallies one quantity x over the rows that share its key.

From its highest bits down, a key holds:

slot    which of the caller's buckets of rows the entry belongs to
part    which stored blob it goes in; a query reads only the parts that it needs
view    what is tallied: the served probabilities, the raw ones, one group's, the scores, or the decisions
cell    a narrow range of those probabilities, with x the probability; or a `Total`
state   what is known of the rows' labels
scale   the weights' power of 256. Rows of very unlike weight are kept apart, so that taking out a heavy row leaves no
        rounding error among light ones, and squares cannot overflow.
"""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from calibrd.data.sample import Bools, Floats, Ints, Selection

SLOT_SHIFT, PART_SHIFT, VIEW_SHIFT, CELL_SHIFT, STATE_SHIFT = 40, 38, 22, 11, 8
WITHIN_SLOT = (1 << SLOT_SHIFT) - 1
SCALE_BITS = 8  # a step of the scale multiplies weights by 2**8


class Part(IntEnum):
    """The blobs of one bucket."""

    OVERALL = 0
    WATCH = 1  # small, as every calibrator's is read for the status
    GROUPS = 2


class View(IntEnum):
    """With its part in the upper bits."""

    SERVED = Part.OVERALL << 16
    RAW = SERVED + 1
    SCORES = SERVED + 2  # x is the watched score. Cells keep unlike sizes apart, as scales do for weights
    DECISIONS = SERVED + 3  # its cells are verdicts, and x is a set's size, or else the probability
    ALARM = Part.WATCH << 16
    SCORE_BANDS = ALARM + 1  # its cells are the bands of the serving version's score reference
    CLUSTERED = ALARM + 2  # one cell, of the rows that name a cluster
    FIRST_GROUP = Part.GROUPS << 16


class Total(IntEnum):
    """Cells above every range of probabilities, named after their x."""

    BRIER = 2040
    LOG_LOSS = 2041
    CONFIDENCE_BRIER = 2042
    WEIGHTED_GAIN = 2043  # w·d, where d is the raw Brier score less the served one
    WEIGHTED_SQUARED_GAIN = 2044  # w·d²


class LabelState(IntEnum):
    """What is known of a row's label."""

    NO_EVENT = 0
    EVENT = 1
    UNKNOWN_CLASS = 2
    UNLABELLED = 3  # tallied as if the label were 0, for when silence means that
    EXCLUDED = 4  # or of weight 0


class Tally(NamedTuple):
    """Entries in any order. A key may come more than once until the tally is `pooled`."""

    keys: Ints  # (e,)
    sums: Floats  # (4, e): rows, Σw, Σw², Σw·x

    @property
    def slots(self) -> Ints:
        return self.keys >> SLOT_SHIFT

    @property
    def views(self) -> Ints:
        return (self.keys & WITHIN_SLOT) >> VIEW_SHIFT

    @property
    def cells(self) -> Ints:
        return (self.keys >> CELL_SHIFT) & 2047

    @property
    def are_ranges(self) -> Bools:
        """Which entries are not a `Total`. A view's ranges hold each of its rows once."""
        return self.cells < Total.BRIER

    @property
    def states(self) -> Ints:
        return (self.keys >> STATE_SHIFT) & 7

    @property
    def scales(self) -> Ints:
        return self.keys.astype(np.int8).astype(np.int32)

    def take(self, entries: Selection) -> "Tally":
        if isinstance(entries, slice):
            return Tally(self.keys[entries], self.sums[:, entries])
        places = np.flatnonzero(entries) if entries.dtype == np.bool_ else entries
        return Tally(self.keys[places], self.sums.take(places, axis=1))

    def of_view(self, view: View) -> "Tally":
        """For `FIRST_GROUP`, the entries of every group."""
        return self.take(self.views >= view if view == View.FIRST_GROUP else self.views == view)

    def moved(self, new_slots: Ints) -> "Tally":
        """Moves slot i to `new_slots[i]`, or leaves it out where that is −1."""
        slots = new_slots[self.slots]
        moved = Tally(self.keys & WITHIN_SLOT | slots << SLOT_SHIFT, self.sums)
        return moved if new_slots.min(initial=0) >= 0 else moved.take(slots >= 0)

    def pooled(self) -> "Tally":
        """One entry per key, in order."""
        keys, places = distinct(self.keys)
        return Tally(keys, np.array([np.bincount(places, column, len(keys)) for column in self.sums], np.float64))

    def without_empty(self) -> "Tally":
        """Counts are exact, so an entry whose rows have all been taken out vanishes, rounding errors and all."""
        return self if self.sums[0].all() else self.take(self.sums[0] != 0)


def joined(tallies: Sequence[Tally]) -> Tally:
    return Tally(
        np.concatenate([np.empty(0, np.int64), *(tally.keys for tally in tallies)]),
        np.concatenate([np.empty((4, 0)), *(tally.sums for tally in tallies)], axis=1),
    )


def distinct(values: Ints) -> tuple[Ints, Ints]:
    """As `np.unique(values, return_inverse=True)`, but with no sort where the values lie close together."""
    if not len(values):
        return values.astype(np.int64), values.astype(np.intp)
    low, high = int(values.min()), int(values.max())
    if low == high:
        return np.array([low]), np.zeros(len(values), np.intp)
    if high - low <= 2 * len(values):
        offsets = np.subtract(values, low, dtype=np.intp)
        present = np.bincount(offsets) > 0
        return np.flatnonzero(present) + low, offsets if present.all() else (present.cumsum() - 1)[offsets]
    order = np.argsort(values)
    ordered = values[order]
    is_first = np.concatenate([[True], ordered[1:] != ordered[:-1]])
    places = np.empty(len(values), np.intp)
    places[order] = is_first.cumsum() - 1
    return ordered[is_first].astype(np.int64, copy=False), places
