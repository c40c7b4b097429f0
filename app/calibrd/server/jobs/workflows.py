"""The two workflows. Each is a single step that is safe to run again."""

import logging
import time
from collections.abc import Callable
from datetime import datetime

from dbos import DBOS

from calibrd.clock import now_ms, to_ms
from calibrd.errors import Problem, Unavailable, internal_error
from calibrd.server.db.engine import Database
from calibrd.server.jobs.engine import REFIT_WORKFLOW, TICK_WORKFLOW
from calibrd.server.jobs.store import claim_tick, finish_job, job_id_of, start_job
from calibrd.server.processes.pool import ChildPool
from calibrd.server.schemas.jobs import Refit
from calibrd.server.services.refit import Decision, decide_refit

logger = logging.getLogger(__name__)

Tick = Callable[[datetime, int], None]

_RECOVERIES = 3  # a job that takes down its worker more often than this fails
_PASSING_TROUBLE = ("database_unavailable", "overloaded")


def run_job(database: Database, children: ChildPool, job_id: str) -> None:
    job = start_job(database, job_id)
    if job is None:
        return
    try:
        decision = children.run(
            decide_refit, job.calibrator_id, Refit(**job.request), job.trigger == "schedule", now_ms()
        )
    except Problem as problem:
        if problem.code in _PASSING_TROUBLE:
            raise
        decision = Decision(None, problem.detail)
    try:
        finish_job(database, job_id, decision, now_ms())
    except Unavailable:
        raise
    except Exception:
        logger.exception("The outcome of job %s cannot be stored", job_id)
        finish_job(database, job_id, Decision(None, internal_error().detail), now_ms())


def register_workflows(database: Database, children: ChildPool) -> Tick:
    @DBOS.step(name="refit_step")
    def refit_step(job_id: str, calibrator_id: int | None, due: int) -> None:
        while True:  # for as long as the database is away
            try:
                if calibrator_id is not None:
                    claim_tick(database, job_id, calibrator_id, max(due, now_ms()))
                return run_job(database, children, job_id)
            except Unavailable:
                time.sleep(1)

    @DBOS.workflow(name=REFIT_WORKFLOW, max_recovery_attempts=_RECOVERIES)
    def refit() -> None:
        refit_step(job_id_of(str(DBOS.workflow_id)), None, 0)

    @DBOS.workflow(name=TICK_WORKFLOW, max_recovery_attempts=_RECOVERIES)
    def tick(due: datetime, calibrator_id: int) -> None:
        # The JSON serializer hands the time over as text.
        refit_step(job_id_of(str(DBOS.workflow_id)), calibrator_id, to_ms(datetime.fromisoformat(str(due))))

    return tick
