"""Routes for refits, schedules and jobs."""

from typing import Annotated

import sqlalchemy as sa
from fastapi import APIRouter, Path

from calibrd.clock import now_ms
from calibrd.server.api.dependencies import Name, ServicesDep
from calibrd.server.api.paging import AfterName, PageDep
from calibrd.server.jobs import store
from calibrd.server.schemas.jobs import Accepted, Job, Refit, Schedule, ScheduleRequest
from calibrd.server.services.refit import choose_method
from calibrd.server.store import schedules
from calibrd.server.store.calibrators import StoredCalibrator, get_calibrator
from calibrd.server.store.versions import current_version

router = APIRouter(tags=["refits"])


def _lock_for(connection: sa.Connection, name: str, request: Refit) -> StoredCalibrator:
    """Refuses a method or options now, rather than in a job at night."""
    calibrator = get_calibrator(connection, name, lock=True)
    choose_method(calibrator, request, current_version(connection, calibrator))
    return calibrator


@router.post("/calibrators/{name}/refit", status_code=202)
def refit(name: Name, services: ServicesDep, request: Refit | None = None) -> Accepted:
    """Queues a refit on the stored rows."""
    request = request or Refit()
    with services.database.write() as connection:
        return Accepted(job=store.request_refit(connection, _lock_for(connection, name, request), request, now_ms()))


@router.get("/jobs/{id}")
def read_job(job_id: Annotated[str, Path(alias="id", pattern=r"^[ -~]+$")], services: ServicesDep) -> Job:
    """A refit's state and, once it is done, what it decided and why."""
    with services.database.read() as connection:
        job = store.get_job(connection, job_id)
    if job.outcome == "promoted":  # whoever has read this is served the new version, without waiting for the next poll
        services.versions.refresh()
    return job


@router.get("/calibrators/{name}/jobs")
def read_jobs(name: Name, services: ServicesDep, page: PageDep, after: AfterName = "") -> list[Job]:
    """Requested and scheduled refits, newest first."""
    with services.database.read() as connection:
        found = store.list_jobs(connection, get_calibrator(connection, name), limit=page.to_fetch, after=after)
    return page.cut(found, lambda job: job.id)


@router.put("/calibrators/{name}/schedule")
def put_schedule(name: Name, schedule: ScheduleRequest, services: ServicesDep) -> Schedule:
    """Sets when and how the calibrator is refitted."""
    with services.database.write() as connection:
        calibrator = _lock_for(connection, name, schedule)
        schedules.put_schedule(connection, calibrator, schedule, now_ms())
        return schedules.get_schedule(connection, calibrator, now_ms())


@router.get("/calibrators/{name}/schedule")
def read_schedule(name: Name, services: ServicesDep) -> Schedule:
    """The schedule, and when it next runs."""
    with services.database.read() as connection:
        return schedules.get_schedule(connection, get_calibrator(connection, name), now_ms())


@router.delete("/calibrators/{name}/schedule", status_code=204)
def delete_schedule(name: Name, services: ServicesDep) -> None:
    """Stops scheduled refits."""
    with services.database.write() as connection:
        schedules.delete_schedule(connection, get_calibrator(connection, name, lock=True), now_ms())
