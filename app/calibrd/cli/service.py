"""Streams a file to the service, and turns whatever goes wrong into a plain message and an exit code."""

import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from enum import IntEnum
from pathlib import PurePath
from typing import IO, Any, NamedTuple

import httpx

from calibrd.formats.media import CSV, FILE_FORMATS, GZIP_START, JSON

_PIECE_BYTES = 2**20
_MAGIC = {b"PAR1": "parquet", b"ARRO": "arrow", b"\xff\xff\xff\xff": "arrow"}
_TIMEOUT = httpx.Timeout(60, connect=5, read=None)  # a large fit takes minutes


class Exit(IntEnum):
    REFUSED = 1
    USAGE = 2
    UNAVAILABLE = 3
    DENIED = 4
    INTERRUPTED = 130


class Failure(Exception):
    def __init__(self, exit_code: Exit, message: str, problem: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.exit_code = exit_code
        self.problem = problem or {}


class Body(NamedTuple):
    file: IO[bytes]
    headers: dict[str, str]


@contextmanager
def open_body(path: str, file_format: str | None, encoding: str | None) -> Iterator[Body]:
    with ExitStack() as stack:
        file: IO[bytes] = sys.stdin.buffer if path == "-" else stack.enter_context(open(path, "rb"))
        if not file.seekable() or file.tell():  # it is measured before it is sent, and may be sent twice
            pipe, file = file, stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(pipe, file)
            file.seek(0)
        start = file.read(4)
        extension = PurePath(path.lower().removesuffix(".gz")).suffix.removeprefix(".")
        if not file_format and extension in ("xlsx", "xls", "ods", "zip"):
            raise Failure(Exit.USAGE, f"A .{extension} file cannot be read. Save its table as CSV.")
        media_type = FILE_FORMATS.get(file_format or _MAGIC.get(start) or extension, CSV)
        headers = {
            "content-type": f"{media_type}; charset={encoding}" if encoding else media_type,
            "content-length": str(file.seek(0, os.SEEK_END)),
        }
        yield Body(file, headers | ({"content-encoding": "gzip"} if start.startswith(GZIP_START) else {}))


@contextmanager
def call(
    url: str, route: str, query: Mapping[str, Any], body: Body | None, headers: Mapping[str, str]
) -> Iterator[httpx.Response]:
    """A successful answer, not yet read, to a POST of the body or, with none, to a GET."""
    key = os.environ.get("CALIBRD_KEY", "").strip()
    method, content, described = ("POST", _pieces(body), body.headers) if body else ("GET", None, {})
    headers = {"accept": JSON, **described, **headers, **({"authorization": f"Bearer {key}"} if key else {})}
    if not all(value.isascii() and value.isprintable() for value in headers.values()):
        raise Failure(Exit.USAGE, "CALIBRD_KEY, --encoding and --idempotency-key take printable ASCII only.")
    try:
        base = httpx.URL(url if "://" in url else f"http://{url}")
        place = f"{base.scheme}://{base.netloc.decode()}"
        local = base.host in ("127.0.0.1", "localhost", "::1")  # so that no proxy is handed the file
        # Loading the certificates takes longer than a small request, and plain HTTP has no use for them.
        client = httpx.Client(base_url=base, timeout=_TIMEOUT, trust_env=not local, verify=base.scheme == "https")
        with client, client.stream(method, route, params=query, content=content, headers=headers) as response:
            if not response.is_success:
                raise _refusal(response, place)
            yield response
    except (httpx.InvalidURL, httpx.UnsupportedProtocol, UnicodeError) as error:
        raise Failure(Exit.USAGE, f"The URL or an option cannot be sent: {error}") from None
    except (httpx.ConnectError, httpx.ConnectTimeout) as error:
        advice = "If it is not running, start it with `calibrd serve`; if it is elsewhere, give --url."
        raise Failure(Exit.UNAVAILABLE, f"Cannot connect to the service at {place} ({error}). {advice}") from None
    except httpx.RequestError as error:
        message = f"The connection to {place} broke ({error}), so the request may or may not have taken effect."
        raise Failure(Exit.UNAVAILABLE, message) from None


def read_answer(response: httpx.Response) -> dict[str, Any]:
    response.read()
    try:
        return dict(response.json())
    except (ValueError, TypeError):
        message = f"The answer (HTTP {response.status_code}) did not come from calibrd. Check --url."
        raise Failure(Exit.UNAVAILABLE, message) from None


def _pieces(body: Body) -> Iterator[bytes]:
    body.file.seek(0)
    size = int(body.headers["content-length"])
    started = time.monotonic()
    shown = False
    sent = 0
    while piece := body.file.read(min(_PIECE_BYTES, size - sent)):
        yield piece
        sent += len(piece)
        if sys.stderr.isatty() and (size > 16 * _PIECE_BYTES or time.monotonic() - started > 0.5):
            print(f"\rSent {sent / 1e6:,.0f} of {size / 1e6:,.0f} MB ({sent / size:.0%})", end="", file=sys.stderr)
            shown = True
    if shown:
        print(file=sys.stderr)


def _refusal(response: httpx.Response, place: str) -> Failure:
    problem = read_answer(response)
    status = response.status_code
    message = f"{problem.get('detail', place)} (HTTP {status})"
    if status in (401, 403):
        return Failure(Exit.DENIED, f"{message} The key is read from CALIBRD_KEY.", problem)
    return Failure(Exit.UNAVAILABLE if status >= 500 or status == 408 else Exit.REFUSED, message, problem)
