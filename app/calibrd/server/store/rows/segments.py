"""Rows with ids, stored some to a segment, so that the database handles a few blobs where it would handle many rows.

Each row has a number, which is never reused. A segment holds a run of numbers in order, from within one UTC day, and
is keyed by its last. A label that waits for its prediction is a row with a negative number and no record but a time.
"""

import struct
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, pairwise, starmap
from typing import NamedTuple, Self

import numpy as np
import sqlalchemy as sa
from msgspec import msgpack

from calibrd.clock import DAY
from calibrd.data.clusters import NO_CLUSTER
from calibrd.data.sample import UNLABELLED, Attribute, Bools, Ints, code_type
from calibrd.data.signature import Signature
from calibrd.server.db.dialects import Statement, json_of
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
LABEL, LABEL_OFFSET = struct.Struct("<hdqqq"), 24  # the same fields, as bytes of an entry
EARLIER_LABEL = struct.Struct("<qhdq")  # what an undo brings back: its batch, label, weight and arrival
WAITING_RECORD = np.dtype([("time", "<i8")])
NO_BATCH, NO_WEIGHT, NO_TIME = 0, -1.0, 0
_BLANK_ENTRY = np.array([(0, NO_CLUSTER, NO_BATCH, UNLABELLED, NO_WEIGHT, NO_TIME, NO_TIME, NO_BATCH)], ENTRY).tobytes()

# A late label rewrites its row's segment, and a refit fetches every segment: these sizes keep both cheap.
_SEGMENT_ROWS, _SEGMENT_VALUES = 128, 4096
SEGMENTS_PER_QUERY = 256

_NUMBERS = struct.Struct(f"<q{ENTRY.itemsize - 8}x")  # an entry's number alone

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
# SQLite's `CROSS JOIN` and PostgreSQL's `OFFSET 0` fix the order of the join.
_SELECT = f"SELECT {_COLUMNS}, CASE WHEN :with_ids THEN ids END FROM"
_IN_RUN = (
    "WHERE calibrator_id = :owner AND last_row BETWEEN {0} AND "
    "coalesce((SELECT min(last_row) FROM segments WHERE calibrator_id = :owner AND last_row >= {1}), {1})"
)
_OF_RUNS = Statement(
    f"{_SELECT} EACH(:runs) CROSS JOIN segments " + _IN_RUN.format("CAST(key AS INTEGER)", "value"),
    on_postgres=f"SELECT found.* FROM json_each_text(:runs::json) AS run, LATERAL ({_SELECT} segments "
    + _IN_RUN.format("run.key::bigint", "run.value::bigint")
    + " OFFSET 0) AS found",
)

Texts = dict[str, list[str | None]]  # by attribute, each row's value
Runs = dict[int, int]  # from the first number of each to its last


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

    def earlier_labels_of(self, rows: slice) -> dict[int, bytes]:
        if not (stacks := self.earlier_labels):
            return {}
        return {number: stacks[number] for number in self.entries["number"][rows].tolist() if stacks.get(number)}


def join_texts(parts: Sequence[tuple[int, Texts]]) -> Texts:
    """Joins parts of the given lengths. A part that lacks an attribute is in none of its groups."""
    if len(parts) == 1:
        return parts[0][1]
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


def join_packed_texts(parts: Sequence[tuple[int, bytes | None]]) -> Texts:
    return join_texts([(n, unpack_texts(data, n)) for n, data in parts]) if any(data for _, data in parts) else {}


def as_texts(attribute: Attribute) -> list[str | None]:
    values: list[str | None] = np.array([*attribute.values, None], object)[attribute.codes].tolist()
    return values


def _as_attribute(texts: list[str | None]) -> Attribute:
    values = sorted(text for text in set(texts) if text is not None)
    code_of: dict[str | None, int] = {None: -1, **{value: code for code, value in enumerate(values)}}
    return Attribute(tuple(values), np.fromiter(map(code_of.__getitem__, texts), code_type(len(values)), len(texts)))


class Segment(NamedTuple):
    """One segment, as it is stored."""

    last_row: int
    entries: bytes
    earlier_labels: bytes | None
    records: bytes
    groups: bytes | None
    ids: bytes | None  # if they were asked for

    @property
    def length(self) -> int:
        return len(self.entries) // ENTRY.itemsize

    def numbers(self) -> Sequence[int]:
        without_gaps = range(_NUMBERS.unpack_from(self.entries)[0], self.last_row + 1)
        return without_gaps if len(without_gaps) == self.length else [n for (n,) in _NUMBERS.iter_unpack(self.entries)]

    def unpacked_earlier_labels(self) -> dict[int, bytes]:
        return msgpack.decode(self.earlier_labels) if self.earlier_labels else {}

    def with_labels(self, entries: bytes, earlier_labels: dict[int, bytes]) -> "Segment":
        return Segment(self.last_row, entries, _pack_earlier_labels(earlier_labels), *self[3:])


def _pack_earlier_labels(stacks: dict[int, bytes]) -> bytes | None:
    return msgpack.encode(stacks) if stacks else None


