"""What a Python caller may pass: columns one by one or a whole table, and fields beside them.

The commands import this, so it loads neither numpy nor pyarrow until a data frame needs them.
"""

import json
import os
from collections.abc import Mapping
from datetime import date, timedelta
from typing import Any, NamedTuple

from calibrd.errors import BadData

# Headers by which a data frame is known to be a whole table, and not one column for each class.
_TABLE_HEADERS = frozenset({"score", "scores", "probability", "probabilities", "label", "labels"})


class TableFile(NamedTuple):
    """A file whose name does not tell how to read it. The path `-` is standard input."""

    path: str | os.PathLike[str]
    format: str | None = None
    encoding: str | None = None


def as_table(data: Any, others: Mapping[str, Any], fields: Mapping[str, Any]) -> Any:
    """`data` as a `TableFile` or a data frame if it is a whole table, or None if it is one column of the batch.

    `others` are the batch's other columns, which must then be None, as the table holds them all.
    """
    given = [name for name, column in others.items() if column is not None]
    if isinstance(data, str | os.PathLike | TableFile):
        if given:
            detail = f"`{given[0]}` came beside a file. Put it in the file, and name its header with a `*_column`."
            raise BadData("conflicting_fields", detail, given[0])
        return data if isinstance(data, TableFile) else TableFile(data)
    if given or not (hasattr(data, "columns") and hasattr(data, "__arrow_c_stream__")):
        return None
    headers = {str(header).strip().lower() for header in getattr(data, "column_names", data.columns)}
    return data if headers & _TABLE_HEADERS or any(name.endswith("_column") for name in fields) else None


def as_arrow(table: Any) -> bytes:
    """An Arrow stream of a data frame, or of a dict of Arrow arrays."""
    import pyarrow as pa

    try:
        converted = pa.table(table)
    except pa.ArrowException as error:
        raise BadData("bad_table", f"The data frame cannot be read: {error}.") from None
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, converted.schema) as writer:
        writer.write_table(converted)
    stream: bytes = sink.getvalue().to_pybytes()
    return stream


def as_json(value: Any) -> Any:
    """Arrays as lists, and times and durations as ISO 8601, at any depth."""
    if isinstance(value, Mapping):
        return {str(key): as_json(item) for key, item in value.items()}
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, timedelta):
        return f"PT{value.total_seconds():.0f}S" if value % timedelta(days=1) else f"P{value.days}D"
    if hasattr(value, "tolist") or hasattr(value, "to_list"):
        value = value.tolist() if hasattr(value, "tolist") else value.to_list()
    return [as_json(item) for item in value] if isinstance(value, list | tuple | range) else value


def as_fields(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords that were given, as a JSON body holds them."""
    return {name: as_json(value) for name, value in keywords.items() if value is not None}


def as_query(keywords: Mapping[str, Any]) -> dict[str, str | list[str]]:
    """The keywords that were given, as the query string beside a table holds them. Headers are repeated, not listed."""
    return {
        name: list(map(str, value)) if name.endswith("_column") and isinstance(value, list) else _as_text(value)
        for name, value in as_fields(keywords).items()
    }


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)
