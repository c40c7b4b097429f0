"""A JSON object of columns and fields.

A small body is decoded in one call. A large one, or one with a fault to explain, is decoded a column at a time and
each column in pieces, which bounds both the memory and how long the GIL is held.
"""

import codecs
import re
import secrets
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from typing import Any

import msgspec
import numpy as np
import simdjson
from msgspec import Raw

from calibrd.data.batch import Upload
from calibrd.data.forms import TABLE_NAMES, Form
from calibrd.data.spelling import show
from calibrd.data.validate import Columns, check_size, too_many_values
from calibrd.data.values import CELL_TYPES, READERS
from calibrd.errors import BadData, TooLarge
from calibrd.formats.fields import F, build_form, decode_field, field_problem, parse_query
from calibrd.limits import Limits

PIECE_BYTES = 2**18
_SMALL_BYTES = 2**15
_LARGEST_FIELD_BYTES = 2**22
_CELLS = {column: msgspec.json.Decoder(list[cell]) for column, cell in CELL_TYPES.items()}  # type: ignore[valid-type]
_ATTRIBUTES = msgspec.json.Decoder(dict[str, Raw])
_NUMBER_COLUMN = re.compile(rb'"(scores|probabilities|weights|labels|timestamps)"\s{0,99}:\s{0,99}(?=\[)')
_STARTS_WITH_ROW = re.compile(rb"\[\s*\[")
_ROW_END = re.compile(rb"\]\s*,")
_CELL_END = re.compile(rb",")
_NOT_FINITE = re.compile(rb"NaN|Infinity")


def read_json(upload: Upload, form_type: type[F], limits: Limits) -> tuple[F, Columns]:
    body = upload.body
    if len(body) <= _SMALL_BYTES and not upload.query:
        decoder, names = _whole_decoder(form_type)
        try:
            whole = decoder.decode(body)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            pass
        else:
            columns: Columns = {}
            for name in names:
                if (cells := getattr(whole, name)) is None:
                    continue
                read = READERS[name]
                if name == "groups":
                    columns[name] = {key: read((part,), f"groups.{key}", limits) for key, part in cells.items()}
                else:
                    columns[name] = read((cells,), name, limits)
            return whole, columns  # its type extends `form_type`
    try:
        return _read_by_column(
            body.removeprefix(codecs.BOM_UTF8) if body[:1] == b"\xef" else body, upload.query, form_type, limits
        )
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        reason = str(error)
    if _NOT_FINITE.search(body):
        # Python writes these, though JSON has no such words. As overflows they are refused with their field and row.
        read_json(upload._replace(body=_NOT_FINITE.sub(b"1e999", body)), form_type, limits)
    advice = "" if body[:99].lstrip().startswith(b"{") else " For a table, set Content-Type, such as text/csv."
    raise BadData("bad_json", f"The body is not valid JSON ({reason}).{advice}")


def cell_problem(error: msgspec.ValidationError, field: str, row: int | None) -> BadData:
    reason = str(error).partition(" - at `$")[0]
    if "out of range" in reason:
        return BadData("bad_number", f"Row {row} of `{field}` is not a finite number.", field, row)
    return BadData("bad_value", f"{'' if row is None else f'Row {row} of '}`{field}`: {reason}.", field, row)


@cache
def _whole_decoder(form_type: type[Form]) -> tuple[msgspec.json.Decoder[Any], tuple[str, ...]]:
    names = form_type.columns()
    lists: dict[str, Any] = {name: list[CELL_TYPES[name]] for name in names}  # type: ignore[valid-type]
    fields = [(name, (dict[str, cells] if name == "groups" else cells) | None, None) for name, cells in lists.items()]  # type: ignore[valid-type]
    body_type = msgspec.defstruct("Body", fields, bases=(form_type,), kw_only=True, frozen=True)
    return msgspec.json.Decoder(body_type), names


@cache
def _outline_decoder(form_type: type[Form]) -> msgspec.json.Decoder[Any]:
    fields = [(name, Raw, Raw()) for name in (*form_type.__struct_fields__, *form_type.columns())]
    return msgspec.json.Decoder(msgspec.defstruct("Outline", fields, forbid_unknown_fields=True))


def _read_by_column(body: bytes | bytearray, query: str, form_type: type[F], limits: Limits) -> tuple[F, Columns]:
    try:
        outline = _outline(body, form_type)
    except msgspec.ValidationError as error:
        raise field_problem(error, form_type, {}) from None
    form = _form({key: text for key, text in outline.items() if key not in TABLE_NAMES}, query, form_type)
    columns: Columns = {}
    for name in form_type.columns():
        text = outline.get(name)
        if text is None or bytes(text[:4]) == b"null":
            continue
        if name == "groups":
            texts = _attributes(text, limits)
            columns[name] = {key: read_array(part, name, f"groups.{key}", limits) for key, part in texts.items()}
        else:
            columns[name] = read_array(text, name, name, limits)
    return form, columns


