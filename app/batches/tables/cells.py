"""Columns of a batch from Arrow arrays, typed or text. CSV, Parquet and Arrow bodies all end here."""

import uuid
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from app.batches.batch import Categories
from app.batches.spelling import show, spell
from app.batches.tables.headers import Source
from app.batches.tables.spelt_times import read_spelt_times
from app.batches.times import numbers_as_times
from app.batches.validate import Columns, check_size, code_type, first_row, most_categories, too_many_values
from app.batches.values import ragged
from app.calibration.sample import Floats, Ints
from app.errors import BadData
from app.limits import Limits

Chunks = Sequence[pa.Array]  # one column of a table; no chunk is empty
NUMBER_COLUMNS = ("scores", "probabilities", "weights")
ENCODING_ADVICE = "Save the file as UTF-8, or name its encoding: `text/csv; charset=cp1252`, or --encoding cp1252."
_ROWS_AT_ONCE = 2**15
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
    fits = _is_number(plain) or is_text(plain) or types.is_null(plain)
    if source.column in ("scores", "probabilities"):
        fits |= is_rows(plain) and _is_number(plain.value_type) and not types.is_dictionary(kind)
    if source.column in ("labels", "groups"):
        fits |= types.is_boolean(plain)
    if source.column in ("timestamps", "groups"):
        fits |= types.is_date(plain) or (types.is_timestamp(plain) and source.column == "timestamps")
    if not fits and not (source.column == "ids" and isinstance(kind, pa.UuidType)):
        detail = f"Column {show(name)} has the type {show(str(kind))}, which cannot hold {source.column}."
        raise BadData("bad_column_type", detail, source.field)


def read_columns(sources: Sequence[Source], table: Mapping[int, Chunks], limits: Limits) -> Columns:
    columns: Columns = {}
    for source in sources:
        chunks, field = table[source.places[0]], source.field
        if not chunks:
            raise BadData("empty_batch", "The table has no rows.", field)
        if source.column in NUMBER_COLUMNS:
            columns[field] = _stack([table[place] for place in source.places], field, limits)
        elif source.column == "ids":
            columns[field] = _ids(chunks)
        elif source.column == "timestamps":
            columns[field] = read_times(chunks)
        elif source.column == "labels":
            columns[field] = _categories(chunks, field, limits)
        else:
            columns.setdefault("groups", {})[source.attribute] = _categories(chunks, field, limits)
    return columns


def read_times(chunks: Chunks) -> Ints:
    column = pa.chunked_array(_each(chunks, "timestamps", _filled))
    if is_text(column.type):
        return read_spelt_times(pc.utf8_trim_whitespace(column))
    if _is_number(column.type):
        return numbers_as_times(column.cast(pa.float64(), safe=False).to_numpy())
    times: Ints = column.to_numpy().astype("datetime64[ms]").view(np.int64)
    return times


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


def _each(chunks: Chunks, field: str, read: Callable[[pa.Array, str], Any]) -> list[Any]:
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


def _filled(cells: pa.Array, field: str) -> pa.Array:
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


def _stack(columns: list[Chunks], field: str, limits: Limits) -> Floats:
    if len(columns) == 1:
        numbers = _numbers(columns[0], field, limits)
        return numbers if numbers.ndim == 2 else numbers.astype(np.float64, copy=False)
    rows = sum(map(len, columns[0]))
    check_size(rows * len(columns), len(columns), field, limits)
    single = all(chunks[0].type == pa.float32() for chunks in columns)
    stacked = np.empty((rows, len(columns)), np.float32 if single else np.float64)
    for start in range(0, len(columns), 32):  # whole cache lines at a time
        block = [_numbers(chunks, field, limits) for chunks in columns[start : start + 32]]
        if any(numbers.ndim != 1 for numbers in block):
            raise BadData("bad_shape", f"For `{field}`, name one column of lists, or several of numbers.", field)
        stacked[:, start : start + 32] = np.array(block).T
    return stacked


def _numbers(chunks: Chunks, field: str, limits: Limits) -> Floats:
    parts = _each(chunks, field, partial(_chunk_numbers, limits=limits))
    if len(parts) == 1:
        numbers: Floats = parts[0]
        return numbers if numbers.flags.aligned else numbers.copy()
    row = 0
    for part in parts:
        if part.shape[1:] != parts[0].shape[1:]:
            width, first = (shape[1] if len(shape) == 2 else None for shape in (part.shape, parts[0].shape))
            raise ragged(field, row, width, first)
        row += len(part)
    check_size(sum(part.size for part in parts), 0, field, limits)
    return np.concatenate(parts)


