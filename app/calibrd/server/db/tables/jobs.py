"""Schedules, jobs and workers."""

from sqlalchemy import JSON, BigInteger, Column, Integer, Table, Text

from calibrd.server.db.tables.base import Key, metadata, owner, required

schedules = Table(
    "schedules",
    metadata,
    owner(primary_key=True),
    required("cron", Text),
    required("timezone", Text),
    required("request", JSON),
    required("due_at", BigInteger),  # the first tick that has not been dealt with
    Column("last_inputs", Text),  # what the last scheduled refit rested on
)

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
)

heartbeats = Table(
    "heartbeats",
    metadata,
    Column("worker", Text, primary_key=True),
    required("beats", BigInteger),  # a count, not a time, so that machines' clocks need not agree
)
