"""The `from` and `to` of a query."""

from typing import Annotated

from fastapi import Depends, Query

from calibrd.data.times import parse_time
from calibrd.errors import BadData


async def _window(
    start: Annotated[str, Query(alias="from", description="ISO 8601 or epoch milliseconds.")] = "",
    end: Annotated[str, Query(alias="to", description="ISO 8601 or epoch milliseconds. Not included.")] = "",
) -> tuple[int | None, int | None]:
    first, last = parse_time(start, "from") if start else None, parse_time(end, "to") if end else None
    if first is not None and last is not None and first > last:
        raise BadData("bad_window", "`from` is later than `to`.", "from")
    return first, last


WindowDep = Annotated[tuple[int | None, int | None], Depends(_window)]
