"""Routes that fit and read versions, and choose which are live."""

from typing import Annotated

from fastapi import APIRouter, Depends, Header, Path, Response

from calibrd.data.forms import FitForm
from calibrd.errors import TooLarge
from calibrd.limits import MAX_INTEGER
from calibrd.server.api.author import AuthorDep
from calibrd.server.api.batch_docs import request_docs
from calibrd.server.api.dependencies import ActorDep, Name, ServicesDep, UploadDep
from calibrd.server.api.paging import AfterNumber, PageDep
from calibrd.server.api.policy import allow
from calibrd.server.schemas.calibrators import CalibratorDetail, FitAnswer, Promotion, Rollback, Version, VersionSummary
from calibrd.server.schemas.events import Author
from calibrd.server.services.fit import fit_and_store
from calibrd.server.services.lifecycle import changing
from calibrd.server.store import promotion
from calibrd.server.store.calibrators import describe_calibrator, get_calibrator
from calibrd.server.store.versions import (
    describe_version,
    get_version,
    list_versions,
    load_calibrator,
    summarize_versions,
)

router = APIRouter(tags=["versions"])

Number = Annotated[int, Path(ge=1, le=MAX_INTEGER, description="The version's number.", examples=[1])]
IdempotencyKey = Annotated[
    str | None,
    Header(pattern=r"^[ -~]{1,255}$", description="A retry with the same key and body stores no second version."),
]


async def _new_name(name: Name, services: ServicesDep) -> str:
    if len(name) > (longest := services.settings.max_name_length):
        raise TooLarge("name_too_long", f"The name has {len(name)} characters; the limit is {longest}.", "name")
    return name


NewName = Annotated[str, Depends(_new_name)]  # for a route that may create the calibrator


@router.post("/calibrators/{name}/fit", status_code=201, openapi_extra=request_docs(FitForm))
@allow("admin", body="batch")
async def fit(
    name: NewName, upload: UploadDep, services: ServicesDep, actor: ActorDep, idempotency_key: IdempotencyKey = None
) -> FitAnswer:
    """Fits a new version, creating the calibrator if need be. The batch itself is not stored."""
    return await fit_and_store(services, upload, name, Author(actor), idempotency_key)


@router.get("/calibrators/{name}/versions")
@allow("read")
def read_versions(name: Name, services: ServicesDep, page: PageDep, after: AfterNumber = 0) -> list[VersionSummary]:
    """Oldest first."""
    with services.database.read() as connection:
        calibrator = get_calibrator(connection, name)
        rows = list_versions(connection, calibrator, after=after, limit=page.to_fetch)
        return summarize_versions(connection, calibrator, page.cut(rows, lambda row: row.number))


@router.get("/calibrators/{name}/versions/{number}")
@allow("read")
def read_version(name: Name, number: Number, services: ServicesDep) -> Version:
    """As the fit answered, with the fitted curve to plot."""
    with services.database.read() as connection:
        return describe_version(connection, get_calibrator(connection, name), number)


@router.get(
    "/calibrators/{name}/versions/{number}/blob",
    response_class=Response,
    responses={200: {"content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}}},
)
@allow("admin")
def read_blob(name: Name, number: Number, services: ServicesDep) -> Response:
    """The version as a joblib file of plain numbers."""
    with services.database.read() as connection:
        row = get_version(connection, get_calibrator(connection, name), number, with_blob=True)
    headers = {"Content-Disposition": f'attachment; filename="{name}-{number}.joblib"', "ETag": f'"{row.checksum}"'}
    return Response(row.blob, headers=headers, media_type="application/octet-stream")


@router.post("/calibrators/{name}/promote")
@allow("admin")
def promote(name: Name, request: Promotion, services: ServicesDep, by: AuthorDep) -> CalibratorDetail:
    """Makes a version live: here at once, and in every other process within a second."""
    number, model_alone = request.version, request.promote == "model"
    with changing(services.database, name) as (connection, calibrator, now):
        load_calibrator(connection, calibrator, number)  # a version that cannot be loaded must not become live
        model = get_version(connection, calibrator, number).model
        calibrator = promotion.promote(
            connection, calibrator, number, model, now, by.because(request.reason), model_alone=model_alone
        )
    services.versions.refresh()
    return describe_calibrator(calibrator)


@router.post("/calibrators/{name}/rollback")
@allow("admin")
def roll_back(name: Name, services: ServicesDep, by: AuthorDep, request: Rollback | None = None) -> CalibratorDetail:
    """Goes back to the version that was live before, and stops refits from promoting."""
    request = request or Rollback()
    with changing(services.database, name) as (connection, calibrator, now):
        calibrator = promotion.roll_back(
            connection, calibrator, request.model, request.from_version, now, by.because(request.reason)
        )
    services.versions.refresh()
    return describe_calibrator(calibrator)