def fetch_segments(connection: sa.Connection, calibrator_id: int, runs: Runs, *, with_ids: bool) -> list[Segment]:
    """Those that hold any number within the runs, in order."""
    found = _OF_RUNS.fetch(connection, owner=calibrator_id, runs=json_of(runs), with_ids=with_ids)
    return sorted({row[0]: Segment(*row) for row in found}.values())  # two runs may meet in one segment


def save_entries(connection: sa.Connection, calibrator_id: int, segment: Segment) -> None:
    last_row, entries, earlier_labels = segment[:3]
    _UPDATE.send(connection, owner=calibrator_id, last_row=last_row, entries=entries, earlier_labels=earlier_labels)


def insert_segments(connection: sa.Connection, calibrator_id: int, rows: LoggedRows, size: int) -> None:
    """The rows are in order of number, and no stored row has a number among theirs."""
    times = rows.records["time"].tolist()
    edges = [0, len(times)]
    if min(times) // DAY != max(times) // DAY:
        edges[1:1] = (np.flatnonzero(np.diff(rows.records["time"] // DAY)) + 1).tolist()
    for first, end in pairwise(edges):
        for start in range(first, end, size):
            part = slice(start, min(start + size, end))
            entries = rows.entries[part].tobytes()
            _INSERT.send(
                connection,
                owner=calibrator_id,
                last_row=_NUMBERS.unpack_from(entries, -ENTRY.itemsize)[0],
                first_time=min(times[part]),
                last_time=max(times[part]),
                entries=entries,
                earlier_labels=_pack_earlier_labels(rows.earlier_labels_of(part)),
                records=rows.records[part].tobytes(),
                groups=pack_texts(rows.groups, part),
                ids=msgpack.encode(rows.ids[part]),
            )


class Segments:
    """Some stored segments, all of predictions or all of waiting labels. `rows.entries` may be changed and saved."""

    def __init__(
        self, connection: sa.Connection, calibrator_id: int, signature: Signature, runs: Runs, *, with_ids: bool
    ) -> None:
        """Those that hold any number within the runs."""
        self._connection, self._calibrator_id = connection, calibrator_id
        self._stored = stored = fetch_segments(connection, calibrator_id, runs, with_ids=with_ids)
        self.keys = [segment.last_row for segment in stored]
        are_waiting = stored and stored[0].last_row < 0
        records = b"".join([segment.records for segment in stored])
        self.rows = LoggedRows(
            np.frombuffer(records, WAITING_RECORD if are_waiting else record_dtype(signature.class_count)),
            np.frombuffer(bytearray().join([segment.entries for segment in stored]), ENTRY),
            join_packed_texts([(segment.length, segment.groups) for segment in stored]),
            list(chain.from_iterable([msgpack.decode(segment.ids) for segment in stored if segment.ids])),
            {number: stack for segment in stored for number, stack in segment.unpacked_earlier_labels().items()},
        )

    def save(self, gone: Bools | None = None) -> None:
        """Writes the segments that have changed. Dropping rows needs their ids loaded."""
        edges = accumulate((stored.length for stored in self._stored), initial=0)
        for stored, part in zip(self._stored, starmap(slice, pairwise(edges)), strict=True):
            if gone is not None and gone[part].any():
                _DELETE.send(self._connection, owner=self._calibrator_id, low=stored.last_row, high=stored.last_row)
                if len(kept := np.flatnonzero(~gone[part]) + part.start):
                    insert_segments(self._connection, self._calibrator_id, self.rows.take(kept), len(kept))
                continue
            relabelled = stored.with_labels(self.rows.entries[part].tobytes(), self.rows.earlier_labels_of(part))
            if relabelled != stored:
                save_entries(self._connection, self._calibrator_id, relabelled)

    def merge(self, size: int) -> None:
        """Rewrites segments that follow each other as fewer, if that halves them. Needs their ids loaded."""
        days = self.rows.records["time"] // DAY
        if len(self.keys) >= 2 * (len(days) // size + np.count_nonzero(np.diff(days)) + 1):
            _DELETE.send(self._connection, owner=self._calibrator_id, low=self.keys[0], high=self.keys[-1])
            insert_segments(self._connection, self._calibrator_id, self.rows, size)


def runs_holding(numbers: list[int], size: int) -> Iterator[tuple[slice, Runs]]:
    """Cuts ascending numbers into stretches of one sign that lie in few enough segments, each with its runs."""
    runs: Runs = {}
    start = end = steps = low = 0
    # A step takes the numbers within `size` of its first, which lie in a segment or two.
    while end < len(numbers):
        first = numbers[end]
        if runs and (steps == SEGMENTS_PER_QUERY or low < 0 <= first):
            yield slice(start, end), runs
            runs, start, steps = {}, end, 0
        if not runs or first - runs[low] > size:
            low = first
        end = bisect_left(numbers, min(first + size, 0) if first < 0 else first + size, end)
        runs[low], steps = numbers[end - 1], steps + 1
    if runs:
        yield slice(start, end), runs
