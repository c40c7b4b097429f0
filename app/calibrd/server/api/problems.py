"""Every failure as an RFC 9457 problem document, or as a page for a person in a browser."""

import logging
from html import escape
from http import HTTPStatus

import orjson
from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from calibrd.errors import BadData, MethodNotAllowed, Problem, Unavailable, internal_error, out_of_memory
from calibrd.server.api.access import SAFE_METHODS
from calibrd.server.api.links import way_to_root

logger = logging.getLogger(__name__)

PROBLEM_TYPE = "application/problem+json"
_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark"><link rel="icon" href="data:,"><title>{title} · calibrd</title>
<body style="font: 1rem/1.5 system-ui, sans-serif; max-width: 36rem; margin: 4rem auto; padding: 0 1rem">
<h1>{title}</h1><p>{detail}</p><p><a href="{root}">All calibrators</a> · <a href="{root}docs">API</a></p></body></html>
"""
_PAGE_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'"
_HOW_TO_SIGN_IN = (
    "This service needs a key. Reload the page, and when the browser asks, type any user name and give the key as the "
    "password. A key with the role read is enough. Whoever runs the service sets the keys, in CALIBRD_API_KEYS."
)


class BadRequest(Problem):
    status = 400


class HeadTooLarge(Problem):
    status = 431


class WrongMethod(MethodNotAllowed):
    def __init__(self, allowed: list[str]) -> None:
        self.allowed = ", ".join(allowed)
        super().__init__("method_not_allowed", f"This route does not take that method. It takes: {self.allowed}.")


def problem_json(problem: Problem) -> bytes:
    # Text quoted from a request may hold a lone surrogate, which JSON cannot.
    document = problem.document()
    return orjson.dumps(
        {k: v.encode(errors="replace").decode() if isinstance(v, str) else v for k, v in document.items()}
    )


async def problem_response(request: Request, error: Exception) -> Response:
    problem = _as_problem(error)
    if isinstance(problem, Unavailable):  # for the gateway, which fails the requests that are queued behind this one
        request.scope["problem"] = Unavailable(problem.code, problem.detail)
    response = _page(request, problem) if _is_browsing(request) else None
    response = response or Response(problem_json(problem), problem.status, media_type=PROBLEM_TYPE)
    response.headers["X-Content-Type-Options"] = "nosniff"
    if problem.status == HTTPStatus.UNAUTHORIZED:
        # A header for each scheme, as Chromium reads only one from a header. Basic is taken for reads alone.
        for scheme in ("Basic", "Bearer") if request.method in SAFE_METHODS else ("Bearer",):
            response.headers.append("WWW-Authenticate", f'{scheme} realm="calibrd"')
    elif problem.status == HTTPStatus.SERVICE_UNAVAILABLE:
        response.headers["Retry-After"] = "1"
    elif isinstance(problem, WrongMethod):
        response.headers["Allow"] = problem.allowed
    return response


def _is_browsing(request: Request) -> bool:
    accept = request.headers.get("accept", "")
    # Java's HttpURLConnection asks for "text/html, image/gif, …" unless it is told otherwise, and is no browser.
    return request.method in SAFE_METHODS and accept.startswith("text/html") and "image/gif" not in accept


def _page(request: Request, problem: Problem) -> Response:
    signing_in = problem.status == HTTPStatus.UNAUTHORIZED
    title, detail = ("Sign in", _HOW_TO_SIGN_IN) if signing_in else (HTTPStatus(problem.status).phrase, problem.detail)
    page = _PAGE.format(title=title, detail=escape(detail), root=way_to_root(request.scope))
    return HTMLResponse(page.encode(errors="replace"), problem.status, {"Content-Security-Policy": _PAGE_POLICY})


def _as_problem(error: Exception) -> Problem:
    """What the caller is told. An error that nobody foresaw is logged."""
    match error:
        case Problem():
            return error
        case RequestValidationError():
            return _invalid(error)
        case HTTPException(status_code=400):
            return BadData("bad_json", "The body is not valid JSON.")
        case ClientDisconnect():  # nobody reads this, and there is nothing to log
            return BadRequest("client_left", "The client stopped reading the answer.")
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