def _outline(body: bytes | bytearray, form_type: type[Form]) -> dict[str, memoryview]:
    """The text of each field and column.

    Merely skipping an array holds the GIL for as long as it takes, so long arrays of numbers are first swapped for
    tokens. The swap stands only if each token then turns up as the value of the column that it was taken for.
    """
    view = memoryview(body)
    token = secrets.token_hex(8).encode().join((b'"', b'"'))
    arrays = {}
    kept: list[bytes | memoryview] = []
    done = quote = 0
    for _ in range(200):  # enough quotes for the fields that may come first, and no walk through a million ids
        if (quote := body.find(b'"', quote)) < 0:
            break
        if key := _NUMBER_COLUMN.match(body, quote):
            following = body.find(b'"', key.end())
            end = body.rfind(b"]", key.end(), len(body) if following < 0 else following) + 1
            if end - key.end() > _SMALL_BYTES and key[1].decode() not in arrays:
                arrays[key[1].decode()] = view[key.end() : end]
                kept += (view[done : key.end()], token)
                done = quote = end
                continue
        quote += 1
    decode = _outline_decoder(form_type).decode
    fields = msgspec.structs.asdict(decode(b"".join([*kept, view[done:]]) if arrays else body))
    if any(name not in fields or bytes(fields[name]) != token for name in arrays):
        fields, arrays = msgspec.structs.asdict(decode(body)), {}
    return {name: memoryview(text) for name, text in fields.items() if len(text)} | arrays


def _form(texts: dict[str, memoryview], query: str, form_type: type[F]) -> F:
    fields = {}
    for key, text in texts.items():
        if len(text) > _LARGEST_FIELD_BYTES:
            raise TooLarge("field_too_large", f"`{key}` takes more than {_LARGEST_FIELD_BYTES:,} bytes.", key)
        fields[key] = decode_field(Raw(text), key)
    in_query, headers = parse_query(query, form_type)
    for column in headers:
        option = f"{TABLE_NAMES[column]}_column"
        detail = f"`{option}` names a column of a table, but the body is JSON. For a table, set Content-Type."
        raise BadData("conflicting_fields", detail, option)
    for key, value in in_query.items():
        if fields.setdefault(key, value) != value:
            detail = f"`{key}` is {show(fields[key])} in the body, but {show(value)} in the query string."
            raise BadData("conflicting_fields", detail, key)
    return build_form(fields, form_type)


def _attributes(text: memoryview, limits: Limits) -> dict[str, memoryview]:
    try:
        attributes = _ATTRIBUTES.decode(text)
    except msgspec.ValidationError:
        detail = '`groups` takes a column for each attribute, such as {"country": ["DE", "FR"]}.'
        raise BadData("bad_value", detail, "groups") from None
    if len(attributes) > limits.max_groups:
        raise too_many_values(f"groups.{next(reversed(attributes))}", limits)
    return {name: memoryview(part) for name, part in attributes.items()}


def read_array(text: memoryview, name: str, field: str, limits: Limits) -> Any:
    if bytes(text[:1]) != b"[":
        raise BadData("bad_value", f"`{field}` must be an array, with a value for each row.", field)
    numeric = name in ("scores", "probabilities", "weights")
    if numeric and len(text) > max(PIECE_BYTES, 2 * limits.max_score_values):
        pieces = (np.frombuffer(text[at : at + PIECE_BYTES], np.uint8) for at in range(0, len(text), PIECE_BYTES))
        check_size(sum(int(np.count_nonzero(piece == ord(","))) for piece in pieces) + 1, 0, field, limits)
    decode = partial(_decode_numbers, _CELLS[name]) if numeric else _CELLS[name].decode
    return READERS[name](_pieces(text, decode, field, limits), field, limits)


def _decode_numbers(cells: msgspec.json.Decoder[Any], array: bytes) -> Any:
    """simdjson is faster, as it makes no Python floats. But it flattens rows, and cannot say where a fault is."""
    if array.find(b"[", 1) < 0:
        with suppress(ValueError, TypeError, RuntimeError):
            return np.frombuffer(simdjson.Parser().parse(array).as_buffer(of_type="d"))  # type: ignore[union-attr]
    return cells.decode(array)


def _pieces(text: memoryview, decode: Callable[[bytes], Any], field: str, limits: Limits) -> Iterator[Any]:
    """Cuts an array at commas. A cut inside a string or a row leaves a piece that is not JSON, so it is moved on."""
    boundary = _ROW_END if _STARTS_WITH_ROW.match(text) else _CELL_END
    start, size, rows = 1, PIECE_BYTES, 0
    while start < len(text):
        cut = boundary.search(text, start + size)
        end = cut.end() - 1 if cut else len(text) - 1
        if end - start > 64 * PIECE_BYTES:
            raise TooLarge("row_too_large", f"`{field}` has a row of many megabytes.", field)
        try:
            piece = decode(b"".join((b"[", text[start:end], b"]")))
        except msgspec.ValidationError as error:
            place = re.search(r"`\$\[(\d+)\]", str(error))
            raise cell_problem(error, field, rows + int(place[1]) if place else rows) from None
        except msgspec.DecodeError as error:
            if not cut or not _ends_too_soon(error, end - start):
                raise
            size = end - start + size // 8
            continue
        if not len(piece) and (rows or cut):
            raise msgspec.DecodeError("JSON is malformed: a comma with no value beside it")
        rows += len(piece)
        check_size(rows, 0, field, limits)
        yield piece
        start, size = end + 1, PIECE_BYTES


def _ends_too_soon(error: msgspec.DecodeError, length: int) -> bool:
    place = re.search(r"\(byte (\d+)\)", str(error))
    return place is None or int(place[1]) >= length
