"""What the OpenAPI document says of every route: keys and problem documents."""

from typing import Any

from fastapi.routing import APIRoute
from pydantic import BaseModel, Field

from calibrd.server.api.policy import policy_of
from calibrd.server.api.problems import PROBLEM_TYPE

_PROBLEMS = {
    400: "The request is not valid HTTP, or its body was lost.",
    401: "No valid key.",
    403: "The key's role, or a client without keys, may not do this.",
    404: "An unknown name, version, id or job.",
    408: "The body came too slowly.",
    409: "The request conflicts with what is stored.",
    413: "Over a limit.",
    415: "An unknown format.",
    422: "Bad data. Nothing was changed.",
    431: "The address and headers take more than 64 KiB.",
    503: "Overloaded, or the database is lost. Retry after `Retry-After` seconds.",
}
_BODY_PROBLEMS = (400, 408, 415)


class ProblemDocument(BaseModel):
    """RFC 9457."""

    status: int = Field(examples=[422])
    title: str = Field(examples=["Unprocessable Entity"])
    detail: str = Field(examples=["`scores` holds 2.0, but probabilities lie in [0, 1]."])
    code: str = Field(description="Stable, for programs.", examples=["out_of_range"])
    field: str = Field(default="", examples=["scores"])
    row: int = Field(default=0, description="Counted from 0.", examples=[1])


def complete(document: dict[str, Any], routes: list[APIRoute]) -> dict[str, Any]:
    components = document["components"]
    for fastapi_error in ("HTTPValidationError", "ValidationError"):
        components["schemas"].pop(fastapi_error, None)
    components["schemas"]["Problem"] = ProblemDocument.model_json_schema()
    components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    content = {PROBLEM_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    for route in routes:
        role = policy_of(route).role
        for method in (route.methods or ()) if route.include_in_schema else ():
            operation = document["paths"][route.path_format][method.lower()]
            if role != "anyone":
                operation["security"] = [{"key": []}]
                operation["description"] += f"\n\nRole: `{role}`."
            statuses = [s for s in _PROBLEMS if "requestBody" in operation or s not in _BODY_PROBLEMS]
            for status in [422] if role == "anyone" else statuses:
                operation["responses"][str(status)] = {"description": _PROBLEMS[status], "content": content}
    return document
