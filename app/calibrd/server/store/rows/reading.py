"""Reads stored rows whose prediction time is in [start, end), with ids and without."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain
from types import EllipsisType

import numpy as np
import sqlalchemy as sa

from calibrd.clock import DAY
from calibrd.data.sample import Bools
from calibrd.data.stored import StoredRows
from calibrd.server.db.engine import Database
from calibrd.server.db.tables.rows import chunks, segments
from calibrd.server.store.calibrators import StoredCalibrator
from calibrd.server.store.rows.backlog import MOST_WORK
from calibrd.server.store.rows.chunks import CHUNKS_PER_QUERY, unpack_chunk
from calibrd.server.store.rows.records import MODEL, Piece, join_pieces
from calibrd.server.store.rows.segments import SEGMENTS_PER_QUERY, LoggedRows, Runs, Segments
from calibrd.server.store.versions import versions_of_model

_CHUNKS_PER_PIECE = 3  # of a stream, whose writer needs many times their bytes
_HOLDS_PREDICTIONS = segments.c.last_row >= 0


def read_rows(connection: sa.Connection, calibrator: StoredCalibrator, start: int, end: int) -> StoredRows:
    return join_pieces(calibrator.signature, list(read_pieces(connection, calibrator, start, end))).as_rows()


def read_pieces(
    connection: sa.Connection,
    calibrator: StoredCalibrator,
    start: int,
    end: int,
    model: str | EllipsisType | None = ...,
) -> Iterator[Piece]:
    """A few megabytes at a time. With `model`, only its rows: those that name it, and the unnamed that it served."""
    serving = versions_of_model(connection, calibrator, model) if isinstance(model, str) else None
    unpacked = (
        piece
        for ids in chunk_ids(connection, calibrator, start, end, CHUNKS_PER_QUERY)
        for piece in read_chunks(connection, calibrator, ids, start, end)
    )
    for piece in chain(unpacked, map(LoggedRows.as_piece, read_logged(connection, calibrator, start, end))):
        if model is not ... and not (kept := _of_model(piece, model, serving)).all():
            piece = piece.take(kept)
        if len(piece):
            yield piece


def stream_pieces(
    database: Database, calibrator: StoredCalibrator, start: int, end: int
) -> Iterator[tuple[Piece, list[str] | None]]:
    """The rows stored by now, with their ids. Each piece has its own transaction, so a slow reader holds nothing."""
    with database.read() as connection:
        id_groups = chunk_ids(connection, calibrator, start, end, _CHUNKS_PER_PIECE)
        keys = [key for runs in segment_runs(connection, calibrator, start, end) for key in runs]
    for ids in id_groups:
        with database.read() as connection:
            pieces = read_chunks(connection, calibrator, ids, start, end)
        yield join_pieces(calibrator.signature, pieces), None
    # Segments may be merged meanwhile, so the place is kept by a row's number, and each piece's are sought anew.
    c, done = segments.c, -1
    ours = (c.calibrator_id == calibrator.id) & (c.first_time + 0 < end) & (c.last_time >= start)
    while keys and done < keys[-1]:
        with database.read() as connection:
            later = sa.select(c.last_row).where(ours, c.last_row > max(done, keys[0] - MOST_WORK))
            runs = {key: key for key in connection.scalars(later.order_by(c.last_row).limit(SEGMENTS_PER_QUERY))}
            rows = Segments(connection, calibrator.id, calibrator.signature, runs, with_ids=True).rows
        if not runs:
            break
        if rows.entries["number"][0] <= done:
            rows = rows.take(np.flatnonzero(rows.entries["number"] > done))
        rows, done = rows_between(rows, start, end), max(runs)
        yield rows.as_piece(), rows.ids


def _of_model(piece: Piece, model: str | None, serving: list[int] | None) -> Bools:
    values, codes = piece.models.get(MODEL, ((), np.full(len(piece), -1, np.int8)))
    kept: Bools = codes < 0
    if serving is not None:
        kept &= np.isin(piece.records["version"], serving)
    return kept | (codes == values.index(model)) if model in values else kept


def within(table: sa.Table, calibrator_id: int, start: int, end: int) -> sa.ColumnElement[bool]:
    """The chunks or segments that may hold such rows. None of them spans two days, which bounds the index's range."""
    c = table.c
    return sa.and_(
        c.calibrator_id == calibrator_id, c.first_time >= start // DAY * DAY, c.first_time < end, c.last_time >= start
    )


