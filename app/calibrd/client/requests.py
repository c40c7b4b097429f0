"""The shapes of request that the client's methods share: JSON, pages of a list, batches and downloads."""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import IO, Any
from urllib.parse import parse_qs, quote

from calibrd.answers import Answer
from calibrd.client.transport import PIECE_BYTES, Body, Transport
from calibrd.errors import BadData
from calibrd.formats.arguments import TableFile, as_arrow, as_fields, as_query, as_table
from calibrd.formats.media import ARROW, JSON

Progress = Callable[[int, int], None]  # told the bytes of a file that have been sent, and its size

_NEXT_QUERY = re.compile(r'\?([^>]*)>; *rel="next"')  # in a Link header
_LARGEST_PAGE = 10_000


def path_of(name: str, *parts: object) -> str:
    """The path of a calibrator's route. Whatever the name holds, it stays one segment."""
    if name in ("", ".", ".."):
        raise BadData("bad_value", f"{name!r} is not a calibrator's name, which begins with a letter or digit.", "name")
    return "/".join(["/calibrators", *(quote(str(part), safe="", errors="replace") for part in (name, *parts))])


def counting_once(key: str | None = None) -> dict[str, str]:
    """The header by which requests count once: all that have this key, or else one call's retries."""
    return {"idempotency-key": key or os.urandom(16).hex()}


class Requests:
    def __init__(self, transport: Transport, progress: Progress | None) -> None:
        self.transport = transport
        self._progress = progress

    def call(
        self,
        method: str,
        path: str,
        query: Mapping[str, Any] | None = None,
        fields: Mapping[str, Any] | None = None,
        *,
        idempotent: bool = True,
    ) -> Any:
        """The decoded answer to a request whose body, if it has one, is `fields` as they are."""
        body = None if fields is None else _json_body(fields)
        with self.transport.stream(method, path, as_fields(query or {}), body, idempotent=idempotent) as response:
            return Answer.of(response.json())

    def read_all(self, path: str, query: Mapping[str, Any] | None = None, limit: int | None = None) -> list[Answer]:
        """A list's items from page after page, up to `limit`."""
        items: list[Answer] = []
        parameters = as_fields({"limit": limit and min(limit, _LARGEST_PAGE), **(query or {})})
        while True:
            with self.transport.stream("GET", path, parameters) as response:
                items += Answer.of(response.json())
            following = _NEXT_QUERY.search(", ".join(response.headers.get_all("link", ())))
            if following is None or (limit is not None and len(items) >= limit):
                return items[:limit]
            parameters["after"] = parse_qs(following[1])["after"]

    def download(self, path: str, query: Mapping[str, Any] | None = None) -> bytes:
        with self.transport.stream("GET", path, as_fields(query or {})) as response:
            return response.read()

    def send(
        self, path: str, body: Body, headers: Mapping[str, str] | None = None, *, idempotent: bool = True
    ) -> Answer:
        with self.transport.stream("POST", path, None, body, headers, idempotent=idempotent) as response:
            answer: Answer = Answer.of(response.json())
            return answer

    @contextmanager
    def batch(self, columns: Mapping[str, Any], fields: Mapping[str, Any]) -> Iterator[Body]:
        """The body for a batch's columns, the first of which may be a whole table instead."""
        first, *others = columns
        table = as_table(columns[first], {name: columns[name] for name in others}, fields)
        if isinstance(table, TableFile):
            from calibrd.formats.containers import open_body  # a command that sends no file starts without it

            with open_body(table.path, table.format, table.encoding) as (file, headers):
                size = int(headers["content-length"])
                yield Body(lambda: self._pieces(file, size), headers, as_query(fields), file)
        elif table is not None:
            content = as_arrow(table)
            yield Body(lambda: content, {"content-type": ARROW}, as_query(fields))
        elif all(column is None for column in columns.values()):
            yield _json_body(as_fields(fields))
        else:
            from calibrd.client.columns import encode_columns  # only arrays need numpy

            yield encode_columns(columns, fields)

    def _pieces(self, file: IO[bytes], size: int) -> Iterator[bytes]:
        """No more than `size` bytes, though the file may have grown since it was measured."""
        file.seek(0)
        sent = 0
        while sent < size:
            try:
                piece = file.read(min(PIECE_BYTES, size - sent))
            except OSError as error:  # which would be taken for the connection's
                raise BadData("bad_file", f"The file cannot be read: {error}.") from error
            if not piece:
                raise BadData("bad_file", "The file became shorter while it was being sent. Nothing was changed.")
            yield piece
            sent += len(piece)
            if self._progress is not None:
                self._progress(sent, size)


def fingerprint(body: Body) -> str | None:
    """A hash of a file and of how it is to be read; None if the body is not a file."""
    if body.file is None:
        return None
    import hashlib  # slow to import

    body.file.seek(0)
    digest = hashlib.sha256(json.dumps([body.query, body.headers]).encode())
    while piece := body.file.read(PIECE_BYTES):
        digest.update(piece)
    return digest.hexdigest()


def _json_body(fields: Mapping[str, Any]) -> Body:
    content = json.dumps(fields).encode()
    return Body(lambda: content, {"content-type": JSON})
