"""Columns of times: typed, as numbers, or as databases and spreadsheets spell them."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date, datetime
from functools import lru_cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calibrd.data.sample import Ints
from calibrd.data.spelling import show
from calibrd.data.times import not_a_time, numbers_as_times, read_time, to_milliseconds
from calibrd.data.validate import first_row
from calibrd.errors import BadData
from calibrd.formats.tables.chunks import Chunks, as_numpy, filled, is_number, is_text, read_each, text_buffers

SAMPLED_ROWS = 20  # of a column that is not read, to tell whether it holds times

_MOMENT = re.compile(
    r"(?:(?:MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*,? )?(?P<date>.{6,20}?)"
    r"(?:(?:T|,? )(?P<hour>\d\d?)(?P<rest>:\d\d(?::\d\d(?:[.,]\d+)?)?)\s?(?P<half>[AP]M)?"
    r" ?(?:UTC|GMT|Z)?(?P<offset>[+-]\d\d(?::?\d\d)?)?)?"
)
_CLOCK_START = r"(?:[Tt]|,? )\d\d?:"
_EPOCH = "1970-01-01"
_PLAIN_DATES = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")
_DAY_FIRST, _MONTH_FIRST = "%d %m %Y", "%m %d %Y"
_STARTS_AS_DATE = re.compile(
    r"(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3\d{4}|\d\d?/\d\d?/\d\d|\d{8}(?=T))($|[T, ])"
)
_TIME_WORD = re.compile(r"time|date|epoch|(^|[\W_])(ts|dt|ds|day|at|on|created|when)($|[\W_])|(?-i:At)$", re.IGNORECASE)
_SMALLEST_TIME_NUMBER = 19_700_101
_TICKS_PER_MILLISECOND = {"us": 10**3, "ns": 10**6}
_MOST_SECONDS = 2**53  # far past any time that is accepted, and short of an overflow


def read_times(chunks: Chunks) -> Ints:
    """Epoch milliseconds."""
    column = pa.chunked_array(read_each(chunks, "timestamps", filled))
    if is_text(column.type):
        return _read_spelt_times(pc.utf8_trim_whitespace(column))
    if is_number(column.type):
        return numbers_as_times(as_numpy(column.cast(pa.float64(), safe=False).combine_chunks()))
    return _milliseconds(column if pa.types.is_timestamp(column.type) else column.cast(pa.timestamp("ms")))


def _milliseconds(times: pa.ChunkedArray) -> Ints:
    ticks: Ints = as_numpy(times.combine_chunks().view(pa.int64()))
    if times.type.unit == "s":
        ticks = ticks.clip(-_MOST_SECONDS, _MOST_SECONDS) * 1000
    return ticks // _TICKS_PER_MILLISECOND.get(times.type.unit, 1)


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
        texts[:1].cast(pa.float64())  # a cast that fails still goes through every row
        return numbers_as_times(as_numpy(texts.cast(pa.float64()).combine_chunks()))
    if (times := _read_iso(texts)) is not None:
        return times
    # Days repeat, and so do times of day, so each is read once.
    days, clocks = _days_and_clocks(texts.combine_chunks())
    if (times := _read_iso(pc.binary_replace_slice(pa.chunked_array([clocks.dictionary]), 0, 0, _EPOCH))) is not None:
        clock_times = times.take(as_numpy(clocks.indices))
    else:
        clock_times = _read_distinct(clocks, texts, lambda clock: _read_moment(_EPOCH + clock, _DAY_FIRST))
    readings, faults = [], []
    for order in (_DAY_FIRST, _MONTH_FIRST):
        try:
            readings.append(_read_distinct(days, texts, partial(_read_moment, order=order)) + clock_times)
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


def _read_iso(texts: pa.ChunkedArray) -> Ints | None:
    iso = pc.replace_substring(texts, " UTC", "Z") if texts[0].as_py().endswith(" UTC") else texts
    for zone in ("UTC", None):
        with suppress(pa.ArrowInvalid):
            iso[:1].cast(pa.timestamp("us", zone))
            return _milliseconds(iso.cast(pa.timestamp("us", zone)))
    return None


def _days_and_clocks(texts: pa.StringArray) -> tuple[pa.DictionaryArray, pa.DictionaryArray]:
    """Each text, cut where its time of day begins. A pattern that captures both parts takes five times as long."""
    bounds, data = text_buffers(texts)
    found = as_numpy(pc.find_substring_regex(texts, _CLOCK_START))
    cuts = bounds.repeat(2)[:-1]
    cuts[1::2] = np.where(found < 0, bounds[1:], bounds[:-1] + found)
    pairs = pa.FixedSizeListArray.from_arrays(pa.StringArray.from_buffers(2 * len(texts), pa.py_buffer(cuts), data), 2)
    days, clocks = (pc.list_slice(pairs, part, part + 1).flatten().dictionary_encode() for part in (0, 1))
    return days, clocks


def _read_distinct(parts: pa.DictionaryArray, texts: pa.ChunkedArray, read: Callable[[str], int]) -> Ints:
    codes = as_numpy(parts.indices)
    times = np.empty(len(parts.dictionary), np.int64)
    for code, part in enumerate(parts.dictionary.to_pylist()):
        try:
            times[code] = read(part)
        except BadData as problem:
            row = first_row(codes == code)
            text = texts[row].as_py()
            raise BadData(
                problem.code, (problem if text == part else not_a_time(text)).detail, "timestamps", row
            ) from None
    rows: Ints = times[codes]
    return rows


def _read_moment(text: str, order: str) -> int:
    spelt = _read_spelt(text, order)
    return read_time(text, "timestamps") if spelt is None else spelt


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
