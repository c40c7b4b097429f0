"""The door that every request passes: access, the body's limits, metrics, and a short cut to /calibrate."""

from contextlib import suppress
from time import perf_counter

from fastapi.routing import APIRoute
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from calibrd.data.batch import Upload
from calibrd.server.api.access import Access, Client, Headers
from calibrd.server.api.bodies import PIECE_BYTES, Bodies, too_large
from calibrd.server.api.policy import Policy, policy_of
from calibrd.server.api.problems import problem_response
from calibrd.server.services.calibrate import Calibration
from calibrd.server.services.runtime import Services

_CALIBRATE = Policy("serve", "batch")
_SMALL_BODY_BYTES = 2**16
_CLIENT_LEFT = 499


def _upload(headers: Headers, query: bytes, body: bytes | bytearray) -> Upload:
    content_type = headers.get(b"content-type", b"").decode("latin-1")
    return Upload(body, content_type, headers.get(b"content-encoding", b"").decode("latin-1"), query.decode("latin-1"))


def _accept(headers: Headers) -> str:
    return headers.get(b"accept", b"").decode("latin-1")


class Gateway:
    def __init__(self, services: Services, routes: ASGIApp, table: list[APIRoute]) -> None:
        self._policies = [(route, policy_of(route)) for route in table]
        self._routes = routes
        self._check_access = Access(services.settings).check
        self._bodies = Bodies(services.settings)
        self._calibration = Calibration(services)
        self._counters = services.counters
        self._calibrate_slot = services.counters.slot("POST", "/calibrate")
        self._max_body_bytes = services.settings.max_body_bytes

    def answer_at_once(self, client: Client, headers: Headers, query: bytes, body: bytes) -> tuple[bytes, bytes] | None:
        """The body and content type for a small POST /calibrate, or None if it must go through `handle`."""
        started = perf_counter()
        if len(body) > self._max_body_bytes:
            return None
        try:
            self._check_access(_CALIBRATE, client, "POST", headers)
            answer = self._calibration.answer_at_once(_upload(headers, query, body), _accept(headers))
        except Exception:  # nothing has changed, so `handle` meets the same error, and reports it
            return None
        if answer:
            self._counters.count_request(self._calibrate_slot, 200, perf_counter() - started)
        return answer

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = perf_counter()
        method, path = scope["method"], scope["path"]
        if root := scope.get("root_path"):
            path = path.removeprefix(root)
        headers = dict(scope["headers"])
        # FastAPI's routing and middleware alone would triple the cost of a small request.
        short_cut = path == "/calibrate" and method == "POST"
        held = 0
        try:
            policy = _CALIBRATE if short_cut else self._policy(method, path)
            scope["actor"] = self._check_access(policy, scope.get("client"), method, headers)
            takes_batch = policy.body == "batch"
            limit = self._max_body_bytes if takes_batch else _SMALL_BODY_BYTES
            if int(headers.get(b"content-length", 0)) > limit:
                raise too_large(limit)
            message = await receive()
            body = message.get("body")
            if body is None or message.get("more_body") or len(body) > limit:
                body = await self._bodies.read(message, receive, limit)
                held = len(body)
            upload = _upload(headers, scope["query_string"], body)
            if short_cut:
                content, content_type = await self._calibration.answer(upload, _accept(headers))
                answer_headers = ((b"content-type", content_type), (b"content-length", b"%d" % len(content)))
                head = {"type": "http.response.start", "status": 200, "headers": answer_headers}
                if len(content) <= PIECE_BYTES:
                    await send(head)
                    await send({"type": "http.response.body", "body": content})
                else:
                    await self._bodies.send(head, content, send, held)
                status = 200
            else:
                status = await self._route(scope, headers, upload, takes_batch, send)
        except ClientDisconnect:
            status = _CLIENT_LEFT
        except Exception as error:
            response = problem_response(error)
            status = response.status_code
            await response(scope, receive, send)
        finally:
            if held:
                self._bodies.release(held)
        slot = self._calibrate_slot if short_cut else self._counters.slot_of_path(method, path)
        self._counters.count_request(slot, status, perf_counter() - started)

    def _policy(self, method: str, path: str) -> Policy:
        for route, policy in self._policies:
            if ("GET" if method == "HEAD" else method) in (route.methods or ()) and route.path_regex.match(path):
                return policy
        return Policy("read")

    async def _route(self, scope: Scope, headers: Headers, upload: Upload, takes_batch: bool, send: Send) -> int:
        scope["upload"] = upload
        # The other bodies can only be JSON, whatever `curl -d` says that they are.
        scope["headers"] = list((headers | {b"content-type": b"application/json"}).items())
        status = 500

        async def replay() -> Message:
            return {"type": "http.request", "body": b"" if takes_batch else bytes(upload.body)}

        async def watch(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], (b"x-content-type-options", b"nosniff")]
            await send(message)

        # The router has answered, through the handler for `Exception`, before it raises.
        with suppress(Exception):
            await self._routes(scope, replay, watch)
        return status
