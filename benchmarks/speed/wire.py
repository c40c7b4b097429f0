"""A lean HTTP client. A request is encoded beforehand and sent in one write, so that it wakes the server once."""

import socket
from collections.abc import Callable
from contextlib import closing
from itertools import cycle
from typing import NamedTuple

import httptools

from calibrd.formats.media import JSON

KEY = "benchmark"  # of the throwaway servers on loopback


class Request(NamedTuple):
    method: str
    path: str
    body: bytes = b""
    content_type: str = JSON
    accept: str = JSON

    def encode(self) -> bytes:
        head = (
            f"{self.method} {self.path} HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer {KEY}\r\n"
            f"Content-Type: {self.content_type}\r\nAccept: {self.accept}\r\nContent-Length: {len(self.body)}\r\n\r\n"
        )
        return head.encode() + self.body


class Connection:
    def __init__(self, port: int) -> None:
        self._socket = socket.create_connection(("127.0.0.1", port))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._buffer = memoryview(bytearray(2**20))
        self._parser = httptools.HttpResponseParser(self)
        self._chunks: list[bytes] = []
        self._complete = False

    def exchange(self, request: bytes) -> bytes:
        """The answer's body. Anything but success is an error, as a refusal is quick and would flatter the server."""
        self._chunks, self._complete = [], False
        self._socket.sendall(request)
        while not self._complete:
            if not (size := self._socket.recv_into(self._buffer)):
                raise ConnectionError("The server closed the connection.")
            self._parser.feed_data(self._buffer[:size])
        body = b"".join(self._chunks)
        if self._parser.get_status_code() >= 300:
            raise RuntimeError(
                f"{request[:100].splitlines()[0]!r} got {self._parser.get_status_code()}: {body[:500]!r}"
            )
        return body

    def on_body(self, chunk: bytes) -> None:
        self._chunks.append(chunk)

    def on_message_complete(self) -> None:
        self._complete = True

    def close(self) -> None:
        self._socket.close()


def sender(port: int, *requests: Request) -> Callable[[int], bytes]:
    """Sends so many requests over one new connection, taking them in turn, and gives the last answer."""
    encoded = cycle([request.encode() for request in requests])

    def send(count: int = 1) -> bytes:
        with closing(Connection(port)) as connection:
            for _ in range(count):
                answer = connection.exchange(next(encoded))
        return answer

    return send
