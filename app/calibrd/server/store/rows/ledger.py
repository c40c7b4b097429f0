"""A calibrator's rows under its lock: where every change to them is made."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, lru_cache

import numpy as np
import orjson
import sqlalchemy as sa

from calibrd.clock import HOUR, MINUTE
from calibrd.data.batch import Batch
from calibrd.data.sample import Bools, Ints
from calibrd.data.signature import Signature
from calibrd.server.db.dialects import Statement
from calibrd.server.db.engine import Database
from calibrd.server.store.calibrators import StoredCalibrator, lock_same_calibrator, unknown_calibrator
from calibrd.server.store.rollups.updates import update_rollups
from calibrd.server.store.rows.backlog import (
    WORK_PER_WRITE,
    Change,
    LabelChanges,
    clear_label_changes,
    most_work,
    note_label_changes,
    read_backlog,
    unpack_label_changes,
)
from calibrd.server.store.rows.records import Records, slice_rows
from calibrd.server.store.rows.row_numbers import UNKNOWN, find_erased, find_numbers, forget_numbers
from calibrd.server.store.rows.segments import (
    WAITING_RECORD,
    LoggedRows,
    Segment,
    Segments,
    fetch_segments,
    insert_segments,
    runs_holding,
    segment_rows,
)

_LOCK = Statement(
    "UPDATE calibrators SET data_revision = data_revision + 1, next_row = next_row + :rows, "
    "untallied_work = untallied_work + :work WHERE name = :name "
    "RETURNING id, CAST(signature AS TEXT), NOW(), data_revision, next_row, tallied_rows, untallied_work, erasures, "
    "delivery_minute"
)
_SAVE_COUNTERS = Statement(
    "UPDATE calibrators SET data_revision = :revision, next_row = :next_row, tallied_rows = :tallied_rows, "
    "untallied_work = :work, erasures = :erasures, delivery_minute = :delivery_minute WHERE id = :owner"
)
_NOTE_DELIVERY = Statement(
    "INSERT INTO label_deliveries (calibrator_id, hour, time) VALUES (:owner, :hour, :time) "
    "ON CONFLICT (calibrator_id, hour) DO UPDATE SET time = excluded.time"
)


@lru_cache(maxsize=1024)
def _signature(text: str) -> Signature:
    return Signature(**orjson.loads(text))


class Ledger:
    """Use `open_ledger`. Whatever changes a row sets `has_changed`."""

    id: int
    tallied_rows: int
    erasures: int
    _revision: int
    _next_row: int
    _work: int
    _delivery_minute: int

    def __init__(self, connection: sa.Connection, name: str, new_rows: int, touched_rows: int, now: int | None) -> None:
        # The statement that takes the lock also moves the counters as the write most likely will, which saves another.
        work = touched_rows and touched_rows + WORK_PER_WRITE
        found = _LOCK.fetch(connection, name=name, rows=new_rows, work=work)
        if not found:
            raise unknown_calibrator(name)
        self.connection, self.name = connection, name
        self.id, signature, clock = found[0][:3]
        self.signature = _signature(signature)
        self.slice_rows, self._most_work = slice_rows(self.signature), most_work(self.signature)
        self.now: int = clock if now is None else now
        self._saved_counters = saved = found[0][3:]
        self._revision, self._next_row, self.tallied_rows, self._work, self.erasures, self._delivery_minute = saved
        self._next_row -= new_rows
        self._work -= work
        self._notes = 0
        self.has_changed = False

    @cached_property
    def calibrator(self) -> StoredCalibrator:
        return lock_same_calibrator(self.connection, self.name, self.id)

    def save_counters(self) -> None:
        revision = self._revision - (0 if self.has_changed else 1)
        counters = revision, self._next_row, self.tallied_rows, self._work, self.erasures, self._delivery_minute
        if counters != self._saved_counters:
            names = ("revision", "next_row", "tallied_rows", "work", "erasures", "delivery_minute")
            _SAVE_COUNTERS.send(self.connection, owner=self.id, **dict(zip(names, counters, strict=True)))

    def slices(self, rows: int) -> Iterator[slice]:
        """Runs of so many rows, each to be written before the next is asked for."""
        for start in range(0, rows, self.slice_rows):
            yield slice(start, start + self.slice_rows)
            if self.has_changed:
                self._add_work(min(self.slice_rows, rows - start))

    def _add_work(self, rows: int) -> None:
        self._work += rows + WORK_PER_WRITE
        if self._work > self._most_work:
            self.tally()

    def tally(self, changes: Sequence[Change] = ()) -> None:
        """Brings the roll-ups up to date: with the backlog, and with `changes` that were written beside it."""
        self.has_changed = self.has_changed or bool(changes)
        if self._work or self.tallied_rows < self._next_row:
            backlog = read_backlog(self.connection, self.id, self.signature, self.tallied_rows, with_ids=True)
            changes = [*backlog.changes, *changes]
            backlog.newest.merge(segment_rows(self.signature))
            clear_label_changes(self.connection, self.id)
            self.tallied_rows, self._work = self._next_row, 0
        update_rollups(self.connection, self.calibrator, changes)

    def note_relabelled(self, tallied: LabelChanges, rows: int) -> None:
        """For so many saved rows, of which the roll-ups hold some. Many are cheaper to tally now than to copy."""
        self.has_changed = True
        if tallied.count >= self._most_work // 4:
            self.tally(unpack_label_changes([tallied.packed()], self.signature))
            return
        if tallied.count:
            note_label_changes(self.connection, self.id, self._revision, self._notes, tallied.packed())
            self._notes += 1
        self._add_work(rows)

    def note_delivery(self) -> None:
        """Says that labels are still arriving."""
        if self.now // MINUTE != self._delivery_minute:
            self._delivery_minute = self.now // MINUTE
            _NOTE_DELIVERY.send(self.connection, owner=self.id, hour=self.now // HOUR, time=self.now)

    def take_numbers(self, count: int) -> int:
        """The first of so many unused numbers."""
        self._next_row += count
        return self._next_row - count

    def erased(self, ids: Sequence[str]) -> list[int]:
        """The places of those that were erased."""
        return find_erased(self.connection, self.id, ids) if self.erasures else []

    def ids_of(self, batch: Batch) -> list[str]:
        """The ids to store and join. A table's `101.0` is `101`, unless it is already known as it was written."""
        assert batch.ids is not None
        if batch.whole_ids is None:
            return batch.ids
        numbers, erased = find_numbers(self.connection, self.id, batch.ids), set(self.erased(batch.ids))
        return [
            batch.whole_ids[row] if number == UNKNOWN and row not in erased else batch.ids[row]
            for row, number in enumerate(numbers)
        ]

    def load(self, numbers: Ints, *, with_ids: bool = False) -> Iterator[tuple[Segments, Ints, Ints]]:
        """The segments that hold these rows, some at a time, as arrays.

        With each come the positions in `numbers` that it serves, and those rows' places in its own.
        """
        order = numbers.argsort(kind="stable")
        ascending = numbers[order]
        for stretch, runs in runs_holding(ascending.tolist(), segment_rows(self.signature)):
            segments = Segments(self.connection, self.id, self.signature, runs, with_ids=with_ids)
            yield segments, order[stretch], segments.rows.entries["number"].searchsorted(ascending[stretch])

    def holders(self, numbers: list[int], positions: list[int]) -> Iterator[list[tuple[Segment, list[int]]]]:
        """The segments that hold `numbers` at these positions, some at a time, each with the positions it serves."""
        order = sorted(positions, key=numbers.__getitem__)
        ascending = [numbers[position] for position in order]
        for stretch, runs in runs_holding(ascending, segment_rows(self.signature)):
            holders, start = [], stretch.start
            for segment in fetch_segments(self.connection, self.id, runs, with_ids=False):
                if (end := bisect_right(ascending, segment.last_row, start, stretch.stop)) > start:
                    holders.append((segment, order[start:end]))
                start = end
            yield holders

    def insert(self, rows: LoggedRows) -> None:
        if len(rows):
            insert_segments(self.connection, self.id, rows, segment_rows(self.signature))
            self.has_changed = True

    def insert_waiting(self, ids: list[str], entries: Records, earlier_labels: Sequence[bytes] = ()) -> int:
        """Rows for labels without predictions. Gives the first of their numbers, for the caller to put in the index."""
        numbers = np.arange(len(ids)) - (self.take_numbers(len(ids)) + len(ids))
        entries["number"] = numbers
        times = np.full(len(ids), self.now, "<i8").view(WAITING_RECORD)
        self.insert(LoggedRows(times, entries, {}, ids, dict(zip(numbers.tolist(), earlier_labels, strict=False))))
        return int(numbers[0])

    def remove(self, segments: Segments, gone: Bools) -> None:
        """Call `tally` before loading the segments, as it may rewrite them."""
        rows = segments.rows.take(np.flatnonzero(gone))
        segments.save(gone)
        forget_numbers(self.connection, self.id, rows.ids)
        self.has_changed = self.has_changed or len(rows) > 0
        if rows.records.dtype != WAITING_RECORD:
            update_rollups(self.connection, self.calibrator, [(-1, rows.as_piece().as_rows())])


@contextmanager
def open_ledger(
    database: Database,
    name: str,
    *,
    calibrator_id: int | None = None,
    new_rows: int = 0,
    touched_rows: int = 0,
    now: int | None = None,
) -> Iterator[Ledger]:
    """A transaction. `now` stands in for the database's clock, and the counts of rows are only forecasts.

    Work that was prepared beforehand names `calibrator_id`: meanwhile the name may have been deleted and fitted anew.
    """
    with database.write() as connection:
        ledger = Ledger(connection, name, new_rows, touched_rows, now)
        if calibrator_id not in (None, ledger.id):
            raise unknown_calibrator(name)
        yield ledger
        ledger.save_counters()