def chunk_ids(
    connection: sa.Connection, calibrator: StoredCalibrator, start: int, end: int, step: int
) -> list[list[int]]:
    """In groups of `step`, for `read_chunks`."""
    ids = sorted(connection.scalars(sa.select(chunks.c.id).where(within(chunks, calibrator.id, start, end))))
    return [ids[first : first + step] for first in range(0, len(ids), step)]


def read_chunks(
    connection: sa.Connection, calibrator: StoredCalibrator, ids: list[int], start: int, end: int
) -> list[Piece]:
    query = sa.select(chunks).where(chunks.c.calibrator_id == calibrator.id, chunks.c.id.in_(ids))
    pieces = (unpack_chunk(calibrator.signature, chunk) for chunk in connection.execute(query.order_by(chunks.c.id)))
    return [piece.take(slice(*piece.records["time"].searchsorted([start, end]))) for piece in pieces]


def segment_runs(connection: sa.Connection, calibrator: StoredCalibrator, start: int, end: int) -> list[Runs]:
    """Grouped for `Segments`, each run being one segment of predictions."""
    wanted = sa.select(segments.c.last_row).where(within(segments, calibrator.id, start, end))
    keys = [key for key in sorted(connection.scalars(wanted)) if key >= 0]
    groups = (keys[first : first + SEGMENTS_PER_QUERY] for first in range(0, len(keys), SEGMENTS_PER_QUERY))
    return [{key: key for key in group} for group in groups]


def read_logged(connection: sa.Connection, calibrator: StoredCalibrator, start: int, end: int) -> Iterator[LoggedRows]:
    for runs in segment_runs(connection, calibrator, start, end):
        yield rows_between(
            Segments(connection, calibrator.id, calibrator.signature, runs, with_ids=False).rows, start, end
        )


def rows_between(rows: LoggedRows, start: int, end: int) -> LoggedRows:
    inside = (rows.records["time"] >= start) & (rows.records["time"] < end)
    return rows if inside.all() else rows.take(np.flatnonzero(inside))


def oldest_logged_time(connection: sa.Connection, calibrator: StoredCalibrator) -> int | None:
    c = segments.c
    # The sum keeps the planner to the index of times.
    oldest = sa.select(c.first_time).where(c.calibrator_id == calibrator.id, c.last_row + 0 >= 0)
    time: int | None = connection.scalar(oldest.order_by(c.first_time).limit(1))
    return time


def newest_model(connection: sa.Connection, calibrator: StoredCalibrator, start: int, end: int) -> str | None:
    """The upstream model of the window's newest row, leaving out models that have a live version of their own."""
    span = 60_000
    while start < end:
        candidates: list[tuple[int, str | None]] = []
        for piece in read_pieces(connection, calibrator, max(start, end - span), end):
            values, codes = piece.models.get(MODEL, ((), np.full(len(piece), -1, np.int8)))
            times = piece.records["time"]
            for code, model in [(-1, None), *enumerate(values)]:
                if model not in calibrator.models and (codes == code).any():
                    candidates.append((int(times[codes == code].max()), model))
        if candidates:
            return max(candidates, key=lambda candidate: candidate[0])[1]
        end, span = end - span, span * 8
    return None


def stored_days(connection: sa.Connection, calibrator: StoredCalibrator) -> Counter[int]:
    """The bytes of records in each day that has any, by the day's start."""
    days: Counter[int] = Counter()
    for table, wanted in ((chunks, sa.true()), (segments, _HOLDS_PREDICTIONS)):
        sizes = sa.select(table.c.first_time, sa.func.length(table.c.records))
        for time, size in connection.execute(sizes.where(table.c.calibrator_id == calibrator.id, wanted)):
            days[time // DAY * DAY] += size
    return days
