"""Numbers and times as the page writes them. An undefined figure is a dash."""

from datetime import datetime

from calibrd.clock import DAY, HOUR, MINUTE, duration_ms, to_datetime, to_ms
from calibrd.server.schemas.words import cron_in_words, duration_in_words

DASH = "–"


def number(value: float | None) -> str:
    """Three significant digits, so that the figures of rare events do not all read 0.000."""
    if value is None:
        return DASH
    if value == 0 or abs(value) >= 100:
        return count(value) if abs(value) < 1e6 else f"{value:.3g}"
    return f"{value:#.3g}".rstrip(".").replace("-", "−")


def count(value: float | None) -> str:
    return DASH if value is None else f"{value:,.0f}"


def percent(value: float | None) -> str:
    """Gains digits near 100%, where it is the distance from certainty that matters."""
    if value is None:
        return DASH
    nines = next((nines for nines in range(2, 9) if 1 - value > 10.0**-nines), 9)
    return f"{100 * value:.{nines + 1}g}%"


def p_value(value: float | None) -> str:
    return DASH if value is None else "< 0.001" if value < 0.001 else f"{value:.2g}"


def as_ms(time: int | str) -> int:
    """Of epoch milliseconds or ISO 8601 text."""
    return time if isinstance(time, int) else to_ms(datetime.fromisoformat(time))


def moment(time: int | str) -> str:
    when = to_datetime(as_ms(time))
    return f"{when.day}\N{NO-BREAK SPACE}{when:%b}\N{NO-BREAK SPACE}{when:%Y, %H:%M}"


def day_or_hour(time: int, step: int) -> str:
    """The start of a step of that length, in short."""
    when = to_datetime(time)
    return f"{when.day}\N{NO-BREAK SPACE}{when:%b}" + (f" {when:%H:%M}" if step < DAY else "")


def form_time(time: int) -> str:
    """As a `datetime-local` field takes it."""
    return f"{to_datetime(time):%Y-%m-%dT%H:%M}"


def duration(length: int | str) -> str:
    """Of milliseconds or an ISO 8601 duration."""
    length = length if isinstance(length, int) else duration_ms(length)
    return duration_in_words(length) if length else "none"


def until(start: int | str, end: int | str) -> str:
    """How long it is from one time to another: in days and hours, or in hours and minutes."""
    length = as_ms(end) - as_ms(start)
    return "under a minute" if length < MINUTE else duration(length - length % (HOUR if length >= DAY else MINUTE))


def counted(value: float, noun: str) -> str:
    return f"{count(value)} {noun}{'' if value == 1 else 's'}"


FILTERS = {
    function.__name__: function
    for function in (number, count, percent, p_value, moment, form_time, duration, until, counted, cron_in_words)
}
