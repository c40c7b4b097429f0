"""The id table: joins each prediction with its label, whichever comes first."""

import struct
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat
from typing import Literal

import msgspec
import sqlalchemy as sa
from msgspec.structs import astuple, replace

from calibrd.data.batch import Batch
from calibrd.data.sample import UNLABELLED, Ints
from calibrd.data.stored import StoredRows
from calibrd.server.db.dialects import among, upsert_rows
from calibrd.server.db.tables.rows import predictions
from calibrd.server.store.calibrators import StoredCalibrator
from calibrd.server.store.rows.changes import note_change
from calibrd.server.store.rows.records import LABEL, NO_LABEL, groups_from_texts, unpack_piece

LabelOutcome = Literal["matched", "repeated", "corrected", "waiting", "erased"]

SLICE_ROWS = 50_000
_EARLIER_LABEL = struct.Struct(f"<q{LABEL.size}s")  # its batch, 0 if none, and its bytes


class Entry(msgspec.Struct, frozen=True, gc=False):
    """A row of the table, in its columns' order."""

    calibrator_id: int
    id: str
    time: int | None
    record: bytes | None = None
    groups: str | None = None
    model: str | None = None
    batch: int | None = None
    label: bytes = NO_LABEL
    label_time: int | None = None
    label_batch: int | None = None
    earlier_labels: bytes | None = None

    @property
    def is_erased(self) -> bool:
        return self.time is None


class Ledger:
    """Some entries, read under the calibrator's lock, changed in memory, and saved together with the roll-ups."""

    def __init__(self, connection: sa.Connection, calibrator: StoredCalibrator, which: sa.ColumnElement[bool]) -> None:
        self._connection = connection
        self.calibrator = calibrator
        rows = connection.execute(sa.select(predictions).where(predictions.c.calibrator_id == calibrator.id, which))
        self._saved = {row[1]: Entry(*row) for row in rows.all()}
        self.entries = dict(self._saved)

    @classmethod
    def of_ids(cls, connection: sa.Connection, calibrator: StoredCalibrator, ids: Sequence[str]) -> "Ledger":
        return cls(connection, calibrator, among(connection, predictions.c.id, ids))

    @classmethod
    def in_slices(
        cls, connection: sa.Connection, calibrator: StoredCalibrator, ids: Sequence[str]
    ) -> Iterator[tuple[slice, "Ledger"]]:
        """A ledger for each run of rows, saved when the next is asked for: an entry takes a kilobyte on its way."""
        for start in range(0, len(ids), SLICE_ROWS):
            rows = slice(start, start + SLICE_ROWS)
            ledger = cls.of_ids(connection, calibrator, ids[rows])
            yield rows, ledger
            ledger.save()

    def add_labels(
        self,
        sent: Batch,
        labels: Ints,
        rows: slice,
        now: int,
        *,
        batch: int | None = None,
    ) -> Counter[LabelOutcome]:
        """The last label for an id stands, unless both came from the feed with a time and it is the older."""
        assert sent.ids is not None
        stated = sent.timestamps if batch is None else None  # an upload's times are those of its predictions
        weights, times = (
            repeat(None) if column is None else column[rows].tolist() for column in (sent.weights, stated)
        )
        return Counter(
            self._add_label(key, label, weight, time, batch, now)
            for key, label, weight, time in zip(sent.ids[rows], labels[rows].tolist(), weights, times, strict=False)
            if label != UNLABELLED
        )

    def _add_label(
        self, key: str, label: int, weight: float | None, time: int | None, batch: int | None, now: int
    ) -> LabelOutcome:
        entry = self.entries.get(key) or Entry(self.calibrator.id, key, now)
        if entry.is_erased:
            return "erased"
        old_label, old_weight = LABEL.unpack(entry.label)
        packed = LABEL.pack(label, old_weight if weight is None else weight)
        outdated = time is not None and entry.label_time is not None and time < entry.label_time
        unchanged = outdated or packed == entry.label
        if not outdated:
            earlier, source = entry.earlier_labels, entry.label_batch
            if source != batch and old_label != UNLABELLED:  # even if it is repeated, as either upload may be undone
                earlier = (earlier or b"") + _EARLIER_LABEL.pack(source or 0, entry.label)
            label_time = entry.label_time if time is None else time
            self.entries[key] = replace(
                entry, label=packed, label_time=label_time, label_batch=batch, earlier_labels=earlier
            )
        if entry.record is None:
            return "waiting"
        return "repeated" if unchanged else "matched" if old_label == UNLABELLED else "corrected"

    def erase(self, key: str) -> None:
        """Leaves the id and nothing else, so that no later write brings the row back."""
        self.entries[key] = Entry(self.calibrator.id, key, None)

    def undo(self, batch: int, surviving_batches: set[int]) -> None:
        """Takes back the predictions and labels that an upload brought, and nothing that came another way."""
        for key, entry in list(self.entries.items()):
            stack = _EARLIER_LABEL.iter_unpack(entry.earlier_labels or b"")
            kept = [earlier for earlier in stack if earlier[0] == 0 or earlier[0] in surviving_batches]
            if entry.batch == batch:
                # Any other upload that labelled the row brought its score too.
                heirs = surviving_batches.intersection([entry.label_batch, *(source for source, _ in kept)])
                entry = replace(entry, batch=min(heirs, default=None))
                if not heirs:
                    entry = replace(entry, record=None, groups=None, model=None)
            if entry.label_batch == batch:
                source, label = kept.pop() if kept else (0, NO_LABEL)
                rest = b"".join(_EARLIER_LABEL.pack(*earlier) for earlier in kept)
                entry = replace(entry, label=label, label_batch=source or None, earlier_labels=rest or None)
            if entry.record is None and entry.label == NO_LABEL:
                del self.entries[key]
            else:
                self.entries[key] = entry

    def save(self) -> None:
        changed = sorted((key for key, entry in self.entries.items() if entry != self._saved.get(key)))
        gone = [key for key in self._saved if key not in self.entries]
        if not changed and not gone:
            return
        upsert_rows(self._connection, predictions, [astuple(self.entries[key]) for key in changed])
        if gone:
            ours = predictions.c.calibrator_id == self.calibrator.id
            self._connection.execute(predictions.delete().where(ours, among(self._connection, predictions.c.id, gone)))
        removed = self.as_rows(map(self._saved.get, changed + gone))
        note_change(self._connection, self.calibrator, removed, self.as_rows(map(self.entries.get, changed)))

    def as_rows(self, entries: Iterable[Entry | None]) -> StoredRows | None:
        """Those that hold a prediction."""
        held = [(entry.record, entry.label, entry.groups) for entry in entries if entry and entry.record]
        if not held:
            return None
        records, labels, groups = zip(*held, strict=True)
        signature = self.calibrator.signature
        return unpack_piece(signature, b"".join(records), b"".join(labels), groups_from_texts(groups)).as_rows()
