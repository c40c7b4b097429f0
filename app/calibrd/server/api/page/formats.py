"""Numbers and times as the page writes them. An undefined figure is a dash."""

from datetime import datetime

from calibrd.clock import DAY, HOUR, duration_ms, to_datetime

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


def moment(time: int | str) -> str:
    """Of epoch milliseconds or ISO 8601 text."""
    when = to_datetime(time) if isinstance(time, int) else datetime.fromisoformat(time)
    return f"{when.day} {when:%b %Y, %H:%M}"


def duration(text: str) -> str:
    """In words, if it is a whole number of days, hours or minutes."""
    length = duration_ms(text)
    for unit, word in ((DAY, "day"), (HOUR, "hour"), (60_000, "minute")):
        if length % unit == 0:
            return counted(length // unit, word) if length else "none"
    return text


def counted(value: float, noun: str) -> str:
    return f"{count(value)} {noun}{'' if value == 1 else 's'}"


FILTERS = {function.__name__: function for function in (number, count, percent, p_value, moment, duration, counted)}
