"""The stretch of time that a calibrator's page covers."""

import math
from typing import Literal, NamedTuple, Self

from calibrd.clock import DAY, HOUR, MINUTE, iso
from calibrd.errors import BadData
from calibrd.server.api.page.formats import duration, moment

Period = Literal["24h", "7d", "30d", "90d", "1y"]

DEFAULT_PERIOD: Period = "30d"
PERIODS: dict[Period, int] = {"24h": DAY, "7d": 7 * DAY, "30d": 30 * DAY, "90d": 90 * DAY, "1y": 365 * DAY}

_WEEK = 7 * DAY
_STEPS = {4 * HOUR: 10 * MINUTE, 2 * DAY: HOUR, 10 * DAY: 6 * HOUR, 100 * DAY: DAY}  # by the longest window for each
_MOST_STEPS = 100


class Window(NamedTuple):
    """From `start` to just before `end`. Unless it was chosen by its times, it ends at the label delay."""

    start: int
    end: int
    is_chosen: bool

    @classmethod
    def of(cls, period: Period, start: int | None, end: int | None, label_delay: int, now: int) -> Self:
        if start is None and end is None:
            return cls(now + 1 - label_delay - PERIODS[period], now + 1 - label_delay, False)
        end = now + 1 if end is None else end
        start = end - PERIODS[period] if start is None else start
        if end - start < MINUTE:
            raise BadData("bad_window", "`from` must be a minute or more before `to`, which is now by default.", "from")
        return cls(start, end, True)

    @property
    def length(self) -> int:
        return self.end - self.start

    @property
    def step(self) -> int:
        """How much time each point of a chart covers."""
        weeks = math.ceil(self.length / _MOST_STEPS / _WEEK) * _WEEK
        return next((step for longest, step in _STEPS.items() if self.length <= longest), weeks)

    @property
    def words(self) -> str:
        if self.is_chosen:
            return f"from {moment(self.start)} to {moment(self.end)}"
        return f"in the last {'24 hours' if self.length == DAY else duration(self.length)}"

    def shifted(self, lengths: int) -> dict[str, str]:
        """The parameters for the window so many lengths later, on whole minutes."""
        start, end = (max(time + lengths * self.length, 0) // MINUTE * MINUTE for time in (self.start, self.end))
        return {"from": iso(start), "to": iso(end)}
