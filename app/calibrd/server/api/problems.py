"""Every failure as an RFC 9457 problem document."""

import logging

import orjson
from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from calibrd.errors import BadData, MethodNotAllowed, NotFound, Problem, internal_error, out_of_memory

logger = logging.getLogger(__name__)

PROBLEM_TYPE = "application/problem+json"
_HEADERS = {401: {"WWW-Authenticate": 'Basic realm="calibrd", Bearer'}, 503: {"Retry-After": "1"}}


def problem_response(error: Exception) -> Response:
    problem = _as_problem(error)
    # Text quoted from a request may hold a lone surrogate, which JSON cannot.
    document = {
        key: value.encode(errors="replace").decode() if isinstance(value, str) else value
        for key, value in problem.document().items()
    }
    return Response(orjson.dumps(document), problem.status, _HEADERS.get(problem.status), PROBLEM_TYPE)


async def handle_error(_request: Request, error: Exception) -> Response:
    return problem_response(error)


def _as_problem(error: Exception) -> Problem:
    match error:
        case Problem():
            return error
        case RequestValidationError():
            return _invalid(error)
        case HTTPException(status_code=404):
            return NotFound("unknown_route", "There is no such route. /docs lists them.")
        case HTTPException(status_code=405):
            return MethodNotAllowed("method_not_allowed", "This route does not take that method. /docs lists them.")
        case HTTPException(status_code=400):
            return BadData("bad_json", "The body is not valid JSON.")
        case MemoryError():
            return out_of_memory()
    logger.error("A request failed", exc_info=error)
    return internal_error()


def _invalid(error: RequestValidationError) -> Problem:
    first = error.errors()[0]
    if first["type"] == "json_invalid":
        return BadData("bad_json", f"The body is not valid JSON: {first['ctx']['error']}.")
    field = ".".join(str(part) for part in first["loc"][1:])[:200]
    if first["type"] == "extra_forbidden":
        return BadData("unknown_field", f"`{field}` is not a field of this request.", field)
    code = "missing_field" if first["type"] == "missing" else "bad_value"
    message = first["msg"].removeprefix("Value error, ")
    return BadData(code, f"`{field}`: {message}." if field else f"The body: {message}.", field or None)
