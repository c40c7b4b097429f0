"""Joining labels to predictions by id, whichever comes first.

Labels are set row by row in a segment's bytes. Late ones are scattered, so that most segments get only one or two,
and arrays would cost more to set up than they save.
"""

from collections.abc import Sequence
from typing import NamedTuple

from calibrd.data.batch import Batch
from calibrd.data.conform import encode_labels, infer_signature
from calibrd.data.forms import Form
from calibrd.data.sample import UNLABELLED, Floats, Ints
from calibrd.data.validate import check_not_ahead
from calibrd.server.db.engine import Database
from calibrd.server.store.rows.backlog import LabelChanges
from calibrd.server.store.rows.ledger import Ledger, open_ledger
from calibrd.server.store.rows.row_numbers import UNKNOWN, claim_numbers, find_numbers
from calibrd.server.store.rows.segments import (
    EARLIER_LABEL,
    ENTRY,
    LABEL,
    LABEL_OFFSET,
    NO_BATCH,
    NO_TIME,
    NO_WEIGHT,
    Segment,
    blank_entries,
    save_entries,
)

OUTCOMES = ("matched", "repeated", "corrected", "waiting", "erased", "skipped")
MATCHED, REPEATED, CORRECTED, WAITING, ERASED, SKIPPED = range(len(OUTCOMES))


class Delivery(NamedTuple):
    """One request's labels. `now` stands in for the database's clock."""

    name: str
    form: Form
    batch: Batch
    now: int | None = None


class SentLabels:
    """Rows in the order sent, and what becomes of each. `batch` is the upload that brings them."""

    def __init__(self, batch: int = NO_BATCH) -> None:
        self.batch = batch
        self.ids: list[str] = []
        self.labels: list[int] = []
        self.weights: list[float] = []
        self.decided_at: list[int] = []
        self.numbers: list[int] = []
        self.outcomes = bytearray()

    def add(self, ids: list[str], labels: Ints, weights: Floats | None, decided_at: Ints | None) -> None:
        self.ids += ids
        self.labels += labels.tolist()
        self.weights += [NO_WEIGHT] * len(ids) if weights is None else weights.tolist()
        self.decided_at += [NO_TIME] * len(ids) if decided_at is None else decided_at.tolist()
        self.outcomes += bytes([SKIPPED]) * len(ids)


def label_together(database: Database, deliveries: Sequence[Delivery]) -> list[dict[str, int]]:
    """One transaction for one calibrator's deliveries. Gives how many rows of each had each of the `OUTCOMES`."""
    sent, count = SentLabels(), sum([delivery.batch.rows for delivery in deliveries])
    with open_ledger(database, deliveries[0].name, touched_rows=count, now=deliveries[0].now) as ledger:
        for _, form, batch, _ in deliveries:
            assert batch.labels is not None
            check_not_ahead(batch, ledger.now)
            labels = encode_labels(batch.labels, infer_signature(form, batch, ledger.signature))
            sent.add(ledger.ids_of(batch), labels, batch.weights, batch.timestamps)
        attach_labels(ledger, sent)
        # A feed that only sends its old labels again has stalled all the same.
        if MATCHED in sent.outcomes or CORRECTED in sent.outcomes or WAITING in sent.outcomes:
            ledger.note_delivery()
    counts, start = [], 0
    for delivery in deliveries:
        end = start + delivery.batch.rows
        counts.append({name: sent.outcomes.count(outcome, start, end) for outcome, name in enumerate(OUTCOMES)})
        start = end
    return counts


def attach_labels(ledger: Ledger, sent: SentLabels) -> None:
    """In order of number, so that it is one pass over the segments however the labels are shuffled."""
    rows: list[int] = []
    for start in range(0, len(sent.ids), ledger.slice_rows):
        rows += _number(ledger, sent, slice(start, start + ledger.slice_rows))
    for holders in ledger.holders(sent.numbers, rows):
        changes, work = LabelChanges(), 0
        for segment, its_rows in holders:
            relabelled, changed = _relabel(segment, sent, its_rows, ledger.now)
            if relabelled != segment:
                save_entries(ledger.connection, ledger.id, relabelled)
                work += len(its_rows)
            if segment.last_row < 0:
                for row in its_rows:
                    sent.outcomes[row] = WAITING
            elif changed and segment.last_row < ledger.tallied_rows:
                changes.add(segment, relabelled.entries, changed)
        if work:
            ledger.note_relabelled(changes, work)


def _number(ledger: Ledger, sent: SentLabels, part: slice) -> list[int]:
    """Finds the rows' numbers, and makes one for a label that must wait. Gives the rows whose labels are to be kept."""
    sent.numbers += (found := find_numbers(ledger.connection, ledger.id, sent.ids[part]))
    rows = [row for row, label in enumerate(sent.labels[part], part.start) if label != UNLABELLED]
    if UNKNOWN not in found:
        return rows
    unknown = [row for row in rows if sent.numbers[row] == UNKNOWN]
    for place in ledger.erased([sent.ids[row] for row in unknown]):
        sent.outcomes[unknown[place]] = ERASED
    early = [row for row in unknown if sent.outcomes[row] != ERASED]
    if distinct := list(dict.fromkeys(sent.ids[row] for row in early)):
        first = ledger.insert_waiting(distinct, blank_entries(len(distinct)))
        claim_numbers(ledger.connection, ledger.id, distinct, first)
        number_of = {key: number for number, key in enumerate(distinct, first)}
        for row in early:
            sent.numbers[row] = number_of[sent.ids[row]]
    return [row for row in rows if sent.outcomes[row] != ERASED]


def _relabel(segment: Segment, sent: SentLabels, rows: list[int], now: int) -> tuple[Segment, list[int]]:
    """The last label for an id stands, unless both came with a time and it is the older.

    Sets the rows' outcomes. Gives the new segment, and the places in it whose label or weight may have changed.
    """
    entries, earlier, changed = bytearray(segment.entries), segment.unpacked_earlier_labels(), {}
    place_of, size, read, write = segment.numbers().index, ENTRY.itemsize, LABEL.unpack_from, LABEL.pack_into
    for row in rows:
        number, label, weight, decided_at = sent.numbers[row], sent.labels[row], sent.weights[row], sent.decided_at[row]
        place = place_of(number)
        offset = place * size + LABEL_OFFSET
        old_label, old_weight, arrival, old_decided_at, old_batch = read(entries, offset)
        outcome = REPEATED
        if decided_at == NO_TIME or decided_at >= old_decided_at:
            if weight == NO_WEIGHT:
                weight = old_weight
            if label != old_label or weight != old_weight:
                outcome, changed[place] = MATCHED if old_label == UNLABELLED else CORRECTED, True
            # A label from another source is kept even if it is repeated, as either upload may be undone.
            if old_batch != sent.batch and old_label != UNLABELLED:
                earlier[number] = earlier.get(number, b"") + EARLIER_LABEL.pack(
                    old_batch, old_label, old_weight, arrival
                )
            arrival = arrival if label == old_label else now
            write(entries, offset, label, weight, arrival, decided_at or old_decided_at, sent.batch)
        sent.outcomes[row] = outcome
    return segment.with_labels(bytes(entries), earlier), list(changed)
