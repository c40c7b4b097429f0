"""The windows that the page offers."""

from typing import Literal, NamedTuple

from calibrd.clock import DAY, HOUR

PeriodKey = Literal["24h", "7d", "30d", "90d", "1y"]


class Period(NamedTuple):
    words: str
    length: int
    step: int
    step_words: str
    tick_step: int


DEFAULT_PERIOD: PeriodKey = "30d"
PERIODS: dict[PeriodKey, Period] = {
    "24h": Period("24 hours", DAY, HOUR, "an hour", 6 * HOUR),
    "7d": Period("7 days", 7 * DAY, 6 * HOUR, "six hours", 2 * DAY),
    "30d": Period("30 days", 30 * DAY, DAY, "a day", 7 * DAY),
    "90d": Period("90 days", 90 * DAY, DAY, "a day", 21 * DAY),
    "1y": Period("365 days", 365 * DAY, 7 * DAY, "a week", 91 * DAY),
}
