"""Record each model's live version, who changed what, and which events were delivered; queue jobs in their table."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

KEY = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")

# What DBOS, the earlier job engine, kept in an SQLite file; tables that others refer to come last. On PostgreSQL it
# used the schema `dbos`, which other applications may share, so that is left alone.
DBOS_TABLES = (
    *("notifications", "streams", "operation_outputs", "workflow_events", "workflow_events_history", "workflow_input"),
    *("workflow_output", "workflow_schedules", "application_versions", "queues", "external_objects"),
    *("durable_object_state", "workflow_status", "dbos_migrations"),
)


def upgrade() -> None:
    extend_versions()
    extend_calibrators()
    detach_events()
    record_live_periods()
    key_schedules_by_model()
    queue_jobs_in_their_table()


def owner() -> sa.Column[int]:
    return sa.Column("calibrator_id", sa.Integer(), sa.ForeignKey("calibrators.id", ondelete="CASCADE"), nullable=False)


def add_columns(table: str, **types: Any) -> None:
    for name, kind in types.items():
        op.add_column(table, sa.Column(name, kind))


def extend_versions() -> None:
    add_columns("versions", fitted_from=sa.BigInteger(), rows_digest=sa.Text(), actor=sa.Text(), reason=sa.Text())
    add_columns("versions", decision=sa.JSON(), idempotency_key=sa.Text(), request_digest=sa.Text())
    op.create_index("ix_versions_idempotency_key", "versions", ["calibrator_id", "idempotency_key"], unique=True)
    op.execute("UPDATE versions SET model = NULL WHERE model = ''")


def extend_calibrators() -> None:
    """The live version's model is put in service, and the stack of earlier live versions becomes rows."""
    add_columns("calibrators", live_model=sa.Text(), seasonal=sa.Text())
    op.add_column("calibrators", sa.Column("models", sa.JSON(), nullable=False, server_default="{}"))
    for counter in ("next_row", "tallied_rows", "untallied_work", "erasures"):
        op.add_column("calibrators", sa.Column(counter, sa.BigInteger(), nullable=False, server_default="0"))
    promotions = op.create_table(
        "promotions",
        sa.Column("id", SERIAL, primary_key=True),
        owner(),
        sa.Column("model", sa.Text()),
        sa.Column("model_version", sa.Integer()),
        sa.Column("live_version", sa.Integer()),
    )
    op.create_index("ix_promotions_calibrator_id", "promotions", ["calibrator_id"])
    connection = op.get_bind()
    calibrators = sa.Table("calibrators", sa.MetaData(), autoload_with=connection)
    named = connection.exec_driver_sql("SELECT calibrator_id, number, model FROM versions WHERE model IS NOT NULL")
    model_of = {(calibrator_id, number): model for calibrator_id, number, model in named}
    steps = []
    for row in connection.execute(calibrators.select().where(calibrators.c.live_version.is_not(None))).all():
        stack = [(number, model_of.get((row.id, number))) for number in (*row.earlier_live_versions, row.live_version)]
        steps += [{"calibrator_id": row.id, **step} for step in displaced_by_each(stack)]
        if model := stack[-1][1]:
            models = {model: {"version": row.live_version, "held": row.held}}
            connection.execute(
                calibrators.update().where(calibrators.c.id == row.id).values(live_model=model, models=models)
            )
    op.bulk_insert(promotions, steps)
    op.execute("ALTER TABLE calibrators DROP COLUMN earlier_live_versions")


def displaced_by_each(stack: list[tuple[int, str | None]]) -> Iterator[dict[str, Any]]:
    newest_of: dict[str | None, int] = {}
    for (before, model_before), (_, model) in pairwise(stack):
        newest_of[model_before] = before
        same_model = model is not None and model == model_before
        yield {
            "model": model,
            "model_version": model and newest_of.get(model),
            "live_version": None if same_model else before,
        }


