"""From a request's bytes to its form and a validated batch."""

import codecs
import gzip
import io
import json
import zlib
from email.message import Message
from functools import lru_cache
from typing import Any

from calibrd.data.batch import Batch, LineFinder, Upload, locate
from calibrd.data.forms import Form
from calibrd.data.spelling import show
from calibrd.data.validate import build_batch, check_form, check_unpacked
from calibrd.errors import BadData, Problem, UnknownFormat
from calibrd.formats.fields import F, build_form, parse_query
from calibrd.formats.json_body import read_json
from calibrd.formats.media import ARROW, FORMATS, GZIP_START, JSON, JSON_LINES, MEDIA_TYPES, PARQUET
from calibrd.formats.tables.arrow import read_arrow
from calibrd.formats.tables.delimited import read_delimited
from calibrd.formats.tables.headers import Wanted, wanted_by
from calibrd.formats.tables.json_lines import read_json_lines
from calibrd.formats.tables.parquet import read_parquet
from calibrd.limits import Limits

_GZIP_STEP = 2**20
_NOT_CHARSETS = ("idna", "punycode", "unicode-escape", "raw-unicode-escape")  # Python's own codecs; some are slow


def decode(upload: Upload, form_type: type[F], limits: Limits) -> tuple[F, Batch]:
    """Raises a `Problem` that names the field and the row, and the line too if the body is a text file."""
    media_type, charset = _content_type(upload.content_type)
    if upload.content_encoding:
        upload = upload._replace(body=_unpack(upload.body, upload.content_encoding, limits))
    if media_type == JSON:
        form, columns = read_json(upload, form_type, limits)
        check_form(form, limits)
        return form, build_batch(form, columns, limits)
    form, wanted = _table_request(upload.query, form_type)
    check_form(form, limits)
    find_line: LineFinder | None = None
    if media_type == ARROW:
        columns = read_arrow(upload.body, wanted, limits)
    elif media_type == PARQUET:
        columns = read_parquet(upload.body, wanted, limits)
    else:
        read = read_json_lines if media_type == JSON_LINES else read_delimited
        columns, find_line = read(_as_utf8(upload.body, charset), wanted, limits)
    try:
        return form, build_batch(form, columns, limits, find_line)
    except Problem as problem:
        raise locate(problem, find_line) from None


def unpacked_size(upload: Upload) -> int | None:
    """A cheap bound on the bytes that `decode` works through, or None if only unpacking can tell."""
    media_type = FORMATS.get(upload.content_type.partition(";")[0].strip().lower())
    return None if upload.content_encoding or media_type == PARQUET else len(upload.body)


def memory_needed(upload: Upload, limits: Limits) -> int | None:
    """For Parquet, whose footer may lie, a generous bound on the bytes that an honest file needs to be decoded."""
    media_type = FORMATS.get(upload.content_type.partition(";")[0].strip().lower())
    return 2**28 + 8 * limits.max_body_bytes if media_type == PARQUET else None


@lru_cache(maxsize=64)
def _content_type(header: str) -> tuple[str, str | None]:
    media_type = FORMATS.get(header.partition(";")[0].strip().lower())
    if media_type is None:
        detail = f"Content-Type {show(header)} is not supported. Send one of: {', '.join(MEDIA_TYPES)}."
        raise UnknownFormat("unknown_format", detail)
    message = Message()
    message["content-type"] = header
    charset = message.get_param("charset")
    return media_type, charset if isinstance(charset, str) else None


@lru_cache(maxsize=256)
def _table_request(query: str, form_type: type[Form]) -> tuple[Any, Wanted]:
    fields, headers = parse_query(query, form_type)
    form = build_form({**form_type.table_defaults, **fields}, form_type)
    return form, wanted_by(form, headers)


def _unpack(body: bytes | bytearray, encoding: str, limits: Limits) -> bytes | bytearray:
    encoding = encoding.strip().lower()
    if encoding == "identity":
        return body
    if encoding not in ("gzip", "x-gzip"):
        raise UnknownFormat("unknown_encoding", f"Content-Encoding {show(encoding)} is not supported. Send gzip.")
    unpacked = bytearray()
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(body)) as file:
            while piece := file.read(_GZIP_STEP):
                check_unpacked(len(unpacked) + len(piece), limits)
                unpacked += piece
    except (OSError, EOFError, zlib.error) as error:
        raise BadData("bad_gzip", f"The body is not whole, valid gzip: {error}.") from None
    return unpacked


def _as_utf8(body: bytes | bytearray, charset: str | None) -> bytes | bytearray:
    if body.startswith(GZIP_START):
        raise BadData("bad_text", "The body is gzip, not text. Send it with the header `Content-Encoding: gzip`.")
    try:
        codec = codecs.lookup(charset or json.detect_encoding(body[:4])).name
        if codec in _NOT_CHARSETS:
            raise LookupError
        if codec.startswith("utf-8"):
            return body.removeprefix(codecs.BOM_UTF8) if body.startswith(codecs.BOM_UTF8) else body
        return body.decode(codec).encode()
    except UnicodeError as error:
        raise BadData("bad_text", f"The body is not text in its encoding: {error}.") from None
    except (LookupError, ValueError):
        raise UnknownFormat("unknown_charset", f"The charset {show(charset)} is not known.") from None
