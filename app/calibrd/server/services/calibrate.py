"""POST /calibrate, from bytes to bytes."""

import asyncio

from calibrd.clock import now_ms
from calibrd.data.batch import Batch, Upload
from calibrd.data.forms import CalibrateForm
from calibrd.errors import TooLarge
from calibrd.formats.decode import decode
from calibrd.formats.encode import encode_calibrated
from calibrd.server.services.context import Context
from calibrd.server.services.runtime import Services, shrunk
from calibrd.server.store.rows.predictions import Predictions, log_together

INLINE_BYTES = 2**18  # about a millisecond of work; a hand-over to a thread would cost a tenth of that


def _is_logged(form: CalibrateForm, batch: Batch) -> bool:
    return batch.ids is not None and form.log


class Calibration:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._inline_limits = shrunk(services.settings, INLINE_BYTES)
        self._peek = services.versions.peek
        self._count_rows = services.counters.count_rows

    def answer_at_once(self, upload: Upload, accept: str) -> tuple[bytes, bytes] | None:
        """None if the answer needs the database."""
        form, batch = decode(upload, CalibrateForm, self._inline_limits)
        version = self._peek(form.name, form.version)
        if version is None or _is_logged(form, batch):
            return None
        _, served = version.calibrate(form, batch)
        self._count_rows(batch.rows)
        return encode_calibrated(form.name, version.number, served, version.signature, accept, batch.ids)

    async def answer(self, upload: Upload, accept: str) -> tuple[bytes, bytes]:
        """The body and its content type."""
        if len(upload.body) > INLINE_BYTES:
            return await self._answer_elsewhere(upload, accept)
        try:
            form, batch = decode(upload, CalibrateForm, self._inline_limits)
        except TooLarge:
            return await self._answer_elsewhere(upload, accept)
        name = form.name
        version = self._peek(name, form.version) or await asyncio.to_thread(
            self._services.versions.find, name, form.version
        )
        scores, served = version.calibrate(form, batch)
        versions = None
        if _is_logged(form, batch):
            predictions = Predictions.of(version, form, batch, scores, served, now_ms())
            served, versions = await self._services.committer.log(predictions)
        self._count_rows(batch.rows)
        return encode_calibrated(name, version.number, served, version.signature, accept, batch.ids, versions)

    async def _answer_elsewhere(self, upload: Upload, accept: str) -> tuple[bytes, bytes]:
        answer, rows = await self._services.in_thread_or_child(answer_large, upload, accept, stores=False)
        self._count_rows(rows)
        return answer


def answer_large(context: Context, upload: Upload, accept: str) -> tuple[tuple[bytes, bytes], int]:
    form, batch = decode(upload, CalibrateForm, context.settings)
    version = context.versions.find(form.name, form.version)
    scores, served = version.calibrate(form, batch)
    versions = None
    if _is_logged(form, batch):
        predictions = Predictions.of(version, form, batch, scores, served, now_ms())
        served, versions = log_together(context.database, [predictions])[0]
    answer = encode_calibrated(form.name, version.number, served, version.signature, accept, batch.ids, versions)
    return answer, batch.rows
