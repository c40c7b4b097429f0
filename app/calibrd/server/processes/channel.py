"""Python objects over a private socket pair, between a process and its own child."""

import pickle
import socket
from contextlib import suppress
from typing import Any, NamedTuple

_BUFFER_BYTES = 2**22


class Question(NamedTuple):
    """What a child asks its parent in the middle of a task."""

    arguments: tuple[Any, ...]


class Channel:
    """One end of the socket pair."""

    def __init__(self, connection: socket.socket) -> None:
        for option in (socket.SO_SNDBUF, socket.SO_RCVBUF):
            connection.setsockopt(socket.SOL_SOCKET, option, _BUFFER_BYTES)
        self._socket = connection
        self._file = connection.makefile("rwb")

    def send(self, message: object) -> None:
        # Straight to the file: pickle then moves large bodies with no copy, and without holding the GIL.
        pickle.dump(message, self._file, protocol=5)
        self._file.flush()

    def receive(self) -> Any:
        return pickle.load(self._file)

    def close(self) -> None:
        with suppress(OSError):
            self._file.close()
        self._socket.close()
