"""Removing rows: an erased id, an undone upload, those past their retention, and those of deleted calibrators."""

import time

import numpy as np
import sqlalchemy as sa

from calibrd.clock import HOUR, MINUTE, duration_ms, iso
from calibrd.data.clusters import NO_CLUSTER
from calibrd.data.sample import UNLABELLED
from calibrd.errors import NotFound
from calibrd.server.db.dialects import database_time
from calibrd.server.db.engine import Database
from calibrd.server.db.tables.calibrators import calibrators, deleted_calibrators
from calibrd.server.db.tables.rows import batches, chunks, expiry_clock, row_numbers, segments
from calibrd.server.schemas.events import Author
from calibrd.server.store.events import add_event
from calibrd.server.store.rows.backlog import clear_label_changes
from calibrd.server.store.rows.chunks import CHUNKS_PER_QUERY, insert_chunks, unpack_chunk
from calibrd.server.store.rows.ledger import Ledger, open_ledger
from calibrd.server.store.rows.reading import segment_runs
from calibrd.server.store.rows.records import join_pieces
from calibrd.server.store.rows.row_numbers import UNKNOWN, claim_numbers, find_numbers, forget_numbers, mark_erased
from calibrd.server.store.rows.segments import EARLIER_LABEL, NO_BATCH, NO_TIME, NO_WEIGHT, Segments

OVERWRITE_SECONDS = 2  # how long a request waits for readers to let go of SQLite's old pages; a worker tries again

_SEGMENTS_PER_TRANSACTION, _IDS_PER_TRANSACTION = 64, 10_000
_PAUSE_SECONDS = 0.05  # between transactions, for SQLite's writers in other processes, which can only poll
_JUMP, _JUMP_LASTS = HOUR, HOUR // 2


def erase(ledger: Ledger, key: str) -> bool:
    """Leaves a digest of the id and nothing else. False if it was erased before."""
    if not mark_erased(ledger.connection, ledger.id, key):
        return False
    ledger.erasures += 1
    ledger.tally()  # the backlog may hold a copy of the row
    numbers = np.array(find_numbers(ledger.connection, ledger.id, [key]))
    for held, _, _ in ledger.load(numbers[numbers != UNKNOWN], with_ids=True):
        ledger.remove(held, held.rows.entries["number"] == numbers[0])
    return True


def undo(ledger: Ledger, batch: int, span: tuple[int, int] | None) -> None:
    """Takes back what an upload brought. `span` has the first and last time of its rows, if they have ids."""
    ledger.tally()
    _remove_chunk_rows(ledger, chunks.c.batch == batch)
    if span is None:
        return
    surviving = set(ledger.connection.scalars(sa.select(batches.c.id).where(batches.c.calibrator_id == ledger.id)))
    for runs in segment_runs(ledger.connection, ledger.calibrator, span[0], span[1] + 1):
        _undo_in(
            ledger, Segments(ledger.connection, ledger.id, ledger.signature, runs, with_ids=True), batch, surviving
        )


