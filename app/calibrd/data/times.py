"""Times as epoch milliseconds, from ISO 8601 text or from a number."""

import re
from datetime import UTC, datetime, timedelta

import numpy as np

from calibrd.data.sample import Floats, Ints
from calibrd.data.spelling import show
from calibrd.errors import BadData

_SMALLEST_NUMBER = 10**11  # 1973 in milliseconds, and the year 5138 in seconds
_YEAR_10000 = 253_402_300_800_000
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]*)?([eE][+-]?[0-9]+)?")
_OFFSET_AFTER_SPACE = re.compile(r"(T[0-9:.]+) (?=[0-9]{2}(:?[0-9]{2})?$)")


def parse_time(text: str, field: str) -> int:
    """Reads a query parameter, where the plus of an unescaped offset has become a space."""
    return read_time(_OFFSET_AFTER_SPACE.sub(r"\1+", text), field)


def read_time(value: str | float, field: str, row: int | None = None) -> int:
    if not isinstance(value, str):
        return _from_number(value, field, row)
    if _NUMBER.fullmatch(value):
        return _from_number(float(value), field, row)
    try:
        return to_milliseconds(datetime.fromisoformat(value.upper()))
    except ValueError:
        detail = f"{show(value)} is not a time. Send ISO 8601, such as 2027-01-04T09:00:00Z, or epoch milliseconds."
        raise BadData("bad_time", detail, field, row) from None


def numbers_as_times(numbers: Floats) -> Ints:
    """A column of epoch milliseconds."""
    if not (fits := (numbers >= _SMALLEST_NUMBER) & (numbers < _YEAR_10000)).all():
        _from_number(numbers.item(row := int(fits.argmin())), "timestamps", row)
    return numbers.astype(np.int64)


def to_milliseconds(moment: datetime) -> int:
    """A time with no zone is UTC."""
    return ((moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - _EPOCH) // _MILLISECOND


def _from_number(number: float, field: str, row: int | None) -> int:
    if _SMALLEST_NUMBER <= number < _YEAR_10000:
        return int(number)
    guess = "small, as seconds would be" if number < _SMALLEST_NUMBER else "large, as microseconds would be"
    detail = f"{show(number)} is too {guess}. Send epoch milliseconds, or ISO 8601 such as 2027-01-04T09:00:00Z."
    raise BadData("bad_time", detail, field, row)
