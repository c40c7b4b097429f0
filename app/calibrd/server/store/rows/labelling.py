"""Joining labels to predictions by id, whichever comes first."""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple, Self

import numpy as np

from calibrd.data.batch import Batch
from calibrd.data.conform import encode_labels, infer_signature
from calibrd.data.forms import Form
from calibrd.data.sample import UNLABELLED, Floats, Ints
from calibrd.data.validate import check_not_ahead
from calibrd.server.db.engine import Database
from calibrd.server.store.rows.label_deliveries import note_delivery
from calibrd.server.store.rows.ledger import Ledger, open_ledger
from calibrd.server.store.rows.row_numbers import UNKNOWN, claim_numbers, find_numbers
from calibrd.server.store.rows.segments import (
    EARLIER_LABEL,
    NO_BATCH,
    NO_TIME,
    NO_WEIGHT,
    LoggedRows,
    blank_entries,
)


class Outcome(IntEnum):
    SKIPPED = 0
    MATCHED = 1
    CORRECTED = 2
    WAITING = 3
    REPEATED = 4
    ERASED = 5


_MATCHED, _CORRECTED, _REPEATED = int(Outcome.MATCHED), int(Outcome.CORRECTED), int(Outcome.REPEATED)
_TIME_BITS = 43  # enough for epoch milliseconds until the year 2248


class Delivery(NamedTuple):
    """One request's labels. `now` stands in for the database's clock."""

    name: str
    form: Form
    batch: Batch
    now: int | None = None


class SentLabels(NamedTuple):
    labels: Ints
    weights: Floats  # or `NO_WEIGHT`
    decided_at: Ints  # or `NO_TIME`

    @classmethod
    def of(cls, labels: Ints, weights: Floats | None, decided_at: Ints | None) -> Self:
        return cls(
            labels,
            np.full(len(labels), NO_WEIGHT) if weights is None else weights,
            np.full(len(labels), NO_TIME) if decided_at is None else decided_at,
        )

    def take(self, rows: Ints | slice) -> "SentLabels":
        return SentLabels(self.labels[rows], self.weights[rows], self.decided_at[rows])


def label_together(database: Database, deliveries: Sequence[Delivery]) -> list[list[int]]:
    """One transaction for one calibrator's deliveries. Gives how many rows of each had each `Outcome`."""
    count = sum(delivery.batch.rows for delivery in deliveries)
    with open_ledger(database, deliveries[0].name, touched_rows=count, now=deliveries[0].now) as ledger:
        ids, parts = [], []
        for _, form, batch, _ in deliveries:
            assert batch.labels is not None
            check_not_ahead(batch, ledger.now)
            labels = encode_labels(batch.labels, infer_signature(form, batch, ledger.signature))
            parts.append(SentLabels.of(labels, batch.weights, batch.timestamps))
            ids += ledger.ids_of(batch)
        sent = parts[0] if len(parts) == 1 else SentLabels._make(map(np.concatenate, zip(*parts, strict=True)))
        outcomes = bytearray()
        for part in ledger.slices(count):
            outcomes += attach_labels(ledger, ids[part], sent.take(part)).data
        # A feed that only sends its old labels again has stalled all the same.
        if any(outcome in outcomes for outcome in (Outcome.MATCHED, Outcome.CORRECTED, Outcome.WAITING)):
            note_delivery(ledger.connection, ledger.id, ledger.now)
    counts, start = [], 0
    for delivery in deliveries:
        counts.append([outcomes.count(outcome, start, start + delivery.batch.rows) for outcome in range(len(Outcome))])
        start += delivery.batch.rows
    return counts


