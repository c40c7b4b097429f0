"""uvicorn's HTTP protocol, with three changes.

A small /calibrate, or delivery of labels, is begun as soon as it is parsed and answered from here, since ASGI's scope,
messages and two writes cost more than its whole work. If it fails, takes a second, or has another request pipelined
behind it, uvicorn takes it over with the work that is under way.

A request's head is limited in size and in time. And an offer to change protocol, such as `Upgrade: h2c`, is declined
by parsing the head again without it, since the parser would otherwise skip the body.
"""

import asyncio
from collections.abc import Iterable
from http import HTTPStatus
from typing import Any

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from calibrd.errors import Problem, TimedOut
from calibrd.server.api.access import Headers
from calibrd.server.api.gateway import DIRECT_TARGETS, Begun, Gateway
from calibrd.server.api.problems import PROBLEM_TYPE, BadRequest, HeadTooLarge, problem_json
from calibrd.server.services.calibrate import INLINE_BYTES, Reply

MAX_HEAD_BYTES = 2**16
_ANSWER = b"HTTP/1.1 200 OK\r\ncontent-type: %b\r\ncontent-length: %d\r\n%b\r\n%b"
_LARGEST_ANSWER_BYTES = 2**20
_TICK_SECONDS = 1


class DirectProtocol(HttpToolsProtocol):
    """One connection. uvicorn hears of a request only when it is handed over."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        self._target = bytearray()
        self._sent_headers: Headers = {}  # as they were spelt
        self._headers: Headers = {}
        self._held: list[bytes] | None = None  # the body so far, of a request that has not been handed over
        self._begun: Begun | None = None
        self._is_declining = False
        self._head_bytes = 1  # not 0, so that a new connection that stays silent is timed as a slow head is
        self._head_seconds = 0
        self._tick: asyncio.TimerHandle | None = None
        # The parser calls these without entering Python. Of a repeated header the last stands, as in the gateway.
        self.on_url = self._target.extend  # type: ignore[method-assign, assignment]
        self.on_header = self._sent_headers.__setitem__  # type: ignore[method-assign, assignment]
        super().__init__(*arguments, **options)
        self._gateway: Gateway = self.app_state["gateway"]

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_ticking()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._tick is not None:
            self._tick.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self._tick is None or self.timeout_keep_alive_task is not None:
            self._start_ticking()
        # Every piece of a body puts the count back to 0, so it grows with heads and trailers alone.
        self._head_bytes += len(data)
        while True:
            try:
                self.parser.feed_data(data)
            except httptools.HttpParserUpgrade as head_end:
                if self._is_declining:
                    data = self._decline_upgrade() + data[head_end.args[0] :]
                    continue
                self._refuse(BadRequest("bad_request", "This service opens no tunnels."))
            except httptools.HttpParserError as error:
                malformed = BadRequest("bad_request", f"The request is not valid HTTP/1.1: {error}.")
                self._refuse(error.__context__ if isinstance(error.__context__, Problem) else malformed)
            break
        if self._head_bytes > MAX_HEAD_BYTES:
            self._refuse(_head_too_large())

    def on_message_begin(self) -> None:
        if self._begun is not None:  # uvicorn keeps answers in order. The parser still describes the earlier request.
            self._hand_over()

    def on_headers_complete(self) -> None:
        parser, target, sent = self.parser, self._target, self._sent_headers
        headers = self._headers = dict(zip(map(bytes.lower, sent), sent.values()))  # noqa: B905
        if self._head_bytes > MAX_HEAD_BYTES and sum(map(len, (target, *headers, *headers.values()))) > MAX_HEAD_BYTES:
            raise _head_too_large()
        self._head_bytes = self._head_seconds = 0
        if b"upgrade" in headers and parser.should_upgrade():
            self._is_declining = True
            return
        self._held = []
        if not (
            (target == b"/calibrate" or DIRECT_TARGETS.fullmatch(target))
            and parser.get_method() == b"POST"
            and 0 < int(headers.get(b"content-length", 0)) <= INLINE_BYTES
            and parser.should_keep_alive()
            and parser.get_http_version() == "1.1"
            and not (b"expect" in headers or self.flow.write_paused)
            and (self.cycle is None or self.cycle.response_complete)
        ):
            self._hand_over()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        if self._held is None:
            super().on_body(body)
        else:
            self._held.append(body)

    def on_message_complete(self) -> None:
        if self._is_declining:
            return
        if self._held is None:
            super().on_message_complete()
            self._forget_head()
            return
        reply = self._gateway.begin(self.client, self._target, self._headers, b"".join(self._held))
        if isinstance(reply, tuple):
            self._answer(reply)
        else:
            self._begun = reply
            reply.work.add_done_callback(self._answer_if_held)

    def shutdown(self) -> None:
        self._hand_over()
        super().shutdown()

    def _answer(self, reply: Reply) -> None:
        body, content_type, headers, _ = reply
        self.transport.write(_ANSWER % (content_type, len(body), _lines(headers) if headers else b"", body))
        self._held = self._begun = None
        self._forget_head()

    def _answer_if_held(self, work: asyncio.Future[Reply]) -> None:
        """Refusals, and answers that must count against the budget of memory, are the gateway's to send."""
        if self._begun is None or self._begun.work is not work or work.cancelled():
            return
        is_plain = work.exception() is None and len(work.result()[0]) <= _LARGEST_ANSWER_BYTES
        if self.transport.is_closing():
            return
        if is_plain:
            self._gateway.count_answered(self._begun)
            self._answer(work.result())
        else:
            self._hand_over()

    def _hand_over(self) -> None:
        """Tells uvicorn of the request, as if it had never been held back."""
        held, begun, self._held, self._begun = self._held, self._begun, None, None
        if held is None:
            return
        super().on_message_begin()
        self.scope["state"]["begun"] = begun
        super().on_url(bytes(self._target))
        for name, value in self._headers.items():
            super().on_header(name, value)
        super().on_headers_complete()
        for piece in held:
            super().on_body(piece)
        if begun is not None:
            super().on_message_complete()
            self._forget_head()

    def _forget_head(self) -> None:
        """Once the request has ended, so that its trailers go too."""
        self._target.clear()
        self._sent_headers.clear()
        self._head_bytes = 0

    def _decline_upgrade(self) -> bytes:
        """Starts a new parser, and gives the head for it."""
        self._is_declining = False
        del self._headers[b"upgrade"]
        line = b" ".join((self.parser.get_method(), self._target, f"HTTP/{self.parser.get_http_version()}".encode()))
        self._forget_head()
        self.parser = httptools.HttpRequestParser(self)
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # as uvicorn's own is
        return b"%b\r\n%b\r\n" % (line, _lines(self._headers.items()))

    def _start_ticking(self) -> None:
        """One timer a second, where uvicorn would set and cancel one for each request."""
        self._unset_keepalive_if_required()
        self._tick = self._tick or self.loop.call_later(_TICK_SECONDS, self._check_progress)

    def _check_progress(self) -> None:
        self._tick = None
        if self.transport.is_closing():
            return
        self._hand_over()  # which puts a slow body under the gateway's time limits
        awaits_more = bool(self._target or self._head_bytes)
        if self.cycle is None or self.cycle.response_complete:
            if not awaits_more:
                self.on_response_complete()  # which starts the keep-alive timer
                return
            self._head_seconds += _TICK_SECONDS
            if self._head_seconds > self._gateway.patience_seconds:
                self._refuse(TimedOut("head_timeout", "The request line and headers came too slowly."))
                return
        if awaits_more:
            self._start_ticking()

    def _refuse(self, problem: Problem) -> None:
        """Ends the connection. It is told why, unless it has sent nothing or another answer is under way."""
        is_silent = isinstance(problem, TimedOut) and not self._target
        is_answering = self.cycle is not None and self.cycle.response_started and not self.cycle.response_complete
        if not (is_silent or is_answering or self.transport.is_closing()):
            body = problem_json(problem)
            head = f"HTTP/1.1 {problem.status} {HTTPStatus(problem.status).phrase}\r\ncontent-type: {PROBLEM_TYPE}\r\n"
            self.transport.write(f"{head}content-length: {len(body)}\r\nconnection: close\r\n\r\n".encode() + body)
        self.transport.close()


def _lines(headers: Iterable[tuple[bytes, bytes]]) -> bytes:
    return b"".join(b"%b: %b\r\n" % header for header in headers)


def _head_too_large() -> HeadTooLarge:
    return HeadTooLarge("head_too_large", f"The request line and headers take more than {MAX_HEAD_BYTES:,} bytes.")
