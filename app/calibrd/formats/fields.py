"""A form's fields from a query string or from decoded JSON, and the problems with them."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any, Literal, NamedTuple, TypeVar, cast
from urllib.parse import parse_qs

import msgspec
from msgspec import inspect

from calibrd.data.forms import REPEATABLE_COLUMNS, TABLE_NAMES, Form
from calibrd.data.spelling import show
from calibrd.errors import BadData

F = TypeVar("F", bound=Form)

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
        if column is None and key not in form_type.__struct_encode_fields__:
            raise unknown_field(key, (*form_type.__struct_encode_fields__, *column_options(form_type)))
        syntax = _syntaxes(form_type).get(key)
        if len(texts) > 1 and syntax != "list" and column not in REPEATABLE_COLUMNS:
            raise BadData("repeated_field", f"`{key}` is in the query string {len(texts)} times; send it once.", key)
        if column is not None:
            headers[column] = tuple(texts)
        elif syntax == "list":
            fields[key] = _listed(texts, key)
        elif syntax == "switch":
            fields[key] = {"true": True, "false": False}.get(texts[0].lower(), texts[0])
        else:
            fields[key] = texts[0] if syntax == "text" else decode_field(texts[0], key)
    return Query(fields, headers)


@cache
def _syntaxes(form_type: type[Form]) -> dict[str, Literal["text", "switch", "list", "json"]]:
    """How a query string writes each field, by the types that it may have."""
    syntaxes: dict[str, Literal["text", "switch", "list", "json"]] = {}
    for field in cast(inspect.StructType, inspect.type_info(form_type)).fields:
        union = field.type.types if isinstance(field.type, inspect.UnionType) else (field.type,)
        kinds = {type(member.type if isinstance(member, inspect.Metadata) else member) for member in union}
        if inspect.StrType in kinds:
            syntaxes[field.encode_name] = "text"
        elif kinds & {inspect.BoolType, inspect.LiteralType}:
            syntaxes[field.encode_name] = "switch"
        else:
            syntaxes[field.encode_name] = "list" if inspect.VarTupleType in kinds else "json"
    return syntaxes


def build_form(fields: Mapping[str, Any], form_type: type[F]) -> F:
    try:
        return msgspec.convert(fields, form_type)
    except msgspec.ValidationError as error:
        raise _field_problem(error, form_type, fields) from None
    except UnicodeError:
        raise BadData("bad_text", "A field holds half of a surrogate pair, which is not text.") from None


def decode_field(text: str, field: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError) as error:
        raise BadData("bad_field", f"`{field}` cannot be read as JSON: {error}.", field) from None


def _field_problem(error: msgspec.ValidationError, form_type: type[Form], fields: Mapping[str, Any]) -> BadData:
    if named := _NAMED_FIELD.fullmatch(str(error)):
        if named[1] == "contains unknown":
            return unknown_field(named[2], (*form_type.columns(), *form_type.__struct_encode_fields__))
        return BadData("missing_field", f"`{named[2]}` is missing.", named[2])
    reason, _, path = str(error).rpartition(" - at `$.")
    field = re.split(r"\W", path)[0]
    if field not in fields:
        return BadData("bad_json", f"The body must be a JSON object of columns and fields. {error}.")
    if reason.startswith("Invalid enum value"):
        schema = msgspec.json.schema(form_type)["$defs"][form_type.__name__]["properties"][field]
        words = [word for choice in schema.get("anyOf", [schema]) for word in choice.get("enum", ()) if word]
        reason = f"Send one of: {', '.join(words)}"
    return BadData("bad_field", f"`{field}` is {show(fields[field])}. {reason}.", field)


def unknown_field(name: str, known: tuple[str, ...]) -> BadData:
    return BadData(
        "unknown_field",
        f"{show(name)} is not a field here. These are: {', '.join(known)}.",
        name[:128].encode(errors="replace").decode(),
    )


def _listed(texts: list[str], field: str) -> Any:
    """A list is repeated parameters or, as it has at least two items, a single one in JSON or split by commas."""
    if len(texts) == 1 and texts[0].startswith("["):
        return decode_field(texts[0], field)
    items = texts if len(texts) > 1 else texts[0].split(",")
    return items if field == "classes" else [decode_field(item, field) for item in items]
