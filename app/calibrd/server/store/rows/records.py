"""The stored bytes of a prediction, and stored rows in memory. Changing a layout needs a migration.

Fixed-width records let the database hand over many rows as one run of bytes, which numpy reads in place.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calibrd.data.clusters import NO_CLUSTER
from calibrd.data.sample import Attribute, Calibrated, Floats, Groups, Ints, Selection, code_type, take_groups
from calibrd.data.signature import Signature
from calibrd.data.stored import StoredRows

Records = NDArray[np.void]

MODEL = ""  # a row's upstream model is kept as an attribute is, under a name that no attribute can have

_SLICE_ROWS, _SLICE_VALUES = 50_000, 500_000


def slice_rows(signature: Signature) -> int:
    """How many rows to work on at once, so that memory stays at some tens of megabytes whatever the classes."""
    return min(_SLICE_ROWS, max(1, _SLICE_VALUES // (signature.class_count or 1)))


@cache
def record_dtype(class_count: int | None) -> np.dtype[np.void]:
    shape = () if class_count is None else (class_count,)
    fields: list[Any] = [("score", "<f8", shape), ("time", "<i8"), ("stored_at", "<i8"), ("version", "<i4")]
    fields += [("weight", "<f8"), ("probability", "<f8", shape)]
    return np.dtype(fields if class_count is None else [*fields, ("predicted", "<i2"), ("confidence", "<f8")])


def make_records(
    signature: Signature,
    version: int,
    scores: Floats,
    served: Calibrated,
    times: Ints | None,
    weights: Floats | None,
    now: int,
) -> Records:
    records = np.empty(len(scores), record_dtype(signature.class_count))
    records["score"] = scores
    records["time"] = now if times is None else times
    records["stored_at"] = now
    records["version"] = version
    records["weight"] = 1 if weights is None else weights
    records["probability"] = served.probabilities
    if signature.class_count is not None:
        records["predicted"] = served.predicted
        records["confidence"] = served.confidence
    return records


def served_of(records: Records) -> Calibrated:
    if records["probability"].ndim == 1:
        return Calibrated(records["probability"])
    return Calibrated(records["probability"], records["predicted"], records["confidence"])


@dataclass(frozen=True, slots=True)
class Piece:
    """Some stored rows, with ids or without. The fields are as in `StoredRows`."""

    records: Records
    labels: Ints
    weights: Floats
    groups: Groups
    clusters: Ints | None = None
    labelled_at: Ints | None = None  # None if the labels came with the predictions
    models: Groups = field(default_factory=dict)  # one attribute, `MODEL`, unless no row named its model

    def __len__(self) -> int:
        return len(self.records)

    def take(self, rows: Selection) -> "Piece":
        # Indexing by an array would copy each record field by field.
        records = self.records[rows] if isinstance(rows, slice) else self.records.take(np.arange(len(self))[rows])
        clusters, labelled_at = (None if c is None else c[rows] for c in (self.clusters, self.labelled_at))
        groups, models = take_groups(self.groups, rows), take_groups(self.models, rows)
        return Piece(records, self.labels[rows], self.weights[rows], groups, clusters, labelled_at, models)

    def as_rows(self) -> StoredRows:
        records = self.records
        return StoredRows(
            records["time"],
            records["version"],
            records["score"],
            served_of(records),
            self.labels,
            self.weights,
            self.groups,
            self.clusters,
            records["stored_at"],
            records["stored_at"] if self.labelled_at is None else self.labelled_at,
            self.models.get(MODEL),
        )


def join_records(parts: Iterable[Records], dtype: np.dtype[np.void]) -> Records:
    """As bytes, since numpy copies structured arrays field by field."""
    return np.frombuffer(bytearray().join(np.ascontiguousarray(part).view(np.uint8).data for part in parts), dtype)


def join_pieces(signature: Signature, pieces: Sequence[Piece]) -> Piece:
    if len(pieces) == 1:
        return pieces[0]
    clusters = labelled_at = None
    if any(piece.clusters is not None for piece in pieces):
        clusters = np.concatenate([np.full(len(p), NO_CLUSTER) if p.clusters is None else p.clusters for p in pieces])
    if any(piece.labelled_at is not None for piece in pieces):
        labelled_at = np.concatenate(
            [p.records["stored_at"] if p.labelled_at is None else p.labelled_at for p in pieces]
        )
    return Piece(
        join_records((piece.records for piece in pieces), record_dtype(signature.class_count)),
        np.concatenate([np.empty(0, np.int16), *(piece.labels for piece in pieces)]),
        np.concatenate([np.empty(0), *(piece.weights for piece in pieces)]),
        join_groups([(len(piece), piece.groups) for piece in pieces]),
        clusters,
        labelled_at,
        join_groups([(len(piece), piece.models) for piece in pieces]),
    )


def join_groups(parts: Sequence[tuple[int, Groups]]) -> Groups:
    """Joins the groups of parts of the given lengths. A part that lacks an attribute is in none of its groups."""
    joined = {}
    for name in sorted({name for _, groups in parts for name in groups}):
        values = sorted({value for _, groups in parts if name in groups for value in groups[name].values})
        code_of = {value: code for code, value in enumerate(values)}
        small = code_type(len(values))
        columns = [
            np.array([*map(code_of.get, groups[name].values), -1], small)[groups[name].codes]
            if name in groups
            else np.full(length, -1, small)
            for length, groups in parts
        ]
        joined[name] = Attribute(tuple(values), np.concatenate(columns))
    return joined
