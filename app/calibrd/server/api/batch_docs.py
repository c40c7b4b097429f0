"""The OpenAPI description of a route that takes a batch."""

from typing import Any

import msgspec

from calibrd.data.forms import (
    REPEATABLE_COLUMNS,
    TABLE_NAMES,
    Form,
)
from calibrd.data.signature import Label
from calibrd.formats.fields import column_options
from calibrd.formats.media import ARROW, CSV, JSON, JSON_LINES, PARQUET, TSV

Schema = dict[str, Any]

# What one row of each column holds. Other spellings, such as quoted numbers, are read too: see the manual.
_ROW_TYPES: dict[str, Any] = {
    "scores": float | str | list[float | str | dict[str, Any]] | dict[str, Any],
    "probabilities": float | str | list[float | str | dict[str, Any]] | dict[str, Any],
    "labels": Label | list[Label] | None,
    "weights": float | str | list[float],
    "groups": Label | None,
    "ids": str | int,
    "timestamps": str | int | float,
    "clusters": Label | None,
    "excluded": Label | None,
}
_DESCRIPTIONS = {
    "scores": "A number for each row if binary, or a row of K ≥ 2 numbers if multiclass.",
    "probabilities": "Probabilities to judge as they are, shaped like `scores`.",
    "labels": "Binary: 0/1, false/true or -1/1. Multiclass: 0..K-1 or names from `classes`; -1 is an unknown class.",
    "weights": "A weight of 0 or more for each row.",
    "groups": "A column for each attribute. Each attribute=value is a group, and null is in none.",
    "ids": "An id for each row. Integers are taken as their digits.",
    "timestamps": "ISO 8601 (UTC if no zone is given) or epoch milliseconds.",
    "clusters": "Rows with one value are not independent: one user's, one patient's, one game's.",
    "excluded": "True where the row's outcome will never be known.",
    "decision": "A rule that turns probabilities into decisions or sets, as a JSON object.",
    "prevalence": "The event rate, or each class's share, in production, if these rows were sampled by label.",
    "reason": "Why the change is made. It is kept in the calibrator's events.",
    "threshold": "Binary only: the probability from which a row is selected. By default the version's.",
    "score_type": "Inferred by the first fit if omitted, and then fixed.",
    "positive_label": "Which of two binary labels is the event, unless they are 0/1, false/true or -1/1.",
    "classes": "The names of the classes, in the order of the columns of `scores`.",
    "model": "The upstream model that gave the scores.",
    "weight_type": "`sampling`: scaling all weights changes nothing. `count`: a weight of 3 is three copies.",
    "method": "One of those that `GET /methods` lists.",
    "options": "The method's options, as a JSON object.",
    "promote": "Whether the new version goes live.",
    "name": "The calibrator.",
    "version": "The version to use; by default the live one.",
    "log": "Whether rows with ids are stored. True by default for JSON, and false for tables.",
    "bins": "The number of bins, for the strategies `quantile` and `uniform`.",
    "strategy": "How the edges of the bins are placed.",
}


def request_docs(form_type: type[Form]) -> Schema:
    """For FastAPI's `openapi_extra`. No schema in it refers to another."""
    form = msgspec.json.schema(form_type)["$defs"][form_type.__name__]
    columns = {name: _column_schema(name) for name in form_type.columns()}
    body = {
        "title": form_type.__name__.removesuffix("Form") + "Request",
        "type": "object",
        "properties": {
            name: {"description": _DESCRIPTIONS.get(name, "")} | schema
            for name, schema in (columns | form["properties"]).items()
        },
        "required": [*form["required"], *(() if form_type.rows_may_be_absent else form_type.required_columns)],
        "additionalProperties": False,
    }
    example = form_type.example
    table = {TABLE_NAMES[name]: values for name, values in example.items() if name in TABLE_NAMES} or {"score": [0.5]}
    rows = list(zip(*table.values(), strict=True))
    texts = {
        CSV: [",".join(map(str, row)) for row in (table, *rows)],
        TSV: ["\t".join(map(str, row)) for row in (table, *rows)],
        JSON_LINES: [msgspec.json.encode(dict(zip(table, row, strict=True))).decode() for row in rows],
    }
    content = {
        JSON: {"schema": body, "example": example},
        **{media: {"schema": {"type": "string"}, "example": "\n".join(lines) + "\n"} for media, lines in texts.items()},
        **{media: {"schema": {"type": "string", "format": "binary"}} for media in (PARQUET, ARROW)},
    }
    description = "A JSON object, or a table with its fields in the query string. Either may be gzipped."
    return {
        "requestBody": {"required": True, "description": description, "content": content},
        "parameters": [
            *(_field_parameter(name, schema) for name, schema in form["properties"].items()),
            *(_column_parameter(option, column) for option, column in column_options(form_type).items()),
        ],
    }


def _column_schema(name: str) -> Schema:
    column = {"type": "array", "items": msgspec.json.schema(_ROW_TYPES[name]), "minItems": 1}
    return {"type": "object", "additionalProperties": column} if name == "groups" else column


def _field_parameter(name: str, schema: Schema) -> Schema:
    text = {"type": "string"}
    as_text = {"options": text, "decision": text, "positive_label": text, "classes": {"type": "array", "items": text}}
    not_null = {key: value for key, value in schema.get("anyOf", [schema])[0].items() if key != "default"}
    description = schema.get("description") or not_null.get("description") or _DESCRIPTIONS.get(name, "")
    return {"name": name, "in": "query", "description": description, "schema": as_text.get(name, not_null)}


def _column_parameter(option: str, column: str) -> Schema:
    description = f"Tables only: the column that holds the {column}"
    if column == "groups":
        description += "; repeat it for each attribute."
    else:
        repeat = " Repeat it for each class." if column in REPEATABLE_COLUMNS else ""
        description += f", by default `{TABLE_NAMES[column]}`, or `none` if the table has no such column.{repeat}"
    schema = {"type": "array", "items": {"type": "string"}} if column in REPEATABLE_COLUMNS else {"type": "string"}
    return {"name": option, "in": "query", "description": description, "schema": schema}
