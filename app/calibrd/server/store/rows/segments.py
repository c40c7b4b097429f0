"""Rows with ids, stored some to a segment, so that the database handles a few blobs where it would handle many rows.

Each row has a number, which is never reused. A segment holds a run of numbers in order, from within one UTC day, and
is keyed by its last. A label that waits for its prediction is a row with a negative number and no record but a time.
"""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np
import sqlalchemy as sa
from msgspec import msgpack

from calibrd.clock import DAY
from calibrd.data.clusters import NO_CLUSTER
from calibrd.data.sample import UNLABELLED, Attribute, Bools, Ints, code_type
from calibrd.data.signature import Signature
from calibrd.server.db.dialects import Statement, json_array
from calibrd.server.store.rows.records import MODEL, Piece, Records, join_records, record_dtype

# All of a row but its prediction's record. A batch is the upload that brought the prediction or the label.
ENTRY = np.dtype(
    [
        ("number", "<i8"),
        ("cluster", "<i8"),
        ("batch", "<i8"),
        ("label", "<i2"),
        ("weight", "<f8"),  # sent with the label
        ("labelled_at", "<i8"),
        ("decided_at", "<i8"),  # as the client stated it
        ("label_batch", "<i8"),
    ]
)
LABEL_FIELDS = ["label", "weight", "labelled_at", "decided_at", "label_batch"]
EARLIER_LABEL = struct.Struct("<qhdq")  # what an undo brings back: its batch, label, weight and arrival
WAITING_RECORD = np.dtype([("time", "<i8")])
NO_BATCH, NO_WEIGHT, NO_TIME = 0, -1.0, 0
_BLANK_ENTRY = np.array([(0, NO_CLUSTER, NO_BATCH, UNLABELLED, NO_WEIGHT, NO_TIME, NO_TIME, NO_BATCH)], ENTRY).tobytes()

# A late label rewrites its row's segment, and a refit fetches every segment: these sizes keep both cheap.
_SEGMENT_ROWS, _SEGMENT_VALUES = 128, 4096
SEGMENTS_PER_QUERY = 256

_COLUMNS = "last_row, entries, earlier_labels, records, groups"
_INSERT = Statement(
    f"INSERT INTO segments (calibrator_id, first_time, last_time, {_COLUMNS}, ids) "
    "VALUES (:owner, :first_time, :last_time, :last_row, :entries, :earlier_labels, :records, :groups, :ids)"
)
_UPDATE = Statement(
    "UPDATE segments SET entries = :entries, earlier_labels = :earlier_labels "
    "WHERE calibrator_id = :owner AND last_row = :last_row"
)
_DELETE = Statement("DELETE FROM segments WHERE calibrator_id = :owner AND last_row BETWEEN :low AND :high")
# Each run is a pair of numbers. SQLite's `CROSS JOIN` and PostgreSQL's `OFFSET 0` fix the order of the join.
_SELECT = f"SELECT {_COLUMNS}, CASE WHEN :with_ids THEN ids END FROM"
_IN_RUN = (
    "WHERE calibrator_id = :owner AND last_row BETWEEN {0} AND "
    "coalesce((SELECT min(last_row) FROM segments WHERE calibrator_id = :owner AND last_row >= {1}), {1})"
)
_OF_RUNS = Statement(
    f"{_SELECT} EACH(:runs) CROSS JOIN segments "
    + _IN_RUN.format("json_extract(value, '$[0]')", "json_extract(value, '$[1]')"),
    on_postgres=f"SELECT found.* FROM json_array_elements(:runs::json) AS run, LATERAL ({_SELECT} segments "
    + _IN_RUN.format("(run ->> 0)::bigint", "(run ->> 1)::bigint")
    + " OFFSET 0) AS found",
)

Texts = dict[str, list[str | None]]  # by attribute, each row's value


def blank_entries(count: int) -> Records:
    return np.frombuffer(bytearray(_BLANK_ENTRY * count), ENTRY)


