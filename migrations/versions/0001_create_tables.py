"""Create the tables."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

KEY = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "calibrators",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("name", KEY, nullable=False),
        sa.Column("signature", sa.JSON(), nullable=False),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.Column("live_version", sa.Integer(), nullable=True),
        sa.Column("earlier_live_versions", sa.JSON(), nullable=False),
        sa.Column("held", sa.Boolean(), nullable=False),
        sa.Column("label_delay", sa.Text(), nullable=False),
        sa.Column("missing_label", sa.Text(), nullable=False),
        sa.Column("min_coverage", sa.Double(), nullable=False),
        sa.Column("retention", sa.Text(), nullable=True),
        sa.Column("alarm_tolerance", sa.Double(), nullable=False),
        sa.Column("data_revision", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("name"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "chunks",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("calibrator_id", sa.Integer(), nullable=False),
        sa.Column("batch", sa.BigInteger(), nullable=False),
        sa.Column("first_time", sa.BigInteger(), nullable=False),
        sa.Column("last_time", sa.BigInteger(), nullable=False),
        sa.Column("model", sa.Text(), nullable=True),
        sa.Column("group_values", sa.JSON(), nullable=False),
        sa.Column("group_codes", sa.LargeBinary(), nullable=False),
        sa.Column("labels", sa.LargeBinary(), nullable=False),
        sa.Column("records", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(op.f("ix_chunks_batch"), "chunks", ["batch"], unique=False)
    op.create_index("ix_chunks_time", "chunks", ["calibrator_id", "first_time", "last_time"], unique=False)
    op.create_table(
        "deleted_calibrators",
        sa.Column("id", sa.Integer(), autoincrement=False, nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "heartbeats",
        sa.Column("worker", sa.Text(), nullable=False),
        sa.Column("beats", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("worker"),
    )
    op.create_table(
        "predictions",
        sa.Column("calibrator_id", sa.Integer(), nullable=False),
        sa.Column("id", KEY, nullable=False),
        sa.Column("time", sa.BigInteger(), nullable=True),
        sa.Column("record", sa.LargeBinary(), nullable=True),
        sa.Column("groups", sa.Text(), nullable=True),
        sa.Column("model", sa.Text(), nullable=True),
        sa.Column("batch", sa.BigInteger(), nullable=True),
        sa.Column("label", sa.LargeBinary(), nullable=False),
        sa.Column("label_time", sa.BigInteger(), nullable=True),
        sa.Column("label_batch", sa.BigInteger(), nullable=True),
        sa.Column("earlier_labels", sa.LargeBinary(), nullable=True),
        sa.PrimaryKeyConstraint("calibrator_id", "id"),
    )
    op.create_index("ix_predictions_time", "predictions", ["calibrator_id", "time"], unique=False)
    op.create_table(
        "version_counters",
        sa.Column("name", KEY, nullable=False),
        sa.Column("last_version", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "batches",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("calibrator_id", sa.Integer(), nullable=False),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.Column("idempotency_key", sa.Text(), nullable=True),
        sa.Column("digest", sa.Text(), nullable=True),
        sa.Column("rows", sa.BigInteger(), nullable=True),
        sa.Column("first_time", sa.BigInteger(), nullable=True),
        sa.Column("last_time", sa.BigInteger(), nullable=True),
        sa.ForeignKeyConstraint(["calibrator_id"], ["calibrators.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("calibrator_id", "idempotency_key"),
        sqlite_autoincrement=True,
    )
    op.create_index(op.f("ix_batches_calibrator_id"), "batches", ["calibrator_id"], unique=False)
    op.create_table(
        "events",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("calibrator_id", sa.Integer(), nullable=False),
        sa.Column("time", sa.BigInteger(), nullable=False),
        sa.Column("type", sa.Text(), nullable=False),
        sa.Column("version", sa.Integer(), nullable=True),
        sa.Column("text", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["calibrator_id"], ["calibrators.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(op.f("ix_events_calibrator_id"), "events", ["calibrator_id"], unique=False)
    op.create_table(
        "jobs",
        sa.Column("id", KEY, nullable=False),
        sa.Column("calibrator_id", sa.Integer(), nullable=False),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.Column("finished_at", sa.BigInteger(), nullable=True),
        sa.Column("trigger", sa.Text(), nullable=False),
        sa.Column("request", sa.JSON(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("outcome", sa.Text(), nullable=True),
        sa.Column("reason", sa.Text(), nullable=True),
        sa.Column("version", sa.Integer(), nullable=True),
        sa.ForeignKeyConstraint(["calibrator_id"], ["calibrators.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(op.f("ix_jobs_calibrator_id"), "jobs", ["calibrator_id"], unique=False)
    op.create_table(
        "label_deliveries",
        sa.Column("calibrator_id", sa.Integer(), nullable=False),
        sa.Column("hour", sa.BigInteger(), nullable=False),
        sa.Column("time", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(["calibrator_id"], ["calibrators.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("calibrator_id", "hour"),
    )
    op.create_table(
        "rollups",
        sa.Column("calibrator_id", sa.Integer(), nullable=False),
        sa.Column("part", KEY, nullable=False),
        sa.Column("span", sa.BigInteger(), nullable=False),
        sa.Column("start", sa.BigInteger(), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["calibrator_id"], ["calibrators.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("calibrator_id", "part", "span", "start", "version"),
    )
    op.create_table(
        "schedules",
        sa.Column("calibrator_id", sa.Integer(), nullable=False),
        sa.Column("cron", sa.Text(), nullable=False),
        sa.Column("timezone", sa.Text(), nullable=False),
        sa.Column("request", sa.JSON(), nullable=False),
        sa.Column("due_at", sa.BigInteger(), nullable=False),
        sa.Column("last_inputs", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(["calibrator_id"], ["calibrators.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("calibrator_id"),
    )
    op.create_table(
        "versions",
        sa.Column("calibrator_id", sa.Integer(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("created_at", sa.BigInteger(), nullable=False),
        sa.Column("method", sa.Text(), nullable=False),
        sa.Column("options", sa.JSON(), nullable=False),
        sa.Column("model", sa.Text(), nullable=True),
        sa.Column("rows", sa.BigInteger(), nullable=False),
        sa.Column("fitted_through", sa.BigInteger(), nullable=True),
        sa.Column("findings", sa.JSON(), nullable=False),
        sa.Column("score_reference", sa.JSON(), nullable=False),
        sa.Column("curve", sa.JSON(), nullable=False),
        sa.Column("checksum", sa.Text(), nullable=False),
        sa.Column("blob", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["calibrator_id"], ["calibrators.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("calibrator_id", "number"),
    )
    if op.get_bind().dialect.name == "postgresql":
        # Floating-point numbers hardly compress, and trying takes longer than writing them.
        for table, column in (
            ("chunks", "records"),
            ("predictions", "record"),
            ("rollups", "data"),
            ("versions", "blob"),
        ):
            op.execute(f"ALTER TABLE {table} ALTER {column} SET STORAGE EXTERNAL")
        # With statistics, the planner takes a calibrator that is newer than they are to have no rows, and so scans all
        # of them through the wrong index.
        for table in ("chunks", "predictions", "rollups"):
            op.execute(f"ALTER TABLE {table} ALTER calibrator_id SET STATISTICS 0")
