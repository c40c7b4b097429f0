"""What the API and the workers must agree on to share the job engine, DBOS."""

from functools import cache

import sqlalchemy as sa
from dbos import DBOS, DBOSClient, DBOSPortableJSONSerializer, EnqueueOptions

from calibrd.server.db.engine import Database

APPLICATION = "calibrd"
# Constant, so that a new release finishes the jobs of the old. That makes each workflow's order of steps a
# contract, which is why each has a single step.
APPLICATION_VERSION = "1"
QUEUE = "refits"
REFIT_WORKFLOW = "refit"
TICK_WORKFLOW = "tick"


def migrate_job_engine(database: Database) -> None:
    DBOS.migrate(database.url.render_as_string(hide_password=False))


@cache
def _client(engine: sa.Engine) -> DBOSClient:
    return DBOSClient(
        system_database_engine=engine,
        serializer=DBOSPortableJSONSerializer(),
        application_name=APPLICATION,
        retry_connection_errors=False,
        lazy=True,
    )


def enqueue(
    connection: sa.Connection, workflow: str, workflow_id: str, calibrator_id: int, *arguments: str | int
) -> None:
    """Commits or rolls back with the caller's transaction. A calibrator's jobs run one at a time."""
    options = EnqueueOptions(
        workflow_name=workflow,
        queue_name=QUEUE,
        workflow_id=workflow_id,
        app_version=APPLICATION_VERSION,
        queue_partition_key=str(calibrator_id),
    )
    _client(connection.engine).enqueue_in_transaction(connection, options, *arguments)
