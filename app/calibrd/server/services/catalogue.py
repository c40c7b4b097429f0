"""The table of methods, as GET /methods shows it: one item for each name."""

from functools import cache

from calibrd.methods.table import METHODS
from calibrd.server.schemas.calibrators import MethodDescription


@cache
def describe_methods() -> list[MethodDescription]:
    return [_describe(name) for name in dict.fromkeys(method.name for method in METHODS)]


def _describe(name: str) -> MethodDescription:
    variants = [method for method in METHODS if method.name == name]
    first = variants[0]
    schemas = [method.options.model_json_schema() for method in variants]
    properties = {key: value for schema in schemas for key, value in schema["properties"].items()}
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