def _undo_in(ledger: Ledger, held: Segments, batch: int, surviving: set[int]) -> None:
    rows = held.rows
    touched = np.flatnonzero((rows.entries["batch"] == batch) | (rows.entries["label_batch"] == batch))
    if not len(touched):
        return
    before, entries, gone = rows.take(touched), [], np.zeros(len(rows), bool)
    for place, entry in zip(touched.tolist(), before.entries.tolist(), strict=True):
        number, cluster, source, label, weight, arrival, decided_at, label_source = entry
        stack = EARLIER_LABEL.iter_unpack(rows.earlier_labels.get(number, b""))
        kept = [earlier for earlier in stack if earlier[0] == NO_BATCH or earlier[0] in surviving]
        if source == batch:
            # Any other upload that labelled the row brought its score too.
            others = surviving.intersection([label_source, *(earlier[0] for earlier in kept)])
            source, gone[place] = min(others, default=NO_BATCH), not others
        if label_source == batch:
            label_source, label, weight, arrival = kept.pop() if kept else (NO_BATCH, UNLABELLED, NO_WEIGHT, NO_TIME)
            rows.earlier_labels[number] = b"".join(EARLIER_LABEL.pack(*earlier) for earlier in kept)
        entries.append((number, cluster, source, label, weight, arrival, decided_at, label_source))
    rows.entries[touched] = entries
    held.save(gone)
    forget_numbers(ledger.connection, ledger.id, rows.take(np.flatnonzero(gone)).ids)
    # A label that came by the feed outlives the prediction, and waits for another.
    if len(orphans := rows.take(np.flatnonzero(gone & (rows.entries["label"] != UNLABELLED)))):
        orphans.entries["cluster"] = NO_CLUSTER
        stacks = [rows.earlier_labels.get(number, b"") for number in orphans.entries["number"].tolist()]
        first = ledger.insert_waiting(orphans.ids, orphans.entries, stacks)
        claim_numbers(ledger.connection, ledger.id, orphans.ids, first)
    after = rows.take(touched[~gone[touched]])
    ledger.tally([(-1, before.as_piece().as_rows()), (1, after.as_piece().as_rows())])


def _remove_chunk_rows(ledger: Ledger, which: sa.ColumnElement[bool], before: int | None = None) -> int:
    """Removes the rows, or only those older than `before`, of some chunks. Returns how many."""
    connection, count = ledger.connection, 0
    ids = sorted(connection.scalars(sa.select(chunks.c.id).where(chunks.c.calibrator_id == ledger.id, which)))
    for first in range(0, len(ids), CHUNKS_PER_QUERY):
        removed = []
        taken = chunks.delete().where(chunks.c.id.in_(ids[first : first + CHUNKS_PER_QUERY])).returning(chunks)
        for chunk in connection.execute(taken).all():
            piece = unpack_chunk(ledger.signature, chunk)
            cut = len(piece) if before is None else int(piece.records["time"].searchsorted(before))
            removed.append(piece.take(slice(cut)))
            if cut < len(piece):
                insert_chunks(connection, ledger.calibrator, chunk.batch, chunk.model, piece.take(slice(cut, None)))
        count += sum(map(len, removed))
        ledger.tally([(-1, join_pieces(ledger.signature, removed).as_rows())])
    return count


def keep_house(database: Database) -> None:
    """What a worker does every few seconds."""
    purge_deleted(database)
    now, has_moved = _expiry_time(database)
    apply_retention(database, now)
    if has_moved:
        database.overwrite_deleted()


def _expiry_time(database: Database) -> tuple[int, bool]:
    """The database's time, unless that has jumped ahead and not stayed there; and whether the stored one moved.

    SQLite's clock is the machine's, and one that is wrong for a minute must not delete every row. A long stop of all
    workers looks the same, and so delays expiry by half an hour.
    """
    with database.read() as connection:
        now, seen = database_time(connection), connection.execute(sa.select(expiry_clock)).one()
    has_jumped = now > seen.time + _JUMP
    is_same_jump = seen.jumped_to is not None and 0 <= now - seen.jumped_to <= _JUMP
    if has_jumped and not (is_same_jump and now - seen.jumped_to >= _JUMP_LASTS):
        if not is_same_jump:
            with database.write() as connection:
                connection.execute(expiry_clock.update().values(jumped_to=now))
        return seen.time, False
    has_moved = abs(now - seen.time) >= MINUTE
    if has_moved:
        with database.write() as connection:
            connection.execute(expiry_clock.update().values(time=now, jumped_to=None))
    return now, has_moved


