"""Routes for calibrators, their settings and their models."""

from typing import Annotated

from fastapi import APIRouter, Path

from calibrd.server.api.author import AuthorDep
from calibrd.server.api.dependencies import Name, ServicesDep
from calibrd.server.api.paging import AfterName, PageDep
from calibrd.server.api.policy import allow
from calibrd.server.db.dialects import database_time
from calibrd.server.schemas.calibrators import (
    CalibratorDetail,
    CalibratorSettings,
    CalibratorSummary,
    MethodDescription,
    ModelInService,
)
from calibrd.server.schemas.events import Model
from calibrd.server.services import lifecycle
from calibrd.server.services.catalogue import describe_methods
from calibrd.server.store.calibrators import describe_calibrator, get_calibrator, list_calibrators
from calibrd.server.store.rows.removal import purge_rows

router = APIRouter(tags=["calibrators"])


@router.get("/methods")
@allow("read")
async def read_methods() -> list[MethodDescription]:
    """Every method, with its kinds, guarantees and options."""
    return describe_methods()


@router.get("/calibrators")
@allow("read")
def read_calibrators(services: ServicesDep, page: PageDep, after: AfterName = "") -> list[CalibratorSummary]:
    """In the order of their names."""
    with services.database.read() as connection:
        found = list_calibrators(connection, after=after, limit=page.to_fetch)
    return [describe_calibrator(calibrator) for calibrator in page.cut(found, lambda calibrator: calibrator.name)]


@router.get("/calibrators/{name}")
@allow("read")
def read_calibrator(name: Name, services: ServicesDep) -> CalibratorDetail:
    """Its signature, its settings and which versions are live."""
    with services.database.read() as connection:
        return describe_calibrator(get_calibrator(connection, name))


@router.patch("/calibrators/{name}")
@allow("admin")
def change_settings(name: Name, change: CalibratorSettings, services: ServicesDep, by: AuthorDep) -> CalibratorDetail:
    """Changes how labels, retention, seasons and the alarm are treated."""
    with services.database.write() as connection:
        now, by = database_time(connection), by.because(change.reason)
        return describe_calibrator(lifecycle.change_settings(connection, name, change, now, by))


@router.delete("/calibrators/{name}", status_code=204)
@allow("admin")
def delete_calibrator(name: Name, services: ServicesDep, by: AuthorDep) -> None:
    """Deletes it with its versions, rows, schedules and jobs. Its events stay."""
    calibrator_id = lifecycle.delete_calibrator(services.database, name, by)
    services.versions.refresh()
    purge_rows(services.database, calibrator_id)


@router.get("/calibrators/{name}/models")
@allow("read")
def read_models(name: Name, services: ServicesDep) -> list[ModelInService]:
    """The upstream models that have a live version."""
    return read_calibrator(name, services).models


@router.delete("/calibrators/{name}/models/{model:path}", status_code=204)
@allow("admin")
def drop_model(name: Name, model: Annotated[Model, Path()], services: ServicesDep, by: AuthorDep) -> None:
    """Takes a retired model out of service: it is no longer served, watched or refitted."""
    lifecycle.drop_model(services.database, name, model, by)
    services.versions.refresh()
