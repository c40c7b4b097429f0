"""The types that a table's cells may have, and the steps that reading any of its columns shares."""

from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from calibrd.data.spelling import show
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


def check_type(source: Source, name: str, kind: pa.DataType) -> None:
    """Runs before anything is read, so that only types whose size can be foreseen are ever unpacked."""
    plain = kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind
    plain = plain.value_type if types.is_dictionary(plain) else plain
    fits = is_number(plain) or is_text(plain) or types.is_null(plain)
    if source.column in ("scores", "probabilities"):
        fits |= is_rows(plain) and is_number(plain.value_type) and not types.is_dictionary(kind)
    if source.column in ("labels", "groups", "excluded"):
        fits |= types.is_boolean(plain)
    if source.column in ("timestamps", "groups"):
        fits |= types.is_date(plain) or (types.is_timestamp(plain) and source.column == "timestamps")
    if not fits and not (source.column == "ids" and isinstance(kind, pa.UuidType)):
        detail = f"Column {show(name)} has the type {show(str(kind))}, which cannot hold {source.column}."
        raise BadData("bad_column_type", detail, source.field)


def cast_cells(cells: pa.Array, kind: pa.DataType, field: str, advice: str) -> pa.Array:
    """A cast that names the first cell to fail it."""
    try:
        return cells.cast(kind)
    except pa.ArrowInvalid:
        low, high = 0, len(cells)
    while high - low > 1:
        middle = (low + high) // 2
        try:
            cells[low:middle].cast(kind)
            low = middle
        except pa.ArrowInvalid:
            high = middle
    value = cells[low].as_py()
    raise BadData("bad_value", f"`{field}` holds {show(value) if value != '' else 'a blank'}. {advice}", field, low)


def as_text(cells: pa.Array, field: str) -> pa.Array:
    return cast_cells(cells, pa.string(), field, f"That is not UTF-8. {ENCODING_ADVICE}")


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


def filled(cells: pa.Array, field: str) -> pa.Array:
    """The plain values of a column that may have no gaps."""
    if isinstance(cells, pa.ExtensionArray):
        cells = cells.storage
    if isinstance(cells, pa.DictionaryArray):
        values = cells.dictionary
        cells = (values.cast(pa.large_binary()) if is_text(values.type) else values).take(cells.indices)
    if cells.null_count:
        row = pc.index(cells.is_null(), True).as_py()
        raise BadData("bad_value", f"`{field}` holds a null, but needs a value in every row.", field, row)
    return as_text(cells, field) if is_text(cells.type) else cells


def is_number(kind: pa.DataType) -> bool:
    return bool(types.is_floating(kind) or types.is_integer(kind) or types.is_decimal(kind))
