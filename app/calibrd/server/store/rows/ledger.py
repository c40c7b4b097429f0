"""A calibrator's rows under its lock: where every change to them is made."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, lru_cache

import numpy as np
import orjson
import sqlalchemy as sa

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
    clear_label_changes,
    most_work,
    note_label_change,
    read_backlog,
)
from calibrd.server.store.rows.records import Records, slice_rows
from calibrd.server.store.rows.row_numbers import UNKNOWN, find_erased, find_numbers, forget_numbers
from calibrd.server.store.rows.segments import (
    WAITING_RECORD,
    LoggedRows,
    Segments,
    insert_segments,
    runs_holding,
    segment_rows,
)

_LOCK = Statement(
    "UPDATE calibrators SET data_revision = data_revision + 1, next_row = next_row + :rows, "
    "untallied_work = untallied_work + :work WHERE name = :name "
    "RETURNING id, CAST(signature AS TEXT), NOW(), data_revision, next_row, tallied_rows, untallied_work, erasures"
)
_SAVE_COUNTERS = Statement(
    "UPDATE calibrators SET data_revision = :revision, next_row = :next_row, tallied_rows = :tallied_rows, "
    "untallied_work = :work, erasures = :erasures WHERE id = :owner"
)


@lru_cache(maxsize=1024)
def _signature(text: str) -> Signature:
    return Signature(**orjson.loads(text))


class Ledger:
    """Use `open_ledger`. Whatever changes a row sets `has_changed`."""

    def __init__(self, connection: sa.Connection, name: str, new_rows: int, touched_rows: int, now: int | None) -> None:
        # The statement that takes the lock also moves the counters as the write most likely will, which saves another.
        work = touched_rows and touched_rows + WORK_PER_WRITE
        found = _LOCK.run(connection, name=name, rows=new_rows, work=work).fetchone()
        if found is None:
            raise unknown_calibrator(name)
        self.connection, self.name = connection, name
        self.id: int = found[0]
        self.signature = _signature(found[1])
        self.now: int = found[2] if now is None else now
        self._saved_counters = tuple(found[3:])
        self._next_row: int = found[4] - new_rows
        self.tallied_rows: int = found[5]
        self._work: int = found[6] - work
        self.erasures: int = found[7]
        self.has_changed = False

    @cached_property
    def calibrator(self) -> StoredCalibrator:
        return lock_same_calibrator(self.connection, self.name, self.id)

    def save_counters(self) -> None:
        revision = self._saved_counters[0] - (0 if self.has_changed else 1)
        counters = revision, self._next_row, self.tallied_rows, self._work, self.erasures
        if counters != self._saved_counters:
            names = ("revision", "next_row", "tallied_rows", "work", "erasures")
            _SAVE_COUNTERS.run(self.connection, owner=self.id, **dict(zip(names, counters, strict=True)))

    def slices(self, rows: int) -> Iterator[slice]:
        """Runs of so many rows, each to be written before the next is asked for."""
        step = slice_rows(self.signature)
        for start in range(0, rows, step):
            yield slice(start, start + step)
            if self.has_changed:
                self._work += min(step, rows - start) + WORK_PER_WRITE
                if self._work > most_work(self.signature):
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

    def note_relabelled(self, rows: LoggedRows, old_entries: Records) -> None:
        """For rows that the roll-ups hold, once saved. Many are cheaper to tally now than to copy to the backlog."""
        if len(rows) < most_work(self.signature) // 4:
            note_label_change(self.connection, self.id, rows, old_entries)
        else:
            old = replace(rows, entries=old_entries)
            self.tally([(-1, old.as_piece().as_rows()), (1, rows.as_piece().as_rows())])

    def take_numbers(self, count: int) -> int:
        """The first of so many unused numbers."""
        self._next_row += count
        return self._next_row - count

    def erased(self, ids: Sequence[str]) -> Bools:
        return find_erased(self.connection, self.id, ids) if self.erasures else np.zeros(len(ids), bool)

    def ids_of(self, batch: Batch) -> list[str]:
        """The ids to store and join. A table's `101.0` is `101`, unless it is already known as it was written."""
        assert batch.ids is not None
        if batch.whole_ids is None:
            return batch.ids
        known = (find_numbers(self.connection, self.id, batch.ids) != UNKNOWN) | self.erased(batch.ids)
        return [a if keep else b for keep, a, b in zip(known.tolist(), batch.ids, batch.whole_ids, strict=True)]

    def load(self, numbers: Ints, *, with_ids: bool = False) -> Iterator[tuple[Segments, Ints, Ints]]:
        """The segments that hold these rows, some at a time.

        With each come the positions in `numbers` that it serves, and those rows' places in its own.
        """
        order = numbers.argsort(kind="stable")
        ascending = numbers[order]
        for stretch, runs in runs_holding(ascending, segment_rows(self.signature)):
            segments = Segments(self.connection, self.id, self.signature, runs, with_ids=with_ids)
            yield segments, order[stretch], segments.rows.entries["number"].searchsorted(ascending[stretch])

    def insert(self, rows: LoggedRows) -> None:
        if len(rows):
            insert_segments(self.connection, self.id, rows, segment_rows(self.signature))
            self.has_changed = True

    def insert_waiting(self, ids: list[str], entries: Records, earlier_labels: Sequence[bytes] = ()) -> Ints:
        """Rows for labels without predictions. Gives their numbers, which the caller is to put in the index."""
        numbers = np.arange(len(ids)) - (self.take_numbers(len(ids)) + len(ids))
        entries["number"] = numbers
        times = np.full(len(ids), self.now, "<i8").view(WAITING_RECORD)
        self.insert(LoggedRows(times, entries, {}, ids, dict(zip(numbers.tolist(), earlier_labels, strict=False))))
        return numbers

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
