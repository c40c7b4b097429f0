"""Tables in JSON: JSON Lines, and each layout of pandas' `to_json` and polars' `write_json`."""

import io
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import chain, islice, repeat
from typing import Any

import fastsimdjson
import pyarrow as pa

from calibrd.data.batch import LineFinder, Numbers, locate
from calibrd.data.spelling import show
from calibrd.data.validate import check_size
from calibrd.data.values import PIECE_VALUES, read_values
from calibrd.errors import BadData, Problem, TooLarge
from calibrd.formats.json_body import ARRAYS, NOT_JSON, OBJECTS, plain
from calibrd.formats.tables.headers import Source, Wanted, find_sources, list_headers
from calibrd.formats.tables.table import Table
from calibrd.formats.tables.times import SAMPLED_ROWS, read_times
from calibrd.limits import Limits

_MOST_ROWS_AT_ONCE = 2**10
_MOST_ABSENT_PER_VALUE = 100  # so that a small body cannot unpack to a large one
_MOST_KEYS = 100_000


def open_json_lines(body: bytes | bytearray, wanted: Wanted, limits: Limits) -> Table:
    find_line = partial(_find_line, body)
    try:
        columns = _gather(_lines(body), wanted, limits)
    except Problem as problem:
        raise locate(problem, find_line) from None
    return _table(columns, wanted, find_line)


def open_json_table(document: Any, wanted: Wanted, limits: Limits) -> Table:
    if isinstance(document, ARRAYS):
        return _table(_from_rows(document, None, wanted, limits), wanted)
    if {"columns", "data"} <= set(document) or {"schema", "data"} <= set(document):  # pandas' `split` and `table`
        return _table(_from_rows(document["data"], plain(document.get("columns")), wanted, limits), wanted)
    if all(isinstance(values, ARRAYS) for values in document.values()):
        return _table({name: _wanted_values(name, values, wanted) for name, values in document.items()}, wanted)
    if not all(isinstance(values, OBJECTS) for values in document.values()):
        raise BadData("bad_json", "The body is neither an object of columns and fields, nor a table.")
    inner_keys = () if wanted.numbered() else next(iter(document.values()))  # numbers would match a frame's index
    if not any(map(wanted.may_read, document)) and any(map(wanted.may_read, inner_keys)):
        return _table(_gather(document.values(), wanted, limits), wanted)  # pandas' `index`
    return _table(_from_indexed_columns(document, wanted), wanted)


def _lines(body: bytes | bytearray) -> Iterator[Any]:
    try:
        yield from fastsimdjson.loads_many(body, format="lines")
    except NOT_JSON as error:
        line = f"Line {error.lineno}: " if isinstance(error, fastsimdjson.JSONDecodeError) else ""
        raise BadData("bad_json", f"{line}Each line must be one JSON object ({error}).") from None


def _from_rows(rows: Any, names: Any, wanted: Wanted, limits: Limits) -> dict[str, list[Any]]:
    """Rows are objects, or arrays whose columns are called `names` or else numbered. Lone numbers are scores."""
    if not isinstance(rows, ARRAYS) or not len(rows):
        raise BadData("empty_batch", "The table has no rows.")
    if isinstance(first := rows[0], OBJECTS):
        return _gather(rows, wanted, limits)
    check_size(len(rows), 0, "scores", limits)
    if names is None and not (isinstance(first, ARRAYS) and wanted.numbered()):
        return {"score": plain(rows)}
    names = list(map(str, names if isinstance(names, list) else range(len(first) if isinstance(first, ARRAYS) else 1)))
    return _gather((_named(names, plain(values), row) for row, values in enumerate(rows)), wanted, limits)


def _named(names: list[str], values: Any, row: int) -> dict[str, Any]:
    if not isinstance(values, list) or len(values) != len(names) or len(set(names)) < len(names):
        detail = f"Row {row} is {show(values)}, but needs a value for each of {len(names)} distinct columns."
        raise BadData("bad_table", detail, row=row)
    return dict(zip(names, values, strict=True))


