"""Columns of a batch from Arrow arrays, typed or text. CSV, Parquet and Arrow bodies all end here."""

import re
import uuid
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from calibrd.data.batch import Categories, Numbers
from calibrd.data.sample import Ints, code_type
from calibrd.data.spelling import spell
from calibrd.data.validate import check_size, first_row, most_categories, read_truths, too_many_values
from calibrd.data.values import whole_id
from calibrd.errors import BadData
from calibrd.formats.tables.chunks import (
    NUMBER_COLUMNS,
    Chunks,
    as_numpy,
    as_text,
    filled,
    first_text,
    is_rows,
    is_text,
    read_each,
    text_buffers,
)
from calibrd.formats.tables.headers import Source
from calibrd.formats.tables.numbers import read_numbers
from calibrd.formats.tables.times import read_times
from calibrd.limits import Limits

_ROWS_AT_ONCE = 2**15
_PRINTED_ONE_HOT = re.compile(r"\[\s*[01](\.0*)?([\s,]+[01](\.0*)?)*\s*\]")


def read_column(source: Source, columns: list[Chunks], names: tuple[str, ...], limits: Limits) -> Any:
    """A column as `validate.build_batch` takes it, from one or more of a table's columns and their headers."""
    chunks, field = columns[0], source.field
    if not chunks:
        raise BadData("empty_batch", "The table has no rows.", field)
    if source.column in NUMBER_COLUMNS:
        numbers = read_numbers(columns, names, field, limits)
        return numbers.values if source.column == "weights" and isinstance(numbers, Numbers) else numbers
    if source.column == "ids":
        blank = source.may_be_blank
        return _ids([each.cast(pa.string()).fill_null("") if blank and each.null_count else each for each in chunks])
    if source.column == "timestamps":
        return read_times(chunks)
    if len(columns) > 1:  # one-hot labels
        check_size(sum(map(len, chunks)) * len(columns), len(columns), field, limits)
        marks = [read_truths(_categories(each, field, limits), field) for each in columns]
        return Numbers(np.array(marks, np.float32).T, names)
    if source.column == "labels" and (is_rows(chunks[0].type) or _PRINTED_ONE_HOT.fullmatch(first_text(chunks[0]))):
        return read_numbers(columns, names, field, limits)
    return _categories(chunks, field, limits)


def _ids(chunks: Chunks) -> list[str]:
    pieces = [chunk[start : start + _ROWS_AT_ONCE] for chunk in chunks for start in range(0, len(chunk), _ROWS_AT_ONCE)]
    ids = []
    for piece in read_each(pieces, "ids", _chunk_ids):
        ids += piece
    return ids


def _chunk_ids(chunk: pa.Array, field: str) -> list[str]:
    values = filled(chunk, field)
    if isinstance(chunk, pa.UuidArray):
        return [str(uuid.UUID(bytes=value)) for value in values.to_pylist()]
    if types.is_floating(values.type):
        numbers = as_numpy(values)
        exact_below = 2.0 ** (np.finfo(numbers.dtype).nmant + 1)
        return [whole_id(number, row, exact_below) for row, number in enumerate(numbers.tolist())]
    ids: list[str] = values.cast(pa.string()).to_pylist()
    return ids


def _categories(chunks: Chunks, field: str, limits: Limits) -> Categories:
    """A null or NaN in a table is a blank."""
    places: dict[str | None, int] = {}

    def read(values: pa.Array, field: str) -> Ints:
        if isinstance(values, pa.UuidArray):
            values = pa.array([value and str(value) for value in values.to_pylist()], pa.string())
        values = values.storage if isinstance(values, pa.ExtensionArray) else values
        distinct, codes = _distinct(values, field, limits)
        recode = [places.setdefault("" if value is None else spell(value), len(places)) for value in distinct]
        if len(places) > most_categories(field, limits):
            raise too_many_values(field, limits)
        kind = code_type(len(places))
        return codes.astype(kind) if recode == list(range(len(recode))) else np.array(recode, kind).take(codes)

    step = 8 * _ROWS_AT_ONCE  # so that a column of ids is refused early
    parts = read_each([chunk[at : at + step] for chunk in chunks for at in range(0, len(chunk), step)], field, read)
    return Categories(tuple(places), parts[0] if len(parts) == 1 else np.concatenate(parts))


def _distinct(values: pa.Array, field: str, limits: Limits) -> tuple[list[str | None], Ints]:
    """The values that occur, as text, and each row's position among them."""
    if isinstance(values, pa.NullArray):
        return [None], np.zeros(len(values), np.int8)
    if (whole := _integers(values)) is not None and whole.max() == 1 and whole.min() == 0:
        return ["0", "1"], whole  # the usual labels need no hashing
    coded = isinstance(values, pa.DictionaryArray)
    encoded = (values.indices if coded else values).dictionary_encode(null_encoding="encode")
    distinct, codes = encoded.dictionary, as_numpy(encoded.indices)
    if len(distinct) > most_categories(field, limits):
        raise too_many_values(field, limits)
    if coded:
        dictionary = values.dictionary
        distinct = (dictionary.cast(pa.large_binary()) if is_text(dictionary.type) else dictionary).take(distinct)
    if types.is_floating(distinct.type):
        return [None if np.isnan(number) else str(number) for number in distinct.to_numpy(zero_copy_only=False)], codes
    if types.is_decimal(distinct.type):
        return [None if number is None else f"{number.normalize():f}" for number in distinct.to_pylist()], codes
    try:
        return as_text(distinct, field).to_pylist(), codes
    except BadData as problem:
        raise BadData(problem.code, problem.detail, field, first_row(codes == problem.row)) from None


def _integers(values: pa.Array) -> Ints | None:
    """A column of integers or, from a text file, of single characters, as their distances from the digit 0."""
    if values.null_count:
        return None
    if types.is_integer(values.type):
        return as_numpy(values)
    if not types.is_binary(values.type):
        return None
    starts, data = text_buffers(values)
    if starts[-1] - starts[0] != len(values) or (starts[1:] == starts[:-1]).any():
        return None
    return np.frombuffer(data, np.int8, len(values), starts[0]) - ord("0")
