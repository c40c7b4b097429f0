"""POST /calibrate, from bytes to bytes: decode, find the version, apply it, log, encode.

A small request that needs no database takes every step on the event loop, with no coroutine. For any other, the same
steps run in a thread or a child, and the caller gets something to await.
"""

import asyncio
import json
import logging
import zlib
from collections.abc import Awaitable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from calibrd.data.batch import Batch, Upload
from calibrd.data.forms import CalibrateForm
from calibrd.data.sample import Calibrated, Ints
from calibrd.decisions.decision import Decision
from calibrd.errors import Problem, Unavailable, internal_error
from calibrd.formats.decode import decode_if_small
from calibrd.formats.encode import encode_calibrated
from calibrd.server.services.children import ChildContext
from calibrd.server.services.context import Context
from calibrd.server.services.runtime import Services
from calibrd.server.store.loaded_versions import LoadedVersion, StoredVersion, VersionFinder
from calibrd.server.store.rows.predictions import Answer, Predictions, log_together

logger = logging.getLogger(__name__)

# The body, its content type, any other headers, and the number of rows. A plain tuple, as it is made for every request.
Reply = tuple[bytes, bytes, list[tuple[bytes, bytes]], int]

INLINE_BYTES = 2**18  # about a millisecond of work; a hand-over to a thread would cost a tenth of that
_INLINE_VALUES = 2**15  # about as long to encode
_LARGEST_SHARED_COMMIT_ROWS = 1000  # beyond this the commit is a small part of the cost, and sharing gains little
_LARGEST_HANDED_BACK_ROWS = 100_000  # a child logs more than these itself, which keeps them out of the server's memory
_LONGEST_HEADER = 1024  # proxies refuse an answer whose headers pass 4 KiB
_GZIP_ONLY = zlib.MAX_WBITS | 16


class Unlogged(NamedTuple):
    """A request whose rows have their probabilities, and wait to be stored."""

    predictions: Predictions
    if_possible: bool
    ids: list[str]
    served: Calibrated
    accept: str
    notes: dict[str, Any]

    def decide_again(self, finder: VersionFinder, answer: Answer) -> Answer:
        """Earlier predictions are kept without their decisions.

        Each row gets that of the version which first served it, if that had one of the same sort.
        """
        stored, versions = answer
        decides = self.served.decisions is not None or self.served.sets is not None
        if not (decides and stored.decisions is None and stored.sets is None):
            return answer
        asked = self.predictions.version
        rule = Decision.load(finder.find(asked.name, asked.number).calibrator.params)
        assert rule is not None
        decided, field = rule.apply(stored), "sets" if rule.gives_sets else "decisions"
        for number in () if versions is None else np.unique(versions).tolist():
            earlier = Decision.load(finder.find(asked.name, number).calibrator.params)
            if earlier is not None and earlier.gives_sets == rule.gives_sets:
                rows = versions == number
                getattr(decided, field)[rows] = getattr(earlier.apply(stored), field)[rows]
        return Answer(decided, versions)

    def reply(self, finder: VersionFinder, answer: Answer) -> Reply:
        """An id that was logged before keeps its first answer, so the store has the last word on what is served."""
        served, versions = self.decide_again(finder, answer)
        return _encode(self.predictions.version, served, self.accept, self.notes, self.ids, versions)


def calibrate(services: Services, upload: Upload, accept: str) -> Reply | Awaitable[Reply]:
    """The reply if it is ready at once, and otherwise the rest of the work."""
    if upload.content_encoding:
        upload = _unpack_if_small(upload, min(INLINE_BYTES, services.settings.max_body_bytes))
    decoded = decode_if_small(upload, CalibrateForm, services.settings, INLINE_BYTES)
    if decoded is None:
        return _finish(services, services.compute(_decode_and_serve, upload, accept))
    form, batch = decoded
    version = services.versions.peek(form.name, form.version, form.model)
    if version is None:
        return _finish(services, services.in_database_thread(form.name, _find_and_serve, services, form, batch, accept))
    served = _serve(version, form, batch, accept)
    return _log(services, served) if isinstance(served, Unlogged) else served


def _unpack_if_small(upload: Upload, most: int) -> Upload:
    """Spares a client that gzips every request the trip to a child. Anything but small, whole gzip is left as it is."""
    if upload.content_encoding == "gzip" and len(upload.body) <= most:
        unpacker = zlib.decompressobj(_GZIP_ONLY)
        with suppress(zlib.error):
            body = unpacker.decompress(upload.body, most)
            if unpacker.eof and not unpacker.unused_data:
                return upload._replace(body=body, content_encoding="")
    return upload


