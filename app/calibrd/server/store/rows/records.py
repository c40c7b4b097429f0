"""The stored bytes of predictions and labels. Changing a layout needs a migration.

Fixed-width records let the database hand over a million rows as one run of bytes, which numpy reads in place.
"""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from calibrd.data.sample import UNLABELLED, Attribute, Calibrated, Floats, Groups, Ints, code_type, take_groups
from calibrd.data.signature import Signature
from calibrd.data.stored import StoredRows

Records = NDArray[np.void]

LABEL = struct.Struct("<hd")  # the label, and the weight sent with it (negative if none was)
LABEL_DTYPE = np.dtype([("label", "<i2"), ("weight", "<f8")])
NO_WEIGHT = -1.0
NO_LABEL = LABEL.pack(UNLABELLED, NO_WEIGHT)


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
    """Some stored rows, from either store."""

    records: Records
    labels: Ints
    weights: Floats
    groups: Groups

    def __len__(self) -> int:
        return len(self.records)

    def take(self, rows: Ints | slice) -> "Piece":
        # Indexing by an array would copy each record field by field.
        records = self.records[rows] if isinstance(rows, slice) else self.records.take(rows)
        return Piece(records, self.labels[rows], self.weights[rows], take_groups(self.groups, rows))

    def as_rows(self) -> StoredRows:
        records = self.records
        served = served_of(records)
        columns = records["time"], records["version"], records["score"], served, self.labels, self.weights
        return StoredRows(*columns, self.groups, None, records["stored_at"], records["stored_at"])


def unpack_piece(signature: Signature, records: bytes, labels: bytes, groups: Groups) -> Piece:
    """From the id table's bytes, end to end."""
    unpacked = np.frombuffer(records, record_dtype(signature.class_count))
    outcomes = np.frombuffer(labels, LABEL_DTYPE)
    weights = np.where(outcomes["weight"] < 0, unpacked["weight"], outcomes["weight"])
    return Piece(unpacked, outcomes["label"], weights, groups)


def join_pieces(signature: Signature, pieces: Sequence[Piece]) -> Piece:
    if len(pieces) == 1:
        return pieces[0]
    # As bytes: numpy copies structured arrays field by field.
    records = b"".join(np.ascontiguousarray(piece.records).view(np.uint8).data for piece in pieces)
    return Piece(
        np.frombuffer(records, record_dtype(signature.class_count)),
        np.concatenate([np.empty(0, np.int16), *(piece.labels for piece in pieces)]),
        np.concatenate([np.empty(0), *(piece.weights for piece in pieces)]),
        join_groups([(len(piece), piece.groups) for piece in pieces]),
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


def groups_to_texts(groups: Groups, length: int) -> list[str | None]:
    """Each row's groups as a JSON object, for the id table."""
    if not groups:
        return [None] * length
    names = sorted(groups)

    @cache
    def text(codes: tuple[int, ...]) -> str:
        members = {name: groups[name].values[code] for name, code in zip(names, codes, strict=True) if code >= 0}
        return orjson.dumps(members).decode()

    return list(map(text, zip(*(groups[name].codes.tolist() for name in names), strict=True)))


def groups_from_texts(texts: Sequence[str | None]) -> Groups:
    position_of = {text: position for position, text in enumerate(dict.fromkeys(texts))}
    memberships: list[dict[str, str]] = [orjson.loads(text or "{}") for text in position_of]
    names = sorted(set().union(*memberships))
    if not names:
        return {}
    positions = np.fromiter(map(position_of.__getitem__, texts), np.int32, len(texts))
    groups = {}
    for name in names:
        values = sorted({members[name] for members in memberships if name in members})
        code_of: dict[str | None, int] = {value: code for code, value in enumerate(values)}
        codes = [code_of.get(members.get(name), -1) for members in memberships]
        groups[name] = Attribute(tuple(values), np.array(codes, code_type(len(values)))[positions])
    return groups
