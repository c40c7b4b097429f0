"""Times are epoch milliseconds inside, and ISO 8601 text outside."""

import time
from datetime import UTC, datetime, timedelta
from typing import Annotated

from pydantic import AfterValidator, Field, TypeAdapter

MINUTE = 60_000
HOUR = 60 * MINUTE
DAY = 24 * HOUR
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_TIMEDELTA = TypeAdapter(timedelta)


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def to_datetime(ms: int) -> datetime:
    return _EPOCH + ms * _MILLISECOND


def to_ms(moment: datetime) -> int:
    return (moment - _EPOCH) // _MILLISECOND


def iso(ms: int) -> str:
    return to_datetime(ms).isoformat(timespec="milliseconds" if ms % 1000 else "seconds").replace("+00:00", "Z")


def duration_ms(text: str) -> int:
    return _TIMEDELTA.validate_python(text) // _MILLISECOND


def _check_duration(text: str) -> str:
    try:
        valid = text.startswith("P") and 0 <= duration_ms(text) <= 100 * 365 * DAY
    except ValueError:
        valid = False
    if not valid:
        raise ValueError("must be an ISO 8601 duration of at most 100 years, such as P30D or PT12H")
    return text


Duration = Annotated[str, AfterValidator(_check_duration), Field(json_schema_extra={"format": "duration"})]
