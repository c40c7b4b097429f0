"""The hour of the week that a time zone's clocks show, for many times at once."""

from bisect import bisect_left
from functools import cache
from zoneinfo import ZoneInfo

import numpy as np

from calibrd.clock import DAY, HOUR, to_datetime
from calibrd.data.sample import Ints

HOURS_IN_WEEK = 168
_FIRST_MONDAY = 4 * DAY  # of 1970
_WEEKS = range(0, 130 * 365 * DAY, 7 * DAY)  # before 1970 and after 2099, a zone is taken to keep its offset


def hour_of_week(times: Ints, timezone: str) -> Ints:
    """0 for the first hour of Monday, up to 167, for `times` in epoch milliseconds."""
    changes, offsets = _clock_changes(timezone)
    hours: Ints = (times + offsets[changes.searchsorted(times, side="right")]) // HOUR % HOURS_IN_WEEK
    return hours


@cache
def _clock_changes(timezone: str) -> tuple[Ints, Ints]:
    """When the zone's clocks change, and what to add to a time before, between and after those changes."""
    zone = ZoneInfo(timezone)

    def offset(time: int) -> int:
        ahead = to_datetime(time).astimezone(zone).utcoffset()
        return round(ahead.total_seconds() * 1000) if ahead else 0

    changes, offsets = [], [offset(0)]
    for week in _WEEKS:
        if offset(week + _WEEKS.step) != offsets[-1]:
            seconds = range(week, week + _WEEKS.step + 1, 1000)
            changes.append(seconds[bisect_left(seconds, True, key=lambda time: offset(time) != offsets[-1])])
            offsets.append(offset(changes[-1]))
    return np.array(changes, np.int64), np.array(offsets) - _FIRST_MONDAY
