"""Observations without ids, stored as runs of columns."""

from itertools import pairwise
from typing import Any

import numpy as np
import sqlalchemy as sa

from calibrd.clock import DAY
from calibrd.data.sample import Attribute
from calibrd.data.signature import Signature
from calibrd.server.db.tables.rows import chunks
from calibrd.server.store.calibrators import StoredCalibrator
from calibrd.server.store.rows.records import MODEL, Piece, record_dtype

CHUNKS_PER_QUERY = 16
_CHUNK_BYTES = 700_000  # small enough that a window's edge reads little beyond its own rows


def insert_chunks(
    connection: sa.Connection, calibrator: StoredCalibrator, batch: int, model: str | None, piece: Piece
) -> None:
    times = piece.records["time"]
    order = None if (times[1:] >= times[:-1]).all() else np.argsort(times)
    days = (times if order is None else times[order]) // DAY
    step = max(1, _CHUNK_BYTES // piece.records.itemsize)
    for day_start, day_end in pairwise([0, *(np.flatnonzero(np.diff(days)) + 1).tolist(), len(piece)]):
        for start in range(day_start, day_end, step):
            rows = slice(start, min(start + step, day_end))
            columns = _pack(piece.take(rows if order is None else order[rows]))
            connection.execute(
                chunks.insert(), {"calibrator_id": calibrator.id, "batch": batch, "model": model, **columns}
            )


def _pack(piece: Piece) -> dict[str, Any]:
    return {
        "first_time": int(piece.records["time"][0]),
        "last_time": int(piece.records["time"][-1]),
        "group_values": [[name, attribute.values] for name, attribute in piece.groups.items()],
        "group_codes": b"".join(
            attribute.codes.astype(_code_type(len(attribute.values))).tobytes() for attribute in piece.groups.values()
        ),
        "labels": piece.labels.astype("<i2").tobytes(),
        "records": piece.records.tobytes(),
        "clusters": None if piece.clusters is None else piece.clusters.astype("<i8").tobytes(),
    }


def _code_type(value_count: int) -> np.dtype[Any]:
    return np.dtype("i1" if value_count < 2**7 else "<i2" if value_count < 2**15 else "<i4")


def unpack_chunk(signature: Signature, chunk: sa.Row[Any]) -> Piece:
    """The rows are in time order."""
    records = np.frombuffer(chunk.records, record_dtype(signature.class_count))
    groups, offset = {}, 0
    for name, values in chunk.group_values:
        codes = np.frombuffer(chunk.group_codes, _code_type(len(values)), len(records), offset)
        groups[name] = Attribute(tuple(values), codes)
        offset += codes.nbytes
    clusters = None if chunk.clusters is None else np.frombuffer(chunk.clusters, "<i8")
    models = {} if chunk.model is None else {MODEL: Attribute((chunk.model,), np.zeros(len(records), np.int8))}
    return Piece(records, np.frombuffer(chunk.labels, "<i2"), records["weight"], groups, clusters, models=models)
