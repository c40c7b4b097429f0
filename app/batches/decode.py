"""From a request's bytes to its form and a validated batch."""

import gzip
import io
import zlib
from email.message import Message
from functools import lru_cache

from app.batches.batch import Batch, Upload
from app.batches.fields import F
from app.batches.json_body import read_json
from app.batches.media import FORMATS, MEDIA_TYPES
from app.batches.spelling import show
from app.batches.validate import build_batch, check_form, check_unpacked
from app.errors import BadData, UnknownFormat
from app.limits import Limits

_GZIP_STEP = 2**20


def decode(upload: Upload, form_type: type[F], limits: Limits) -> tuple[F, Batch]:
    """Raises a `Problem` that names the field and the row, and the line too if the body is a text file."""
    media_type, charset = _content_type(upload.content_type)
    if upload.content_encoding:
        upload = upload._replace(body=_unpack(upload.body, upload.content_encoding, limits))
    form, columns = read_json(upload, form_type, limits)
    check_form(form, limits)
    return form, build_batch(form, columns, limits)


@lru_cache(maxsize=64)
def _content_type(header: str) -> tuple[str, str | None]:
    media_type = FORMATS.get(header.partition(";")[0].strip().lower())
    if media_type is None:
        detail = f"Content-Type {show(header)} is not supported. Send one of: {', '.join(MEDIA_TYPES)}."
        raise UnknownFormat("unknown_format", detail)
    message = Message()
    message["content-type"] = header
    return media_type, message.get_content_charset()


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