def attach_labels(ledger: Ledger, ids: list[str], sent: SentLabels, batch: int = NO_BATCH) -> Ints:
    """Gives each row's `Outcome`, a byte each. `batch` is the upload that brings the labels."""
    outcomes = np.zeros(len(ids), np.int8)
    numbers = find_numbers(ledger.connection, ledger.id, ids)
    wanted = sent.labels != UNLABELLED
    if len(unknown := (wanted & (numbers == UNKNOWN)).nonzero()[0]):
        erased = ledger.erased([ids[row] for row in unknown.tolist()])
        wanted[unknown[erased]], outcomes[unknown[erased]] = False, Outcome.ERASED
        early = [ids[row] for row in unknown[~erased].tolist()]
        if distinct := list(dict.fromkeys(early)):
            waiting = ledger.insert_waiting(distinct, blank_entries(len(distinct))).tolist()
            claim_numbers(ledger.connection, ledger.id, distinct, waiting[0])
            numbers[unknown[~erased]] = list(map(dict(zip(distinct, waiting, strict=True)).__getitem__, early))
    rows = wanted.nonzero()[0]
    for segments, positions, places in ledger.load(numbers[rows]):
        held, served = segments.rows, rows[positions]
        old_entries = held.entries.take(places)
        outcomes[served], changed = _relabel(held, places, sent.take(served), batch, ledger.now)
        ledger.has_changed |= segments.save()
        if segments.keys[0] < 0:
            outcomes[served] = Outcome.WAITING
        elif len(tallied := changed[old_entries["number"][changed] < ledger.tallied_rows]):
            ledger.note_relabelled(held.take(places[tallied]), old_entries.take(tallied))
    return outcomes


def _relabel(rows: LoggedRows, places: Ints, sent: SentLabels, batch: int, now: int) -> tuple[Ints, Ints]:
    """The last label for an id stands, unless both came with a time and it is the older.

    `places` ascends, with an id's labels in the order sent. Gives their outcomes, and a position for each changed row.
    Where an index repeats in an assignment, numpy keeps the last value, which is the one that is to stand.
    """
    entries, positions = rows.entries, np.arange(len(places))
    outcomes = np.full(len(places), _REPEATED, np.int8)
    if sent.decided_at.any():
        offsets = places.astype(np.int64) << _TIME_BITS  # so that the running maximum starts again with each id
        newest = np.maximum.accumulate(np.maximum(sent.decided_at, entries["decided_at"][places]) + offsets) - offsets
        entries["decided_at"][places] = newest
        positions = ((sent.decided_at == NO_TIME) | (sent.decided_at == newest)).nonzero()[0]
        places, sent = places[positions], sent.take(positions)
    before, labels, has_weight = entries.take(places), sent.labels, sent.weights >= 0
    old_labels, old_weights = before["label"].copy(), before["weight"].copy()
    weights, is_first = np.where(has_weight, sent.weights, old_weights), np.ones(len(places), bool)
    if len(again := (places[1:] == places[:-1]).nonzero()[0] + 1):  # these follow the label before, not the stored one
        is_first[again] = False
        weights = weights[np.maximum.accumulate(np.where(is_first | has_weight, np.arange(len(places)), 0))]
        old_labels[again], old_weights[again] = labels[again - 1], weights[again - 1]
    is_relabelled, had_label = labels != old_labels, old_labels != UNLABELLED
    outcomes[positions[is_relabelled | (weights != old_weights)]] = _CORRECTED
    outcomes[positions[~had_label]] = _MATCHED
    # A label from another source is kept even if it is repeated, as either upload may be undone.
    if len(replaced := (is_first & had_label & (before["label_batch"] != batch)).nonzero()[0]):
        fields = ("number", "label_batch", "label", "weight", "labelled_at")
        for number, *earlier in zip(*(before[field][replaced].tolist() for field in fields), strict=True):
            rows.earlier_labels[number] = rows.earlier_labels.get(number, b"") + EARLIER_LABEL.pack(*earlier)
    entries["label"][places], entries["weight"][places], entries["label_batch"][places] = labels, weights, batch
    entries["labelled_at"][places[is_relabelled]] = now
    has_changed = (entries["label"][places] != before["label"]) | (entries["weight"][places] != before["weight"])
    return outcomes, positions[is_first & has_changed]
