"""The tree of time buckets that roll-ups are kept in, and its rows in the database.

Every day and hour that has rows has a bucket per version. An hour or anything shorter is split into the next span
exactly while it holds more than `leaf_rows`, all versions together. So whatever the traffic, a window is some whole
buckets plus, at each edge, a bounded number of rows. The spans and that bound are part of the stored format.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from calibrd.clock import DAY, HOUR
from calibrd.data.signature import Signature
from calibrd.server.db.dialects import Statement, json_of
from calibrd.server.db.tables.rows import rollups
from calibrd.server.store.rollups.packing import rows_in
from calibrd.server.store.rollups.tally import Part

SPANS = (DAY, HOUR, 600_000, 60_000, 5000, 250, 10, 1)
LEAF_ROWS = 16_384
LEAF_VALUES = 500_000  # rows times classes

PART_NAMES = {part: part.name.lower() for part in Part}

_c = rollups.c
_OF_SPAN = (
    "SELECT part, start, version, data FROM rollups "
    "WHERE calibrator_id = :owner AND span = :span AND part IN(:parts AS text)"
)
_AT = Statement(f"{_OF_SPAN} AND start IN(:starts AS bigint)")
_BETWEEN = Statement(f"{_OF_SPAN} AND start >= :first AND start < :end")
_WRITE = Statement(
    "INSERT INTO rollups (calibrator_id, part, span, start, version, data) "
    "VALUES (:owner, :part, :span, :start, :version, :data) "
    "ON CONFLICT (calibrator_id, part, span, start, version) DO UPDATE SET data = excluded.data"
)
_DELETE = Statement(
    "DELETE FROM rollups "
    "WHERE calibrator_id = :owner AND part = :part AND span = :span AND start = :start AND version = :version"
)

BlobKey = tuple[str, int, int, int]  # a part's name, a span, a start and a version


class Blob(NamedTuple):
    part: str
    start: int
    version: int
    data: bytes


def leaf_rows(signature: Signature) -> int:
    return min(LEAF_ROWS, LEAF_VALUES // (signature.class_count or 1))


def is_split(span: int, rows: int, signature: Signature) -> bool:
    return span == DAY or (span > 1 and rows > leaf_rows(signature))


def rows_by_start(blobs: Iterable[Blob], part: Part) -> Counter[int]:
    """`part` must be one that every write touches, which the groups' is not."""
    rows: Counter[int] = Counter()
    for blob in blobs:
        if blob.part == PART_NAMES[part]:
            rows[blob.start] += rows_in(blob.data)
    return rows


def blobs_at(
    connection: sa.Connection, calibrator_id: int, parts: Sequence[Part], span: int, starts: list[int]
) -> list[Blob]:
    names = json_of([PART_NAMES[part] for part in parts])
    return list(
        map(Blob._make, _AT.fetch(connection, owner=calibrator_id, span=span, parts=names, starts=json_of(starts)))
    )


def blobs_between(
    connection: sa.Connection, calibrator_id: int, parts: Sequence[Part], span: int, start: int, end: int
) -> list[Blob]:
    """Those whose bucket overlaps [start, end)."""
    names, first = json_of([PART_NAMES[part] for part in parts]), start - start % span
    found = _BETWEEN.fetch(connection, owner=calibrator_id, span=span, parts=names, first=first, end=end)
    return list(map(Blob._make, found))


def write_blobs(connection: sa.Connection, calibrator_id: int, blobs: Mapping[BlobKey, bytes]) -> None:
    for (part, span, start, version), data in blobs.items():
        _WRITE.send(connection, owner=calibrator_id, part=part, span=span, start=start, version=version, data=data)


def delete_blobs(connection: sa.Connection, calibrator_id: int, keys: Iterable[BlobKey]) -> None:
    for part, span, start, version in keys:
        _DELETE.send(connection, owner=calibrator_id, part=part, span=span, start=start, version=version)


def delete_within(connection: sa.Connection, calibrator_id: int, span: int, start: int) -> None:
    """Everything that a bucket was split into."""
    connection.execute(
        rollups.delete().where(
            _c.calibrator_id == calibrator_id,
            _c.part.in_(PART_NAMES.values()),
            _c.span.in_(SPANS[SPANS.index(span) + 1 :]),
            _c.start.between(start, start + span - 1),
        )
    )
