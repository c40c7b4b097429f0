"""Routes for calibrators and their versions."""

from typing import Annotated

from fastapi import APIRouter, Path, Query, Response
from fastapi.concurrency import run_in_threadpool

from calibrd.clock import now_ms
from calibrd.data.forms import FitForm
from calibrd.errors import TooLarge
from calibrd.limits import MAX_INTEGER
from calibrd.server.api.batch_docs import request_docs
from calibrd.server.api.dependencies import Name, ServicesDep, UploadDep
from calibrd.server.api.paging import AfterName, AfterNumber, PageDep
from calibrd.server.api.window import WindowDep
from calibrd.server.schemas.calibrators import (
    CalibratorDetail,
    CalibratorSettings,
    CalibratorSummary,
    FitAnswer,
    MethodDescription,
    Promotion,
    Rollback,
    Version,
    VersionSummary,
)
from calibrd.server.services import lifecycle
from calibrd.server.services.catalogue import describe_methods
from calibrd.server.services.fit import fit_upload, known_signature, store_fit
from calibrd.server.store import promotion
from calibrd.server.store.calibrators import get_calibrator, list_calibrators
from calibrd.server.store.events import Event, EventType, list_events
from calibrd.server.store.rows.removal import purge_rows
from calibrd.server.store.versions import get_version, list_versions

router = APIRouter(tags=["calibrators"])

Number = Annotated[int, Path(ge=1, le=MAX_INTEGER, description="The version's number.", examples=[1])]


@router.post("/calibrators/{name}/fit", status_code=201, openapi_extra=request_docs(FitForm))
async def fit(name: Name, upload: UploadDep, services: ServicesDep) -> FitAnswer:
    """Fits a new version, creating the calibrator if need be. The batch itself is not stored."""
    if len(name) > (longest := services.settings.max_name_length):
        raise TooLarge("name_too_long", f"The name has {len(name)} characters; the limit is {longest}.", "name")
    version = None
    while version is None:  # again only after losing a race to create the calibrator: then this fit inherits
        existing = await run_in_threadpool(known_signature, services.database, name)
        fitted = await services.in_child(fit_upload, upload, name, existing)
        version = await run_in_threadpool(store_fit, services.database, name, fitted, now_ms())
    await run_in_threadpool(services.versions.refresh)
    return version


@router.get("/methods")
def read_methods() -> list[MethodDescription]:
    """Every method, with its kinds, guarantees and options."""
    return describe_methods()


@router.get("/calibrators")
def read_calibrators(services: ServicesDep, page: PageDep, after: AfterName = "") -> list[CalibratorSummary]:
    """In the order of their names."""
    with services.database.read() as connection:
        found = list_calibrators(connection, after=after, limit=page.to_fetch)
    return [CalibratorSummary.of(calibrator) for calibrator in page.cut(found, lambda calibrator: calibrator.name)]


@router.get("/calibrators/{name}")
def read_calibrator(name: Name, services: ServicesDep) -> CalibratorDetail:
    """Its signature, its settings and which version is live."""
    with services.database.read() as connection:
        return CalibratorDetail.of(get_calibrator(connection, name))


@router.patch("/calibrators/{name}")
def change_settings(name: Name, change: CalibratorSettings, services: ServicesDep) -> CalibratorDetail:
    """Changes how labels, retention and the alarm are treated."""
    with services.database.write() as connection:
        return CalibratorDetail.of(lifecycle.change_settings(connection, name, change, now_ms()))


@router.delete("/calibrators/{name}", status_code=204)
def delete_calibrator(name: Name, services: ServicesDep) -> None:
    """Deletes it with its versions, rows, schedule and jobs."""
    calibrator_id = lifecycle.delete_calibrator(services.database, name)
    services.versions.refresh()
    purge_rows(services.database, calibrator_id)


@router.get("/calibrators/{name}/versions")
def read_versions(name: Name, services: ServicesDep, page: PageDep, after: AfterNumber = 0) -> list[VersionSummary]:
    """Oldest first."""
    with services.database.read() as connection:
        calibrator = get_calibrator(connection, name)
        rows = list_versions(connection, calibrator, after=after, limit=page.to_fetch)
    return [VersionSummary.of(calibrator, row) for row in page.cut(rows, lambda row: row.number)]


@router.get("/calibrators/{name}/versions/{number}")
def read_version(name: Name, number: Number, services: ServicesDep) -> Version:
    """As the fit answered, with the fitted curve to plot."""
    with services.database.read() as connection:
        calibrator = get_calibrator(connection, name)
        return Version.of(calibrator, get_version(connection, calibrator, number))


@router.get(
    "/calibrators/{name}/versions/{number}/blob",
    response_class=Response,
    responses={200: {"content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}}},
)
def read_blob(name: Name, number: Number, services: ServicesDep) -> Response:
    """The version as a joblib file of plain numbers."""
    with services.database.read() as connection:
        row = get_version(connection, get_calibrator(connection, name), number, with_blob=True)
    headers = {"Content-Disposition": f'attachment; filename="{name}-{number}.joblib"', "ETag": f'"{row.checksum}"'}
    return Response(row.blob, headers=headers, media_type="application/octet-stream")


@router.post("/calibrators/{name}/promote")
def promote(name: Name, request: Promotion, services: ServicesDep) -> CalibratorDetail:
    """Makes a version live: here at once, and in every other process within a second."""
    services.versions.find(name, request.version)  # a version that cannot be loaded must not become live
    with services.database.write() as connection:
        calibrator = get_calibrator(connection, name, lock=True)
        get_version(connection, calibrator, request.version)
        calibrator = promotion.promote(connection, calibrator, request.version, now_ms())
    services.versions.refresh()
    return CalibratorDetail.of(calibrator)


@router.post("/calibrators/{name}/rollback")
def roll_back(name: Name, services: ServicesDep, request: Rollback | None = None) -> CalibratorDetail:
    """Goes back to the version that was live before, and stops refits from promoting."""
    with services.database.write() as connection:
        calibrator = get_calibrator(connection, name, lock=True)
        calibrator = promotion.roll_back(connection, calibrator, request.from_version if request else None, now_ms())
    services.versions.refresh()
    return CalibratorDetail.of(calibrator)


@router.get("/calibrators/{name}/events")
def read_events(
    name: Name,
    services: ServicesDep,
    page: PageDep,
    window: WindowDep,
    after: AfterNumber = 0,
    kinds: Annotated[list[EventType] | None, Query(alias="type", description="Only these types.")] = None,
) -> list[Event]:
    """Fits, promotions, rollbacks, refit decisions and changes of settings, oldest first."""
    first, last = window
    with services.database.read() as connection:
        calibrator = get_calibrator(connection, name)
        found = list_events(
            connection, calibrator, limit=page.to_fetch, after=after, start=first, end=last, kinds=kinds
        )
    return page.cut(found, lambda event: event.id)
