"""uvicorn's HTTP protocol, but a small /calibrate that needs no database is answered as soon as it is parsed.

ASGI's task, event, messages and two writes cost more than such a request's whole work. Whatever cannot be answered at
once, every error included, is handed to uvicorn as if it had never been held back.
"""

from asyncio import TimerHandle

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from app.serving.calibrate import INLINE_BYTES
from app.web.access import Headers

_ANSWER_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: %b\r\ncontent-length: %d\r\n\r\n"
_SETTLE_SECONDS = 1


class DirectProtocol(HttpToolsProtocol):
    _held: list[bytes] | None = None  # the body so far, of a request that uvicorn has not been told of
    _held_headers: Headers
    _query: bytes
    _settling: TimerHandle | None = None

    def on_headers_complete(self) -> None:
        parser = self.parser
        path, _, self._query = self.url.partition(b"?")
        headers = self._held_headers = dict(self.headers)
        if (
            path == b"/calibrate"
            and parser.get_method() == b"POST"
            and 0 < int(headers.get(b"content-length", 0)) <= INLINE_BYTES
            and parser.get_http_version() == "1.1"
            and parser.should_keep_alive()
            and not (self.expect_100_continue or parser.should_upgrade() or self.flow.write_paused)
            and self._is_idle()
        ):
            self._held = []
            # One timer a second, where uvicorn sets and cancels one for each request.
            self._settling = self._settling or self.loop.call_later(_SETTLE_SECONDS, self._settle)
        else:
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        if self._held is None:
            super().on_body(body)
        else:
            self._held.append(body)

    def on_message_complete(self) -> None:
        if self._held is not None:
            gateway = self.app_state["gateway"]
            if answer := gateway.answer_at_once(self.scope, self._held_headers, self._query, b"".join(self._held)):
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