def _from_indexed_columns(document: Mapping[str, Any], wanted: Wanted) -> dict[str, list[Any]]:
    """pandas' default layout: each column is an object from the frame's index to a value."""
    columns = {name: plain(values) for name, values in document.items() if wanted.may_read(name)}
    index = list(next(iter(columns.values()), ()))
    for name, values in columns.items():
        if list(values) != index:
            raise BadData("unequal_lengths", f"Column {show(name)} has other rows than the first, or another order.")
    return {
        name: list(columns[name].values() if name in columns else islice(values.values(), SAMPLED_ROWS))
        for name, values in document.items()
    }


def _wanted_values(name: str, values: Any, wanted: Wanted) -> list[Any]:
    listed: list[Any] = plain(values) if wanted.may_read(name) else values[:SAMPLED_ROWS]
    return listed


def _gather(records: Iterable[Any], wanted: Wanted, limits: Limits) -> dict[str, list[Any]]:
    """Every key of any row, as some writers leave out nulls. Of those that will not be read, only a few values."""
    columns: dict[str, list[Any]] = {}
    # For each key that is read, what stands in where a row lacks it. Only a null that is written excludes a row.
    absent: dict[str, str | None] = {}
    rows = written = 0
    records = iter(records)
    while piece := list(islice(records, _rows_at_once(len(columns)))):
        if (kinds := set(map(type, piece))) == {fastsimdjson.Object}:
            piece = list(map(fastsimdjson.Object.as_dict, piece))
        elif kinds != {dict}:
            row = next(row for row, record in enumerate(piece) if not isinstance(record, OBJECTS))
            detail = f"Each row must be a JSON object, not {show(plain(piece[row]))}."
            raise BadData("bad_json", detail, row=rows + row)
        unseen = set().union(*piece).difference(columns)
        new = [key for key in dict.fromkeys(chain.from_iterable(piece)) if key in unseen] if unseen else []
        absent |= {key: "" if wanted.may_read(key, "labels") else None for key in new if wanted.may_read(key)}
        written += len(piece) + sum(map(len, piece))
        if len(columns) + len(new) > _MOST_KEYS or (rows + len(piece)) * len(absent) > _MOST_ABSENT_PER_VALUE * written:
            raise TooLarge("row_too_large", "The rows have too many different keys, of which each has few.", row=rows)
        for key in new:
            columns[key] = [absent[key]] * rows if key in absent else [row.get(key) for row in piece[:SAMPLED_ROWS]]
        rows += len(piece)
        check_size(rows * wanted.width, 0, "scores", limits)
        for key, default in absent.items():
            columns[key] += map(dict.get, piece, repeat(key), repeat(default))
    if not rows:
        raise BadData("empty_batch", "The table has no rows.")
    return columns


def _rows_at_once(keys: int) -> int:
    """Few enough to stay in the processor's cache while each key is looked up in all of them."""
    return min(_MOST_ROWS_AT_ONCE, SAMPLED_ROWS + PIECE_VALUES // (keys or 1))


def _table(columns: dict[str, list[Any]], wanted: Wanted, find_line: LineFinder | None = None) -> Table:
    names, values = list(columns), dict(enumerate(columns.values()))
    sources = find_sources(wanted, names)
    if not all(wanted.may_read(names[place]) for source in sources for place in source.places):
        detail = f"The keys of JSON objects have no order, so they cannot be given by number. {list_headers(names)}"
        raise BadData("missing_column", detail)
    return Table(names, sources, values, _read, lambda place: values[place][:SAMPLED_ROWS], find_line)


def _read(source: Source, columns: list[list[Any]], names: tuple[str, ...], limits: Limits) -> Any:
    values = columns[0]
    if len(columns) > 1:
        if len(set(map(len, columns))) > 1:
            raise BadData("unequal_lengths", f"The columns of `{source.field}` differ in length.", source.field)
        numbers = read_values(source.column, list(zip(*columns, strict=True)), source.field, limits)
        return numbers._replace(names=names) if isinstance(numbers, Numbers) else Numbers(numbers, names)
    if source.column == "timestamps" and values and isinstance(values[0], str):
        with suppress(pa.ArrowException, UnicodeError):  # not all are text
            return read_times([pa.array(values, pa.string())])
    return read_values(source.column, values, source.field, limits)


def _find_line(body: bytes | bytearray, row: int) -> int:
    lines = enumerate(io.TextIOWrapper(io.BytesIO(body), "ascii", "replace"), 1)
    return next(islice((number for number, line in lines if line.strip()), row, None), row + 1)
