"""The schema. A test holds it equal to what the migrations build. Times are epoch milliseconds."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy import JSON, BigInteger, Boolean, Column, Double, Index, Integer, LargeBinary, Table, Text

metadata = sa.MetaData()

_Serial = BigInteger().with_variant(Integer, "sqlite")
_Key = Text().with_variant(Text(collation="C"), "postgresql")  # byte order: faster, and the same on both databases


def _required(name: str, kind: Any) -> Column[Any]:
    return Column(name, kind, nullable=False)


def _owner(*, primary_key: bool = False) -> Column[int]:
    owner = sa.ForeignKey("calibrators.id", ondelete="CASCADE")
    return Column("calibrator_id", Integer, owner, primary_key=primary_key, nullable=False, index=not primary_key)


# Outlives its calibrator, so that a name never reuses a version number.
version_counters = Table(
    "version_counters",
    metadata,
    Column("name", _Key, primary_key=True),
    _required("last_version", Integer),
)

calibrators = Table(
    "calibrators",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("name", _Key, nullable=False, unique=True),
    _required("signature", JSON),
    _required("created_at", BigInteger),
    Column("live_version", Integer),
    _required("earlier_live_versions", JSON),  # a stack, for rollbacks
    _required("held", Boolean),
    _required("label_delay", Text),
    _required("missing_label", Text),
    _required("min_coverage", Double),
    Column("retention", Text),
    _required("alarm_tolerance", Double),
    _required("data_revision", BigInteger),  # counts writes of rows
    sqlite_autoincrement=True,
)

# Calibrators whose rows are still being removed, a little at a time.
deleted_calibrators = Table(
    "deleted_calibrators",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
)

versions = Table(
    "versions",
    metadata,
    _owner(primary_key=True),
    Column("number", Integer, primary_key=True),
    _required("created_at", BigInteger),
    _required("method", Text),
    _required("options", JSON),
    Column("model", Text),
    _required("rows", BigInteger),
    Column("fitted_through", BigInteger),  # refits only: the newest prediction time among the rows
    _required("findings", JSON),  # validation, warnings and details
    _required("score_reference", JSON),
    _required("curve", JSON),
    _required("checksum", Text),
    _required("blob", LargeBinary),
)

events = Table(
    "events",
    metadata,
    Column("id", _Serial, primary_key=True),
    _owner(),
    _required("time", BigInteger),
    _required("type", Text),
    Column("version", Integer),
    _required("text", Text),
)

# A row per id; its prediction or its label may come first. `app/observations/records.py` gives the bytes' layout.
# No foreign key here or on chunks: it would slow every insert, and make a delete one huge transaction.
predictions = Table(
    "predictions",
    metadata,
    Column("calibrator_id", Integer, primary_key=True),
    Column("id", _Key, primary_key=True),
    Column("time", BigInteger),  # of the prediction; of the label's arrival while it waits; null once erased
    Column("record", LargeBinary),
    Column("groups", Text),
    Column("model", Text),
    Column("batch", BigInteger),  # the upload that brought the prediction, if one did
    _required("label", LargeBinary),
    Column("label_time", BigInteger),  # as the client stated it
    Column("label_batch", BigInteger),
    Column("earlier_labels", LargeBinary),  # what undoing `label_batch` brings back
    Index("ix_predictions_time", "calibrator_id", "time"),
)

batches = Table(
    "batches",
    metadata,
    Column("id", _Serial, primary_key=True),
    _owner(),
    _required("created_at", BigInteger),
    Column("idempotency_key", Text),
    Column("digest", Text),
    Column("rows", BigInteger),
    Column("first_time", BigInteger),  # of its rows in the id table; null if they are in chunks
    Column("last_time", BigInteger),
    sa.UniqueConstraint("calibrator_id", "idempotency_key"),
    sqlite_autoincrement=True,
)

# Observations without ids, as columns. A chunk's rows lie within one UTC day.
chunks = Table(
    "chunks",
    metadata,
    Column("id", _Serial, primary_key=True),
    _required("calibrator_id", Integer),
    Column("batch", BigInteger, nullable=False, index=True),
    _required("first_time", BigInteger),
    _required("last_time", BigInteger),
    Column("model", Text),
    _required("group_values", JSON),
    _required("group_codes", LargeBinary),
    _required("labels", LargeBinary),
    _required("records", LargeBinary),
    Index("ix_chunks_time", "calibrator_id", "first_time", "last_time"),
)

# The last arrival of labels in each hour that had any.
label_deliveries = Table(
    "label_deliveries",
    metadata,
    _owner(primary_key=True),
    Column("hour", BigInteger, primary_key=True),
    _required("time", BigInteger),
)

rollups = Table(
    "rollups",
    metadata,
    _owner(primary_key=True),
    Column("part", _Key, primary_key=True),
    Column("span", BigInteger, primary_key=True),
    Column("start", BigInteger, primary_key=True),
    Column("version", Integer, primary_key=True),
    _required("data", LargeBinary),
)

schedules = Table(
    "schedules",
    metadata,
    _owner(primary_key=True),
    _required("cron", Text),
    _required("timezone", Text),
    _required("request", JSON),
    _required("due_at", BigInteger),  # the first tick that has not been dealt with
    Column("last_inputs", Text),  # what the last scheduled refit rested on
)

jobs = Table(
    "jobs",
    metadata,
    Column("id", _Key, primary_key=True),
    _owner(),
    _required("created_at", BigInteger),
    Column("finished_at", BigInteger),
    _required("trigger", Text),
    _required("request", JSON),
    _required("state", Text),
    Column("outcome", Text),
    Column("reason", Text),
    Column("version", Integer),
)

heartbeats = Table(
    "heartbeats",
    metadata,
    Column("worker", Text, primary_key=True),
    _required("beats", BigInteger),  # a count, not a time, so that machines' clocks need not agree
)
