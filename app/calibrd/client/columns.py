"""Arrays to a request's body, and the answer of /calibrate back to arrays, as JSON or Arrow, whichever is faster."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import orjson

from calibrd.answers import Answer
from calibrd.client.transport import Body
from calibrd.data.arrays import read_columns
from calibrd.data.batch import Categories, Numbers
from calibrd.data.forms import TABLE_NAMES, Form
from calibrd.data.validate import Columns, build_batch
from calibrd.formats.arguments import as_arrow, as_fields, as_query
from calibrd.formats.media import ARROW, JSON
from calibrd.limits import LOCAL_LIMITS

# Measured over loopback: below this many scores, building an Arrow stream takes longer than writing JSON.
ARROW_VALUES = 1_000

_ANSWER_FIELDS = {"id": "ids", "probability": "probabilities", "version": "versions"}
_ANSWER_FIELDS |= {"decision": "decisions", "set": "sets"}


def encode_columns(arguments: Mapping[str, Any], fields: Mapping[str, Any]) -> Body:
    """Refuses here what JSON or Arrow could not even carry, such as NaN or unequal lengths, as the service would."""
    columns = read_columns(arguments)
    batch = build_batch(Form(), columns, LOCAL_LIMITS)
    numbers = batch.probabilities if batch.scores is None else batch.scores
    # JSON has no minus infinity, no names for columns, and no float32, which would be fitted a little differently.
    needs_arrow = numbers is not None and (
        (batch.extent is not None and batch.extent[0] == -np.inf) or numbers.dtype == np.float32
    )
    needs_arrow |= any(isinstance(column, Numbers) and column.names for column in columns.values())
    if batch.from_percent:
        fields = {**fields, "score_type": fields.get("score_type") or "percent"}
    is_large = (batch.rows if numbers is None else numbers.size) >= ARROW_VALUES
    if needs_arrow or (is_large and not _mistakable(columns)):
        return _arrow_body(columns, fields)
    content = orjson.dumps(as_fields(fields) | _json_columns(columns), option=orjson.OPT_SERIALIZE_NUMPY)
    return Body(lambda: content, {"content-type": JSON})


def read_calibrated(content: bytes, content_type: str) -> Answer:
    """The same fields in the same types, whichever format they came in."""
    if content_type != ARROW:
        return Answer.of_columns(orjson.loads(content))
    import pyarrow as pa

    table = pa.ipc.open_stream(content).read_all()
    metadata = {key.decode(): value.decode() for key, value in table.schema.metadata.items()}
    answer: dict[str, Any] = {"name": metadata.pop("name")}
    for header, column in zip(table.column_names, table.columns, strict=True):
        field, values = _ANSWER_FIELDS.get(header, header), column.combine_chunks()
        if pa.types.is_fixed_size_list(values.type):
            answer[field] = values.flatten().to_numpy().reshape(len(values), -1).copy()
        elif pa.types.is_primitive(values.type) and not values.null_count:
            answer[field] = values.to_numpy().copy()
        else:
            answer[field] = values.to_pylist()
    return Answer.of_columns(answer | {key: json.loads(text) for key, text in metadata.items()})


def _json_columns(columns: Mapping[str, Any]) -> dict[str, Any]:
    encoded: dict[str, Any] = {}
    for name, column in columns.items():
        if isinstance(column, Categories):
            encoded[name] = [column.values[code] for code in column.codes.tolist()]
        elif isinstance(column, dict):
            encoded[name] = _json_columns(column)
        else:
            values = _as_sent(column)
            encoded[name] = np.ascontiguousarray(values) if isinstance(values, np.ndarray) else values
    return encoded


def _arrow_body(columns: Columns, fields: Mapping[str, Any]) -> Body:
    """Every column is named in the query, so that the service need not guess."""
    table: dict[str, Any] = {}
    headers: dict[str, list[str]] = {}
    for name, column in columns.items():
        if name == "groups":
            named = column
        elif isinstance(column, Numbers) and column.names and not table.keys() & set(column.names):
            named = dict(zip(column.names, _as_sent(column).T, strict=True))
        else:
            named = {name: _as_sent(column)}
        if named:
            named = {_unused(header, name, columns): values for header, values in named.items()}
            table |= {header: _arrow_array(name, values) for header, values in named.items()}
            headers[f"{TABLE_NAMES[name]}_column"] = list(named)
    headers |= {f"{TABLE_NAMES[name]}_column": ["none"] for name in _mistakable(columns)}
    content = as_arrow(table)
    return Body(lambda: content, {"content-type": ARROW}, as_query({**fields, **headers}))


def _mistakable(columns: Columns) -> list[str]:
    """The absent columns for which, in a table, an attribute of their name would be taken."""
    attributes = {attribute.strip().lower().removesuffix("s") for attribute in columns.get("groups", ())}
    return [name for name, header in TABLE_NAMES.items() if header in attributes and name not in columns]


def _unused(header: str, column: str, columns: Columns) -> str:
    """An attribute is known by its header, so any other column gives way to it."""
    while column != "groups" and header in columns.get("groups", ()):
        header += "'"
    return header


def _as_sent(column: Any) -> Any:
    if not isinstance(column, Numbers):
        return column
    return column.values * 100 if column.from_percent else column.values


def _arrow_array(name: str, values: Any) -> Any:
    import pyarrow as pa

    if isinstance(values, Categories):
        return pa.DictionaryArray.from_arrays(values.codes, pa.array(values.values, pa.string()))
    if name == "timestamps":
        return pa.array(values, pa.timestamp("ms", "UTC"))
    if isinstance(values, np.ndarray) and values.ndim == 2:
        return pa.FixedSizeListArray.from_arrays(pa.array(values.ravel()), values.shape[1])
    return pa.array(values)
