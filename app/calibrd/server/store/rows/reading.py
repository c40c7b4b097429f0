"""Reads stored rows whose prediction time is in [start, end), from the chunks and the id table alike."""

from collections.abc import Iterator
from itertools import chain
from types import EllipsisType

import sqlalchemy as sa

from calibrd.clock import DAY
from calibrd.data.stored import StoredRows
from calibrd.server.db.dialects import joined_bytes
from calibrd.server.db.tables.rows import chunks, predictions
from calibrd.server.store.calibrators import StoredCalibrator
from calibrd.server.store.rows.chunks import CHUNKS_PER_QUERY, unpack_chunk
from calibrd.server.store.rows.records import Piece, groups_from_texts, join_pieces, record_dtype, unpack_piece

_BYTES_PER_QUERY = 8 * 2**20


def read_rows(connection: sa.Connection, calibrator: StoredCalibrator, start: int, end: int) -> StoredRows:
    return join_pieces(calibrator.signature, list(read_pieces(connection, calibrator, start, end))).as_rows()


def read_pieces(
    connection: sa.Connection,
    calibrator: StoredCalibrator,
    start: int,
    end: int,
    model: str | EllipsisType | None = ...,
) -> Iterator[Piece]:
    """A few megabytes at a time. With `model`, only that upstream model's rows; None is a model too."""
    return chain(
        _from_chunks(connection, calibrator, start, end, model), _from_ids(connection, calibrator, start, end, model)
    )


def newest_model(connection: sa.Connection, calibrator: StoredCalibrator, start: int, end: int) -> str | None:
    """The upstream model of the window's newest row."""
    queries = (
        sa.select(time, time.table.c.model).where(window).order_by(time.desc()).limit(1)
        for time, window in (
            (chunks.c.last_time, _chunks_within(calibrator, start, end)),
            (predictions.c.time, predictions_within(calibrator, start, end)),
        )
    )
    rows = [row for query in queries for row in connection.execute(query)]
    return max(rows, key=lambda row: row[0]).model if rows else None


def predictions_within(calibrator: StoredCalibrator, start: int, end: int) -> sa.ColumnElement[bool]:
    c = predictions.c
    return sa.and_(c.calibrator_id == calibrator.id, c.time >= start, c.time < end, c.record.is_not(None))


def _chunks_within(calibrator: StoredCalibrator, start: int, end: int) -> sa.ColumnElement[bool]:
    c = chunks.c
    return sa.and_(
        c.calibrator_id == calibrator.id, c.first_time >= start // DAY * DAY, c.first_time < end, c.last_time >= start
    )


def _of_model(table: sa.Table, model: str | EllipsisType | None) -> sa.ColumnElement[bool]:
    return sa.true() if model is ... else table.c.model == model


def _from_chunks(
    connection: sa.Connection, calibrator: StoredCalibrator, start: int, end: int, model: str | EllipsisType | None
) -> Iterator[Piece]:
    wanted = sa.select(chunks.c.id).where(_chunks_within(calibrator, start, end), _of_model(chunks, model))
    ids = sorted(connection.scalars(wanted))
    for first in range(0, len(ids), CHUNKS_PER_QUERY):
        query = sa.select(chunks).where(chunks.c.id.in_(ids[first : first + CHUNKS_PER_QUERY])).order_by(chunks.c.id)
        for chunk in connection.execute(query).all():
            piece = unpack_chunk(calibrator.signature, chunk)
            if chunk.first_time < start or chunk.last_time >= end:
                piece = piece.take(slice(*piece.records["time"].searchsorted([start, end])))
            if len(piece):
                yield piece


def _from_ids(
    connection: sa.Connection, calibrator: StoredCalibrator, start: int, end: int, model: str | EllipsisType | None
) -> Iterator[Piece]:
    c = predictions.c
    step = max(1, _BYTES_PER_QUERY // record_dtype(calibrator.signature.class_count).itemsize)
    columns = (
        joined_bytes(connection, c.record),
        joined_bytes(connection, c.label),
        sa.func.aggregate_strings(sa.func.coalesce(c.groups, "{}"), "\n"),  # JSON text holds no line break
    )
    while start < end:
        later = sa.select(c.time).where(c.calibrator_id == calibrator.id, c.time >= start, c.time < end)
        next_time = connection.scalar(later.order_by(c.time).offset(step).limit(1))
        stop = end if next_time is None else next_time + 1
        query = sa.select(*columns).where(predictions_within(calibrator, start, stop), _of_model(predictions, model))
        records, labels, texts = connection.execute(query).one()
        if records:
            groups = groups_from_texts(texts.split("\n")) if '"' in texts else {}
            yield unpack_piece(calibrator.signature, records, labels, groups)
        start = stop
