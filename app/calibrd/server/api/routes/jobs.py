"""Routes for refits, schedules and jobs."""

from typing import Annotated

import sqlalchemy as sa
from fastapi import APIRouter, Path, Query

from calibrd.server.api.author import AuthorDep
from calibrd.server.api.dependencies import Name, ServicesDep
from calibrd.server.api.paging import AfterName, PageDep
from calibrd.server.api.policy import allow
from calibrd.server.db.dialects import database_time
from calibrd.server.schemas.events import Model
from calibrd.server.schemas.jobs import Accepted, Job, Refit, RefitRequest, Schedule, ScheduleRequest
from calibrd.server.services.lifecycle import changing
from calibrd.server.services.refit import choose_method
from calibrd.server.store import jobs, schedules
from calibrd.server.store.calibrators import StoredCalibrator, get_calibrator
from calibrd.server.store.versions import current_version

router = APIRouter(tags=["refits"])

OfModel = Annotated[Model | None, Query(description="The schedule of this model alone.")]


def _check_refit(connection: sa.Connection, calibrator: StoredCalibrator, request: Refit) -> None:
    """Refuses a model, a method or options now, rather than in a job at night."""
    choose_method(calibrator, request, current_version(connection, calibrator, request.model))


@router.post("/calibrators/{name}/refit", status_code=202)
@allow("admin")
def refit(name: Name, services: ServicesDep, by: AuthorDep, request: RefitRequest | None = None) -> Accepted:
    """Queues a refit on the stored rows."""
    request = request or RefitRequest()
    with changing(services.database, name) as (connection, calibrator, now):
        _check_refit(connection, calibrator, request)
        return Accepted(job=jobs.request_refit(connection, calibrator, request, now, by.because(request.reason)))


@router.get("/jobs/{id}")
@allow("read")
def read_job(job_id: Annotated[str, Path(alias="id", pattern=r"^[ -~]+$")], services: ServicesDep) -> Job:
    """A refit's state and, once it is done, what it decided and why."""
    with services.database.read() as connection:
        job = jobs.get_job(connection, job_id)
    if job.outcome == "promoted":  # whoever has read this is served the new version, without waiting for the next poll
        services.versions.refresh()
    return job


@router.get("/calibrators/{name}/jobs")
@allow("read")
def read_jobs(name: Name, services: ServicesDep, page: PageDep, after: AfterName = "") -> list[Job]:
    """Requested and scheduled refits, newest first."""
    with services.database.read() as connection:
        found = jobs.list_jobs(connection, get_calibrator(connection, name), limit=page.to_fetch, after=after)
    return page.cut(found, lambda job: job.id)


@router.put("/calibrators/{name}/schedule")
@allow("admin")
def put_schedule(name: Name, schedule: ScheduleRequest, services: ServicesDep, by: AuthorDep) -> Schedule:
    """Sets when and how each model in service is refitted or, with `model`, that one alone."""
    with changing(services.database, name) as (connection, calibrator, now):
        _check_refit(connection, calibrator, schedule)
        schedules.put_schedule(connection, calibrator, schedule, now, by.because(schedule.reason))
        return schedules.get_schedule(connection, calibrator, now, schedule.model)


@router.get("/calibrators/{name}/schedule")
@allow("read")
def read_schedule(name: Name, services: ServicesDep, model: OfModel = None) -> Schedule:
    """The schedule, and when it next runs."""
    with services.database.read() as connection:
        return schedules.get_schedule(connection, get_calibrator(connection, name), database_time(connection), model)


@router.delete("/calibrators/{name}/schedule", status_code=204)
@allow("admin")
def delete_schedule(name: Name, services: ServicesDep, by: AuthorDep, model: OfModel = None) -> None:
    """Stops scheduled refits."""
    with changing(services.database, name) as (connection, calibrator, now):
        schedules.delete_schedule(connection, calibrator, model, now, by)
