"""Removing rows in bulk: those past their retention, and those of deleted calibrators.

Both go in small transactions, so that other writes get their turn.
"""

import sqlalchemy as sa

from calibrd.clock import HOUR, duration_ms
from calibrd.server.db.engine import Database
from calibrd.server.db.tables.calibrators import calibrators, deleted_calibrators
from calibrd.server.db.tables.rows import batches, chunks, predictions
from calibrd.server.store.calibrators import StoredCalibrator, find_calibrator
from calibrd.server.store.rows.changes import note_change
from calibrd.server.store.rows.chunks import CHUNKS_PER_QUERY, insert_chunks, unpack_chunk
from calibrd.server.store.rows.ledger import Ledger
from calibrd.server.store.rows.records import join_pieces

_ROWS_PER_TRANSACTION = 5000


def remove_chunk_rows(
    connection: sa.Connection, calibrator: StoredCalibrator, which: sa.ColumnElement[bool], before: int | None = None
) -> int:
    """Removes the rows, or only those older than `before`, of some chunks. Returns how many chunks it touched."""
    ids = sorted(connection.scalars(sa.select(chunks.c.id).where(chunks.c.calibrator_id == calibrator.id, which)))
    for first in range(0, len(ids), CHUNKS_PER_QUERY):
        removed = []
        taken = chunks.delete().where(chunks.c.id.in_(ids[first : first + CHUNKS_PER_QUERY])).returning(chunks)
        for chunk in connection.execute(taken).all():
            piece = unpack_chunk(calibrator.signature, chunk)
            cut = len(piece) if before is None else int(piece.records["time"].searchsorted(before))
            removed.append(piece.take(slice(cut)))
            if cut < len(piece):
                insert_chunks(connection, calibrator, chunk.batch, chunk.model, piece.take(slice(cut, None)))
        note_change(connection, calibrator, join_pieces(calibrator.signature, removed).as_rows(), None)
    return len(ids)


def apply_retention(database: Database, now: int) -> None:
    with database.read() as connection:
        ids = list(connection.scalars(sa.select(calibrators.c.id).where(calibrators.c.retention.is_not(None))))
    for calibrator_id in ids:
        while _expire_some(database, calibrator_id, now):
            pass


def _expire_some(database: Database, calibrator_id: int, now: int) -> bool:
    with database.write() as connection:
        calibrator = find_calibrator(connection, calibrator_id, lock=True)
        if calibrator is None or calibrator.retention is None:
            return False
        retention = duration_ms(calibrator.retention)
        # The cut-off moves in steps, or the chunks that straddle it would be rewritten on every round.
        step = max(1, min(HOUR, retention // 24))
        cutoff = (now - retention) // step * step
        old_chunks = some_rows(chunks, calibrator_id, CHUNKS_PER_QUERY, chunks.c.first_time < cutoff)
        chunk_count = remove_chunk_rows(connection, calibrator, old_chunks, cutoff)
        old_entries = some_rows(predictions, calibrator_id, _ROWS_PER_TRANSACTION, predictions.c.time < cutoff)
        ledger = Ledger(connection, calibrator, old_entries)
        if chunk_count or ledger.entries:
            ledger.entries.clear()
            ledger.save()
            return True
        # A batch stays, with its idempotency key, while any of its rows does.
        emptied = ~sa.exists().where(chunks.c.batch == batches.c.id) & (
            sa.func.coalesce(batches.c.last_time, 0) < cutoff
        )
        connection.execute(
            batches.delete().where(batches.c.calibrator_id == calibrator_id, batches.c.created_at < cutoff, emptied)
        )
        return False


def purge_deleted(database: Database) -> None:
    with database.read() as connection:
        ids = list(connection.scalars(sa.select(deleted_calibrators.c.id)))
    for calibrator_id in ids:
        purge_rows(database, calibrator_id)


def purge_rows(database: Database, calibrator_id: int) -> None:
    """The rows of a deleted calibrator."""
    for table, step in ((chunks, CHUNKS_PER_QUERY), (predictions, _ROWS_PER_TRANSACTION)):
        some = table.delete().where(table.c.calibrator_id == calibrator_id, some_rows(table, calibrator_id, step))
        deleted = 1
        while deleted:
            with database.write() as connection:
                deleted = connection.execute(some).rowcount
    with database.write() as connection:
        connection.execute(deleted_calibrators.delete().where(deleted_calibrators.c.id == calibrator_id))


def some_rows(
    table: sa.Table, calibrator_id: int, limit: int, *which: sa.ColumnElement[bool]
) -> sa.ColumnElement[bool]:
    ids = sa.select(table.c.id).where(table.c.calibrator_id == calibrator_id, *which)
    return table.c.id.in_(ids.limit(limit).correlate(None))