def _chunk_numbers(cells: pa.Array, field: str, limits: Limits) -> Floats:
    if isinstance(cells, pa.DoubleArray) and not cells.null_count:  # the usual case, at once
        return _flat_numbers(cells, field)
    cells = _filled(cells, field)
    if isinstance(cells, pa.StringArray) and cells[0].as_py().lstrip().startswith("["):  # a list, saved as text
        check_size(pc.sum(pc.count_substring(cells, ",")).as_py(), 0, field, limits)
        cells = pc.ascii_split_whitespace(pc.ascii_trim(pc.replace_substring(cells, ",", " "), "[] \t\r\n"))
    if not is_rows(cells.type):
        return _flat_numbers(cells, field)
    if isinstance(cells, pa.FixedSizeListArray):
        width = cells.type.list_size
    else:
        widths = np.diff(cells.offsets.to_numpy())
        width = int(widths[0])
        if (odd := widths != width).any():
            raise ragged(field, first_row(odd), int(widths[first_row(odd)]), width)
    check_size(len(cells) * width, width, field, limits)
    try:
        return _flat_numbers(_filled(cells.flatten(), field), field).reshape(len(cells), width)
    except BadData as problem:
        raise BadData(problem.code, problem.detail, field, (problem.row or 0) // width) from None


def _flat_numbers(cells: pa.Array, field: str) -> Floats:
    if isinstance(cells, pa.StringArray):
        cells = cast_cells(pc.utf8_trim_whitespace(cells), pa.float64(), field, "Send a plain number, such as 0.25.")
    elif types.is_decimal(cells.type):  # through text, which rounds as the same digits in a CSV file would
        cells = cells.cast(pa.string()).cast(pa.float64())
    elif not isinstance(cells, pa.DoubleArray | pa.FloatArray):
        cells = cells.cast(pa.float32() if types.is_float16(cells.type) else pa.float64(), safe=False)
    numbers: Floats = cells.to_numpy()
    return numbers


def _ids(chunks: Chunks) -> list[str]:
    pieces = [chunk[start : start + _ROWS_AT_ONCE] for chunk in chunks for start in range(0, len(chunk), _ROWS_AT_ONCE)]
    ids = []
    for piece in _each(pieces, "ids", _chunk_ids):
        ids += piece
    return ids


def _chunk_ids(chunk: pa.Array, field: str) -> list[str]:
    cells = _filled(chunk, field)
    if isinstance(chunk, pa.UuidArray):
        return [str(uuid.UUID(bytes=cell)) for cell in cells.to_pylist()]
    if types.is_floating(cells.type):
        numbers = cells.to_numpy()
        exact = np.abs(numbers) < 2.0 ** (np.finfo(numbers.dtype).nmant + 1)
        exact[exact] = numbers[exact] % 1 == 0
        if not exact.all():
            detail = f"`ids` holds the float {numbers[first_row(~exact)]}, which may have lost digits. Send text."
            raise BadData("bad_value", detail, field, first_row(~exact))
        cells = pa.array(numbers.astype(np.int64))
    ids: list[str] = cells.cast(pa.string()).to_numpy(zero_copy_only=False).tolist()
    return ids


def _categories(chunks: Chunks, field: str, limits: Limits) -> Categories:
    """A null or NaN in a table is a blank cell."""
    places: dict[str | None, int] = {}

    def read(cells: pa.Array, field: str) -> Ints:
        cells = cells.storage if isinstance(cells, pa.ExtensionArray) else cells
        values, codes = _distinct(cells, field, limits)
        recode = [places.setdefault("" if value is None else spell(value), len(places)) for value in values]
        if len(places) > most_categories(field, limits):
            raise too_many_values(field, limits)
        return np.array(recode, code_type(len(places))).take(codes)

    step = 8 * _ROWS_AT_ONCE  # so that a column of ids is refused early
    parts = _each([chunk[at : at + step] for chunk in chunks for at in range(0, len(chunk), step)], field, read)
    return Categories(tuple(places), parts[0] if len(parts) == 1 else np.concatenate(parts))


def _distinct(cells: pa.Array, field: str, limits: Limits) -> tuple[list[str | None], Ints]:
    if isinstance(cells, pa.NullArray):
        return [None], np.zeros(len(cells), np.int8)
    if types.is_integer(cells.type) and not cells.null_count:
        whole = cells.to_numpy()
        if whole.max() == 1 and whole.min() == 0:  # the usual labels need no hashing
            return ["0", "1"], whole
    known = isinstance(cells, pa.DictionaryArray)
    encoded = (cells.indices if known else cells).dictionary_encode(null_encoding="encode")
    values, codes = encoded.dictionary, encoded.indices.to_numpy()
    if len(values) > most_categories(field, limits):
        raise too_many_values(field, limits)
    if known:
        dictionary = cells.dictionary
        values = (dictionary.cast(pa.large_binary()) if is_text(dictionary.type) else dictionary).take(values)
    if types.is_floating(values.type):
        return [None if number is None or number != number else repr(number) for number in values.to_pylist()], codes
    try:
        return as_text(values, field).to_pylist(), codes
    except BadData as problem:
        raise BadData(problem.code, problem.detail, field, first_row(codes == problem.row)) from None


def _is_number(kind: pa.DataType) -> bool:
    return bool(types.is_floating(kind) or types.is_integer(kind) or types.is_decimal(kind))
