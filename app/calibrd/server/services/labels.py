"""Late labels, and single predictions by id."""

from collections import Counter

from calibrd.clock import iso, now_ms
from calibrd.data.batch import Batch, Upload
from calibrd.data.conform import encode_labels, infer_signature
from calibrd.data.forms import Form, LabelsForm
from calibrd.data.sample import EXCLUDED, UNKNOWN_CLASS, UNLABELLED
from calibrd.data.signature import Label, Signature
from calibrd.errors import NotFound
from calibrd.formats.decode import decode
from calibrd.server.db.engine import Database
from calibrd.server.schemas.observations import LabelCounts, Prediction
from calibrd.server.services.context import Context
from calibrd.server.store.calibrators import get_calibrator
from calibrd.server.store.rows.label_deliveries import note_delivery
from calibrd.server.store.rows.ledger import LabelOutcome, Ledger


def label_upload(context: Context, upload: Upload, name: str) -> LabelCounts:
    form, batch = decode(upload, LabelsForm, context.settings)
    return add_labels(context.database, name, form, batch, now_ms())


def add_labels(database: Database, name: str, form: Form, batch: Batch, now: int) -> LabelCounts:
    assert batch.ids is not None
    assert batch.labels is not None
    with database.write() as connection:
        calibrator = get_calibrator(connection, name, lock=True)
        labels = encode_labels(batch.labels, infer_signature(form, batch, calibrator.signature))
        counts: Counter[LabelOutcome] = Counter()
        for rows, ledger in Ledger.in_slices(connection, calibrator, batch.ids):
            counts += ledger.add_labels(batch, labels, rows, now)
        # A feed that only sends its old labels again has stalled all the same.
        if counts["matched"] or counts["corrected"] or counts["waiting"]:
            note_delivery(connection, calibrator, now)
    return LabelCounts.model_validate(dict(counts) | {"skipped": batch.rows - counts.total()})


def get_prediction(database: Database, name: str, key: str) -> Prediction:
    with database.read() as connection:
        calibrator = get_calibrator(connection, name)
        ledger = Ledger.of_ids(connection, calibrator, [key])
    entry = ledger.entries.get(key)
    rows = ledger.as_rows([entry])
    if rows is None:
        why = "" if entry is None else " It was erased." if entry.is_erased else " A label is waiting for it."
        raise NotFound("unknown_prediction", f"{name!r} has no prediction with the id {key!r}.{why}", "id")
    assert entry is not None
    signature, served, label = calibrator.signature, rows.served, int(rows.labels[0])
    return Prediction(
        id=key,
        score=rows.scores[0].tolist(),
        probability=served.probabilities[0].tolist(),
        predicted=None if served.predicted is None else _spell(int(served.predicted[0]), signature),
        confidence=None if served.confidence is None else float(served.confidence[0]),
        version=int(rows.versions[0]),
        timestamp=iso(int(rows.times[0])),
        label=None if label in (UNLABELLED, EXCLUDED) else _spell(label, signature),
        excluded=label == EXCLUDED,
        weight=float(rows.weights[0]),
        groups={attribute: column.values[0] for attribute, column in rows.groups.items()},
        model=entry.model,
    )


def erase_prediction(database: Database, name: str, key: str) -> None:
    """Also for an id that has not come yet: its prediction may still be on its way."""
    with database.write() as connection:
        ledger = Ledger.of_ids(connection, get_calibrator(connection, name, lock=True), [key])
        ledger.erase(key)
        ledger.save()


def _spell(label: int, signature: Signature) -> Label:
    names = signature.classes or (signature.negative_label, signature.positive_label)
    name = None if label == UNKNOWN_CLASS or label >= len(names) else names[label]
    return label if name is None else name
