"""From a request's bytes to its form and a validated batch."""

import codecs
import gzip
import io
import json
import re
import zlib
from email.message import Message
from functools import lru_cache
from typing import Any

from calibrd.data.batch import Batch, Upload
from calibrd.data.forms import Form
from calibrd.data.spelling import show
from calibrd.data.validate import build_batch, check_form, check_unpacked
from calibrd.errors import BadData, UnknownFormat
from calibrd.formats.fields import F, build_form, parse_query
from calibrd.formats.json_body import NOT_JSON, SHORT_BYTES, is_request, parse_json, read_request, read_short_request
from calibrd.formats.media import ARROW, FORMATS, JSON, JSON_LINES, MEDIA_TYPES, PARQUET, recognise
from calibrd.formats.tables.arrow import Stream, bounded_stream, open_arrow
from calibrd.formats.tables.delimited import open_delimited, with_whole_ids
from calibrd.formats.tables.headers import Wanted, wanted_by
from calibrd.formats.tables.json_tables import open_json_lines, open_json_table
from calibrd.formats.tables.parquet import open_parquet
from calibrd.formats.tables.table import read_table
from calibrd.limits import Limits

_GZIP_STEP = 2**20
_NOT_CHARSETS = ("idna", "punycode", "unicode-escape", "raw-unicode-escape")  # Python's own codecs; some are slow
_SECOND_LINE = re.compile(rb"\s*\{[^\r\n]*\}[ \t]*[\r\n]\s*\{")
_PARQUET_BASE_BYTES = 2**28  # for the footer and the pages being read
_PARQUET_GROWTH = 8  # from the unpacked columns to the batch; short ids as Python strings grow the most


def decode(upload: Upload, form_type: type[F], limits: Limits, stream: Stream | None = None) -> tuple[F, Batch]:
    """Raises a `Problem` that names the field and the row, and the line too if the body is a text file."""
    media_type, charset = _content_type(upload.content_type)
    body = _unpack(upload.body, upload.content_encoding, limits) if upload.content_encoding else upload.body
    document = None
    if media_type == JSON:
        request = read_short_request(body, form_type, limits) if len(body) < SHORT_BYTES and not upload.query else None
        if request is None and body.find(b"\n", 0, -2) >= 0 and _SECOND_LINE.match(body):
            media_type = JSON_LINES
        elif request is None and is_request(document := _document(body, limits), upload.query, form_type):
            request = read_request(document, upload.query, form_type, limits)
        if request is not None:
            form, columns = request
            check_form(form, limits)
            return form, build_batch(form, columns, limits)
    form, wanted = _table_request(upload.query, form_type)
    check_form(form, limits)
    if media_type == JSON:
        table = open_json_table(document, wanted, limits)
    elif media_type == ARROW:
        table = open_arrow(body, wanted, limits, stream)
    elif media_type == PARQUET:
        table = open_parquet(body, wanted, limits)
    elif media_type == JSON_LINES:
        table = open_json_lines(_as_utf8(body, charset), wanted, limits)
    else:
        table = open_delimited(_as_utf8(body, charset), wanted, limits)
        return form, with_whole_ids(read_table(table, form, wanted, limits))
    return form, read_table(table, form, wanted, limits)


def decode_if_small(upload: Upload, form_type: type[F], limits: Limits, most_bytes: int) -> tuple[F, Batch] | None:
    """None, with nothing decoded, unless `unpacked_size` is known to be at most `most_bytes`."""
    size, stream = _measure(upload) if len(upload.body) <= most_bytes else (None, None)
    return None if size is None or size > most_bytes else decode(upload, form_type, limits, stream)


def unpacked_size(upload: Upload) -> int | None:
    """A cheap bound on the bytes that `decode` works through, or None if only unpacking can tell."""
    return _measure(upload)[0]


def _measure(upload: Upload) -> tuple[int | None, Stream | None]:
    media_type = _media_type(upload.content_type)
    if upload.content_encoding or media_type == PARQUET:
        return None, None
    if media_type != ARROW:
        return len(upload.body), None
    stream = bounded_stream(upload.body)
    return None if stream is None else len(upload.body) + stream.compressed_size, stream


def memory_needed(upload: Upload, limits: Limits) -> int | None:
    """For Parquet, whose footer may lie, a generous bound on the bytes that an honest file needs to be decoded."""
    if _media_type(upload.content_type) != PARQUET:
        return None
    return _PARQUET_BASE_BYTES + _PARQUET_GROWTH * limits.max_body_bytes


@lru_cache(maxsize=64)
def _media_type(header: str) -> str | None:
    return FORMATS.get(header.partition(";")[0].strip().lower())


@lru_cache(maxsize=64)
def _content_type(header: str) -> tuple[str, str | None]:
    """The format and the codec, if one is named."""
    if (media_type := _media_type(header)) is None:
        detail = (
            f"Content-Type {show(header)} is not supported. Send one of: {', '.join(MEDIA_TYPES)}. "
            "The `calibrd` command also reads spreadsheets, archives and numpy's files."
        )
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


def _document(body: bytes | bytearray, limits: Limits) -> Any:
    try:
        return parse_json(body, limits)
    except NOT_JSON as error:
        _refuse_binary(body)
        advice = (
            "" if body[:99].lstrip().startswith((b"{", b"[")) else " For a table, set Content-Type, such as text/csv."
        )
        raise BadData("bad_json", f"The body is not valid JSON ({error}).{advice}") from None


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
    """UTF-8 is left as it is, to be checked in the columns that are read."""
    _refuse_binary(body)
    try:
        codec = codecs.lookup(charset or json.detect_encoding(body[:4])).name
        if codec in _NOT_CHARSETS:
            raise LookupError
        return body.removeprefix(codecs.BOM_UTF8) if codec.startswith("utf-8") else body.decode(codec).encode()
    except UnicodeError as error:
        raise BadData("bad_text", f"The body is not text in its encoding: {error}.") from None
    except (LookupError, ValueError):
        raise UnknownFormat("unknown_charset", f"The charset {show(charset)} is not known.") from None


def _refuse_binary(body: bytes | bytearray) -> None:
    if (kind := recognise(body)) is None:
        return
    advice = {
        "gzip": "Send it with the header `Content-Encoding: gzip`.",
        "parquet": f"Send it as {PARQUET}.",
        "arrow": f"Send it as {ARROW}.",
        "pickle": "Pickles can run code, and are never read. Save the table as CSV or Parquet.",
    }.get(kind, "Give it to the `calibrd` command, which unpacks it, or send the table that it holds.")
    raise BadData("bad_text", f"The body is {kind}, not text. {advice}")
