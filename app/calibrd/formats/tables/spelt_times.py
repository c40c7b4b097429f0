"""A column of times as databases and spreadsheets spell them."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calibrd.data.sample import Ints
from calibrd.data.spelling import show
from calibrd.data.times import numbers_as_times, read_time, to_milliseconds
from calibrd.errors import BadData

_MOMENT = re.compile(
    r"(?:(?:MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*,? )?(?P<date>.{6,20}?)"
    r"(?:(?:T|,? )(?P<hour>\d\d?)(?P<rest>:\d\d(?::\d\d(?:[.,]\d+)?)?)\s?(?P<half>[AP]M)?"
    r" ?(?:UTC|GMT|Z)?(?P<offset>[+-]\d\d(?::?\d\d)?)?)?"
)
_PLAIN_DATES = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")
_DAY_FIRST, _MONTH_FIRST = "%d %m %Y", "%m %d %Y"


def read_spelt_times(texts: pa.ChunkedArray) -> Ints:
    """Epoch milliseconds. Whether 03/04/2027 is in March or April is settled by the rest of the column, or refused."""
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
    if not parts or not (date := _iso_date(parts["date"], order)):
        return None
    hour = int(parts["hour"] or 0)
    if parts["half"]:
        if not 1 <= hour <= 12:
            return None
        hour = hour % 12 + 12 * (parts["half"] == "PM")
    try:
        return to_milliseconds(datetime.fromisoformat(f"{date}T{hour:02}{parts['rest'] or ''}{parts['offset'] or ''}"))
    except ValueError:
        return None


@lru_cache(maxsize=2**13)
def _iso_date(text: str, order: str) -> str | None:
    # No country writes the month first with points between.
    for layout in (*_PLAIN_DATES, _DAY_FIRST if "." in text else order):
        with suppress(ValueError):
            return datetime.strptime(re.sub(r"[-/., ]+", " ", text), layout).date().isoformat()
    return None
