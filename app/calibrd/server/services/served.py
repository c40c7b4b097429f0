"""What was served in the last 90 days, from a tally into the form that the alarm examines."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from calibrd.clock import HOUR
from calibrd.data.sample import Bools, Ints
from calibrd.drift.alarm import HISTORY_DAYS, MIN_ROWS, History, Timeline
from calibrd.metrics.design_effect import class_weight_ratio
from calibrd.server.store.rollups.reading import pools_of
from calibrd.server.store.rollups.tally import SLOT_SHIFT, VIEW_SHIFT, Tally, View


def slot_boundaries(end: int) -> list[int]:
    """The alarm's slots up to `end`: whole UTC days, and then the last 24 hours one by one."""
    last = (end - 1) // HOUR
    first, hourly = (last - HISTORY_DAYS * 24) // 24 * 24, last - 24
    return [*range(first * HOUR, hourly * HOUR, 24 * HOUR), *range(hourly * HOUR, end, HOUR), end]


def within_days(boundaries: Sequence[int], days: int) -> Bools:
    """Which slots lie in the last so many days. Beyond one, they go back to midnight."""
    first = boundaries[-2] // HOUR - 24 * days
    return np.array(boundaries[:-1]) >= (first if days == 1 else first // 24 * 24) * HOUR


class Served:
    """The labelled rows of a tally, as the alarm's histories."""

    def __init__(self, tally: Tally, boundaries: Sequence[int]) -> None:
        self.tally, alarm_view = tally, tally.of_view(View.ALARM)
        pools, whole = pools_of(alarm_view, by_slot=True), pools_of(alarm_view)
        assert pools is not None
        assert whole is not None
        self.cells, self.whole = pools.cells, whole.cells
        self.slots = pools.subsets >> SLOT_SHIFT - VIEW_SHIFT  # those that have rows
        hours = -(-np.array(boundaries) // HOUR)
        self.timeline = Timeline(hours[self.slots], hours[self.slots + 1])
        self._ratio = class_weight_ratio(self.whole)
        self.ranges = History.of_ranges(self.timeline, self.cells, self.cells.subsets, self._ratio)

    @classmethod
    def of(cls, tally: Tally, boundaries: Sequence[int]) -> "Served | None":
        """None if there are too few rows to judge."""
        return cls(tally, boundaries) if tally.sums[0, tally.views == View.ALARM].sum() >= MIN_ROWS else None

    @cached_property
    def groups(self) -> tuple[Ints, History] | None:
        """The numbers of the groups that have enough rows, and their history."""
        entries = self.tally.of_view(View.FIRST_GROUP)
        numbers = entries.views - View.FIRST_GROUP
        rows = np.bincount(numbers, entries.sums[0] * entries.are_ranges)
        pools = pools_of(entries.take((rows[numbers] >= MIN_ROWS) & entries.are_ranges), by_slot=True)
        if pools is None:
            return None
        slots, views = np.divmod(pools.subsets[pools.cells.subsets], 1 << SLOT_SHIFT - VIEW_SHIFT)
        numbers, series = np.unique(views - View.FIRST_GROUP, return_inverse=True)
        places = self.slots.searchsorted(slots).clip(max=len(self.slots) - 1)
        return numbers, History.of_groups(self.timeline, pools.cells, places, series, self._ratio)

    def rates(self, slot: int) -> tuple[float, float]:
        """The observed and the predicted rate from a place in `slots` on."""
        cells, later = self.cells, slice(self.cells.firsts[slot], None)
        weights = cells.weights[later]
        return cells.positives[later].sum() / weights.sum(), weights @ cells.probabilities[later] / weights.sum()
