"""Runs the queued refits, one at a time, and takes back those whose worker has died."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import sqlalchemy as sa

from calibrd.errors import Problem, Unavailable, internal_error
from calibrd.server.db.dialects import database_time
from calibrd.server.db.engine import Database
from calibrd.server.schemas.jobs import Refit
from calibrd.server.services.refit import decide_refit
from calibrd.server.store import jobs
from calibrd.server.store.events import list_events, newest_event_id
from calibrd.server.store.jobs import RefitResult

logger = logging.getLogger(__name__)

_MOST_ATTEMPTS = 4
_PASSING_TROUBLE = ("database_unavailable", "overloaded")


class Runner:
    """`run(task, *arguments)` calls `task(context, *arguments)`, and `clock` gives the time in a transaction."""

    def __init__(
        self,
        database: Database,
        worker: str,
        run: Callable[..., Any],
        clock: Callable[[sa.Connection], int] = database_time,
    ) -> None:
        self._database = database
        self._worker = worker
        self._run = run
        self._clock = clock
        self._job_id: str | None = None
        self._last_beat = self._beating_since = time.monotonic()

    def run_queued_jobs(self) -> None:
        while job := self._claim():
            self._job_id = job.id
            try:
                self._see_through(job)
            finally:
                self._job_id = None

    def _claim(self) -> sa.Row[Any] | None:
        while True:
            with self._database.read() as connection:
                job_id = jobs.next_job_id(connection)
            if job_id is None:
                return None
            with suppress(sa.exc.IntegrityError), self._database.write() as connection:
                if job := jobs.claim_job(connection, job_id, self._worker, self._clock(connection)):
                    return job

    def _see_through(self, job: sa.Row[Any]) -> None:
        attempts, last_setback = job.attempts, "its worker died"
        while True:
            try:
                if attempts >= _MOST_ATTEMPTS:
                    self._finish(job, RefitResult(None, f"It was broken off {attempts} times, last as {last_setback}."))
                    return
                setback = self._attempt(job)
                if setback is None:
                    return
                attempts, last_setback = attempts + 1, setback
            except Unavailable:
                time.sleep(1)  # for as long as the database is away
            except Exception:
                logger.exception("Job %s failed", job.id)
                self._finish(job, RefitResult(None, internal_error().detail))
                return

    def _attempt(self, job: sa.Row[Any]) -> str | None:
        """None if the job is finished, and otherwise why it must begin again."""
        with self._database.read() as connection:
            last_event, now = newest_event_id(connection), self._clock(connection)
            last_inputs = jobs.last_scheduled_inputs(connection, job) if job.trigger == "schedule" else None
        try:
            result = self._run(decide_refit, job.calibrator_id, Refit(**job.request, model=job.model), last_inputs, now)
        except Problem as problem:
            if problem.code in _PASSING_TROUBLE:
                time.sleep(1)
                return "the database did not give its rows"
            result = RefitResult("skipped" if problem.code == "unknown_model" else None, problem.detail)
        return None if self._finish(job, result, unless_undone_after=last_event) else "an upload was undone"

    def _finish(self, job: sa.Row[Any], result: RefitResult, unless_undone_after: int | None = None) -> bool:
        """False if an upload was undone meanwhile, since the refit may then have learnt from rows that are gone."""
        with self._database.write() as connection:
            calibrator = jobs.lock_unfinished(connection, job)
            if calibrator is None:
                return True
            if unless_undone_after is not None and list_events(
                connection, calibrator, after=unless_undone_after, kinds=["undo"], limit=1
            ):
                return False
            jobs.finish_job(connection, calibrator, job, result, self._clock(connection))
            return True

    def keep_leases(self, timeout_seconds: float) -> None:
        """Renews this worker's lease, and queues again the jobs whose leases have lapsed. Call it often."""
        if job_id := self._job_id:
            with self._database.write() as connection:
                jobs.renew_lease(connection, job_id, self._worker, self._clock(connection))
        with self._database.read() as connection:
            lapsed = jobs.lapsed(self._clock(connection), round(timeout_seconds * 1000))
            any_lapsed = connection.scalar(sa.select(sa.exists().where(lapsed)))
        beat = time.monotonic()
        if beat - self._last_beat > timeout_seconds / 2:
            self._beating_since = beat  # whatever kept this worker from the database kept the others too
        self._last_beat = beat
        if any_lapsed and beat - self._beating_since > timeout_seconds / 2:
            with self._database.write() as connection:
                jobs.requeue_jobs(connection, lapsed, lost=True)


def release_jobs(database: Database, worker: str, *, lost: bool) -> None:
    """Lets another worker take this one's job at once. If the database is away, the lease lapses instead."""
    with suppress(Unavailable), database.write() as connection:
        jobs.requeue_jobs(connection, jobs.held_by(worker), lost=lost)
