"""Calibrators, their versions and their history."""

from sqlalchemy import JSON, BigInteger, Boolean, Column, Double, Index, Integer, LargeBinary, Table, Text

from calibrd.server.db.tables.base import Key, Serial, metadata, owner, required


def _counter(name: str) -> Column[int]:
    return Column(name, BigInteger, nullable=False, server_default="0")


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
    Column("live_version", Integer),  # serves requests that name no model
    Column("live_model", Text),  # the model of that version
    required("held", Boolean),
    required("models", JSON),  # each model in service, with its own live version and hold
    required("label_delay", Text),
    required("missing_label", Text),
    required("min_coverage", Double),
    Column("retention", Text),
    required("alarm_tolerance", Double),
    Column("seasonal", Text),
    required("data_revision", BigInteger),  # counts writes of rows
    _counter("next_row"),  # the number of the next row with an id
    _counter("tallied_rows"),  # rows with lower numbers are in the roll-ups
    _counter("untallied_work"),  # how far the roll-ups lag behind; see store/rows/backlog.py
    _counter("erasures"),  # how many ids were erased
    _counter("delivery_minute"),  # of the arrival that `label_deliveries` last noted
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
    Column("fitted_through", BigInteger),  # the newest time among the rows, if they had times
    Column("fitted_from", BigInteger),  # the oldest
    Column("rows_digest", Text),
    Column("actor", Text),
    Column("reason", Text),
    required("findings", JSON),  # validation, warnings, details and columns
    Column("decision", JSON(none_as_null=True)),
    required("score_reference", JSON),
    required("curve", JSON),
    required("checksum", Text),
    required("blob", LargeBinary),
    Column("idempotency_key", Text),
    Column("request_digest", Text),
    Index("ix_versions_idempotency_key", "calibrator_id", "idempotency_key", unique=True),
)

# What each promotion displaced. A rollback undoes the newest, and deletes it.
promotions = Table(
    "promotions",
    metadata,
    Column("id", Serial, primary_key=True),
    owner(),
    Column("model", Text),
    Column("model_version", Integer),  # that model's live version until then
    Column("live_version", Integer),  # the calibrator's until then, unless that was the same model's
)

live_periods = Table(
    "live_periods",
    metadata,
    Column("id", Serial, primary_key=True),
    owner(),
    required("version", Integer),
    required("start", BigInteger),
    Column("end", BigInteger),
)
