"""uvicorn's HTTP protocol, but a small /calibrate that needs no database is answered as soon as it is parsed.

ASGI's scope, task, event, messages and two writes cost more than such a request's whole work. Whatever cannot be
answered at once, every error included, is replayed to uvicorn as if it had never been held back.
"""

from asyncio import TimerHandle
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from calibrd.server.api.access import Headers
from calibrd.server.services.calibrate import INLINE_BYTES

_ANSWER_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: %b\r\ncontent-length: %d\r\n\r\n"
_SETTLE_SECONDS = 1


class DirectProtocol(HttpToolsProtocol):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        self._target = bytearray()
        self._sent_headers: Headers = {}
        self._headers: Headers = {}  # with lower-case names
        self._held: list[bytes] | None = None  # the body so far, of a request that uvicorn has not been told of
        self._settling: TimerHandle | None = None
        # The parser calls these without entering Python. Of a repeated header the last stands, as in the gateway.
        self.on_url = self._target.extend  # type: ignore[method-assign, assignment]
        self.on_header = self._sent_headers.__setitem__  # type: ignore[method-assign, assignment]
        super().__init__(*arguments, **options)

    def on_message_begin(self) -> None:
        self._target.clear()
        self._sent_headers.clear()

    def on_headers_complete(self) -> None:
        parser = self.parser
        headers = self._headers = {name.lower(): value for name, value in self._sent_headers.items()}
        self._held = []
        if not (
            (self._target == b"/calibrate" or self._target.startswith(b"/calibrate?"))
            and parser.get_method() == b"POST"
            and 0 < int(headers.get(b"content-length", 0)) <= INLINE_BYTES
            and parser.get_http_version() == "1.1"
            and parser.should_keep_alive()
            and not (b"expect" in headers or b"upgrade" in headers or self.flow.write_paused)
            and self._is_idle()
        ):
            self._hand_over()
        elif self._settling is None:  # one timer a second, where uvicorn sets and cancels one for each request
            self._settling = self.loop.call_later(_SETTLE_SECONDS, self._settle)

    def on_body(self, body: bytes) -> None:
        if self._held is None:
            super().on_body(body)
        else:
            self._held.append(body)

    def on_message_complete(self) -> None:
        if self._held is not None:
            query, body = self._target.partition(b"?")[2], b"".join(self._held)
            if answer := self.app_state["gateway"].answer_at_once(self.client, self._headers, query, body):
                content, content_type = answer
                self._held = None
                self.transport.writelines((_ANSWER_HEAD % (content_type, len(content)), content))
                return
            self._hand_over()
        super().on_message_complete()

    def shutdown(self) -> None:
        self._hand_over()
        super().shutdown()

    def _is_idle(self) -> bool:
        return self.cycle is None or self.cycle.response_complete

    def _hand_over(self) -> None:
        held, self._held = self._held, None
        if held is not None:
            super().on_message_begin()
            super().on_url(bytes(self._target))
            for name, value in self._headers.items():
                super().on_header(name, value)
            super().on_headers_complete()
            for piece in held:
                super().on_body(piece)

    def _settle(self) -> None:
        """Puts a slow body, or a quiet connection, under the usual time limits."""
        self._settling = None
        if not self.transport.is_closing():
            self._hand_over()
            if self._is_idle():
                self.on_response_complete()
