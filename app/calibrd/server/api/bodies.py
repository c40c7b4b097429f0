"""Large bodies, in and out, within a budget of memory and of time."""

import asyncio
import time

from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive, Send

from calibrd.errors import TimedOut, TooLarge, Unavailable
from calibrd.server.processes.tuning import available_memory
from calibrd.server.settings import Settings

PIECE_BYTES = 2**20
_SLOWEST_BYTES_PER_SECOND = 2**16


def too_large(limit: int) -> TooLarge:
    return TooLarge("body_too_large", f"The body is larger than this route's limit of {limit:,} bytes.")


def _crowded() -> Unavailable:
    return Unavailable("overloaded", "Too many large requests are under way. Retry shortly.")


class Bodies:
    """Counts the bytes of the bodies that are arriving, being worked on, or leaving."""

    def __init__(self, settings: Settings) -> None:
        self._budget = settings.max_buffered_bytes or available_memory() // 8
        self._patience = settings.body_timeout_seconds
        self._held = 0

    async def read(self, message: Message, receive: Receive, limit: int) -> bytearray:
        """Reads on from a first message. The caller must `release` the result's length."""
        body = bytearray()
        started = time.monotonic()
        try:
            while message["type"] == "http.request":
                piece = message.get("body", b"")
                if len(body) + len(piece) > limit:
                    raise too_large(limit)
                # Counted as they come, so that a client cannot hold the budget with a promise. A small body, or one
                # that is alone, always fits.
                if self._held + len(piece) > self._budget and self._held > len(body) > PIECE_BYTES // 4:
                    raise _crowded()
                body += piece
                self._held += len(piece)
                if not message.get("more_body"):
                    return body
                try:
                    async with self._deadline(started, len(body)):
                        message = await receive()
                except TimeoutError:
                    raise TimedOut("body_timeout", "The body stopped arriving, or came too slowly.") from None
            raise ClientDisconnect
        except BaseException:
            self._held -= len(body)
            raise

    def release(self, size: int) -> None:
        self._held -= size

    async def send(self, head: Message, body: bytes, send: Send, own_bytes: int) -> None:
        """In pieces, so that the bytes stay counted until a slow client has taken them, or is given up on."""
        if self._held - own_bytes > self._budget:
            raise _crowded()
        self._held += len(body)
        started = time.monotonic()
        try:
            await send(head)
            for start in range(0, len(body), PIECE_BYTES):
                end = start + PIECE_BYTES
                piece = memoryview(body)[start:end]
                async with self._deadline(started, start):
                    await send({"type": "http.response.body", "body": piece, "more_body": end < len(body)})
        except TimeoutError:
            raise ClientDisconnect from None
        finally:
            self._held -= len(body)

    def _deadline(self, started: float, moved: int) -> asyncio.Timeout:
        ahead = moved / _SLOWEST_BYTES_PER_SECOND - (time.monotonic() - started)
        return asyncio.timeout(self._patience + min(ahead, 0))
