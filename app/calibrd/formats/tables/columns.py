"""Columns of a batch from Arrow arrays, typed or text. CSV, Parquet and Arrow bodies all end here."""

import uuid
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from calibrd.data.batch import Categories
from calibrd.data.sample import Ints, code_type
from calibrd.data.spelling import spell
from calibrd.data.times import numbers_as_times
from calibrd.data.validate import Columns, first_row, most_categories, too_many_values
from calibrd.errors import BadData
from calibrd.formats.tables.cells import NUMBER_COLUMNS, Chunks, as_text, filled, is_number, is_text, read_each
from calibrd.formats.tables.headers import Source
from calibrd.formats.tables.numbers import read_numbers
from calibrd.formats.tables.spelt_times import read_spelt_times
from calibrd.limits import Limits

_ROWS_AT_ONCE = 2**15


def read_columns(sources: Sequence[Source], table: Mapping[int, Chunks], limits: Limits) -> Columns:
    columns: Columns = {}
    for source in sources:
        chunks, field = table[source.places[0]], source.field
        if not chunks:
            raise BadData("empty_batch", "The table has no rows.", field)
        if source.column in NUMBER_COLUMNS:
            columns[field] = read_numbers([table[place] for place in source.places], field, limits)
        elif source.column == "ids":
            columns[field] = _ids(chunks)
        elif source.column == "timestamps":
            columns[field] = read_times(chunks)
        elif source.column != "groups":
            columns[field] = _categories(chunks, field, limits)
        else:
            columns.setdefault("groups", {})[source.attribute] = _categories(chunks, field, limits)
    return columns


def read_times(chunks: Chunks) -> Ints:
    column = pa.chunked_array(read_each(chunks, "timestamps", filled))
    if is_text(column.type):
        return read_spelt_times(pc.utf8_trim_whitespace(column))
    if is_number(column.type):
        return numbers_as_times(column.cast(pa.float64(), safe=False).to_numpy())
    times: Ints = column.to_numpy().astype("datetime64[ms]").view(np.int64)
    return times


def _ids(chunks: Chunks) -> list[str]:
    pieces = [chunk[start : start + _ROWS_AT_ONCE] for chunk in chunks for start in range(0, len(chunk), _ROWS_AT_ONCE)]
    ids = []
    for piece in read_each(pieces, "ids", _chunk_ids):
        ids += piece
    return ids


def _chunk_ids(chunk: pa.Array, field: str) -> list[str]:
    cells = filled(chunk, field)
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
    parts = read_each([chunk[at : at + step] for chunk in chunks for at in range(0, len(chunk), step)], field, read)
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
        return [None if np.isnan(number) else str(number) for number in values.to_numpy(zero_copy_only=False)], codes
    if types.is_decimal(values.type):
        return [None if number is None else f"{number.normalize():f}" for number in values.to_pylist()], codes
    try:
        return as_text(values, field).to_pylist(), codes
    except BadData as problem:
        raise BadData(problem.code, problem.detail, field, first_row(codes == problem.row)) from None