def detach_events() -> None:
    """SQLite cannot drop a foreign key, so the table is built anew."""
    op.execute("CREATE TEMPORARY TABLE old_events AS SELECT * FROM events")
    op.drop_table("events")
    op.create_table(
        "events",
        sa.Column("id", SERIAL, primary_key=True, autoincrement=False),
        sa.Column("calibrator_id", sa.Integer(), nullable=False),
        sa.Column("name", KEY, nullable=False),
        sa.Column("time", sa.BigInteger(), nullable=False),
        sa.Column("type", sa.Text(), nullable=False),
        sa.Column("version", sa.Integer()),
        sa.Column("model", sa.Text()),
        sa.Column("outcome", sa.Text()),
        sa.Column("text", sa.Text(), nullable=False),
        sa.Column("actor", sa.Text()),
        sa.Column("reason", sa.Text()),
    )
    op.execute(
        "INSERT INTO events (id, calibrator_id, name, time, type, version, model, text) "
        "SELECT e.id, e.calibrator_id, c.name, e.time, e.type, e.version, v.model, e.text "
        "FROM old_events e JOIN calibrators c ON c.id = e.calibrator_id "
        "LEFT JOIN versions v ON v.calibrator_id = e.calibrator_id AND v.number = e.version"
    )
    op.drop_table("old_events")
    for outcome in ("promoted", "stored", "kept", "skipped", "failed"):
        op.execute(f"UPDATE events SET outcome = '{outcome}' WHERE type = 'refit' AND text LIKE 'Refit {outcome}%'")
    op.create_index("ix_events_by_calibrator", "events", ["calibrator_id", "id"])
    op.create_index("ix_events_by_type", "events", ["type", "calibrator_id", "time"])
    op.create_index("ix_events_by_name", "events", ["name", "id"])
    op.create_table(
        "event_cursors",
        sa.Column("name", KEY, primary_key=True),
        sa.Column("event_id", sa.BigInteger(), nullable=False),
    )
    op.execute("INSERT INTO event_cursors SELECT 'newest', coalesce(max(id), 0) FROM events")
    op.create_table(
        "webhook_deliveries",
        sa.Column("event_id", sa.BigInteger(), primary_key=True, autoincrement=False),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("due_at", sa.BigInteger(), nullable=False),
    )


def record_live_periods() -> None:
    """Each version was live from the event that made it so until the next that named another."""
    op.create_table(
        "live_periods",
        sa.Column("id", SERIAL, primary_key=True),
        owner(),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("start", sa.BigInteger(), nullable=False),
        sa.Column("end", sa.BigInteger()),
    )
    op.create_index("ix_live_periods_calibrator_id", "live_periods", ["calibrator_id"])
    in_turn = "OVER (PARTITION BY calibrator_id ORDER BY id)"
    op.execute(
        'INSERT INTO live_periods (calibrator_id, version, start, "end") '
        f"SELECT calibrator_id, version, time, lead(time) {in_turn} FROM "
        f"(SELECT *, lag(version, 1, 0) {in_turn} AS earlier FROM events WHERE type IN ('promotion', 'rollback')) AS e "
        "WHERE version <> earlier ORDER BY id"
    )


def key_schedules_by_model() -> None:
    op.execute("CREATE TEMPORARY TABLE old_schedules AS SELECT * FROM schedules")
    op.drop_table("schedules")
    op.create_table(
        "schedules",
        owner(),
        sa.Column("model", KEY, nullable=False),
        sa.Column("cron", sa.Text(), nullable=False),
        sa.Column("timezone", sa.Text(), nullable=False),
        sa.Column("request", sa.JSON(), nullable=False),
        sa.Column("due_at", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("calibrator_id", "model"),
    )
    op.execute(
        "INSERT INTO schedules (calibrator_id, model, cron, timezone, request, due_at) "
        "SELECT calibrator_id, '', cron, timezone, request, due_at FROM old_schedules"
    )
    op.drop_table("old_schedules")
    op.create_index("ix_schedules_due_at", "schedules", ["due_at"])


def queue_jobs_in_their_table() -> None:
    """Every job that DBOS had yet to finish has a row here, and a tick that it had yet to run is still due."""
    add_columns("jobs", model=sa.Text(), actor=sa.Text(), actor_reason=sa.Text(), inputs=sa.Text())
    op.add_column("jobs", sa.Column("attempts", sa.Integer(), nullable=False, server_default="0"))
    add_columns("jobs", worker=sa.Text(), heartbeat_at=sa.BigInteger())
    op.execute("UPDATE jobs SET state = 'queued' WHERE state = 'running'")
    op.create_index("ix_jobs_finished", "jobs", ["calibrator_id", "finished_at"])
    for state, columns in (("running", ["calibrator_id"]), ("queued", ["trigger", "created_at"])):
        only = sa.text(f"state = '{state}'")
        op.create_index(
            f"ix_jobs_{state}", "jobs", columns, unique=state == "running", sqlite_where=only, postgresql_where=only
        )
    op.drop_table("heartbeats")
    if op.get_bind().dialect.name == "sqlite" and sa.inspect(op.get_bind()).has_table("dbos_migrations"):
        for table in DBOS_TABLES:
            op.drop_table(table, if_exists=True)
