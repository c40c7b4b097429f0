"""Lets schemathesis send the formats that it has no serializer for."""

import schemathesis

from calibrd.formats.media import ARROW, JSON_LINES, PARQUET


@schemathesis.serializer(ARROW, JSON_LINES, PARQUET)
def as_bytes(_context, value):
    return value if isinstance(value, bytes) else str(value).encode(errors="replace")
