"""A JSON object of columns and fields, and the parsing that JSON tables share with it.

A large body is parsed into simdjson's compact form, and its columns become Python objects only a piece at a time.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

import fastsimdjson
import msgspec
import numpy as np

from calibrd.data.forms import TABLE_NAMES, Form
from calibrd.data.spelling import show
from calibrd.data.validate import Columns, check_size, check_text, too_many_values
from calibrd.data.values import PIECE_VALUES, pack_numbers, read_pieces, read_values
from calibrd.errors import BadData, TooLarge
from calibrd.formats.fields import F, build_form, parse_query
from calibrd.limits import Limits

ARRAYS = (list, fastsimdjson.Array)
OBJECTS = (dict, fastsimdjson.Object)
NOT_JSON = (ValueError, RecursionError)
SHORT_BYTES = 2**14  # beyond this, simdjson is ahead of msgspec

_CONTAINERS = (*ARRAYS, *OBJECTS)
_VIEWS = frozenset((fastsimdjson.Array, fastsimdjson.Object))
_SMALL_BYTES = 2**20
_MOST_FIELD_VALUES = 2**21
_PLURALS = frozenset(TABLE_NAMES.keys() - TABLE_NAMES.values())
_OUTLINE = msgspec.json.Decoder(dict[str, msgspec.Raw])


def read_short_request(body: bytes | bytearray, form_type: type[F], limits: Limits) -> tuple[F, Columns] | None:
    """The usual request in one call, which also checks its fields and that its scores are plain numbers.

    None for any other body. `read_request` takes those, and explains what is wrong with them.
    """
    decode, names = _request_decoder(form_type)
    try:
        request = decode(body)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None
    columns: Columns = {}
    for name in names:
        if (values := getattr(request, name)) is None:
            continue
        width = len(values[0]) if name == "scores" and values and type(values[0]) is list else None
        if name == "scores" and (data := pack_numbers(values, width)):
            columns[name] = np.frombuffer(data) if width is None else np.frombuffer(data).reshape(-1, width)
        else:
            columns[name] = _groups(values, limits) if name == "groups" else read_values(name, values, name, limits)
    return request, columns  # its type extends `form_type`


@cache
def _request_decoder(form_type: type[Form]) -> tuple[Callable[[bytes | bytearray], Any], tuple[str, ...]]:
    types = {"scores": list[float | list[float]], "groups": dict[str, list[Any]]}
    fields = [(name, types.get(name, list[Any]) | None, None) for name in form_type.columns()]
    request_type = msgspec.defstruct("Request", fields, bases=(form_type,), kw_only=True, frozen=True)
    return msgspec.json.Decoder(request_type).decode, form_type.columns()


def parse_json(body: bytes | bytearray, limits: Limits) -> Any:
    """The document, as plain objects or as views of them. Raises one of `NOT_JSON`."""
    if len(body) <= _SMALL_BYTES:
        return fastsimdjson.loads(body)
    if len(body) > 2 * limits.max_score_values:  # no smaller body has room for too many
        _count_scores(body, limits)
    return fastsimdjson.parse(body)


def plain(value: Any) -> Any:
    """A value of a document as plain objects."""
    if isinstance(value, fastsimdjson.Array):
        return value.as_list()
    return value.as_dict() if isinstance(value, fastsimdjson.Object) else value


def is_request(document: Any, query: str, form_type: type[Form]) -> bool:
    """Whether a document is an object of columns and fields, and not a table as pandas or polars write one."""
    if not isinstance(document, OBJECTS):
        return not isinstance(document, ARRAYS)
    for value in document.values():
        if not isinstance(value, _CONTAINERS):
            return True
    if all(key in form_type.__struct_encode_fields__ for key in document):
        return True
    if "_column=" in query or all(isinstance(value, OBJECTS) for value in document.values()):
        return False
    return not _PLURALS.isdisjoint(document)


def read_request(document: Any, query: str, form_type: type[F], limits: Limits) -> tuple[F, Columns]:
    if type(document) is dict:
        fields = document
    elif isinstance(document, fastsimdjson.Object):
        fields = {key: value if key in TABLE_NAMES else _plain_field(value, key) for key, value in document.items()}
    else:
        raise BadData("bad_json", f"The body must be a JSON object of columns and fields, not {show(document)}.")
    sent = [(name, fields.pop(name)) for name in form_type.columns() if name in fields]
    form = build_form(_with_query(fields, query, form_type) if query else fields, form_type)
    columns: Columns = {}
    for name, values in sent:
        if values is not None:
            columns[name] = _groups(values, limits) if name == "groups" else read_array(name, values, name, limits)
    return form, columns


def read_array(column: str, values: Any, field: str, limits: Limits) -> Any:
    if type(values) is list:
        return read_values(column, values, field, limits)
    if not isinstance(values, fastsimdjson.Array):
        raise BadData("bad_value", f"`{field}` must be an array, with a value for each row.", field)
    check_size(len(values), 0, field, limits)
    return read_pieces(column, _pieces(values, field, limits), field, limits)


def _pieces(values: fastsimdjson.Array, field: str, limits: Limits) -> Iterator[list[Any]]:
    nested = len(values) > 0 and isinstance(first := values[0], _CONTAINERS)
    if not nested and field in ("scores", "probabilities", "weights"):  # a stray list among them is refused unread
        yield from (values[start : start + PIECE_VALUES] for start in range(0, len(values) or 1, PIECE_VALUES))
        return
    if nested:
        check_size(len(values) * len(first), len(first), field, limits)
    rows = max(1, PIECE_VALUES // (len(first) or 1)) if nested else PIECE_VALUES
    for start in range(0, len(values) or 1, rows):
        piece = values[start : start + rows]
        yield piece if _VIEWS.isdisjoint(map(type, piece)) else list(map(plain, piece))


def _count_scores(body: bytes | bytearray, limits: Limits) -> None:
    """Refuses too many scores before they are parsed, which takes ten times the memory of one-digit numbers."""
    with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
        for field, text in _OUTLINE.decode(body).items():
            if field in ("scores", "probabilities"):
                characters = np.frombuffer(text, np.uint8)
                blocks = np.array_split(characters, 1 + len(characters) // _SMALL_BYTES)
                check_size(1 + sum(int(np.count_nonzero(block == ord(","))) for block in blocks), 0, field, limits)


def _plain_field(value: Any, field: str) -> Any:
    if isinstance(value, _CONTAINERS) and len(value) > _MOST_FIELD_VALUES:
        raise TooLarge("field_too_large", f"`{field[:128]}` has millions of values.", field[:128])
    return plain(value)


def _with_query(fields: dict[str, Any], query: str, form_type: type[Form]) -> Mapping[str, Any]:
    in_query, headers = parse_query(query, form_type)
    for column, names in headers.items():
        if names != ("none",):
            option = f"{TABLE_NAMES[column]}_column"
            detail = f"`{option}` names a column of a table, but the body is a JSON object of columns and fields."
            raise BadData("conflicting_fields", detail, option)
    for key, value in in_query.items():
        if fields.setdefault(key, value) != value:
            detail = f"`{key}` is {show(fields[key])} in the body, but {show(value)} in the query string."
            raise BadData("conflicting_fields", detail, key)
    return fields


def _groups(attributes: Any, limits: Limits) -> Columns:
    if not isinstance(attributes, OBJECTS):
        detail = '`groups` takes a column for each attribute, such as {"country": ["DE", "FR"]}.'
        raise BadData("bad_value", detail, "groups")
    columns: Columns = {}
    for name, values in attributes.items():
        check_text(name, "groups", limits.max_name_length)
        if len(columns) >= limits.max_groups:
            raise too_many_values(f"groups.{name}", limits)
        columns[name] = read_array("groups", values, f"groups.{name}", limits)
    return columns
