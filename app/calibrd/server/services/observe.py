"""Labelled batches: storing one, and taking it back."""

import hashlib
from dataclasses import dataclass

import sqlalchemy as sa

from calibrd.clock import now_ms
from calibrd.data.batch import Batch, Upload
from calibrd.data.conform import encode_labels
from calibrd.data.forms import Form, ObservationsForm
from calibrd.data.sample import UNLABELLED
from calibrd.errors import Conflict, NotFound
from calibrd.formats.decode import decode
from calibrd.server.db.engine import Database
from calibrd.server.db.tables.rows import batches, chunks, predictions
from calibrd.server.schemas.observations import Stored
from calibrd.server.services.context import Context
from calibrd.server.store.calibrators import StoredCalibrator, get_calibrator, lock_same_calibrator
from calibrd.server.store.events import add_event
from calibrd.server.store.loaded_versions import LoadedVersion
from calibrd.server.store.rows.changes import note_change
from calibrd.server.store.rows.chunks import insert_chunks
from calibrd.server.store.rows.label_deliveries import note_delivery
from calibrd.server.store.rows.ledger import SLICE_ROWS, Ledger
from calibrd.server.store.rows.predictions import Predictions
from calibrd.server.store.rows.records import Piece, make_records
from calibrd.server.store.rows.removal import remove_chunk_rows, some_rows


@dataclass(frozen=True)
class Idempotency:
    key: str
    digest: str


def observe_upload(context: Context, upload: Upload, name: str, idempotency_key: str | None) -> Stored:
    idempotency = None
    if idempotency_key is not None:
        digest = hashlib.sha256(f"{upload.query}\n".encode())
        digest.update(upload.body)
        idempotency = Idempotency(idempotency_key, digest.hexdigest())
        # Before anything else: the first try may have been stored under a version that would now refuse it.
        with context.database.read() as connection:
            if earlier := _earlier_answer(connection, get_calibrator(connection, name), idempotency):
                return earlier
    form, batch = decode(upload, ObservationsForm, context.settings)
    return observe(context.database, context.versions.find(name, form.version), form, batch, now_ms(), idempotency)


def observe(
    database: Database,
    version: LoadedVersion,
    form: Form,
    batch: Batch,
    now: int,
    idempotency: Idempotency | None = None,
) -> Stored:
    scores, served = version.calibrate(form, batch)
    assert batch.labels is not None
    labels = encode_labels(batch.labels, version.signature)
    with database.write() as connection:
        calibrator = lock_same_calibrator(connection, version.stored.name, version.stored.calibrator_id)
        if idempotency and (earlier := _earlier_answer(connection, calibrator, idempotency)):
            return earlier
        key, digest = (idempotency.key, idempotency.digest) if idempotency else (None, None)
        values = {"calibrator_id": calibrator.id, "created_at": now, "idempotency_key": key, "digest": digest}
        number = connection.scalars(batches.insert().values(values).returning(batches.c.id)).one()
        if batch.ids is None:
            records = make_records(
                version.signature, version.number, scores, served, batch.timestamps, batch.weights, now
            )
            piece = Piece(records, labels, records["weight"], batch.groups)
            insert_chunks(connection, calibrator, number, form.model or version.stored.model, piece)
            note_change(connection, calibrator, None, piece.as_rows())
            stored, span = batch.rows, {}
        else:
            logged, stored, times = Predictions.of(version, form, batch, scores, served, now), 0, set()
            for rows, ledger in Ledger.in_slices(connection, calibrator, batch.ids):
                logged.enter(ledger, rows, number)
                ledger.add_labels(batch, labels, rows, now, batch=number)
                kept = [entry.time for entry in ledger.entries.values() if entry.time is not None]
                stored += len(kept)
                times |= {min(kept, default=now), max(kept, default=now)}
            span = {"first_time": min(times), "last_time": max(times)}
        connection.execute(batches.update().where(batches.c.id == number).values(rows=stored, **span))
        if (labels != UNLABELLED).any():
            note_delivery(connection, calibrator, now)
    return Stored(stored=stored, batch=number)


def _earlier_answer(connection: sa.Connection, calibrator: StoredCalibrator, idempotency: Idempotency) -> Stored | None:
    same_key = (batches.c.calibrator_id == calibrator.id) & (batches.c.idempotency_key == idempotency.key)
    earlier = connection.execute(sa.select(batches).where(same_key)).first()
    if earlier is None:
        return None
    if earlier.digest != idempotency.digest:
        detail = f"This Idempotency-Key was used for batch {earlier.id}, with another body. Use a new key."
        raise Conflict("idempotency_conflict", detail, "Idempotency-Key")
    return Stored(stored=earlier.rows, batch=earlier.id)


def undo_batch(database: Database, name: str, number: int) -> None:
    with database.write() as connection:
        calibrator = get_calibrator(connection, name, lock=True)
        ours = batches.c.calibrator_id == calibrator.id
        batch = connection.execute(batches.delete().where(ours, batches.c.id == number).returning(batches)).first()
        if batch is None:
            raise NotFound("unknown_batch", f"{name!r} has no batch {number}.", "batch")
        if batch.first_time is None:
            remove_chunk_rows(connection, calibrator, chunks.c.batch == number)
        else:
            c = predictions.c
            touched = c.time.between(batch.first_time, batch.last_time) & (
                (c.batch == number) | (c.label_batch == number)
            )
            surviving = set(connection.scalars(sa.select(batches.c.id).where(ours)))
            some = some_rows(predictions, calibrator.id, SLICE_ROWS, touched)
            while (ledger := Ledger(connection, calibrator, some)).entries:
                ledger.undo(number, surviving)
                ledger.save()
        add_event(
            connection, calibrator, "undo", None, f"Batch {number}, of {batch.rows:,} rows, was undone.", now_ms()
        )