def segment_rows(signature: Signature) -> int:
    return min(_SEGMENT_ROWS, max(1, _SEGMENT_VALUES // (signature.class_count or 1)))


@dataclass(slots=True)
class LoggedRows:
    """Rows with ids, in memory."""

    records: Records
    entries: Records
    groups: Texts  # with the upstream model under `MODEL`
    ids: list[str]  # empty unless they were asked for
    earlier_labels: dict[int, bytes]  # by number, a stack of `EARLIER_LABEL`

    def __len__(self) -> int:
        return len(self.entries)

    def take(self, rows: Ints | slice) -> "LoggedRows":
        if isinstance(rows, slice):
            groups = {name: values[rows] for name, values in self.groups.items()}
            return LoggedRows(self.records[rows], self.entries[rows], groups, self.ids[rows], self.earlier_labels)
        places = rows.tolist()
        groups = {name: [values[place] for place in places] for name, values in self.groups.items()}
        ids = self.ids and [self.ids[place] for place in places]
        return LoggedRows(self.records.take(rows), self.entries.take(rows), groups, ids, self.earlier_labels)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """Rows that are not stored yet."""
        if len(parts) == 1:
            return parts[0]
        return cls(
            join_records((part.records for part in parts), parts[0].records.dtype),
            join_records((part.entries for part in parts), ENTRY),
            join_texts([(len(part), part.groups) for part in parts]),
            [key for part in parts for key in part.ids],
            {},
        )

    def as_piece(self) -> Piece:
        entries, groups = self.entries, {name: _as_attribute(values) for name, values in self.groups.items()}
        groups = {name: attribute for name, attribute in sorted(groups.items()) if attribute.values}
        models = {MODEL: groups.pop(MODEL)} if MODEL in groups else {}
        weights = np.where(entries["weight"] < 0, self.records["weight"], entries["weight"])
        clusters = entries["cluster"] if entries["cluster"].any() else None
        return Piece(self.records, entries["label"], weights, groups, clusters, entries["labelled_at"], models)

    def packed_earlier_labels(self, rows: slice) -> bytes | None:
        if not (stacks := self.earlier_labels):
            return None
        held = {number: stacks[number] for number in self.entries["number"][rows].tolist() if stacks.get(number)}
        return msgpack.encode(held) if held else None


def join_texts(parts: Sequence[tuple[int, Texts]]) -> Texts:
    """Joins parts of the given lengths. A part that lacks an attribute is in none of its groups."""
    joined: Texts = {name: [] for _, texts in parts for name in texts}
    for name, values in joined.items():
        for length, texts in parts:
            values += texts.get(name) or [None] * length
    return joined


def pack_texts(texts: Texts, rows: slice = slice(None)) -> bytes | None:
    """An attribute whose rows all have one value, as the model's mostly do, keeps it once."""
    if not texts:
        return None
    columns = ((name, values[rows]) for name, values in texts.items())
    return msgpack.encode({name: v[:1] if v.count(v[0]) == len(v) else v for name, v in columns})


def unpack_texts(data: bytes | None, length: int) -> Texts:
    return {name: v * (length // len(v)) for name, v in msgpack.decode(data).items()} if data else {}


def as_texts(attribute: Attribute) -> list[str | None]:
    values: list[str | None] = np.array([*attribute.values, None], object)[attribute.codes].tolist()
    return values


def _as_attribute(texts: list[str | None]) -> Attribute:
    values = sorted(text for text in set(texts) if text is not None)
    code_of: dict[str | None, int] = {None: -1, **{value: code for code, value in enumerate(values)}}
    return Attribute(tuple(values), np.fromiter(map(code_of.__getitem__, texts), code_type(len(values)), len(texts)))


def insert_segments(connection: sa.Connection, calibrator_id: int, rows: LoggedRows, size: int) -> None:
    """The rows are in order of number, and no stored row has a number among theirs."""
    entries, records, times = rows.entries, rows.records, rows.records["time"]
    days = times // DAY
    edges = [0, *((days[1:] != days[:-1]).nonzero()[0] + 1).tolist(), len(times)]
    starts = [start for first, end in pairwise(edges) for start in range(first, end, size)]
    parts = [slice(*pair) for pair in pairwise([*starts, len(times)])]
    first_times, last_times = (extreme.reduceat(times, starts).tolist() for extreme in (np.minimum, np.maximum))
    numbers = entries["number"]
    packed = [
        {
            "owner": calibrator_id,
            "last_row": numbers.item(part.stop - 1),
            "first_time": first_time,
            "last_time": last_time,
            "entries": entries[part].tobytes(),
            "earlier_labels": rows.packed_earlier_labels(part),
            "records": records[part].tobytes(),
            "groups": pack_texts(rows.groups, part),
            "ids": msgpack.encode(rows.ids[part]),
        }
        for part, first_time, last_time in zip(parts, first_times, last_times, strict=True)
    ]
    _INSERT.run_for_each(connection, packed)


class Segments:
    """Some stored segments, all of predictions or all of waiting labels. `rows.entries` may be changed and saved."""

    def __init__(
        self, connection: sa.Connection, calibrator_id: int, signature: Signature, runs: object, *, with_ids: bool
    ) -> None:
        """Those that hold any number within the runs, which are pairs of a first and a last number."""
        self._connection, self._calibrator_id = connection, calibrator_id
        found = _OF_RUNS.run(connection, owner=calibrator_id, runs=json_array(runs), with_ids=with_ids).fetchall()
        found = sorted({row[0]: row for row in found}.values())  # two runs may meet in one segment
        keys, entries, earlier, records, groups, ids = zip(*found, strict=True) if found else ((),) * 6
        self.keys: Sequence[int] = keys
        self._saved = list(zip(entries, earlier, strict=True))
        lengths = [len(data) // ENTRY.itemsize for data in entries]
        texts = [(n, unpack_texts(data, n)) for n, data in zip(lengths, groups, strict=True)] if any(groups) else []
        self.rows = LoggedRows(
            np.frombuffer(
                b"".join(records), WAITING_RECORD if keys and keys[0] < 0 else record_dtype(signature.class_count)
            ),
            np.frombuffer(bytearray().join(entries), ENTRY),
            join_texts(texts),
            [key for data in ids for key in msgpack.decode(data)] if with_ids else [],
            {number: stack for data in earlier if data for number, stack in msgpack.decode(data).items()},
        )

    def _parts(self) -> Iterator[tuple[int, slice, tuple[bytes, bytes | None]]]:
        start = 0
        for key, saved in zip(self.keys, self._saved, strict=True):
            end = start + len(saved[0]) // ENTRY.itemsize
            yield key, slice(start, end), saved
            start = end

    def save(self, gone: Bools | None = None) -> bool:
        """Writes the segments that have changed, and says whether any had. Dropping rows needs their ids loaded."""
        updates, deletions, remnants = [], [], []
        for key, part, saved in self._parts():
            if gone is not None and gone[part].any():
                deletions.append({"owner": self._calibrator_id, "low": key, "high": key})
                remnants.append(np.flatnonzero(~gone[part]) + part.start)
            elif (now := (self.rows.entries[part].tobytes(), self.rows.packed_earlier_labels(part))) != saved:
                updates.append(
                    {"owner": self._calibrator_id, "last_row": key, "entries": now[0], "earlier_labels": now[1]}
                )
        _UPDATE.run_for_each(self._connection, updates)
        _DELETE.run_for_each(self._connection, deletions)
        for kept in filter(len, remnants):
            insert_segments(self._connection, self._calibrator_id, self.rows.take(kept), len(kept))
        return bool(updates or deletions)

    def merge(self, size: int) -> None:
        """Rewrites segments that follow each other as fewer, if that halves them. Needs their ids loaded."""
        days = self.rows.records["time"] // DAY
        if len(self.keys) >= 2 * (len(days) // size + np.count_nonzero(np.diff(days)) + 1):
            _DELETE.run(self._connection, owner=self._calibrator_id, low=self.keys[0], high=self.keys[-1])
            insert_segments(self._connection, self._calibrator_id, self.rows, size)


def runs_holding(numbers: Ints, size: int) -> Iterator[tuple[slice, list[list[Any]]]]:
    """Cuts ascending numbers into stretches of one sign that lie in few enough segments, each with its runs."""
    start = 0
    for end in (int(numbers.searchsorted(0)), len(numbers)):
        cuts = [start, end]
        if end - start > SEGMENTS_PER_QUERY:
            firsts = np.flatnonzero(np.diff(numbers[start:end] // size)) + start + 1
            cuts[1:1] = firsts[SEGMENTS_PER_QUERY::SEGMENTS_PER_QUERY].tolist()
        for first, last in pairwise(cuts if start < end else []):
            some = numbers[first:last]
            gaps = (some[1:] - some[:-1] > size).nonzero()[0]
            lows, highs = [some.item(0), *some[gaps + 1].tolist()], [*some[gaps].tolist(), some.item(-1)]
            yield slice(first, last), list(map(list, zip(lows, highs, strict=True)))
        start = end
