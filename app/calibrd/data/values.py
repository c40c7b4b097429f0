"""Columns from lists of decoded JSON values, which come in pieces so that few Python objects live at once."""

import struct
from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import chain
from typing import Any

import numpy as np

from calibrd.data.batch import Categories
from calibrd.data.sample import Floats, Ints, code_type
from calibrd.data.signature import Label
from calibrd.data.spelling import spell
from calibrd.data.times import read_time
from calibrd.data.validate import check_size, most_categories, too_many_values
from calibrd.errors import BadData
from calibrd.limits import Limits

Pieces = Iterable[list[Any]]

# What one row of each column may hold. msgspec enforces it, and lets no NaN or infinity through.
CELL_TYPES: dict[str, Any] = {
    "scores": float | list[float],
    "probabilities": float | list[float],
    "labels": Label | None,
    "weights": float,
    "groups": Label | None,
    "ids": str | int,
    "timestamps": str | int | float,
    "clusters": Label | None,
    "excluded": Label | None,
}


@lru_cache(maxsize=256)
def _packer(count: int) -> Callable[..., bytes]:
    return struct.Struct(f"{count}d").pack


def _numbers(pieces: Iterable[list[Any] | Floats], field: str, limits: Limits) -> Floats:
    packed = bytearray()
    rows = 0
    width = None
    for piece in pieces:
        if not len(piece):
            continue
        if not rows and type(piece[0]) is list:
            width = len(piece[0])
        try:
            if width is None:
                packed += piece.data if isinstance(piece, np.ndarray) else _packer(len(piece))(*piece)
            else:
                pack = _packer(width)
                packed += b"".join([pack(*row) for row in piece])
        except (struct.error, TypeError):
            widths = [len(cell) if type(cell) is list else None for cell in piece]
            row = next(row for row, other in enumerate(widths) if other != width)
            raise ragged(field, rows + row, widths[row], width) from None
        rows += len(piece)
        check_size(len(packed) // 8, width or 0, field, limits)
    numbers = np.frombuffer(packed)
    return numbers if width is None else numbers.reshape(rows, width)


def ragged(field: str, row: int, width: int | None, first_width: int | None) -> BadData:
    found, first = ("a single number" if size is None else f"a list of {size}" for size in (width, first_width))
    return BadData("ragged_rows", f"Row {row} of `{field}` is {found}, but the first is {first}.", field, row)


def _categories(pieces: Pieces, field: str, limits: Limits) -> Categories:
    places: dict[str | None, int] = {}
    parts = []
    for piece in pieces:
        distinct = dict.fromkeys(piece)
        if field != "labels" and (0 in distinct or 1 in distinct):  # to a dict these are also false and true
            piece = [spell(cell) if type(cell) is bool else cell for cell in piece]
            distinct = dict.fromkeys(piece)
        if len(distinct) > most_categories(field, limits):
            raise too_many_values(field, limits)
        for cell in distinct:
            distinct[cell] = places.setdefault(None if cell is None else spell(cell), len(places))
        if len(places) > most_categories(field, limits):
            raise too_many_values(field, limits)
        parts.append(np.fromiter(map(distinct.__getitem__, piece), code_type(len(places)), len(piece)))
    return Categories(tuple(places), parts[0] if len(parts) == 1 else np.concatenate(parts))


def _ids(pieces: Pieces, field: str, limits: Limits) -> list[str]:
    ids: list[str] = []
    for piece in pieces:
        ids += map(str, piece)
    return ids


def _times(pieces: Pieces, field: str, limits: Limits) -> Ints:
    cells = enumerate(chain.from_iterable(pieces))
    return np.fromiter((read_time(cell, field, row) for row, cell in cells), np.int64)


# Each takes at least one piece.
READERS: dict[str, Callable[[Pieces, str, Limits], Any]] = {
    "scores": _numbers,
    "probabilities": _numbers,
    "labels": _categories,
    "weights": _numbers,
    "groups": _categories,
    "ids": _ids,
    "timestamps": _times,
    "clusters": _categories,
    "excluded": _categories,
}