def _decode_and_serve(context: Context, upload: Upload, accept: str) -> Reply | Unlogged:
    form, batch = context.decode(upload, CalibrateForm)
    served = _find_and_serve(context, form, batch, accept)
    logs_here = isinstance(context, ChildContext) and batch.rows > _LARGEST_HANDED_BACK_ROWS
    if logs_here and isinstance(served, Unlogged) and not served.if_possible:
        return served.reply(context.versions, log_together(context.database, [served.predictions])[0])
    return served


def _find_and_serve(place: Context | Services, form: CalibrateForm, batch: Batch, accept: str) -> Reply | Unlogged:
    return _serve(place.versions.find(form.name, form.version, form.model), form, batch, accept)


def _serve(version: LoadedVersion, form: CalibrateForm, batch: Batch, accept: str) -> Reply | Unlogged:
    scores, served = version.calibrate(form, batch)
    notes: dict[str, Any] = {}
    if batch.columns is not None:
        notes["columns"] = batch.columns
    if (find_unseen := version.calibrator.find_unseen_groups) and (unseen := find_unseen(batch.groups)):
        notes["unseen_groups"] = unseen
    if_possible = form.log == "if_possible"
    if batch.ids is not None and form.log:
        predictions = Predictions.of(version, form, batch, scores, served)
        return Unlogged(predictions, if_possible, batch.ids, served, accept, notes)
    if if_possible:
        notes |= {"logged": False, "log_error": "no_ids"}
    return _encode(version.stored, served, accept, notes, batch.ids)


async def _finish(services: Services, serving: Awaitable[Reply | Unlogged]) -> Reply:
    served = await serving
    return await _log(services, served) if isinstance(served, Unlogged) else served


def _log(services: Services, request: Unlogged) -> Awaitable[Reply]:
    if request.if_possible:
        return _log_if_possible(services, request)
    # A large request would use up the committer's allowance of waiting rows, and get small ones refused.
    log = services.log_alone if len(request.ids) > _LARGEST_SHARED_COMMIT_ROWS else services.committer.log
    return log(request.predictions, partial(request.reply, services.versions))


async def _log_if_possible(services: Services, request: Unlogged) -> Reply:
    """Notes whether the rows were stored in time. Only the wait is given up: their commit goes on, and may succeed."""
    try:
        # Rows that may outlive their request need the committer's bound, however many they are.
        storing = services.committer.log(request.predictions, partial(request.decide_again, services.versions))
        storing.add_done_callback(_log_unforeseen)
        await asyncio.wait([storing], timeout=services.settings.log_wait_seconds)
        if not storing.done():
            raise Unavailable("timed_out", "")
        answer = storing.result()
        request.notes["logged"] = True
    except Exception as error:
        answer = Answer(request.served, None)
        request.notes.update(logged=False, log_error=(error if isinstance(error, Problem) else internal_error()).code)
    if answer.served.probabilities.size > _INLINE_VALUES:
        return await services.in_thread(request.reply, services.versions, answer)
    return request.reply(services.versions, answer)


def _log_unforeseen(storing: asyncio.Future[Any]) -> None:
    if not storing.cancelled() and (error := storing.exception()) and not isinstance(error, Problem):
        logger.error("Predictions could not be logged", exc_info=error)


def _encode(
    version: StoredVersion,
    served: Calibrated,
    accept: str,
    notes: dict[str, Any],
    ids: list[str] | None,
    versions: Ints | None = None,
) -> Reply:
    body, content_type = encode_calibrated(
        version.name, version.number, served, version.signature, accept, ids, versions, notes
    )
    headers = [_as_header(*note) for note in notes.items()] if notes and content_type.startswith(b"text/csv") else []
    return body, content_type, headers, len(served.probabilities)


def _as_header(field: str, value: object) -> tuple[bytes, bytes]:
    """CSV has no place for what is said of the whole batch. JSON's escapes keep users' text from ending the header."""
    text = json.dumps(value, separators=(",", ":"))
    if len(text) > _LONGEST_HEADER:
        text = json.dumps("Too long for a header; ask for JSON or Arrow.")
    return f"calibrd-{field.replace('_', '-')}".encode(), text.encode()
