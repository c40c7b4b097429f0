"""A form's fields from a query string or from decoded JSON, and the problems with them."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple, TypeVar
from urllib.parse import parse_qs

import msgspec

from calibrd.data.forms import REPEATABLE_COLUMNS, TABLE_NAMES, Form
from calibrd.data.spelling import show
from calibrd.errors import BadData

F = TypeVar("F", bound=Form)

_JSON_FIELDS = ("options", "log", "bins", "version")  # in a query string, the others are plain text
_NAMED_FIELD = re.compile(r"Object (contains unknown|missing required) field `(.*)`", re.DOTALL)


class Query(NamedTuple):
    fields: Mapping[str, Any]
    headers: Mapping[str, tuple[str, ...]]  # for a column of the batch, the table's columns that were named for it


@cache
def column_options(form_type: type[Form]) -> dict[str, str]:
    """From each query parameter that names a table's column, to the column of the batch."""
    return {f"{TABLE_NAMES[column]}_column": column for column in form_type.columns()}


def parse_query(query: str, form_type: type[Form]) -> Query:
    try:
        parameters = parse_qs(query, keep_blank_values=True, errors="strict")
        query.encode()
    except UnicodeError:
        raise BadData("bad_query", "The query string is not UTF-8.") from None
    fields: dict[str, Any] = {}
    headers = {}
    for key, texts in parameters.items():
        column = column_options(form_type).get(key)
        if column is None and key not in form_type.__struct_fields__:
            raise unknown_field(key, (*form_type.__struct_fields__, *column_options(form_type)))
        if len(texts) > 1 and key != "classes" and column not in REPEATABLE_COLUMNS:
            raise BadData("repeated_field", f"`{key}` is in the query string {len(texts)} times; send it once.", key)
        if column is not None:
            headers[column] = tuple(texts)
        elif key in _JSON_FIELDS:
            fields[key] = decode_field(texts[0].lower() if key == "log" else texts[0], key)
        elif key == "classes":
            fields[key] = _classes(texts)
        else:
            fields[key] = texts[0]
    return Query(fields, headers)


def build_form(fields: Mapping[str, Any], form_type: type[F]) -> F:
    try:
        return msgspec.convert(fields, form_type)
    except msgspec.ValidationError as error:
        raise field_problem(error, form_type, fields) from None


def decode_field(text: str | msgspec.Raw, field: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError) as error:
        raise BadData("bad_field", f"`{field}` cannot be read as JSON: {error}.", field) from None


def field_problem(error: msgspec.ValidationError, form_type: type[Form], fields: Mapping[str, Any]) -> BadData:
    if named := _NAMED_FIELD.fullmatch(str(error)):
        if named[1] == "contains unknown":
            return unknown_field(named[2], (*form_type.columns(), *form_type.__struct_fields__))
        return BadData("missing_field", f"`{named[2]}` is missing.", named[2])
    reason, _, path = str(error).rpartition(" - at `$.")
    field = re.split(r"\W", path)[0]
    if field not in fields:
        return BadData("bad_json", f"The body must be a JSON object of columns and fields. {error}.")
    if reason.startswith("Invalid enum value"):
        schema = msgspec.json.schema(form_type)["$defs"][form_type.__name__]["properties"][field]
        reason = f"Send one of: {', '.join(schema.get('anyOf', [schema])[0]['enum'])}"
    return BadData("bad_field", f"`{field}` is {show(fields[field])}. {reason}.", field)


def unknown_field(name: str, known: tuple[str, ...]) -> BadData:
    return BadData("unknown_field", f"{show(name)} is not a field here. These are: {', '.join(known)}.", name[:128])


def _classes(texts: list[str]) -> Any:
    """There are at least two classes, so a single parameter is a list: in JSON, or split by commas."""
    if len(texts) > 1:
        return texts
    return decode_field(texts[0], "classes") if texts[0].startswith("[") else texts[0].split(",")
