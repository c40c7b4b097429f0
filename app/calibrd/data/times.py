"""Times as epoch milliseconds, from ISO 8601 text or from a number."""

import re
from datetime import UTC, datetime, timedelta
from itertools import repeat
from operator import floordiv, itemgetter, sub
from typing import Any

import numpy as np

from calibrd.clock import to_datetime, to_ms
from calibrd.data.sample import Floats, Ints
from calibrd.data.spelling import show
from calibrd.data.validate import extremes, first_row
from calibrd.errors import BadData

_EPOCH, _MILLISECOND = to_datetime(0), timedelta(milliseconds=1)
_SMALLEST_NUMBER = 10**11  # 1973 in milliseconds, and the year 5138 in seconds
_YEAR_10000 = 253_402_300_800_000
_FIRST_COMPACT, _LAST_COMPACT = 1970 * 10**10, 2200 * 10**10  # as YYYYMMDDHHMMSS
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]*)?([eE][+-]?[0-9]+)?")
_OFFSET_AFTER_SPACE = re.compile(r"(T[0-9:.]+) (?=[0-9]{2}(:?[0-9]{2})?$)")


def parse_time(text: str, field: str) -> int:
    """Reads a query parameter, where the plus of an unescaped offset has become a space."""
    return read_time(_OFFSET_AFTER_SPACE.sub(r"\1+", text), field)


def read_time(value: str | float, field: str, row: int | None = None) -> int:
    if not isinstance(value, str):
        return _from_number(value, field, row)
    if _NUMBER.fullmatch(value):
        compact = _compact_dates(np.array([float(value)]))
        return _from_number(float(value), field, row) if compact is None else int(compact[0])
    try:
        return to_milliseconds(datetime.fromisoformat(value.upper()))
    except ValueError:
        raise not_a_time(value, field, row) from None


def read_iso_times(values: list[Any]) -> Floats | None:
    """Epoch milliseconds with no Python call for each. None unless all are ISO 8601, and all or none have a zone."""
    try:
        if set(map(itemgetter(4), values)) != {"-"}:  # digits alone may be milliseconds
            return None
        moments = list(map(datetime.fromisoformat, values))
        since = map(sub, moments, repeat(_EPOCH if moments[0].tzinfo else _EPOCH.replace(tzinfo=None)))
        return np.fromiter(map(floordiv, since, repeat(_MILLISECOND)), np.float64, len(values))
    except (TypeError, LookupError, ValueError):
        return None


def not_a_time(text: str, field: str = "timestamps", row: int | None = None) -> BadData:
    detail = f"{show(text)} is not a time. Send ISO 8601, such as 2027-01-04T09:00:00Z, or epoch milliseconds."
    return BadData("bad_time", detail, field, row)


def numbers_as_times(numbers: Floats) -> Ints:
    """Epoch milliseconds from a column of them, or of dates without separators, such as 202701020900."""
    if len(numbers) and (compact := _compact_dates(numbers)) is not None:
        return compact
    low, high = extremes(numbers) if len(numbers) else (_SMALLEST_NUMBER, 0)
    if not (low >= _SMALLEST_NUMBER and high < _YEAR_10000):
        row = first_row(~((numbers >= _SMALLEST_NUMBER) & (numbers < _YEAR_10000)))
        _from_number(numbers.item(row), "timestamps", row)
    return numbers.astype(np.int64)


def to_milliseconds(moment: datetime) -> int:
    """A time with no zone is UTC."""
    return to_ms(moment if moment.tzinfo else moment.replace(tzinfo=UTC))


def _compact_dates(numbers: Floats) -> Ints | None:
    """None unless every number is YYYYMMDD, with or without HHMM or HHMMSS. As milliseconds they would be absurd."""
    scale = next(
        (scale for scale in (10**6, 10**2, 1) if _FIRST_COMPACT <= numbers.item(0) * scale < _LAST_COMPACT), None
    )
    if scale is None or not (numbers.min() * scale >= _FIRST_COMPACT and numbers.max() * scale < _LAST_COMPACT):
        return None
    digits = numbers.astype(np.int64) * scale
    month, day, hour, minute, second = (digits // 10**place % 100 for place in (8, 6, 4, 2, 0))
    months = ((digits // 10**10 - 1970) * 12 + month - 1).astype("datetime64[M]")
    days = months.astype("datetime64[D]") + (day - 1)
    valid = (month >= 1) & (month <= 12) & (days.astype("datetime64[M]") == months) & (numbers % 1 == 0)
    if not (valid := valid & (hour < 24) & (minute < 60) & (second < 60)).all():
        if valid.mean() <= 0.5:
            return None
        row = int(valid.argmin())
        detail = f"{numbers[row]:.0f} is not a date, though the other times are dates without separators."
        raise BadData("bad_time", detail, "timestamps", row)
    times: Ints = days.astype("datetime64[ms]").view(np.int64) + ((hour * 60 + minute) * 60 + second) * 1000
    return times


def _from_number(number: float, field: str, row: int | None) -> int:
    if _SMALLEST_NUMBER <= number < _YEAR_10000:
        return int(number)
    guess = "small, as seconds would be" if number < _SMALLEST_NUMBER else "large, as microseconds would be"
    detail = f"{show(number)} is too {guess}. Send epoch milliseconds, or ISO 8601 such as 2027-01-04T09:00:00Z."
    raise BadData("bad_time", detail, field, row)
