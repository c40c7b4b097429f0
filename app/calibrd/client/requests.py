"""The shapes of request that the client's methods share: JSON, pages of a list, batches and downloads."""

import hashlib
import json
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import IO, Any
from urllib.parse import quote

import httpx

from calibrd.answers import Answer
from calibrd.client.transport import Body, Transport
from calibrd.errors import BadData
from calibrd.formats.arguments import TableFile, as_arrow, as_fields, as_query, as_table
from calibrd.formats.containers import open_body
from calibrd.formats.media import ARROW, JSON

Progress = Callable[[int, int], None]  # told the bytes of a file that have been sent, and its size

_PIECE_BYTES = 2**20
_LARGEST_PAGE = 10_000


def path_of(name: str, *parts: object) -> str:
    """The path of a calibrator's route. Whatever the name holds, it stays one segment."""
    if name in ("", ".", ".."):
        raise BadData("bad_value", f"{name!r} is not a calibrator's name, which begins with a letter or digit.", "name")
    return "/".join(["/calibrators", *(quote(str(part), safe="", errors="replace") for part in (name, *parts))])


def counting_once(key: str | None = None) -> dict[str, str]:
    """The header by which requests count once: all that have this key, or else one call's retries."""
    return {"idempotency-key": key or uuid.uuid4().hex}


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
            return Answer.of(self.transport.read_json(response))

    def read_all(self, path: str, query: Mapping[str, Any] | None = None, limit: int | None = None) -> list[Answer]:
        """A list's items from page after page, up to `limit`."""
        items: list[Answer] = []
        parameters = as_fields({"limit": limit and min(limit, _LARGEST_PAGE), **(query or {})})
        while True:
            with self.transport.stream("GET", path, parameters) as response:
                items += Answer.of(self.transport.read_json(response))
            if "next" not in response.links or (limit is not None and len(items) >= limit):
                return items[:limit]
            parameters["after"] = httpx.URL(response.links["next"]["url"]).params["after"]

    def download(self, path: str, query: Mapping[str, Any] | None = None) -> bytes:
        with self.transport.stream("GET", path, as_fields(query or {})) as response:
            return response.read()

    def send(
        self, path: str, body: Body, headers: Mapping[str, str] | None = None, *, idempotent: bool = True
    ) -> Answer:
        with self.transport.stream("POST", path, None, body, headers, idempotent=idempotent) as response:
            answer: Answer = Answer.of(self.transport.read_json(response))
            return answer

    @contextmanager
    def batch(self, columns: Mapping[str, Any], fields: Mapping[str, Any]) -> Iterator[Body]:
        """The body for a batch's columns, the first of which may be a whole table instead."""
        first, *others = columns
        table = as_table(columns[first], {name: columns[name] for name in others}, fields)
        if isinstance(table, TableFile):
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
        while piece := file.read(min(_PIECE_BYTES, size - sent)):
            yield piece
            sent += len(piece)
            if self._progress is not None:
                self._progress(sent, size)


def fingerprint(body: Body) -> str | None:
    """A hash of a file and of how it is to be read; None if the body is not a file."""
    if body.file is None:
        return None
    body.file.seek(0)
    digest = hashlib.sha256(json.dumps([body.query, body.headers]).encode())
    while piece := body.file.read(_PIECE_BYTES):
        digest.update(piece)
    return digest.hexdigest()


def _json_body(fields: Mapping[str, Any]) -> Body:
    content = json.dumps(fields).encode()
    return Body(lambda: content, {"content-type": JSON})
