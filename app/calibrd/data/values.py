"""Columns from plain Python values: those of a JSON body, or a caller's lists."""

import struct
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import date
from itertools import chain, starmap
from numbers import Integral, Real
from typing import Any

import numpy as np

from calibrd.data.batch import Categories, Numbers
from calibrd.data.class_rows import ClassRows, names_classes
from calibrd.data.sample import Floats, Ints, code_type
from calibrd.data.spelling import MULTI_LABEL_ADVICE, show, spell
from calibrd.data.times import numbers_as_times, read_iso_times, read_time
from calibrd.data.validate import check_size, most_categories, too_many_values
from calibrd.errors import BadData
from calibrd.limits import Limits

Pieces = Iterable[list[Any]]

PIECE_VALUES = 2**14  # few enough to stay in the processor's cache
_ROWS = (list, tuple, np.ndarray)
_TRUTHS = frozenset((bool, np.bool_))
_PLAIN_IDS = frozenset((str, int))
_ZERO_OR_ONE = bytes(6)  # part of the float64 that a boolean packs as, and of few others
_FEW_BYTES = 2**13  # below this, searching bytes is over before numpy has started
_EXACT_INTEGERS = 2**53


def read_values(column: str, values: list[Any], field: str, limits: Limits) -> Any:
    """A column as `validate.build_batch` takes it. `field` is its name in messages, such as `groups.country`."""
    return _READERS[column]((values,) if len(values) <= PIECE_VALUES else _slices(values), field, limits)


def read_pieces(column: str, pieces: Pieces, field: str, limits: Limits) -> Any:
    """As `read_values`, for a column that comes in one or more pieces, so that few Python objects live at once."""
    return _READERS[column](pieces, field, limits)


def ragged(field: str, row: int, width: int | None, first_width: int | None) -> BadData:
    found, first = ("a single number" if size is None else f"a list of {size}" for size in (width, first_width))
    return BadData("ragged_rows", f"Row {row} of `{field}` is {found}, but the first is {first}.", field, row)


def whole_id(number: float, row: int, exact_below: float = _EXACT_INTEGERS) -> str:
    """The digits of an id that a data frame has turned into a float."""
    if abs(number) < exact_below and number % 1 == 0:
        return str(int(number))
    detail = f"`ids` holds the float {number}, which may have lost digits. Send text."
    raise BadData("bad_value", detail, "ids", row)


def _slices(values: list[Any]) -> Iterator[list[Any]]:
    return (values[start : start + PIECE_VALUES] for start in range(0, len(values), PIECE_VALUES))


def _wrong(value: object, field: str, row: int, wanted: str) -> BadData:
    return BadData("bad_value", f"Row {row} of `{field}` is {show(value)}. Send {wanted}.", field, row)


def _numbers(pieces: Pieces, field: str, limits: Limits) -> Floats | Numbers:
    """From numbers, text that spells them, rows of either, or rows that name each class."""
    packed = bytearray()
    rows = 0
    width = classes = None
    from_percent = False
    for piece in pieces:
        if not rows and piece and type(first := piece[0]) is not float:
            if names_classes(first):
                classes = ClassRows(first, field)
                (first,) = classes.numbers([first], 0)
            width = len(first) if isinstance(first, _ROWS) else None
            start = first[0] if width else first
            from_percent = isinstance(start, str) and start.rstrip().endswith("%")
        check_size((rows + len(piece)) * (width or 1), width or 0, field, limits)
        if classes:
            piece = classes.numbers(piece, rows)
        if from_percent or (data := _packed(piece, width)) is None:
            data = _packed(
                [_read_row(value, width, from_percent, field, row) for row, value in enumerate(piece, rows)], width
            )
        packed += data or b""
        rows += len(piece)
    numbers = np.frombuffer(packed)
    numbers = numbers if width is None else numbers.reshape(rows, width)
    if classes and classes.names:
        return Numbers(numbers, classes.names, from_percent, ordered=False)
    return Numbers(numbers, from_percent=True) if from_percent else numbers


def pack_numbers(values: list[Any], width: int | None = None) -> bytes | None:
    """As float64, or None unless all are numbers, in rows of that width. `struct` is three times as fast as numpy."""
    try:
        if width is None:
            return struct.Struct(f"{len(values)}d").pack(*values)
        return b"".join(starmap(struct.Struct(f"{width}d").pack, values))
    except (struct.error, TypeError, OverflowError):
        return None


def _packed(piece: list[Any], width: int | None) -> bytes | None:
    """As `pack_numbers`, for values that may be booleans, which are no numbers here."""
    data = pack_numbers(piece, width)
    if data and _may_hold_truths(data) and not _TRUTHS.isdisjoint(map(type, chain(*piece) if width else piece)):
        return None
    return data


def _may_hold_truths(data: bytes) -> bool:
    """Booleans pack as 0 and 1. Looking for those is far quicker than looking at each value's type."""
    if len(data) < _FEW_BYTES:
        return data.find(_ZERO_OR_ONE) >= 0
    numbers = np.frombuffer(data)
    return bool(np.count_nonzero(numbers == 0) or np.count_nonzero(numbers == 1))


def _read_row(value: Any, width: int | None, from_percent: bool, field: str, row: int) -> float | list[float]:
    if not isinstance(value, _ROWS):
        number = _read_number(value, from_percent, field, row)
        if width is not None:
            raise ragged(field, row, None, width)
        return number
    if len(value) != width:
        raise ragged(field, row, len(value), width)
    return [_read_number(item, from_percent, field, row) for item in value]


