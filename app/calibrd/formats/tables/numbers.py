"""Scores, probabilities and weights from columns of numbers, of text, of lists, or of classes with their numbers."""

import ast
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from calibrd.data.batch import Numbers
from calibrd.data.sample import Floats
from calibrd.data.spelling import show
from calibrd.data.validate import check_size, first_row
from calibrd.data.values import PIECE_VALUES, ragged, read_pieces
from calibrd.errors import BadData
from calibrd.formats.tables.chunks import (
    Chunks,
    as_numpy,
    cast_values,
    filled,
    first_text,
    is_rows,
    names_classes,
    read_each,
)
from calibrd.formats.tables.class_entries import class_matrix
from calibrd.limits import Limits

_COLUMNS_AT_ONCE = 32  # whole cache lines of each row are written together
_LIST_OPENERS, _LIST_CLOSERS = "[({", "])}"
# What Python, numpy, torch, Spark and R print around numbers: `np.float32(`, `tensor(`, `c(`, `, dtype=float32)`.
_PRINTED_CALLS = r",\s*\w+=[^)]*|[\w.]*\(|\)"
_BEFORE_PERCENT_SIGN = " \u00a0\u202f"
_PERCENTAGE = rf"^[-+]?(\d+\.?\d*|\.\d+)[{_BEFORE_PERCENT_SIGN}]*%$"
_END = 2**31  # of any text
_LONGEST_PRINTED_ROW = 2**20


def read_numbers(columns: list[Chunks], names: tuple[str, ...], field: str, limits: Limits) -> Floats | Numbers:
    """Shape (n,) from one column of numbers, and (n, K) from K such columns or from one of lists."""
    if len(columns) == 1:
        return _column(columns[0], field, limits)
    rows = sum(map(len, columns[0]))
    check_size(rows * len(columns), len(columns), field, limits)
    single = all(chunks[0].type == pa.float32() for chunks in columns)
    stacked = np.empty((rows, len(columns)), np.float32 if single else np.float64)
    from_percent = set()
    for start in range(0, len(columns), _COLUMNS_AT_ONCE):
        block = []
        for chunks in columns[start : start + _COLUMNS_AT_ONCE]:
            numbers = _column(chunks, field, limits)
            numbers = numbers if isinstance(numbers, Numbers) else Numbers(numbers)
            if numbers.values.ndim != 1:
                raise BadData("bad_shape", f"For `{field}`, name one column of lists, or several of numbers.", field)
            from_percent.add(numbers.from_percent)
            block.append(numbers.values)
        stacked[:, start : start + _COLUMNS_AT_ONCE] = np.array(block).T
    if len(from_percent) > 1:
        raise BadData("bad_value", f"Only some of the columns of `{field}` have percent signs.", field)
    return Numbers(stacked, names, from_percent.pop())


def _column(chunks: Chunks, field: str, limits: Limits) -> Floats | Numbers:
    if isinstance(chunks[0], pa.DoubleArray) and not any(chunk.null_count for chunk in chunks):  # the usual case
        numbers: Floats = as_numpy(chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks))
        return numbers if numbers.flags.aligned else numbers.copy()
    text = first_text(chunks[0])
    if names_classes(chunks[0].type) or (text.startswith(("{", "[{")) and ":" in text):
        return _by_class(chunks, field, limits)
    from_percent = text.rstrip(_LIST_CLOSERS).endswith("%")
    parts = read_each(chunks, field, partial(_chunk, from_percent=from_percent, limits=limits))
    row = 0
    for part in parts:
        if part.shape[1:] != parts[0].shape[1:]:
            width, first = (shape[1] if len(shape) == 2 else None for shape in (part.shape, parts[0].shape))
            raise ragged(field, row, width, first)
        row += len(part)
    check_size(sum(part.size for part in parts), 0, field, limits)
    numbers = parts[0] if len(parts) == 1 and parts[0].flags.aligned else np.concatenate(parts)
    numbers = numbers if numbers.ndim == 2 else numbers.astype(np.float64, copy=False)
    return Numbers(numbers, from_percent=True) if from_percent else numbers


def _by_class(chunks: Chunks, field: str, limits: Limits) -> Floats | Numbers:
    """Rows that name their classes, and Spark's sparse vectors, are read as the same rows in JSON are."""
    if all(map(_is_dense_vector, chunks)):
        return _column([chunk.field("values") for chunk in chunks], field, limits)
    first = _row_by_row([chunks[0][:1]], field, limits)
    if isinstance(first, Numbers) and first.names and names_classes(chunks[0].type):
        check_size(sum(map(len, chunks)) * len(first.names), len(first.names), field, limits)
        if (matrix := class_matrix(chunks, first.names)) is not None:
            return first._replace(values=matrix)
    return _row_by_row(chunks, field, limits)


