"""Routes by which a version leaves the service, or comes in."""

from typing import Annotated, Literal

from fastapi import APIRouter, Header, Path, Query, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import Field

from calibrd.data.forms import Form
from calibrd.exports.export import ExportFormat
from calibrd.exports.table import is_costly_to_tabulate
from calibrd.limits import MAX_INTEGER
from calibrd.server.api.author import AuthorDep
from calibrd.server.api.dependencies import Name, ServicesDep, UploadDep
from calibrd.server.api.policy import allow
from calibrd.server.api.routes.versions import NewName
from calibrd.server.schemas.calibrators import FitAnswer
from calibrd.server.services.exports import ExportRequest, export_version, read_contents, read_import
from calibrd.server.services.fit import store_version

router = APIRouter(tags=["exports"])

MEDIA_TYPES = {"json": "application/json", "sql": "text/plain", "onnx": "application/octet-stream"}
_EXPORT = {"schema": {"type": "object"}}
_ANSWERS = {
    MEDIA_TYPES["json"]: _EXPORT,
    MEDIA_TYPES["sql"]: {"schema": {"type": "string"}},
    MEDIA_TYPES["onnx"]: {"schema": {"type": "string", "format": "binary"}},
}


@router.get(
    "/calibrators/{name}/versions/{number}/export",
    response_class=Response,
    responses={200: {"content": _ANSWERS}, 304: {"description": "`If-None-Match` names this very export."}},
)
@allow("serve")
async def export(
    name: Name,
    number: Annotated[
        Annotated[int, Field(ge=1, le=MAX_INTEGER)] | Literal["live"], Path(description="A number, or `live`.")
    ],
    services: ServicesDep,
    export_format: Annotated[ExportFormat, Query(alias="format")] = "json",
    column: Annotated[str, Query(description="SQL: the column that holds the score.")] = "score",
    table: Annotated[bool, Query(description="JSON: whether to add the table, which an import does not need.")] = True,
    model: Annotated[str, Query(description="With `live`: the upstream model whose live version is meant.")] = "",
    if_none_match: Annotated[str, Header()] = "",
) -> Response:
    """The whole version as JSON, or its table of straight lines as SQL or ONNX."""
    wanted = name, None if number == "live" else number, model or None
    version = services.versions.peek(*wanted) or await run_in_threadpool(services.versions.find, *wanted)
    version.check(Form(model=model or None))
    request = ExportRequest(name, version.number, export_format, column, table)
    headers = {"ETag": request.etag(version.stored.checksum), "Cache-Control": "no-cache"}
    if headers["ETag"] in if_none_match or if_none_match == "*":
        return Response(status_code=304, headers=headers)
    contents = await services.in_database_thread(name, read_contents, services.database, name, version.number)
    if (table or export_format != "json") and is_costly_to_tabulate(contents.params, contents.signature):
        body = await services.in_child(export_version, contents, request)
    else:
        body = await run_in_threadpool(export_version, None, contents, request)
    headers["Content-Disposition"] = f'attachment; filename="{name}-{version.number}.{export_format}"'
    return Response(body, headers=headers, media_type=MEDIA_TYPES[export_format])


@router.post(
    "/calibrators/{name}/import",
    status_code=201,
    openapi_extra={"requestBody": {"required": True, "content": {MEDIA_TYPES["json"]: _EXPORT}}},
)
@allow("admin", body="batch")
async def import_version(
    name: NewName,
    upload: UploadDep,
    services: ServicesDep,
    by: AuthorDep,
    promote: Annotated[Literal["always", "never", "model"] | None, Query(description="As for a fit.")] = None,
) -> FitAnswer:
    """Stores a JSON export as a new version, creating the calibrator if need be."""
    version = await services.in_child(read_import, upload, name)
    answer = await services.in_database_thread(
        name, store_version, services.database, name, version, promote, None, by, "imported"
    )
    await run_in_threadpool(services.versions.refresh)
    return answer
