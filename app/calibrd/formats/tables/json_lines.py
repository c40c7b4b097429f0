"""JSON Lines. The wanted keys are gathered into JSON arrays, which are then read as a JSON body's columns are."""

import io
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

import msgspec
import pyarrow as pa

from calibrd.data.batch import LineFinder, locate
from calibrd.data.validate import Columns
from calibrd.errors import BadData, Problem, TooLarge
from calibrd.formats.json_body import PIECE_BYTES, read_array
from calibrd.formats.tables.columns import read_times
from calibrd.formats.tables.headers import Source, Wanted, find_sources
from calibrd.limits import Limits

_ROW = msgspec.json.Decoder(dict[str, msgspec.Raw])
_MOST_KEYS = 100_000
_LONGEST_LINE = 2**22


def read_json_lines(body: bytes | bytearray, wanted: Wanted, limits: Limits) -> tuple[Columns, LineFinder]:
    find_line = partial(_find_line, body)
    try:
        names = _keys(body)
        sources = find_sources(wanted, names)
        columns: Columns = {}
        for source, array in zip(sources, _gather(body, sources, names), strict=True):
            if source.column == "groups":
                columns.setdefault("groups", {})[source.attribute] = _read(array, source, limits)
            else:
                columns[source.column] = _read(array, source, limits)
    except Problem as problem:
        raise locate(problem, find_line) from None
    return columns, find_line


def _blocks(body: bytes | bytearray) -> Iterator[bytes | bytearray]:
    start = 0
    while start < len(body):
        end = body.find(b"\n", start + PIECE_BYTES) + 1 or len(body)
        yield body[start:end]
        start = end


def _keys(body: bytes | bytearray) -> list[str]:
    """Every key of any row, as some writers leave out nulls. Also checks that each line is one object."""
    keys: dict[str, object] = {}
    row = 0
    for block in _blocks(body):
        for line in block.splitlines():
            if len(line) > _LONGEST_LINE or len(keys) > _MOST_KEYS:
                raise TooLarge("row_too_large", "The line is megabytes long, or the rows have too many keys.", row=row)
            if line.strip():
                try:
                    keys.update(_ROW.decode(line))
                except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
                    detail = f"Each line must be one JSON object, with no NaN or Infinity in it ({error})."
                    raise BadData("bad_json", detail, row=row) from None
                row += 1
    if not row:
        raise BadData("empty_batch", "The table has no rows.")
    return list(keys)


def _gather(body: bytes | bytearray, sources: list[Source], names: list[str]) -> list[bytearray]:
    arrays = [bytearray() for _ in sources]
    for block in _blocks(body):
        rows = [_ROW.decode(line) for line in block.splitlines() if line.strip()]
        for source, array in zip(sources, arrays, strict=True) if rows else ():
            keys = [names[place] for place in source.places]
            absent = "" if source.column == "labels" else None  # only a null that is written excludes a row
            cells: list[Any]
            if len(keys) == 1:
                cells = [row.get(keys[0], absent) for row in rows]
            else:
                cells = [[row.get(key) for key in keys] for row in rows]
            array += (b"," if array else b"[") + msgspec.json.encode(cells)[1:-1]
    for array in arrays:
        array += b"]"
    return arrays


def _read(array: bytearray, source: Source, limits: Limits) -> Any:
    if source.column == "timestamps":
        with suppress(msgspec.DecodeError, UnicodeError):
            return read_times([pa.array(msgspec.json.decode(array, type=list[str]))])
    try:
        return read_array(memoryview(array), source.column, source.field, limits)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise BadData("bad_json", f"`{source.field}` is not valid JSON ({error}).", source.field) from None


def _find_line(body: bytes | bytearray, row: int) -> int:
    lines = enumerate(io.TextIOWrapper(io.BytesIO(body), "ascii", "replace"), 1)
    return next(islice((number for number, line in lines if line.strip()), row, None), row + 1)
