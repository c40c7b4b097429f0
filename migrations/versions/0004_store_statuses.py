"""Store each calibrator's latest status."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "statuses",
        sa.Column("calibrator_id", sa.Integer, sa.ForeignKey("calibrators.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("data_revision", sa.BigInteger, nullable=False),
        sa.Column("event_id", sa.BigInteger, nullable=False),
        sa.Column("due_at", sa.BigInteger, nullable=False),
        sa.Column("judged_at", sa.BigInteger, nullable=False),
        sa.Column("cost", sa.Double, nullable=False),
        sa.Column("alarms", sa.JSON, nullable=False),
        sa.Column("version", sa.Integer),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("alarm", sa.Integer, nullable=False),
        sa.Column("group_alarm", sa.Integer, nullable=False),
        sa.Column("alarm_groups", sa.Text, nullable=False),
        sa.Column("alarm_since", sa.Text),
        sa.Column("score_shift", sa.Integer, nullable=False),
        sa.Column("labels_stalled", sa.Integer, nullable=False),
        sa.Column("refit_overdue", sa.Integer, nullable=False),
        sa.Column("untracked_groups", sa.Text, nullable=False),
        sa.Column("coverage", sa.Double),
        sa.Column("reason", sa.Text, nullable=False),
    )
