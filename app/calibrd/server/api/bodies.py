"""Bodies, in and out, within a budget of memory and of time."""

import asyncio
import time

from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive, Send

from calibrd.errors import TimedOut, TooLarge, Unavailable
from calibrd.server.api.access import Headers
from calibrd.server.api.problems import BadRequest
from calibrd.server.processes.memory import available_memory
from calibrd.server.settings import Settings

_PIECE_BYTES = 2**20
_ALWAYS_TAKEN_BYTES = 2**18
_SLOWEST_BYTES_PER_SECOND = 2**16


def body_too_large(limit: int) -> TooLarge:
    return TooLarge("body_too_large", f"The body is larger than this route's limit of {limit:,} bytes.")


def _crowded() -> Unavailable:
    return Unavailable("overloaded", "Too many large requests are under way. Retry shortly.")


def _check_whole(headers: Headers, size: int) -> None:
    """uvicorn's own protocol drops the body of a request that offers an upgrade, and calls it complete."""
    dropped_chunks = not size and b"upgrade" in headers and b"transfer-encoding" in headers
    if size < int(headers.get(b"content-length", 0)) or dropped_chunks:
        detail = (
            "The body was lost on its way, so nothing was done. Plain uvicorn loses it when a request offers HTTP/2: "
            "have the client use HTTP/1.1, or run `calibrd serve`."
        )
        raise BadRequest("body_lost", detail)


class Bodies:
    """Counts the bytes of the bodies that are arriving, being worked on, or leaving."""

    def __init__(self, settings: Settings) -> None:
        self._budget = settings.max_buffered_bytes or available_memory() // 8
        self._patience = settings.body_timeout_seconds
        self._held = 0

    async def read(self, headers: Headers, receive: Receive, limit: int) -> bytearray:
        """The whole body. The caller must `release` its length."""
        if int(headers.get(b"content-length", 0)) > limit:
            raise body_too_large(limit)
        body = bytearray()
        started = time.monotonic()
        try:
            while True:
                try:
                    async with self._deadline(started, len(body)):
                        message = await receive()
                except TimeoutError:
                    raise TimedOut("body_timeout", "The body stopped arriving, or came too slowly.") from None
                if message["type"] != "http.request":
                    raise ClientDisconnect
                piece = message.get("body", b"")
                if len(body) + len(piece) > limit:
                    raise body_too_large(limit)
                # Counted as they come, so that a client cannot hold the budget with a promise. A small body, or one
                # that is alone, always fits.
                if self._held + len(piece) > self._budget and self._held > len(body) > _ALWAYS_TAKEN_BYTES:
                    raise _crowded()
                body += piece
                self._held += len(piece)
                if not message.get("more_body"):
                    _check_whole(headers, len(body))
                    return body
        except BaseException:
            self._held -= len(body)
            raise

    def release(self, size: int) -> None:
        self._held -= size

    async def send(self, head: Message, body: bytes, send: Send, request_bytes: int) -> None:
        """A large body goes in pieces, and stays counted until a slow client has taken it or is given up on."""
        if len(body) <= _PIECE_BYTES:
            await send(head)
            await send({"type": "http.response.body", "body": body})
            return
        if self._held - request_bytes > self._budget:
            raise _crowded()
        self._held += len(body)
        started = time.monotonic()
        try:
            await send(head)
            for start in range(0, len(body), _PIECE_BYTES):
                end = start + _PIECE_BYTES
                piece = memoryview(body)[start:end]
                async with self._deadline(started, start):
                    await send({"type": "http.response.body", "body": piece, "more_body": end < len(body)})
        except TimeoutError:
            raise ClientDisconnect from None
        finally:
            self._held -= len(body)

    async def send_piece(self, message: Message, send: Send) -> None:
        """Of a stream, which a client that stops reading must not keep open for ever."""
        try:
            async with asyncio.timeout(self._patience):
                await send(message)
        except TimeoutError:
            raise ClientDisconnect from None

    def _deadline(self, started: float, moved: int) -> asyncio.Timeout:
        """A transfer may pause for the whole of our patience, less the time by which it has fallen behind."""
        ahead = moved / _SLOWEST_BYTES_PER_SECOND - (time.monotonic() - started)
        return asyncio.timeout(self._patience + min(ahead, 0))
