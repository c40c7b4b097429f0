"""Columns of times: typed, as numbers, or as databases and spreadsheets spell them."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date, datetime
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calibrd.data.sample import Ints
from calibrd.data.spelling import show
from calibrd.data.times import numbers_as_times, read_time, to_milliseconds
from calibrd.errors import BadData
from calibrd.formats.tables.chunks import Chunks, filled, is_number, is_text, read_each

SAMPLED_ROWS = 20  # of a column that is not read, to tell whether it holds times

_MOMENT = re.compile(
    r"(?:(?:MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*,? )?(?P<date>.{6,20}?)"
    r"(?:(?:T|,? )(?P<hour>\d\d?)(?P<rest>:\d\d(?::\d\d(?:[.,]\d+)?)?)\s?(?P<half>[AP]M)?"
    r" ?(?:UTC|GMT|Z)?(?P<offset>[+-]\d\d(?::?\d\d)?)?)?"
)
_PLAIN_DATES = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")
_DAY_FIRST, _MONTH_FIRST = "%d %m %Y", "%m %d %Y"
_STARTS_AS_DATE = re.compile(
    r"(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3\d{4}|\d\d?/\d\d?/\d\d|\d{8}(?=T))($|[T, ])"
)
_TIME_WORD = re.compile(r"time|date|epoch|(^|[\W_])(ts|dt|ds|day|at|on|created|when)($|[\W_])|(?-i:At)$", re.IGNORECASE)
_SMALLEST_TIME_NUMBER = 19_700_101


def read_times(chunks: Chunks) -> Ints:
    """Epoch milliseconds."""
    column = pa.chunked_array(read_each(chunks, "timestamps", filled))
    if is_text(column.type):
        return _read_spelt_times(pc.utf8_trim_whitespace(column))
    if is_number(column.type):
        return numbers_as_times(column.cast(pa.float64(), safe=False).to_numpy())
    times: Ints = column.to_numpy().astype("datetime64[ms]").view(np.int64)
    return times


def looks_like_times(header: str, values: Sequence[object]) -> bool:
    """Whether the first values of a column are dates. Numbers could be anything, so their header must say so too."""
    return any(_looks_like_time(header, value) for value in values if isinstance(value, date | str | int | float))


def _looks_like_time(header: str, value: date | str | float) -> bool:
    if isinstance(value, date):
        return True
    text = str(value).strip()[:64]
    with suppress(ValueError):
        return float(text) >= _SMALLEST_TIME_NUMBER and _TIME_WORD.search(header) is not None
    return _STARTS_AS_DATE.match(text) is not None or _read_spelt(text, _DAY_FIRST) is not None


def _read_spelt_times(texts: pa.ChunkedArray) -> Ints:
    """Whether 03/04/2027 is in March or April is settled by the rest of the column, or refused."""
    with suppress(pa.ArrowInvalid):
        return numbers_as_times(texts.cast(pa.float64()).to_numpy())
    iso = pc.replace_substring(texts, " UTC", "Z") if texts[0].as_py().endswith(" UTC") else texts
    for zone in ("UTC", None):
        with suppress(pa.ArrowInvalid):
            times: Ints = iso.cast(pa.timestamp("us", zone)).cast(pa.int64()).to_numpy() // 1000
            return times
    readings, faults = [], []
    for order in (_DAY_FIRST, _MONTH_FIRST):
        try:
            readings.append(np.fromiter(_read_each(texts, order), np.int64))
        except BadData as fault:
            faults.append(fault)
    if not readings:
        raise max(faults, key=lambda fault: fault.row or 0)
    if (differs := readings[0] != readings[-1]).any():
        row = int(differs.argmax())
        detail = (
            f"{show(texts[row].as_py())} is ambiguous: no date in the column shows whether the day or the month "
            "comes first. Write dates as year-month-day, such as 2027-04-03."
        )
        raise BadData("ambiguous_time", detail, "timestamps", row)
    return readings[0]


def _read_each(texts: pa.ChunkedArray, order: str) -> Iterator[int]:
    previous, time = None, 0
    for start in range(0, len(texts), 2**14):
        for row, text in enumerate(texts[start : start + 2**14].to_pylist(), start):
            if text != previous:
                spelt = _read_spelt(text, order)
                previous, time = text, read_time(text, "timestamps", row) if spelt is None else spelt
            yield time


def _read_spelt(text: str, order: str) -> int | None:
    parts = _MOMENT.fullmatch(text.upper())
    if not parts or not (day := _iso_date(parts["date"], order)):
        return None
    hour = int(parts["hour"] or 0)
    if parts["half"]:
        if not 1 <= hour <= 12:
            return None
        hour = hour % 12 + 12 * (parts["half"] == "PM")
    try:
        return to_milliseconds(datetime.fromisoformat(f"{day}T{hour:02}{parts['rest'] or ''}{parts['offset'] or ''}"))
    except ValueError:
        return None


@lru_cache(maxsize=2**13)
def _iso_date(text: str, order: str) -> str | None:
    # No country writes the month first with points between.
    for layout in (*_PLAIN_DATES, _DAY_FIRST if "." in text else order):
        with suppress(ValueError):
            return datetime.strptime(re.sub(r"[-/., ]+", " ", text), layout).date().isoformat()
    return None