def _read_number(value: Any, from_percent: bool, field: str, row: int) -> float:
    with suppress(ValueError, TypeError, OverflowError):
        if from_percent:
            if isinstance(value, str) and (text := value.rstrip()).endswith("%"):
                return float(f"{text[:-1].rstrip()}e-2")  # rounded once, as the same fraction in a file would be
        elif type(value) not in _TRUTHS:
            return float(value)
    raise _wrong(value, field, row, "a percentage, as the first row does" if from_percent else "a plain number")


def _weights(pieces: Pieces, field: str, limits: Limits) -> Floats:
    weights = _numbers(pieces, field, limits)
    return weights.values if isinstance(weights, Numbers) else weights


def _labels(pieces: Pieces, field: str, limits: Limits) -> Categories | Floats:
    """One-hot rows give a matrix."""
    first = next(rest := iter(pieces))
    if not (first and isinstance(first[0], _ROWS)):
        return _categories(chain((first,), rest), field, limits)
    width, rows = len(first[0]), 0
    parts: list[Any] = []
    for piece in chain((first,), rest):
        for row, value in enumerate(piece, rows):
            if not isinstance(value, _ROWS) or len(value) != width:
                raise _wrong(value, field, row, f"one label for each row, or one-hot rows. {MULTI_LABEL_ADVICE[:-1]}")
        rows += len(piece)
        check_size(rows * width, width, field, limits)
        try:
            parts.append(
                [value[0] for value in piece] if width == 1 else np.array(piece, np.float32).reshape(len(piece), width)
            )
        except (ValueError, TypeError, OverflowError):
            raise BadData(
                "multi_label", f"`labels` holds lists that are not one-hot. {MULTI_LABEL_ADVICE}", field
            ) from None
    return _categories(parts, field, limits) if width == 1 else np.concatenate(parts)


def _categories(pieces: Pieces, field: str, limits: Limits) -> Categories:
    """None is a null, and NaN a blank."""
    code_of: dict[str | None, int] = {}
    parts: list[Ints] = []
    most = most_categories(field, limits)
    rows = 0
    for piece in pieces:
        try:
            distinct = dict.fromkeys(piece)
        except TypeError:
            row = next(row for row, value in enumerate(piece) if not _is_category(value))
            raise _wrong(piece[row], field, rows + row, "text, a number, true, false or null") from None
        if field != "labels" and (0 in distinct or 1 in distinct):  # to a dict these are also false and true
            piece = [spell(value) if type(value) is bool else value for value in piece]
            distinct = dict.fromkeys(piece)
        for value in distinct:
            if type(value) is int:
                spelt: str | None = str(value)
            elif type(value) is str or _is_category(value):
                spelt = None if value is None else "" if value != value else spell(value)
            else:
                raise _wrong(value, field, rows + piece.index(value), "text, a number, true, false or null")
            distinct[value] = code_of.setdefault(spelt, len(code_of))
            if len(code_of) > most:
                raise too_many_values(field, limits)
        parts.append(np.fromiter(map(distinct.__getitem__, piece), code_type(len(code_of)), len(piece)))
        rows += len(piece)
    return Categories(tuple(code_of), parts[0] if len(parts) == 1 else np.concatenate(parts))


def _is_category(value: object) -> bool:
    return not isinstance(value, (*_ROWS, dict, set, bytes, bytearray))


def _ids(pieces: Pieces, field: str, limits: Limits) -> list[str]:
    ids: list[str] = []
    for piece in pieces:
        if (kinds := set(map(type, piece))) <= _PLAIN_IDS:
            ids += map(str, piece) if int in kinds else piece
        else:
            ids += [_read_id(value, row) for row, value in enumerate(piece, len(ids))]
    return ids


def _read_id(value: Any, row: int) -> str:
    if value is None or type(value) in _TRUTHS or not _is_category(value):
        raise _wrong(value, "ids", row, "text or an integer")
    return whole_id(float(value), row) if isinstance(value, Real) and not isinstance(value, Integral) else str(value)


def _times(pieces: Pieces, field: str, limits: Limits) -> Ints:
    """Numbers are read together, as only the whole column shows whether 202701020900 is a date or milliseconds."""
    parts: list[Floats] = []
    rows = 0
    for piece in pieces:
        if (data := _packed(piece, None)) is not None:
            parts.append(np.frombuffer(data))
        elif (times := read_iso_times(piece)) is not None:
            parts.append(times)
        else:
            parts.append(np.array([_read_time(value, field, row) for row, value in enumerate(piece, rows)], np.float64))
        rows += len(piece)
    return numbers_as_times(np.concatenate(parts))


def _read_time(value: Any, field: str, row: int) -> float:
    if isinstance(value, str) and value.isascii() and value.isdecimal():
        return float(value)
    if isinstance(value, str | date):
        return read_time(value if isinstance(value, str) else value.isoformat(), field, row)
    if type(value) not in _TRUTHS and isinstance(value, Real):
        return _read_number(value, False, field, row)
    raise _wrong(value, field, row, "ISO 8601, such as 2027-01-04T09:00:00Z, or epoch milliseconds")


_READERS: dict[str, Callable[[Pieces, str, Limits], Any]] = {
    "scores": _numbers,
    "probabilities": _numbers,
    "labels": _labels,
    "weights": _weights,
    "groups": _categories,
    "ids": _ids,
    "timestamps": _times,
    "clusters": _categories,
    "excluded": _categories,
}
