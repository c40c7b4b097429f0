"""Labelled batches: storing one, and taking it back."""

from itertools import compress

import numpy as np
import sqlalchemy as sa

from calibrd.data.batch import Batch, Upload
from calibrd.data.conform import encode_labels, served_probabilities
from calibrd.data.forms import Form, ObservationsForm
from calibrd.data.sample import UNLABELLED, Ints
from calibrd.errors import NotFound
from calibrd.server.db.engine import Database
from calibrd.server.db.tables.rows import batches
from calibrd.server.schemas.events import NOBODY, Author
from calibrd.server.schemas.observations import Stored
from calibrd.server.services.context import Context
from calibrd.server.services.idempotency import Idempotency
from calibrd.server.store.calibrators import get_calibrator
from calibrd.server.store.events import add_event
from calibrd.server.store.loaded_versions import LoadedVersion
from calibrd.server.store.rows.chunks import insert_chunks
from calibrd.server.store.rows.labelling import SentLabels, attach_labels
from calibrd.server.store.rows.ledger import Ledger, open_ledger
from calibrd.server.store.rows.predictions import Predictions, enter
from calibrd.server.store.rows.records import Piece
from calibrd.server.store.rows.removal import OVERWRITE_SECONDS, undo

_CHUNK_VALUES_AT_ONCE = 2_000_000  # tallying takes some hundred bytes for each


def observe_upload(context: Context, upload: Upload, name: str, idempotency_key: str | None) -> Stored:
    idempotency = None
    if idempotency_key is not None:
        idempotency = Idempotency.of(idempotency_key, upload)
        # Before anything else: the first try may have been stored under a version that would now refuse it.
        with context.database.read() as connection:
            if earlier := _earlier_answer(connection, get_calibrator(connection, name).id, idempotency):
                return earlier
    form, batch = context.decode(upload, ObservationsForm)
    version = context.versions.find(name, form.version, form.model)
    return observe(context.database, version, form, batch, None, idempotency)


def observe(
    database: Database,
    version: LoadedVersion,
    form: Form,
    batch: Batch,
    now: int | None = None,
    idempotency: Idempotency | None = None,
) -> Stored:
    scores, served = version.calibrate(form, batch)
    rows = Predictions.of(version, form, batch, scores, served_probabilities(batch, version.signature) or served)
    assert batch.labels is not None
    labels = encode_labels(batch.labels, version.signature)
    with open_ledger(database, version.stored.name, calibrator_id=version.stored.calibrator_id, now=now) as ledger:
        connection = ledger.connection
        if idempotency and (earlier := _earlier_answer(connection, ledger.id, idempotency)):
            return earlier
        key, digest = idempotency or (None, None)
        values = {"calibrator_id": ledger.id, "created_at": ledger.now, "idempotency_key": key, "digest": digest}
        number = connection.scalars(
            batches.insert().returning(batches.c.id), {**values, "headers": batch.columns}
        ).one()
        facts = _store(ledger, rows, labels, number)
        connection.execute(batches.update().where(batches.c.id == number), facts)
        if (labels != UNLABELLED).any():
            ledger.note_delivery()
    return Stored(stored=facts["rows"], batch=number, columns=batch.columns)


def _store(ledger: Ledger, rows: Predictions, labels: Ints, batch: int) -> dict[str, int]:
    """Gives what the batch's row is to say of them. A file of stored rows may hold some with ids and some without."""
    ids = rows.batch.ids
    if ids is None or not any(ids):
        return _store_chunks(ledger, rows, labels, batch)
    if all(ids):
        return _store_with_ids(ledger, rows, labels, batch)
    has_id = np.fromiter(map(bool, ids), bool, len(ids))
    without, with_ids = (_store(ledger, rows.take(np.flatnonzero(m)), labels[m], batch) for m in (~has_id, has_id))
    return with_ids | {"rows": without["rows"] + with_ids["rows"]}


def _store_chunks(ledger: Ledger, rows: Predictions, labels: Ints, batch: int) -> dict[str, int]:
    records = rows.records(ledger.now)
    piece = Piece(records, labels, records["weight"], rows.batch.groups, rows.batch.clusters)
    step = max(1, _CHUNK_VALUES_AT_ONCE // (ledger.signature.class_count or 1))
    for start in range(0, len(piece), step):
        some = piece.take(slice(start, start + step))
        insert_chunks(ledger.connection, ledger.calibrator, batch, rows.model, some)
        ledger.tally([(1, some.as_rows())])
    return {"rows": len(piece)}


def _store_with_ids(ledger: Ledger, predictions: Predictions, labels: Ints, batch: int) -> dict[str, int]:
    """Each row is a prediction and a label. A new id gets both at once."""
    rows, weights = predictions.as_logged(ledger), predictions.batch.weights
    entries, labelled = rows.entries, labels != UNLABELLED
    entries["batch"], entries["label"], entries["labelled_at"] = batch, labels, ledger.now
    entries["label_batch"][labelled] = batch
    if weights is not None:
        entries["weight"][labelled] = weights[labelled]
    kept = np.ones(len(rows), bool)
    for part in ledger.slices(len(rows)):
        erased, known = enter(ledger, rows, part)
        kept[part][erased] = False
        if known:
            again = np.array(known) + part.start
            sent, ids = SentLabels(batch), [rows.ids[row] for row in again.tolist()]
            sent.add(ids, labels[again], None if weights is None else weights[again], None)
            attach_labels(ledger, sent)
    times = rows.records["time"][kept] if kept.any() else np.array([ledger.now])
    stored = len(set(compress(rows.ids, kept.tolist())))
    return {"rows": stored, "first_time": int(times.min()), "last_time": int(times.max())}


def _earlier_answer(connection: sa.Connection, calibrator_id: int, idempotency: Idempotency) -> Stored | None:
    same_key = (batches.c.calibrator_id == calibrator_id) & (batches.c.idempotency_key == idempotency.key)
    earlier = connection.execute(sa.select(batches).where(same_key)).first()
    if earlier is None:
        return None
    idempotency.check_same_request(earlier.digest, f"batch {earlier.id}")
    return Stored(stored=earlier.rows, batch=earlier.id, columns=earlier.headers)


def undo_batch(database: Database, name: str, number: int, by: Author = NOBODY) -> None:
    """The event is what makes a running refit start again, without the undone rows."""
    with open_ledger(database, name) as ledger:
        ours = (batches.c.calibrator_id == ledger.id) & (batches.c.id == number)
        batch = ledger.connection.execute(batches.delete().where(ours).returning(batches)).first()
        if batch is None:
            raise NotFound("unknown_batch", f"{name!r} has no batch {number}.", "batch")
        undo(ledger, number, None if batch.first_time is None else (batch.first_time, batch.last_time))
        text = f"Batch {number}, of {batch.rows:,} rows, was undone."
        add_event(ledger.connection, ledger.calibrator, "undo", None, text, ledger.now, by)
    database.overwrite_deleted(OVERWRITE_SECONDS)
