"""Each calibrator's latest status, so that a fleet's can be read without judging each one."""

from sqlalchemy import JSON, BigInteger, Column, Double, Integer, Table, Text

from calibrd.server.db.tables.base import metadata, owner, required

statuses = Table(
    "statuses",
    metadata,
    owner(primary_key=True),
    # What the status rests on: it holds until one of the first two changes, or the third has passed.
    required("data_revision", BigInteger),
    required("event_id", BigInteger),
    required("due_at", BigInteger),
    required("judged_at", BigInteger),
    required("cost", Double),  # of judging, in seconds of CPU
    required("alarms", JSON),  # those that are on: by model, the names of the groups, with "" for all rows
    Column("version", Integer),
    required("state", Text),
    required("alarm", Integer),
    required("group_alarm", Integer),
    required("alarm_groups", Text),
    Column("alarm_since", Text),
    required("score_shift", Integer),
    required("labels_stalled", Integer),
    required("refit_overdue", Integer),
    required("untracked_groups", Text),
    Column("coverage", Double),
    required("reason", Text),
)
