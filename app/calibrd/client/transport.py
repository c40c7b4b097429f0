"""Requests to the service: the key, safe retries, and problem documents as exceptions."""

import os
import random
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from typing import IO, Any, NamedTuple

import httpx

from calibrd.errors import BadData, Problem, Unreachable
from calibrd.formats.media import JSON

DEFAULT_URL = "http://127.0.0.1:8000"
_CONNECT_SECONDS = 5
_LONGEST_PAUSE_SECONDS = 10
_LOOPBACK = ("127.0.0.1", "localhost", "::1")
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


class Transport:
    def __init__(self, url: str | None, key: str | None, timeout: float | None, retries: int) -> None:
        url = url or os.environ.get("CALIBRD_URL") or DEFAULT_URL
        key = (os.environ.get("CALIBRD_KEY", "") if key is None else key).strip()
        try:
            base = httpx.URL(url if "://" in url else f"http://{url}")
        except (httpx.InvalidURL, UnicodeError) as error:
            raise BadData("bad_url", f"The service's address is not a URL: {error}", "url") from None
        if base.scheme not in ("http", "https") or not base.host:
            raise BadData("bad_url", f"The service's address must be like {DEFAULT_URL}.", "url")
        self.url = str(base.copy_with(userinfo=b"")).rstrip("/")
        self._retries = retries
        # Requests are built here, as merging a client's own address, headers and cookies into each is slow.
        self._base = str(base).rstrip("/")
        self._headers = _checked({"accept": JSON, **({"authorization": f"Bearer {key}"} if key else {})})
        self._http = httpx.Client(
            timeout=httpx.Timeout(timeout, connect=_CONNECT_SECONDS),
            trust_env=base.host not in _LOOPBACK,  # so that no proxy is handed what is meant for this machine
            verify=base.scheme == "https",  # loading the certificates takes longer than a small request
        )
        self.close = weakref.finalize(self, self._http.close)  # a script need not close its client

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
    ) -> Iterator[httpx.Response]:
        """A successful answer, not yet read.

        A 503 can follow a commit that went through, so a request that is not `idempotent` is sent again only if the
        service says that it had not begun.
        """
        given = {**(body.query if body else {}), **(query or {})}
        parameters = {name: value for name, value in given.items() if value is not None} or None
        headers = self._headers | _checked({**(body.headers if body else {}), **(headers or {})})
        try:
            for tries_left in range(self._retries, -1, -1):
                content = body.content() if body else None
                request = httpx.Request(method, self._base + path, params=parameters, headers=headers, content=content)
                request.extensions["timeout"] = self._http.timeout.as_dict()
                with closing(self._http.send(request, stream=True)) as response:
                    if response.is_success:
                        yield response
                        return
                    problem = self._problem(response)
                if not (tries_left and _may_repeat(problem, idempotent)):
                    raise problem
                time.sleep(_pause(response, self._retries - tries_left))
        except (httpx.InvalidURL, UnicodeEncodeError) as error:
            raise BadData("bad_url", f"A name or a field cannot be sent in a URL: {error}") from None
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            advice = "If it is not running, start it with `calibrd serve`; if it is elsewhere, set CALIBRD_URL."
            detail = f"Cannot connect to the service at {self.url} ({error}). {advice}"
            raise Unreachable("cannot_connect", detail) from error
        except httpx.RequestError as error:
            detail = f"The connection to {self.url} broke ({error}), so the request may or may not have taken effect."
            raise Unreachable("connection_lost", detail) from error

    def read_json(self, response: httpx.Response) -> Any:
        """None if the answer has no body."""
        try:
            return response.json() if response.read() else None
        except ValueError:
            raise self._foreign(response) from None

    def _problem(self, response: httpx.Response) -> Problem:
        try:
            return Problem.from_document(response.status_code, self.read_json(response))
        except (Unreachable, LookupError, TypeError):
            return self._foreign(response)

    def _foreign(self, response: httpx.Response) -> Unreachable:
        detail = f"The answer (HTTP {response.status_code}) did not come from calibrd. Check that {self.url} is right."
        return Unreachable("proxy_unavailable" if response.status_code == 503 else "not_calibrd", detail)


def _checked(headers: dict[str, str]) -> dict[str, str]:
    for name, value in headers.items():
        if not (value.isascii() and value.isprintable()):  # the message leaves the value out, as it may be a key
            raise BadData("bad_header", f"The header `{name}` takes printable ASCII only.", name)
    return headers


def _may_repeat(problem: Problem, idempotent: bool) -> bool:
    if problem.status != 503 or problem.code in (*_NOT_WORTH_REPEATING, "not_calibrd"):
        return False
    return idempotent or problem.code in _NOT_BEGUN


def _pause(response: httpx.Response, earlier_tries: int) -> float:
    """As long as the service asks, doubled with each try. The jitter keeps clients from all coming back at once."""
    asked = response.headers.get("retry-after", "")
    seconds: float = (int(asked) if asked.isdecimal() else 1) * 2**earlier_tries
    return min(seconds, _LONGEST_PAUSE_SECONDS) * random.uniform(1, 1.25)
