"""Takes over the jobs of workers that have died. The job engine alone would leave them pending for ever."""

import time

import sqlalchemy as sa
from dbos import DBOS

from calibrd.clock import HOUR, iso, now_ms
from calibrd.server.db.dialects import insert
from calibrd.server.db.engine import Database
from calibrd.server.db.tables.jobs import heartbeats
from calibrd.server.jobs.store import finish_job, job_id_of
from calibrd.server.services.refit import Decision


class Heartbeat:
    def __init__(self, database: Database, worker: str, timeout: float) -> None:
        self._database = database
        self._worker = worker
        self._timeout = timeout
        self._last_beat = time.monotonic()
        self._seen: dict[str, tuple[int, float]] = {}  # each worker's count, and when we first saw that count

    def beat(self) -> None:
        with self._database.write() as connection:
            first = insert(connection, heartbeats).values(worker=self._worker, beats=1)
            connection.execute(
                first.on_conflict_do_update(index_elements=["worker"], set_={"beats": heartbeats.c.beats + 1})
            )
        now = time.monotonic()
        if now - self._last_beat > self._timeout / 2:
            self._seen.clear()  # whatever kept us from beating kept the others too
        self._last_beat = now

    def beat_and_recover(self) -> None:
        self.beat()
        # Read before the beats: a worker beats before it takes a job, so an owner without a beat has gone.
        pending = DBOS.list_workflows(status="PENDING", load_input=False, load_output=False)
        owners = {workflow.executor_id for workflow in pending if workflow.executor_id}
        if gone := owners - self._living():
            DBOS.recover_workflows(sorted(gone))

    def _living(self) -> set[str]:
        with self._database.read() as connection:
            counts = {row.worker: row.beats for row in connection.execute(sa.select(heartbeats))}
        now = time.monotonic()
        unchanged = {worker: seen for worker, seen in self._seen.items() if counts.get(worker) == seen[0]}
        self._seen = {worker: unchanged.get(worker, (count, now)) for worker, count in counts.items()}
        silent = {worker for worker, (_, since) in self._seen.items() if now - since > self._timeout}
        for worker in silent:
            forget_worker(self._database, worker)
        return counts.keys() - silent


def forget_worker(database: Database, worker: str) -> None:
    """Its jobs are then taken over at once."""
    with database.write() as connection:
        connection.execute(heartbeats.delete().where(heartbeats.c.worker == worker))


def clear_finished_workflows(database: Database) -> None:
    """Our own table holds the history. A job whose workflow gave up is marked as failed first."""
    gave_up = DBOS.list_workflows(
        status=["ERROR", "CANCELLED", "MAX_RECOVERY_ATTEMPTS_EXCEEDED"], load_input=False, load_output=False
    )
    for workflow in gave_up:
        failure = Decision(None, "The job broke off, or its worker died each time that it ran. The log has the cause.")
        finish_job(database, job_id_of(workflow.workflow_id), failure, now_ms())
    # Kept for a while: a workflow's id is what stops a second worker from queueing the same tick.
    old = DBOS.list_workflows(
        status="SUCCESS", completed_before=iso(now_ms() - HOUR), limit=1000, load_input=False, load_output=False
    )
    if finished := [workflow.workflow_id for workflow in (*gave_up, *old)]:
        DBOS.delete_workflows(finished)
