"""Calibrators, their versions and their history."""

from sqlalchemy import JSON, BigInteger, Boolean, Column, Double, Integer, LargeBinary, Table, Text

from calibrd.server.db.tables.base import Key, Serial, metadata, owner, required

# Outlives its calibrator, so that a name never reuses a version number.
version_counters = Table(
    "version_counters",
    metadata,
    Column("name", Key, primary_key=True),
    required("last_version", Integer),
)

calibrators = Table(
    "calibrators",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("name", Key, nullable=False, unique=True),
    required("signature", JSON),
    required("created_at", BigInteger),
    Column("live_version", Integer),
    required("earlier_live_versions", JSON),  # a stack, for rollbacks
    required("held", Boolean),
    required("label_delay", Text),
    required("missing_label", Text),
    required("min_coverage", Double),
    Column("retention", Text),
    required("alarm_tolerance", Double),
    required("data_revision", BigInteger),  # counts writes of rows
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
    owner(primary_key=True),
    Column("number", Integer, primary_key=True),
    required("created_at", BigInteger),
    required("method", Text),
    required("options", JSON),
    Column("model", Text),
    required("rows", BigInteger),
    Column("fitted_through", BigInteger),  # refits only: the newest prediction time among the rows
    required("findings", JSON),  # validation, warnings and details
    required("score_reference", JSON),
    required("curve", JSON),
    required("checksum", Text),
    required("blob", LargeBinary),
)

events = Table(
    "events",
    metadata,
    Column("id", Serial, primary_key=True),
    owner(),
    required("time", BigInteger),
    required("type", Text),
    Column("version", Integer),
    required("text", Text),
)
