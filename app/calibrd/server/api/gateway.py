"""The door that every request passes: its route, access, the body's limits, and metrics."""

import asyncio
import re
from dataclasses import dataclass
from http import HTTPStatus
from time import perf_counter

from fastapi.routing import APIRoute
from starlette.requests import ClientDisconnect, Request
from starlette.responses import RedirectResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from calibrd.data.batch import Upload
from calibrd.errors import NotFound
from calibrd.limits import NAME_PATTERN
from calibrd.server.api.access import Access, Client, Headers
from calibrd.server.api.bodies import Bodies, body_too_large
from calibrd.server.api.links import link_to, route_path
from calibrd.server.api.problems import WrongMethod, problem_response
from calibrd.server.api.routes.calibrate import calibrate
from calibrd.server.api.routing import NOWHERE, Destination, RouteTable
from calibrd.server.api.turns import QueuedApplication
from calibrd.server.services.calibrate import Reply
from calibrd.server.services.labels import deliver_labels
from calibrd.server.services.runtime import Services

# The two requests that a scorer makes for every row. In these forms FastAPI would have no parameter to check.
DIRECT_TARGETS = re.compile(rb"/calibrate(\?.*)?|/calibrators/%b/labels" % NAME_PATTERN.strip("^$").encode())
_SMALL_BODY_BYTES = 2**16
_CLIENT_LEFT = 499  # as nginx counts it


@dataclass(slots=True)
class Begun:
    """A request whose work is under way before ASGI has heard of it."""

    destination: Destination
    started: float
    work: asyncio.Future[Reply]


def _upload(headers: Headers, query: bytes | bytearray, body: bytes | bytearray) -> Upload:
    content_type = headers.get(b"content-type", b"").decode("latin-1")
    return Upload(body, content_type, headers.get(b"content-encoding", b"").decode("latin-1"), query.decode("latin-1"))


async def _raise(error: Exception) -> Reply:
    raise error


class Gateway:
    """Stands in front of `application`, which has the `routes`."""

    def __init__(self, services: Services, application: ASGIApp, routes: list[APIRoute]) -> None:
        self.patience_seconds = services.settings.body_timeout_seconds
        self._services = services
        self._routes = RouteTable(routes)
        self._access = Access(services.settings)
        self._bodies = Bodies(services.settings)
        self._max_body_bytes = services.settings.max_body_bytes
        self._root_path = services.settings.root_path
        self._application = QueuedApplication(application, self._bodies)
        self._calibrate = self._routes.find("POST", "/calibrate")
        self._labels = self._routes.find("POST", "/calibrators/any/labels")
        self._counters = services.counters

    def begin(self, client: Client, target: bytearray, headers: Headers, body: bytes) -> Reply | Begun:
        """For a POST to one of the `DIRECT_TARGETS` that has come whole, over HTTP/1.1.

        What is `Begun` must end in `count_answered`, or go on to `handle`.
        """
        started = perf_counter()
        path, _, query = target.partition(b"?")
        destination = self._calibrate if path == b"/calibrate" else self._labels
        try:
            self._access.check(destination.policy, client, "POST", "1.1", headers)
            if len(body) > self._max_body_bytes:
                raise body_too_large(self._max_body_bytes)
            upload = _upload(headers, query, body)
            if destination is self._calibrate:
                reply = calibrate(self._services, upload, headers.get(b"accept", b"").decode("latin-1"))
            else:
                reply = deliver_labels(self._services, upload, path.split(b"/")[2].decode())
        except Exception as error:
            reply = _raise(error)
        if not isinstance(reply, tuple):
            return Begun(destination, started, asyncio.ensure_future(reply))
        self._counters.count("POST", destination.template, 200, perf_counter() - started, reply[3])
        return reply

    def count_answered(self, begun: Begun) -> None:
        seconds = perf_counter() - begun.started
        self._counters.count("POST", begun.destination.template, 200, seconds, begun.work.result()[3])

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._root_path:
            scope["root_path"] = self._root_path
        begun = scope.get("state", {}).get("begun")
        started = begun.started if begun else perf_counter()
        destination = begun.destination if begun else self._routes.find(scope["method"], route_path(scope))
        try:
            if begun:
                status = await self._send_reply(await begun.work, send)
            else:
                status = await self._admit(destination, scope, receive, send)
        except ClientDisconnect:
            status = _CLIENT_LEFT
        except Exception as error:
            response = await problem_response(Request(scope), error)
            status = response.status_code
            await response(scope, receive, send)
        self._counters.count(destination.method, destination.template, status, perf_counter() - started)

    async def _admit(self, destination: Destination, scope: Scope, receive: Receive, send: Send) -> int:
        headers, policy = dict(scope["headers"]), destination.policy
        scope["actor"] = self._access.check(
            policy, scope.get("client"), scope["method"], scope["http_version"], headers
        )
        if destination is NOWHERE:
            return await self._redirect_or_refuse(scope, receive, send)
        limit = self._max_body_bytes if policy.body == "batch" else _SMALL_BODY_BYTES
        body = await self._bodies.read(headers, receive, limit)
        try:
            upload = scope["upload"] = _upload(headers, scope["query_string"], body)
            if destination == self._calibrate:
                reply = calibrate(self._services, upload, headers.get(b"accept", b"").decode("latin-1"))
                return await self._send_reply(reply if isinstance(reply, tuple) else await reply, send, len(body))
            # A small body can only be JSON, whatever `curl -d` says that it is.
            scope["headers"] = list((headers | {b"content-type": b"application/json"}).items())
            to_parse = b"" if policy.body == "batch" else bytes(body)
            return await self._application.answer(destination, scope, to_parse, receive, send)
        finally:
            self._bodies.release(len(body))

    async def _redirect_or_refuse(self, scope: Scope, receive: Receive, send: Send) -> int:
        path = route_path(scope)
        if allowed := self._routes.methods_at(path):
            raise WrongMethod(allowed)
        if not path:  # the prefix alone, from which relative links would lead outside the service
            location = f"{scope['root_path']}/"
        elif self._routes.methods_at(path.rstrip("/")):
            location = link_to(scope, path.rstrip("/"), scope["query_string"].decode("latin-1"))
        else:
            raise NotFound("unknown_route", "There is no such route. /docs lists them.")
        await RedirectResponse(location)(scope, receive, send)
        return HTTPStatus.TEMPORARY_REDIRECT

    async def _send_reply(self, reply: Reply, send: Send, request_bytes: int = 0) -> int:
        body, content_type, headers, rows = reply
        headers = [(b"content-type", content_type), (b"content-length", b"%d" % len(body)), *headers]
        head = {"type": "http.response.start", "status": 200, "headers": headers}
        await self._bodies.send(head, body, send, request_bytes)
        self._counters.rows_served.inc(rows)
        return HTTPStatus.OK
