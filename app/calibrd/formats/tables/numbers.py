"""Scores, probabilities and weights from columns of numbers, of lists or of text."""

from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from calibrd.data.sample import Floats
from calibrd.data.validate import check_size, first_row
from calibrd.data.values import ragged
from calibrd.errors import BadData
from calibrd.formats.tables.cells import Chunks, cast_cells, filled, is_rows, read_each
from calibrd.limits import Limits


def read_numbers(columns: list[Chunks], field: str, limits: Limits) -> Floats:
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
    parts = read_each(chunks, field, partial(_chunk_numbers, limits=limits))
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
    cells = filled(cells, field)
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
        return _flat_numbers(filled(cells.flatten(), field), field).reshape(len(cells), width)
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