def _row_by_row(chunks: Chunks, field: str, limits: Limits) -> Floats | Numbers:
    pieces = [chunk[start : start + PIECE_VALUES] for chunk in chunks for start in range(0, len(chunk), PIECE_VALUES)]
    starts = np.cumsum([0, *map(len, pieces)]).tolist()
    rows = (_python_rows(piece, field, start) for piece, start in zip(pieces, starts, strict=False))
    numbers: Floats | Numbers = read_pieces("scores", rows, field, limits)
    return numbers


def _is_dense_vector(chunk: pa.Array) -> bool:
    """Spark's vector is a struct whose `type` is 1 if `values` has every number."""
    if not isinstance(chunk, pa.StructArray) or not {"type", "values"} <= set(chunk.type.names) or chunk.null_count:
        return False
    kinds = chunk.field("type")
    return types.is_integer(kinds.type) and is_rows(chunk.field("values").type) and kinds.unique().to_pylist() == [1]


def _python_rows(piece: pa.Array, field: str, start: int) -> list[Any]:
    if names_classes(piece.type):
        rows: list[Any] = piece.to_pylist()
        return [row and dict(row) for row in rows] if types.is_map(piece.type) else rows
    rows = []
    for row, text in enumerate(filled(piece, field).to_pylist(), start):
        try:
            rows.append(ast.literal_eval(text.strip()[:_LONGEST_PRINTED_ROW]))
        except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            detail = f"`{field}` holds {show(text)}. Send a number for each class, as the first row does."
            raise BadData("bad_value", detail, field, row) from None
    return rows


def _chunk(values: pa.Array, field: str, from_percent: bool, limits: Limits) -> Floats:
    values = filled(values, field)
    if (text := first_text(values)).endswith(tuple(_LIST_CLOSERS)):
        values = _split_printed(values, text, field, limits)
    if not is_rows(values.type):
        return _flat(values, field, from_percent)
    if isinstance(values, pa.FixedSizeListArray):
        width = values.type.list_size
    else:
        widths = np.diff(as_numpy(values.offsets))
        width = int(widths[0])
        if (odd := widths != width).any():
            raise ragged(field, first_row(odd), int(widths[first_row(odd)]), width)
    check_size(len(values) * width, width, field, limits)
    try:
        return _flat(filled(values.flatten(), field), field, from_percent).reshape(len(values), width)
    except BadData as problem:
        raise BadData(problem.code, problem.detail, field, (problem.row or 0) // width) from None


def _split_printed(texts: pa.Array, first: str, field: str, limits: Limits) -> pa.Array:
    """Lists as programs print them: `[0.1, 0.9]`, `[0.1 0.9]`, `{0.1,0.9}` or `array([0.1, 0.9])`."""
    check_size(pc.sum(pc.count_substring(texts, ",")).as_py(), 0, field, limits)
    if "(" in first:
        if first.startswith("(") and "],[" in first:
            detail = f"`{field}` holds {show(first)}, a sparse vector as Spark prints it. Save the table as Parquet."
            raise BadData("bad_value", detail, field, 0)
        texts = pc.replace_substring_regex(texts, _PRINTED_CALLS, "")
    bare = pc.ascii_trim(pc.replace_substring(texts, ",", " "), f"{_LIST_OPENERS}{_LIST_CLOSERS} \t\r\n")
    return pc.ascii_split_whitespace(bare)


def _flat(values: pa.Array, field: str, from_percent: bool) -> Floats:
    if isinstance(values, pa.StringArray):
        values = _from_text(values, field, from_percent)
    elif types.is_decimal(values.type):  # through text, which rounds as the same digits in a CSV file would
        values = values.cast(pa.string()).cast(pa.float64())
    elif not isinstance(values, pa.DoubleArray | pa.FloatArray):
        values = values.cast(pa.float32() if types.is_float16(values.type) else pa.float64(), safe=False)
    return as_numpy(values)


def _from_text(texts: pa.Array, field: str, from_percent: bool) -> pa.Array:
    if not from_percent:
        try:
            return texts.cast(pa.float64())
        except pa.ArrowInvalid:
            advice = "Send a plain number, such as 0.25, with no thousands separator."
            return cast_values(pc.utf8_trim_whitespace(texts), pa.float64(), field, advice)
    texts = pc.utf8_trim_whitespace(texts)
    if not pc.ends_with(texts, "%").false_count:
        # An exponent rounds once, as the same fraction in a file would, where a division would round twice.
        bare = pc.utf8_rtrim(pc.binary_replace_slice(texts, -1, _END, ""), _BEFORE_PERCENT_SIGN)
        with suppress(pa.ArrowInvalid):
            return pc.binary_replace_slice(bare, _END, _END, "e-2").cast(pa.float64())
    row = pc.index(pc.match_substring_regex(texts, _PERCENTAGE), False).as_py()
    detail = f"`{field}` holds {show(texts[row].as_py())}. Send a percentage, such as 25%, as the first row does."
    raise BadData("bad_value", detail, field, row)
