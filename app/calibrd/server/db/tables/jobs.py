"""Schedules, and the queue of refits."""

from sqlalchemy import JSON, BigInteger, Column, Index, Integer, Table, Text, text

from calibrd.server.db.tables.base import Key, metadata, owner, required

schedules = Table(
    "schedules",
    metadata,
    owner(primary_key=True),
    Column("model", Key, primary_key=True),  # empty for the calibrator's general schedule
    required("cron", Text),
    required("timezone", Text),
    required("request", JSON),
    Column("due_at", BigInteger, nullable=False, index=True),  # the first tick that has not been queued
)

_RUNNING = text("state = 'running'")
_QUEUED = text("state = 'queued'")

jobs = Table(
    "jobs",
    metadata,
    Column("id", Key, primary_key=True),
    owner(),
    required("created_at", BigInteger),
    Column("finished_at", BigInteger),
    required("trigger", Text),
    required("request", JSON),
    required("state", Text),
    Column("outcome", Text),
    Column("reason", Text),
    Column("version", Integer),
    Column("model", Text),
    Column("actor", Text),
    Column("actor_reason", Text),
    Column("inputs", Text),  # a digest of all that the refit rested on
    required("attempts", Integer),
    Column("worker", Text),
    Column("heartbeat_at", BigInteger),
    Index("ix_jobs_finished", "calibrator_id", "finished_at"),
    # Unique, so that the database itself keeps a calibrator's refits to one at a time.
    Index("ix_jobs_running", "calibrator_id", unique=True, sqlite_where=_RUNNING, postgresql_where=_RUNNING),
    Index("ix_jobs_queued", "trigger", "created_at", sqlite_where=_QUEUED, postgresql_where=_QUEUED),
)
