"""The table of methods, as GET /methods shows it: one item for each name."""

from functools import cache
from typing import Any

from calibrd.methods.table import METHODS
from calibrd.server.schemas.calibrators import MethodDescription


@cache
def describe_methods() -> list[MethodDescription]:
    return [_describe(name) for name in dict.fromkeys(method.name for method in METHODS)]


def _describe(name: str) -> MethodDescription:
    variants = [method for method in METHODS if method.name == name]
    first = variants[0]
    schemas = [method.options.model_json_schema() for method in variants]
    properties: dict[str, Any] = {}
    for schema in schemas:
        for key, option in schema["properties"].items():
            properties[key] = _either(properties[key], option) if key in properties else option
    return MethodDescription(
        name=name,
        kinds=[method.kind for method in variants],
        summary=first.summary,
        guarantees=[text for text in first.guarantees if all(text in method.guarantees for method in variants)],
        uses_groups=first.uses_groups,
        options=schemas[0] | {"properties": properties},
        by_kind={
            method.kind: {"summary": method.summary, "guarantees": method.guarantees, "options": schema}
            for method, schema in zip(variants, schemas, strict=True)
        },
    )


def _either(first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
    """The schema of an option that both kinds have: the list of methods to join, from the members of either."""
    members = dict.fromkeys([*first["items"]["enum"], *second["items"]["enum"]])
    return first | {"items": first["items"] | {"enum": list(members)}}
