"""Stored rows as users send them: a file that `observe` and `backtest` read back."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.parquet as pq

from calibrd.data.answers import class_names
from calibrd.data.clusters import NO_CLUSTER
from calibrd.data.sample import EXCLUDED, UNKNOWN_CLASS, Attribute, Floats, Ints
from calibrd.data.signature import Label, Signature
from calibrd.formats.media import ARROW, CSV
from calibrd.formats.tables.answers import write_csv
from calibrd.server.db.engine import Database
from calibrd.server.store.calibrators import StoredCalibrator, get_calibrator
from calibrd.server.store.rollups.group_register import stored_attributes
from calibrd.server.store.rows.reading import stream_pieces
from calibrd.server.store.rows.records import Piece, join_pieces

_TIME = pa.timestamp("ms", "UTC")
_NO_VALUES = Attribute((), np.empty(0, np.int8))


def as_sent(scores: Floats, signature: Signature) -> Floats:
    """Scores on the scale that the calibrator takes them in. Two columns are kept as the positive class's."""
    if signature.scale == "log_probability":
        with np.errstate(divide="ignore"):
            return np.log(scores)
    return scores * 100 if signature.scale == "percent" else scores


def label_names(signature: Signature) -> list[Label]:
    """By stored label; the last is for `UNKNOWN_CLASS`, so that −1 indexes it."""
    if signature.kind == "multiclass":
        return [*class_names(signature), UNKNOWN_CLASS]
    pair = signature.negative_label, signature.positive_label
    if signature.two_columns:
        names = class_names(signature)
        pair = names[1 - signature.positive_column], names[signature.positive_column]
    return [code if name is None else name for code, name in enumerate(pair)]


def export_rows(database: Database, name: str, start: int, end: int, media_type: str) -> Iterator[bytes]:
    """The file in parts. What can be refused is refused now, before the first is asked for."""
    with database.read() as connection:
        calibrator = get_calibrator(connection, name)
        attributes = stored_attributes(connection, calibrator.id)
    return _write(database, calibrator, attributes, start, end, media_type)


def _write(
    database: Database, calibrator: StoredCalibrator, attributes: list[str], start: int, end: int, media_type: str
) -> Iterator[bytes]:
    signature = calibrator.signature
    is_csv = media_type == CSV
    empty = _columns(join_pieces(signature, []), None, signature, attributes, is_csv=is_csv)
    parts = (
        _columns(piece, ids, signature, attributes, is_csv=is_csv)
        for piece, ids in stream_pieces(database, calibrator, start, end)
    )
    if is_csv:
        yield (header := write_csv(empty, signature))
        yield from (write_csv(columns, signature)[len(header) :] for columns in parts)
        return
    sink, schema = _Sink(), pa.table(empty).schema
    file = pa.PythonFile(sink, "w")
    # Scores and times hardly repeat, so looking for a dictionary would only cost time.
    repeating = [name for name in empty if name not in ("id", "timestamp", "score", "probability", "confidence")]
    with (
        pa.ipc.new_stream(file, schema)
        if media_type == ARROW
        else pq.ParquetWriter(file, schema, use_dictionary=repeating, write_statistics=["timestamp"])
    ) as writer:
        for columns in parts:
            writer.write_table(pa.table(columns))
            yield sink.drain()
    yield sink.drain()


class _Sink(list[Any]):
    """A file that hands on what has been written to it."""

    closed = False
    write = list.append

    def drain(self) -> bytes:
        written = b"".join(self)
        self.clear()
        return written


def _columns(
    piece: Piece, ids: list[str] | None, signature: Signature, attributes: Sequence[str], *, is_csv: bool
) -> dict[str, pa.Array]:
    rows, count = piece.as_rows(), len(piece)
    columns = {"id": pa.nulls(count, pa.string()) if ids is None else pa.array(ids, pa.string())}
    columns["timestamp"] = pa.array(rows.times, _TIME)
    for name, values in (("score", as_sent(rows.scores, signature)), ("probability", rows.served.probabilities)):
        if values.ndim == 1:
            columns[name] = pa.array(values)
        elif is_csv:
            columns[name] = pa.array([orjson.dumps(row).decode() for row in values.tolist()], pa.string())
        else:
            columns[name] = pa.FixedSizeListArray.from_arrays(pa.array(values.ravel()), values.shape[1])
    names = label_names(signature)
    is_numbered = all(type(name) is int and abs(name) < 2**63 for name in names)
    labels = pa.array(names, pa.int64()) if is_numbered else pa.array(map(str, names), pa.string())
    has_no_label = rows.labels < UNKNOWN_CLASS
    columns["version"] = pa.array(rows.versions)
    columns["label"] = labels.take(pa.array(rows.labels.astype(np.int32) % len(names), mask=has_no_label))
    columns["excluded"] = pa.array(rows.labels == EXCLUDED)
    columns["weight"] = pa.array(rows.weights)
    columns["cluster"] = _texts(_NO_VALUES if rows.clusters is None else _spelt_clusters(rows.clusters), count)
    columns["model"] = _texts(rows.models or _NO_VALUES, count)
    if rows.served.predicted is not None:
        columns["predicted"] = labels.take(pa.array(rows.served.predicted))
        columns["confidence"] = pa.array(rows.served.confidence)
    columns["labelled_at"] = pa.array(rows.labelled_at, _TIME, mask=has_no_label)
    for attribute in attributes:
        header = attribute
        while header in columns or (header != attribute and header in attributes):
            header = f"group_{header}"
        columns[header] = _texts(rows.groups.get(attribute, _NO_VALUES), count)
    return columns


def _spelt_clusters(clusters: Ints) -> Attribute:
    """In the spelling that `cluster_keys` reads back as the same keys."""
    keys, codes = np.unique(clusters, return_inverse=True)
    values = tuple(f"blake2b:{key.to_bytes(8, 'little', signed=True).hex()}" for key in keys.tolist())
    return Attribute(values, np.where(clusters == NO_CLUSTER, -1, codes))


def _texts(attribute: Attribute, count: int) -> pa.Array:
    values, codes = attribute
    if not values:
        return pa.nulls(count, pa.string())
    return pa.array(values, pa.string()).take(pa.array(codes, mask=codes < 0))
