"""Rows in time order, cut into days and hours that are counted back from the refit."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from calibrd.clock import DAY, HOUR
from calibrd.data.sample import Floats, Ints, Selection
from calibrd.local_time import hour_of_week
from calibrd.numerics.links import BELOW_ONE

HOURS = 24
MOST_DAYS = 400  # older rows are pooled with the oldest day's
LONGEST_LEAD = 200  # in days
THINNING_OFFSET = 3  # a day's share of the rows kept goes as 1 / (its age + this)
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ over the golden ratio, which mixes a hash's bits well (Knuth)


@dataclass(frozen=True)
class Timeline:
    """Every day is whole, and holds the same hours, whenever the refit runs.

    If all rows came within one day, the time that they span stands in for it, and is cut into 24 "hours".

    Attributes
    ----------
    edges : (days · 24 + 1,)
        When each hour begins, and when the last ends.
    bounds : (days · 24 + 1,)
        The first row of each hour, and the number of rows.
    ahead
        The hours in which the new version will serve. Hour 0 begins when the last day ends.
    """

    edges: Ints
    bounds: Ints
    ahead: range

    @classmethod
    def of(cls, times: Ints, end: int, serves: range, timezone: str | None = None) -> Self:
        """`times` increase, and are before `end`. `serves` is the span of time that the forecast is for."""
        first, last = int(times[0]), int(times[-1])
        if last - first < DAY - HOUR:
            edges = first + np.arange(HOURS + 1) * (last + 1 - first) // HOURS
            return cls(edges, times.searchsorted(edges), range(HOURS))
        if timezone is not None:
            end = _next_full_hour(end, timezone)
        end -= (end - last - 1) // DAY * DAY
        days = min(math.ceil((end - first) / DAY), MOST_DAYS)
        edges = end + HOUR * np.arange(-days * HOURS, 1)
        bounds = times.searchsorted(edges)
        bounds[0] = 0
        wait = min(max(round((serves.start - end) / HOUR), 0), LONGEST_LEAD * HOURS)
        length = min(max(round(len(serves) / HOUR), 1), LONGEST_LEAD * HOURS)
        return cls(edges, bounds, range(wait, wait + length))

    @property
    def days(self) -> int:
        return len(self.edges) // HOURS

    @property
    def leads(self) -> range:
        """The days in which the new version will serve. The day after the last is 1."""
        return range(self.ahead.start // HOURS + 1, (self.ahead.stop - 1) // HOURS + 2)

    def hour_of_row(self) -> Ints:
        return np.arange(self.days * HOURS).repeat(np.diff(self.bounds))

    def day_of_row(self) -> Ints:
        return np.arange(self.days).repeat(np.diff(self.bounds[::HOURS]))

    def sums(self, values: Floats, hours: int) -> Floats:
        """From (series, rows) to the sums over each span of so many hours, (days, spans in a day, series)."""
        bounds = self.bounds[::hours]
        filled = np.flatnonzero(np.diff(bounds))
        sums = np.zeros((len(bounds) - 1, len(values)))
        sums[filled] = np.add.reduceat(values, bounds[filled], axis=1).T
        return sums.reshape(self.days, -1, len(values))

    def hours_of_week(self, timezone: str) -> Ints:
        """(days, 24)"""
        return hour_of_week(self.edges[:-1], timezone).reshape(self.days, HOURS)


def thin_by_age(times: Ints, most_rows: int) -> Selection:
    """A random choice of at most about `most_rows` rows, which keeps more of each day the newer it is.

    A row's luck depends on its time alone, and its place among the rows of that time. So tomorrow's choice is nearly
    today's, and a map does not change with it.
    """
    if len(times) <= most_rows:
        return slice(None)
    ages = np.arange(min((times[-1] - times[0]) // DAY, MOST_DAYS), -1, -1)  # of the days, from the oldest
    counts = np.diff(times.searchsorted(times[-1] - ages * DAY, side="right"), prepend=0)
    claims = (counts > 0) / (ages + THINNING_OFFSET)
    shares = most_rows * claims / claims.sum() / np.maximum(counts, 1)
    tied = np.flatnonzero(times[1:] == times[:-1]) + 1
    luck = times.astype(np.int64)
    luck[tied] += (tied + 1 - np.maximum.accumulate(tied * (np.diff(tied, prepend=-1) > 1))) << 42
    luck = luck.view(np.uint64)
    luck *= _GOLDEN
    luck ^= luck >> np.uint64(32)
    luck *= _GOLDEN
    return np.flatnonzero(luck < (np.minimum(shares, BELOW_ONE) * 2.0**64).astype(np.uint64).repeat(counts))


def block_bounds(times: Ints, blocks: int, fewest_rows: int) -> Ints:
    """The first row of each of about `blocks` equal blocks, and the number of rows.

    The newest block is halved again and again, down to `fewest_rows`. Rows of one time stay together, since their
    order means nothing.
    """
    rows = len(times)
    blocks = max(min(blocks, rows // fewest_rows), 1)
    newest = rows // blocks >> np.arange(1, 40)
    starts = np.append(np.arange(blocks) * rows // blocks, rows - newest[newest >= fewest_rows])
    return np.unique(np.append(times.searchsorted(times[starts]), rows))


def _next_full_hour(time: int, timezone: str) -> int:
    """Some zones are a quarter or half of an hour off UTC."""
    quarters = (math.ceil(time / (HOUR // 4)) + np.arange(4)) * (HOUR // 4)
    return int(quarters[np.argmax(hour_of_week(quarters, timezone) != hour_of_week(quarters - 1, timezone))])
