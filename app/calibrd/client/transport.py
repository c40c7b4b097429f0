"""Requests to the service: the key, safe retries, and problem documents as exceptions."""

import json
import os
import random
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from http.client import HTTPConnection, HTTPException, HTTPResponse, IncompleteRead
from ssl import SSLEOFError
from typing import IO, Any, NamedTuple
from urllib.parse import urlencode

from calibrd.client.connections import Connections, parse_address, without_credentials
from calibrd.errors import BadData, Problem, Unreachable
from calibrd.formats.media import JSON

DEFAULT_URL = "http://127.0.0.1:8000"
PIECE_BYTES = 2**20
_LONGEST_PAUSE_SECONDS = 10
_BROKEN = (OSError, HTTPException)
# These leave the request undone, so sending it again is safe whatever it asks for.
_NOT_BEGUN = ("overloaded",)
# The same work would most likely end the same way, and take as long again.
_NOT_WORTH_REPEATING = ("timed_out", "out_of_memory")


class Body(NamedTuple):
    """What a request carries. `content` is called for each try, so that a file can be read again."""

    content: Callable[[], bytes | Iterable[bytes]]
    headers: Mapping[str, str]
    query: Mapping[str, Any] = {}
    file: IO[bytes] | None = None  # that the content comes from


class Response:
    """An answer whose body is still to be read, once."""

    def __init__(self, raw: HTTPResponse, url: str) -> None:
        self._raw, self._url = raw, url
        self.status, self.headers = raw.status, raw.headers

    def read(self) -> bytes:
        try:
            return self._raw.read()
        except _BROKEN as error:
            raise _lost(self._url, error) from error

    def pieces(self) -> Iterator[bytes]:
        try:
            while piece := self._raw.read1(PIECE_BYTES):
                yield piece
            if self._raw.length:  # only a read of the whole body notices this by itself
                raise IncompleteRead(b"", self._raw.length)
        except _BROKEN as error:
            raise _lost(self._url, error) from error
        self._raw.close()

    def json(self) -> Any:
        """None if the answer has no body."""
        try:
            return json.loads(content) if (content := self.read()) else None
        except ValueError:
            raise self._foreign() from None

    def problem(self) -> Problem:
        content = self.read()
        try:
            return Problem.from_document(self.status, json.loads(content))
        except (ValueError, LookupError, TypeError):
            return self._foreign()

    def _foreign(self) -> Unreachable:
        detail = f"The answer (HTTP {self.status}) did not come from calibrd. Check that {self._url} is right."
        return Unreachable("proxy_unavailable" if self.status == 503 else "not_calibrd", detail)


class Transport:
    def __init__(self, url: str | None, key: str | None, timeout: float | None, retries: int) -> None:
        address = parse_address(url or os.environ.get("CALIBRD_URL") or DEFAULT_URL, "The service's")
        key = (os.environ.get("CALIBRD_KEY", "") if key is None else key).strip()
        self.url = without_credentials(address).geturl().rstrip("/")
        self._retries = retries
        self._connections = Connections(address, timeout)
        self._headers = _checked({"accept": JSON, **({"authorization": f"Bearer {key}"} if key else {})})
        self._headers |= self._connections.headers
        self.close = self._connections.close
        weakref.finalize(self, self.close)  # a script need not close its client

    @contextmanager
    def stream(
        self,
        method: str,
        path: str,
        query: Mapping[str, Any] | None = None,
        body: Body | None = None,
        headers: Mapping[str, str] | None = None,
        *,
        idempotent: bool = True,
    ) -> Iterator[Response]:
        """A successful answer, not yet read.

        A 503 can follow a commit that went through, so a request that is not `idempotent` is sent again only if the
        service says that it had not begun.
        """
        target = self._connections.prefix + path + _query_string({**(body.query if body else {}), **(query or {})})
        headers = self._headers | _checked({**(body.headers if body else {}), **(headers or {})})
        for tries_left in range(self._retries, -1, -1):
            connection, is_reusable = self._connect(), False
            try:
                with self._exchange(connection, method, target, body, headers) as raw:
                    response = Response(raw, self.url)
                    if 200 <= response.status < 300:
                        yield response
                        is_reusable = raw.isclosed()  # as it is once read to its end
                        return
                    problem = response.problem()  # it may have come before all of the request was read
            finally:
                if is_reusable:
                    self._connections.give_back(connection)
                else:
                    connection.close()
            if not (tries_left and _may_repeat(problem, idempotent)):
                raise problem
            time.sleep(_pause(response, self._retries - tries_left))

    def _connect(self) -> HTTPConnection:
        try:
            return self._connections.take()
        except _BROKEN as error:
            advice = "If it is not running, start it with `calibrd serve`; if it is elsewhere, set CALIBRD_URL."
            detail = f"Cannot connect to the service at {self.url} ({error}). {advice}"
            raise Unreachable("cannot_connect", detail) from error

    def _exchange(
        self, connection: HTTPConnection, method: str, target: str, body: Body | None, headers: Mapping[str, str]
    ) -> HTTPResponse:
        try:
            # The service may refuse a large body and hang up while it is being sent. Its answer says why.
            with suppress(ConnectionError, SSLEOFError):
                connection.request(method, target, body.content() if body else None, headers)
            return connection.getresponse()
        except _BROKEN as error:
            raise _lost(self.url, error) from error


def _lost(url: str, error: Exception) -> Unreachable:
    detail = f"The connection to {url} broke ({error}), so the request may or may not have taken effect."
    return Unreachable("connection_lost", detail)


def _query_string(parameters: Mapping[str, Any]) -> str:
    """None is left out, and a list is a repeated parameter."""
    given = {
        name: str(value).lower() if isinstance(value, bool) else value
        for name, value in parameters.items()
        if value is not None
    }
    try:
        return f"?{urlencode(given, doseq=True)}" if given else ""
    except UnicodeEncodeError as error:
        raise BadData("bad_url", f"A name or a field cannot be sent in a URL: {error}") from None


def _checked(headers: dict[str, str]) -> dict[str, str]:
    for name, value in headers.items():
        if not (value.isascii() and value.isprintable()):  # the message leaves the value out, as it may be a key
            raise BadData("bad_header", f"The header `{name}` takes printable ASCII only.", name)
    return headers


def _may_repeat(problem: Problem, idempotent: bool) -> bool:
    if problem.status != 503 or problem.code in (*_NOT_WORTH_REPEATING, "not_calibrd"):
        return False
    return idempotent or problem.code in _NOT_BEGUN


def _pause(response: Response, earlier_tries: int) -> float:
    """As long as the service asks, doubled with each try. The jitter keeps clients from all coming back at once."""
    asked = response.headers.get("retry-after", "")
    seconds: float = (int(asked) if asked.isdecimal() else 1) * 2**earlier_tries
    return min(seconds, _LONGEST_PAUSE_SECONDS) * random.uniform(1, 1.25)
