"""The types that a table's columns may have, and the steps that reading any of them shares."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import types

from calibrd.data.spelling import MULTI_LABEL_ADVICE, show
from calibrd.errors import BadData
from calibrd.formats.tables.headers import Source

Chunks = Sequence[pa.Array]  # one column of a table; no chunk is empty
NUMBER_COLUMNS = ("scores", "probabilities", "weights")
ENCODING_ADVICE = "Save the file as UTF-8, or name its encoding: `text/csv; charset=cp1252`, or --encoding cp1252."
_TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary(), pa.binary_view())
_TEXT_IDS = frozenset(kind.id for kind in _TEXT_TYPES)


def is_text(kind: pa.DataType) -> bool:
    return kind.id in _TEXT_IDS


def is_rows(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def names_classes(kind: pa.DataType) -> bool:
    """Whether each row is a struct or a map of numbers, or a list of labels with their probabilities."""
    entry = kind.value_type if is_rows(kind) and not types.is_map(kind) else kind
    if types.is_map(entry):
        return (is_text(entry.key_type) or is_number(entry.key_type)) and is_number(entry.item_type)
    if not types.is_struct(entry) or len(set(entry.names)) < entry.num_fields:
        return False
    members = [field.type.value_type if is_rows(field.type) else field.type for field in entry]
    return all(is_number(each) or is_text(each) or each in (pa.bool_(), pa.null()) for each in members)


def as_numpy(values: pa.Array) -> NDArray[Any]:
    """A read-only view of numbers with no nulls. `to_numpy` imports pandas, which takes longer than most files do."""
    return np.from_dlpack(values)


def text_buffers(values: pa.Array) -> tuple[NDArray[np.int32], pa.Buffer]:
    """Of a `string` or `binary` array: where each value starts, and the last ends, and the bytes that those are in."""
    _, offsets, data = values.buffers()
    return np.frombuffer(offsets, np.int32, len(values) + 1, 4 * values.offset), data


def first_text(values: pa.Array) -> str:
    """The first value without its spaces if it is text, which shows how the column is written; else empty."""
    first = values[0].value if isinstance(values, pa.DictionaryArray) else values[0]
    if first is None or not first.is_valid or not is_text(first.type):
        return ""
    return bytes(first.as_buffer()).decode(errors="replace").strip()


def check_type(source: Source, name: str, kind: pa.DataType) -> None:
    """Runs before anything is read, so that only types whose size can be foreseen are ever unpacked."""
    if is_number(kind):  # any column may hold them
        return
    plain = kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind
    plain = plain.value_type if types.is_dictionary(plain) else plain
    fits = is_number(plain) or is_text(plain) or types.is_null(plain)
    if source.column in ("scores", "probabilities"):
        fits |= names_classes(kind)
    if source.column in (*NUMBER_COLUMNS, "labels") and is_rows(plain) and not types.is_dictionary(kind):
        fits |= is_number(plain.value_type) or (source.column == "labels" and types.is_boolean(plain.value_type))
    if source.column in ("labels", "groups", "excluded"):
        fits |= types.is_boolean(plain)
    if source.column in ("timestamps", "groups", "clusters"):
        fits |= types.is_date(plain) or (types.is_timestamp(plain) and source.column == "timestamps")
    if not fits and not (source.column in ("ids", "clusters") and isinstance(kind, pa.UuidType)):
        detail = f"Column {show(name)} has the type {show(str(kind))}, which cannot hold {source.column}."
        advice = f" {MULTI_LABEL_ADVICE}" if source.column == "labels" and is_rows(plain) else ""
        raise BadData("bad_column_type", detail + advice, source.field)


def cast_values(values: pa.Array, kind: pa.DataType, field: str, advice: str) -> pa.Array:
    """A cast that names the first value to fail it."""
    try:
        return values.cast(kind)
    except pa.ArrowInvalid:
        low, high = 0, len(values)
    while high - low > 1:
        middle = (low + high) // 2
        try:
            values[low:middle].cast(kind)
            low = middle
        except pa.ArrowInvalid:
            high = middle
    value = values[low].as_py()
    raise BadData("bad_value", f"`{field}` holds {show(value) if value != '' else 'a blank'}. {advice}", field, low)


def as_text(values: pa.Array, field: str) -> pa.Array:
    return cast_values(values, pa.string(), field, f"That is not UTF-8. {ENCODING_ADVICE}")


def read_each(chunks: Chunks, field: str, read: Callable[[pa.Array, str], Any]) -> list[Any]:
    """Reads each chunk, and counts the row of a problem from the top of the table."""
    parts = []
    start = 0
    for chunk in chunks:
        try:
            parts.append(read(chunk, field))
        except BadData as problem:
            raise BadData(problem.code, problem.detail, field, start + (problem.row or 0)) from None
        start += len(chunk)
    return parts


def filled(values: pa.Array, field: str) -> pa.Array:
    """The plain values of a column that may have no gaps."""
    if isinstance(values, pa.ExtensionArray):
        values = values.storage
    if isinstance(values, pa.DictionaryArray):
        dictionary = values.dictionary
        values = (dictionary.cast(pa.large_binary()) if is_text(dictionary.type) else dictionary).take(values.indices)
    if values.null_count:
        row = pc.index(values.is_null(), True).as_py()
        raise BadData("bad_value", f"`{field}` holds a null, but needs a value in every row.", field, row)
    return as_text(values, field) if is_text(values.type) else values


def is_number(kind: pa.DataType) -> bool:
    return bool(types.is_floating(kind) or types.is_integer(kind) or types.is_decimal(kind))
