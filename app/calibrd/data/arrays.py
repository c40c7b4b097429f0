"""Batches from lists, numpy arrays, and pandas and polars objects, which pass the checks that a request does."""

import os
from collections.abc import Mapping
from datetime import date
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calibrd.data.batch import Batch, Categories, Numbers
from calibrd.data.forms import TABLE_NAMES, Form
from calibrd.data.sample import Floats, Ints, code_type
from calibrd.data.spelling import show, spell
from calibrd.data.times import numbers_as_times
from calibrd.data.validate import Columns, build_batch, check_size, first_row, most_categories, too_many_values
from calibrd.data.values import read_values
from calibrd.errors import BadData
from calibrd.limits import LOCAL_LIMITS

Array = NDArray[Any]

_NUMBERS = ("scores", "probabilities", "weights")
_NOT_JSON = (np.generic, np.ndarray, tuple, date)
_BLANK = ""
_COUNTED_RANGE = 2**16  # integers within such a range are counted, which is many times faster than sorting them


def read_arrays(form: Form, **arguments: Any) -> Batch:
    """The batch whose columns are the arguments that are not None."""
    return build_batch(form, read_columns(arguments), LOCAL_LIMITS)


def read_columns(arguments: Mapping[str, Any]) -> Columns:
    """Each argument in the form that `build_batch` checks."""
    columns: Columns = {}
    for name, argument in arguments.items():
        if argument is not None:
            columns[name] = _groups(argument) if name == "groups" else _column(name, argument, name)
    return columns


def _groups(groups: Any) -> dict[str, Categories]:
    """A mapping or a data frame holds an attribute in each column. A single column is one attribute."""
    if isinstance(groups, Mapping) or _is_frame(groups):
        attributes = {str(name): groups[name] for name in getattr(groups, "columns", groups)}
    else:
        attributes = {str(getattr(groups, "name", None) or TABLE_NAMES["groups"]): groups}
    return {name: _column("groups", values, f"groups.{name}") for name, values in attributes.items()}


def _column(column: str, argument: Any, field: str) -> Any:
    if type(argument) is list and argument and not isinstance(argument[0], _NOT_JSON):
        return read_values(column, argument, field, LOCAL_LIMITS)
    array = _as_array(argument, field)
    is_numeric = array.dtype.kind in "iuf"
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim == 1 and is_numeric and column in _NUMBERS:
        return array.astype(np.float64, copy=False)
    if array.ndim == 2 and column in ("scores", "probabilities", "labels"):
        return _matrix(column, array, argument, field)
    if array.ndim != 1:
        raise BadData("bad_shape", f"`{field}` has the shape {array.shape}, but takes one entry for each row.", field)
    if column == "timestamps" and (is_numeric or array.dtype.kind == "M"):
        return numbers_as_times(array) if is_numeric else _epoch_milliseconds(array)
    if column == "ids" and array.dtype.kind == "f" and _are_whole(array):
        array = array.astype(np.int64)
    elif column not in (*_NUMBERS, "ids", "timestamps") and (is_numeric or array.dtype.kind == "b"):
        return _categories(array, field)
    values = _plain_values(array)
    if not isinstance(argument, list | tuple) and column not in _NUMBERS and None in values:
        values = [_BLANK if value is None else value for value in values]  # a null label would exclude its row
    return read_values(column, values, field, LOCAL_LIMITS)


def _is_frame(argument: Any) -> bool:
    return hasattr(argument, "columns") and hasattr(argument, "to_numpy")


def _as_array(argument: Any, field: str) -> Array:
    if type(argument) is np.ndarray and argument.ndim:
        return argument
    if isinstance(argument, np.ma.MaskedArray):
        blank: Any = np.nan if argument.dtype.kind in "iuf" else None
        return np.where(np.ma.getmaskarray(argument), blank, argument.data)
    dtype = getattr(argument, "dtype", None)
    if isinstance(dtype, np.dtype) and dtype.kind in "iufb" and hasattr(argument, "to_numpy"):
        argument = argument.to_numpy()  # numpy would first ask a pandas series for attributes, each slow to refuse
    elif getattr(dtype, "kind", None) == "M":
        return np.asarray(argument, "datetime64[ms]")  # pandas would give zoned times as objects
    try:
        array = np.asarray(argument)
    except ValueError:  # rows of several lengths, which the reader of lists names
        array = np.fromiter(argument, object)
    if array.dtype.kind == "U" and isinstance(argument, list | tuple):
        array = np.array(argument, object)  # numpy would turn the numbers among the text into text
    if array.ndim == 0:
        found = f"the path {show(os.fspath(argument))}" if isinstance(argument, os.PathLike) else show(argument)
        raise BadData("bad_shape", f"`{field}` is {found}, but takes a list or an array with an entry a row.", field)
    return array


def _matrix(column: str, array: Array, argument: Any, field: str) -> Any:
    """A number for each class, with the columns' names if they are a data frame's."""
    check_size(array.size, array.shape[1], field, LOCAL_LIMITS)
    values: Floats
    if array.dtype.kind in "iuf" or (column == "labels" and array.dtype.kind == "b"):
        values = np.ascontiguousarray(array, np.float32 if array.dtype == np.float32 else np.float64)
    else:
        read = read_values("scores", [_plain_values(row) for row in array], field, LOCAL_LIMITS)
        values = read.values if isinstance(read, Numbers) else read
    if not _is_frame(argument) or list(argument.columns) == list(range(array.shape[1])):
        return values
    return Numbers(values, tuple(map(str, argument.columns)))


def _plain_values(array: Array) -> list[Any]:
    """As JSON would hold them."""
    values: list[Any] = array.astype(str).tolist() if array.dtype.kind in "SM" else array.tolist()
    if array.dtype != object or set(map(type, values)) <= {str, int, float, bool}:
        return values
    return [_plain(value) for value in values]


def _plain(value: Any) -> Any:
    if type(value).__name__ in ("NAType", "NaTType"):  # pandas' missing values
        return None
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    return value.isoformat() if isinstance(value, date) else list(value) if isinstance(value, tuple) else value


def _are_whole(numbers: Floats) -> bool:
    return bool(((np.abs(numbers) < 2**53) & (np.rint(numbers) == numbers)).all())


def _categories(array: Array, field: str) -> Categories:
    integers = array.astype(np.int64) if array.dtype.kind == "f" and _are_whole(array) else array
    if (
        len(array)
        and integers.dtype.kind in "ib"
        and int(integers.max()) - (least := int(integers.min())) < _COUNTED_RANGE
    ):
        offsets = np.subtract(integers, least, dtype=np.intp)
        present = np.bincount(offsets) > 0
        distinct = (np.flatnonzero(present) + least).astype(integers.dtype)
        codes = (np.cumsum(present) - 1).astype(code_type(len(distinct))).take(offsets)
    else:
        distinct, codes = np.unique(array, return_inverse=True)
    if len(distinct) > most_categories(field, LOCAL_LIMITS):
        raise too_many_values(field, LOCAL_LIMITS)
    return Categories(tuple(_BLANK if text == "nan" else spell(text) for text in distinct.astype(str).tolist()), codes)


def _epoch_milliseconds(times: Array) -> Ints:
    if (missing := np.isnat(times)).any():
        row = first_row(missing)
        raise BadData("bad_time", f"Row {row} of `timestamps` is missing. Every row needs a time.", "timestamps", row)
    return times.astype("datetime64[ms]").view(np.int64)
