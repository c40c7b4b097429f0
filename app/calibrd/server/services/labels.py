"""Late labels, and single predictions by id."""

import re
from collections.abc import Awaitable
from functools import partial

import orjson

from calibrd.clock import iso
from calibrd.data.batch import Batch, Upload
from calibrd.data.forms import Form, LabelsForm
from calibrd.data.sample import EXCLUDED, UNLABELLED
from calibrd.errors import NotFound
from calibrd.formats.decode import decode_if_small
from calibrd.formats.media import JSON
from calibrd.server.db.engine import Database
from calibrd.server.schemas.events import NOBODY, Author
from calibrd.server.schemas.observations import Prediction
from calibrd.server.services.calibrate import Reply
from calibrd.server.services.context import Context
from calibrd.server.services.runtime import Services
from calibrd.server.services.stored_rows import as_sent, label_names
from calibrd.server.store.calibrators import get_calibrator
from calibrd.server.store.events import add_event
from calibrd.server.store.rows.labelling import Delivery, label_together
from calibrd.server.store.rows.ledger import open_ledger
from calibrd.server.store.rows.removal import OVERWRITE_SECONDS, erase
from calibrd.server.store.rows.row_numbers import UNKNOWN, find_erased, find_numbers
from calibrd.server.store.rows.segments import Segments

_SHARED_COMMIT_BYTES = 2**14  # larger deliveries gain little by it, and a crowd of them would overfill the queue
_JSON = JSON.encode()


def deliver_labels(services: Services, upload: Upload, name: str) -> Awaitable[Reply]:
    """Small deliveries are decoded on the event loop and share a commit, as logged predictions do."""
    decoded = decode_if_small(upload, LabelsForm, services.settings, _SHARED_COMMIT_BYTES)
    if decoded is None:
        return services.store(_decode_and_add, upload, name)
    return services.committer.label(Delivery(name, *decoded), partial(_reply, decoded[1]))


def _decode_and_add(context: Context, upload: Upload, name: str) -> Reply:
    form, batch = context.decode(upload, LabelsForm)
    return _reply(batch, add_labels(context.database, name, form, batch))


def add_labels(database: Database, name: str, form: Form, batch: Batch, now: int | None = None) -> dict[str, int]:
    return label_together(database, [Delivery(name, form, batch, now)])[0]


def _reply(batch: Batch, counts: dict[str, int]) -> Reply:
    """`LabelCounts` as JSON."""
    return orjson.dumps(counts if batch.columns is None else {**counts, "columns": batch.columns}), _JSON, [], 0


def get_prediction(database: Database, name: str, key: str) -> Prediction:
    with database.read() as connection:
        calibrator = get_calibrator(connection, name)
        [number] = find_numbers(connection, calibrator.id, [key])
        if not 0 <= number < UNKNOWN:
            why = " It was erased." if find_erased(connection, calibrator.id, [key]) else ""
            why = " A label is waiting for it." if number < 0 else why
            raise NotFound("unknown_prediction", f"{name!r} has no prediction with the id {key!r}.{why}", "id")
        held = Segments(connection, calibrator.id, calibrator.signature, {number: number}, with_ids=False).rows
    rows = held.take((held.entries["number"] == number).nonzero()[0]).as_piece().as_rows()
    signature, label = calibrator.signature, int(rows.labels[0])
    served, names = rows.served, label_names(signature)
    return Prediction(
        id=key,
        score=as_sent(rows.scores, signature)[0].tolist(),
        probability=served.probabilities[0].tolist(),
        predicted=None if served.predicted is None else names[served.predicted[0]],
        confidence=None if served.confidence is None else float(served.confidence[0]),
        version=int(rows.versions[0]),
        timestamp=iso(int(rows.times[0])),
        label=None if label in (UNLABELLED, EXCLUDED) else names[label],
        excluded=label == EXCLUDED,
        weight=float(rows.weights[0]),
        groups={attribute: column.values[0] for attribute, column in rows.groups.items()},
        model=None if rows.models is None else rows.models.values[0],
    )


def erase_prediction(database: Database, name: str, key: str, by: Author = NOBODY) -> None:
    """Also for an id that has not come yet: its prediction may still be on its way."""
    with open_ledger(database, name) as ledger:
        if erase(ledger, key):
            # People name the id in their reason, which would keep it for ever.
            by = by._replace(reason=by.reason and re.sub(rf"(?<!\w){re.escape(key)}(?!\w)", "[erased]", by.reason))
            add_event(ledger.connection, ledger.calibrator, "erasure", None, "An id was erased.", ledger.now, by)
    database.overwrite_deleted(OVERWRITE_SECONDS)