def _cutoff(retention: str, now: int) -> int:
    """It moves in steps, or the chunks that straddle it would be rewritten on every round."""
    length = duration_ms(retention)
    step = max(1, min(HOUR, length // 24))
    return (now - length) // step * step


def _is_spent(cutoff: int) -> sa.ColumnElement[bool]:
    """A batch stays, with its idempotency key, while any of its rows does."""
    is_empty = ~sa.exists().where(chunks.c.batch == batches.c.id) & (sa.func.coalesce(batches.c.last_time, 0) < cutoff)
    return (batches.c.created_at < cutoff) & is_empty


def apply_retention(database: Database, now: int) -> None:
    c = calibrators.c
    due: list[str] = []
    with database.read() as connection:
        for retention in connection.scalars(sa.select(c.retention).where(c.retention.is_not(None)).distinct()).all():
            cutoff = _cutoff(retention, now)
            old = {table: table.c.first_time < cutoff for table in (chunks, segments)} | {batches: _is_spent(cutoff)}
            holds_old = sa.or_(*(sa.exists().where(t.c.calibrator_id == c.id, is_old) for t, is_old in old.items()))
            due += connection.scalars(sa.select(c.name).where(c.retention == retention, holds_old)).all()
    for name in due:
        try:
            _expire(database, name, now)
        except NotFound:
            continue  # deleted meanwhile
    if due:
        database.overwrite_deleted()


def _expire(database: Database, name: str, now: int) -> None:
    """In small transactions, so that other writes get their turn."""
    total = 0
    while True:
        with open_ledger(database, name) as ledger:
            if (retention := ledger.calibrator.retention) is None:
                return
            cutoff = _cutoff(retention, now)
            total += (removed := _expire_some(ledger, cutoff))
            if not removed:
                ledger.connection.execute(
                    batches.delete().where(batches.c.calibrator_id == ledger.id, _is_spent(cutoff))
                )
                if total:
                    text = f"Retention removed the rows from before {iso(cutoff)}: {total:,}."
                    add_event(
                        ledger.connection, ledger.calibrator, "expiry", None, text, ledger.now, Author("schedule")
                    )
                return
        time.sleep(_PAUSE_SECONDS)


def _expire_some(ledger: Ledger, cutoff: int) -> int:
    ledger.tally()
    count = _remove_chunk_rows(ledger, _some(chunks.c.id, ledger.id, CHUNKS_PER_QUERY, cutoff), cutoff)
    old = _some(segments.c.last_row, ledger.id, _SEGMENTS_PER_TRANSACTION, cutoff)
    keys = ledger.connection.scalars(sa.select(segments.c.last_row).where(segments.c.calibrator_id == ledger.id, old))
    for held, _, _ in ledger.load(np.array(keys.all(), np.int64), with_ids=True):
        gone = held.rows.records["time"] < cutoff
        ledger.remove(held, gone)
        count += int(gone.sum())
    return count


def _some(key: sa.Column[int], calibrator_id: int, limit: int, before: int | None = None) -> sa.ColumnElement[bool]:
    c = key.table.c
    keys = sa.select(key).where(c.calibrator_id == calibrator_id)
    if before is not None:
        keys = keys.where(c.first_time < before).order_by(c.first_time)
    return key.in_(keys.limit(limit).correlate(None))


def purge_deleted(database: Database) -> None:
    with database.read() as connection:
        ids = list(connection.scalars(sa.select(deleted_calibrators.c.id)))
    for calibrator_id in ids:
        purge_rows(database, calibrator_id)


def purge_rows(database: Database, calibrator_id: int) -> None:
    """The rows of a deleted calibrator, in small transactions."""
    for table, key, step in (
        (chunks, chunks.c.id, CHUNKS_PER_QUERY),
        (segments, segments.c.last_row, 4 * _SEGMENTS_PER_TRANSACTION),
        (row_numbers, row_numbers.c.id, _IDS_PER_TRANSACTION),
    ):
        some = table.delete().where(table.c.calibrator_id == calibrator_id, _some(key, calibrator_id, step))
        while True:
            with database.write() as connection:
                if connection.execute(some).rowcount < step:
                    break
            time.sleep(_PAUSE_SECONDS)
    with database.write() as connection:
        clear_label_changes(connection, calibrator_id)
        connection.execute(deleted_calibrators.delete().where(deleted_calibrators.c.id == calibrator_id))
    database.overwrite_deleted(OVERWRITE_SECONDS)
