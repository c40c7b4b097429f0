"""Cron expressions."""

import re
from functools import cache, lru_cache
from zoneinfo import ZoneInfo, available_timezones

from croniter import croniter

from calibrd.clock import MINUTE, now_ms, to_datetime, to_ms

_RANDOM_FIELD = re.compile(r"\b[rh]\b", re.IGNORECASE)  # each worker would draw its own time
_timezones = cache(available_timezones)


def next_tick(cron: str, timezone: str, after: int) -> int:
    """The first tick later than `after`. Both are epoch milliseconds."""
    return _next_tick(cron, timezone, after - after % MINUTE)


@lru_cache(maxsize=16_384)  # ticks fall on whole minutes, and a fleet's schedules share few expressions
def _next_tick(cron: str, timezone: str, after: int) -> int:
    ticks = croniter(cron, to_datetime(after).astimezone(ZoneInfo(timezone)))
    tick = to_datetime(round(ticks.get_next(float) * 1000))
    # When the clocks go back, an hour comes twice; a schedule for that hour still means once.
    while tick.astimezone(ZoneInfo(timezone)).fold and not cron.split()[1].startswith("*"):
        tick = to_datetime(round(ticks.get_next(float) * 1000))
    return to_ms(tick)


def check_cron(cron: str) -> str:
    fields = cron.split()
    if len(fields) != 5 or not cron.isascii() or _RANDOM_FIELD.search(cron) or not croniter.is_valid(cron):
        raise ValueError("must be five fields (minute, hour, day, month, weekday), such as '30 4 * * *'")
    try:
        next_tick(cron, "UTC", now_ms())
    except ValueError:
        raise ValueError("names a date that never comes") from None
    return " ".join(fields)


def check_timezone(timezone: str) -> str:
    if timezone not in _timezones():
        raise ValueError("must be an IANA time zone, such as Europe/Berlin")
    return timezone
