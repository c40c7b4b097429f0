"""Store rows with ids in segments, with their clusters and their labels' arrival, and erased ids as digests."""

import json
import struct
from collections.abc import Sequence
from hashlib import blake2b
from itertools import groupby, islice
from typing import Any

import sqlalchemy as sa
from alembic import op
from msgspec import msgpack

from calibrd.server.db.dialects import database_time

revision = "0003"
down_revision = "0002"

DAY = 86_400_000
# The layouts of this revision and the one before. They are repeated here, as the store's may change.
OLD_LABEL, OLD_EARLIER = struct.Struct("<hd"), struct.Struct("<qhd")
ENTRY, EARLIER, TIME = struct.Struct("<qqqhdqqq"), struct.Struct("<qhdq"), struct.Struct("<q")
SEGMENT_ROWS, SEGMENT_BYTES = 128, 2**16

Key = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def required(name: str, kind: Any, *arguments: Any, **options: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, *arguments, nullable=False, **options)


def owner(**options: Any) -> sa.Column[Any]:
    return required("calibrator_id", sa.Integer, sa.ForeignKey("calibrators.id", ondelete="CASCADE"), **options)


def upgrade() -> None:
    segments = op.create_table(
        "segments",
        required("calibrator_id", sa.Integer, primary_key=True),
        required("last_row", sa.BigInteger, primary_key=True),
        required("first_time", sa.BigInteger),
        required("last_time", sa.BigInteger),
        required("entries", sa.LargeBinary),
        sa.Column("earlier_labels", sa.LargeBinary),
        required("records", sa.LargeBinary),
        sa.Column("groups", sa.LargeBinary),
        required("ids", sa.LargeBinary),
    )
    op.create_index("ix_segments_time", "segments", ["calibrator_id", "first_time", "last_time", "last_row"])
    numbers = op.create_table(
        "row_numbers",
        required("calibrator_id", sa.Integer, primary_key=True),
        required("id", Key, primary_key=True),
        required("number", sa.BigInteger),
        sqlite_with_rowid=False,
    )
    erased = op.create_table(
        "erased_ids", owner(primary_key=True), required("digest", Key, primary_key=True), sqlite_with_rowid=False
    )
    op.create_table(
        "label_changes",
        required("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        owner(index=True),
        required("old_entries", sa.LargeBinary),
        required("entries", sa.LargeBinary),
        required("records", sa.LargeBinary),
        sa.Column("groups", sa.LargeBinary),
    )
    clock = op.create_table(
        "expiry_clock",
        required("id", sa.Integer, primary_key=True, autoincrement=False),
        required("time", sa.BigInteger),
        sa.Column("jumped_to", sa.BigInteger),
    )
    op.add_column("chunks", sa.Column("clusters", sa.LargeBinary))
    op.add_column("batches", sa.Column("headers", sa.JSON))
    connection = op.get_bind()
    if connection.dialect.name == "postgresql":
        # As in revision 0001: compressing takes longer than writing, and statistics mislead about a new calibrator.
        for table, columns in (
            ("segments", ("entries", "records", "ids")),
            ("label_changes", ("old_entries", "entries", "records")),
            ("chunks", ("clusters",)),
        ):
            op.execute(f"ALTER TABLE {table} " + ", ".join(f"ALTER {c} SET STORAGE EXTERNAL" for c in columns))
        for table in ("segments", "row_numbers", "erased_ids"):
            op.execute(f"ALTER TABLE {table} ALTER calibrator_id SET STATISTICS 0")
    now = database_time(connection)
    connection.execute(clock.insert().values(id=1, time=now))
    for calibrator_id in connection.scalars(sa.text("SELECT id FROM calibrators")).all():
        move_rows(connection, calibrator_id, now, segments, numbers, erased)
    op.drop_table("predictions")


def move_rows(
    connection: sa.Connection, calibrator_id: int, now: int, segments: sa.Table, numbers: sa.Table, erased: sa.Table
) -> None:
    ours = f"FROM predictions WHERE calibrator_id = {calibrator_id}"
    erased_ids = connection.scalars(sa.text(f"SELECT id {ours} AND time IS NULL")).all()
    if digests := [blake2b(key.encode(), digest_size=16).hexdigest() for key in erased_ids]:
        connection.execute(erased.insert(), [{"calibrator_id": calibrator_id, "digest": digest} for digest in digests])
    count = 0
    for which in ("record IS NOT NULL", "record IS NULL AND time IS NOT NULL"):
        query = sa.text(f"SELECT * {ours} AND {which} ORDER BY time").execution_options(yield_per=1000)
        for _, of_day in groupby(connection.execute(query), lambda row: row.time // DAY):
            for first in of_day:
                size = min(SEGMENT_ROWS, SEGMENT_BYTES // len(first.record or b" ") or 1)
                rows = [first, *islice(of_day, size - 1)]  # noqa: B031
                start = count if first.record else -count - len(rows)
                count += len(rows)
                connection.execute(segments.insert(), {"calibrator_id": calibrator_id, **segment(rows, start, now)})
                index = [{"calibrator_id": calibrator_id, "id": r.id, "number": n} for n, r in enumerate(rows, start)]
                connection.execute(numbers.insert(), index)
    counters = f"next_row = {count}, tallied_rows = {count}, erasures = {len(digests)}"
    connection.execute(sa.text(f"UPDATE calibrators SET {counters} WHERE id = {calibrator_id}"))


def segment(rows: Sequence[sa.Row[Any]], start: int, now: int) -> dict[str, Any]:
    entries, earlier = [], {}
    for number, row in enumerate(rows, start):
        # When a label arrived was not kept, so it counts as having come with its prediction.
        offset = 8 if len(row.record or b"") <= 44 else (len(row.record) - 38) // 2
        arrival = TIME.unpack_from(row.record, offset + 8)[0] if row.record else row.time
        decided_at = row.label_time if row.label_time and row.label_time <= now + DAY else 0
        label = OLD_LABEL.unpack(row.label)
        entries.append(ENTRY.pack(number, 0, row.batch or 0, *label, arrival, decided_at, row.label_batch or 0))
        if row.earlier_labels:
            earlier[number] = b"".join(
                EARLIER.pack(*old, arrival) for old in OLD_EARLIER.iter_unpack(row.earlier_labels)
            )
    members = [json.loads(row.groups or "{}") | ({"": row.model} if row.model else {}) for row in rows]
    groups = {name: [member.get(name) for member in members] for name in sorted(set().union(*members))}
    return {
        "last_row": start + len(rows) - 1,
        "first_time": rows[0].time,
        "last_time": rows[-1].time,
        "entries": b"".join(entries),
        "earlier_labels": msgpack.encode(earlier) if earlier else None,
        "records": b"".join(row.record or TIME.pack(row.time) for row in rows),
        "groups": msgpack.encode(groups) if groups else None,
        "ids": msgpack.encode([row.id for row in rows]),
    }
