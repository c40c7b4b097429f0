"""Routes for observations, labels and stored rows."""

from typing import Annotated, Any

from fastapi import APIRouter, Header, Path, Query
from fastapi.responses import Response, StreamingResponse

from calibrd.data.forms import LabelsForm, ObservationsForm
from calibrd.formats.media import ARROW, CSV, FORMATS, PARQUET
from calibrd.server.api.author import AuthorDep
from calibrd.server.api.batch_docs import request_docs
from calibrd.server.api.dependencies import Name, ServicesDep, UploadDep
from calibrd.server.api.policy import allow
from calibrd.server.api.window import WindowDep
from calibrd.server.schemas.observations import LabelCounts, Prediction, Stored
from calibrd.server.services import labels, observe
from calibrd.server.services.stored_rows import export_rows

router = APIRouter(prefix="/calibrators/{name}", tags=["observations"])

PredictionId = Annotated[str, Query(alias="id", max_length=600, pattern=r"^[^\x00]+$", examples=["payment-1041"])]
IdempotencyKey = Annotated[str | None, Header(min_length=1, max_length=256, description="Makes a retry harmless.")]

_EXTENSIONS = {PARQUET: "parquet", CSV: "csv", ARROW: "arrows"}
_FILES: dict[str, Any] = {media_type: {"schema": {"type": "string", "format": "binary"}} for media_type in _EXTENSIONS}
_END_OF_TIME = 2**62


@router.post("/observations", status_code=201, openapi_extra=request_docs(ObservationsForm))
@allow("serve", body="batch")
async def add_observations(
    name: Name, upload: UploadDep, services: ServicesDep, idempotency_key: IdempotencyKey = None
) -> Stored:
    """Durably stores labelled scores, with the probabilities that were served, or else those that a version gives."""
    return await services.store(observe.observe_upload, upload, name, idempotency_key)


@router.delete("/observations/{batch}", status_code=204)
@allow("admin")
def undo_observations(
    name: Name, batch: Annotated[int, Path(ge=1, le=2**53)], services: ServicesDep, by: AuthorDep
) -> None:
    """Takes back what an upload added or changed."""
    observe.undo_batch(services.database, name, batch, by)


@router.post("/labels", response_model=LabelCounts, openapi_extra=request_docs(LabelsForm))
@allow("serve", body="batch")
async def add_labels(name: Name, upload: UploadDep, services: ServicesDep) -> Response:
    """Joins labels to logged predictions by id."""
    body, content_type, _, _ = await labels.deliver_labels(services, upload, name)
    return Response(body, media_type=content_type.decode())


@router.get("/predictions")
@allow("admin")
def read_prediction(name: Name, key: PredictionId, services: ServicesDep) -> Prediction:
    """What was served for an id, and its label."""
    return labels.get_prediction(services.database, name, key)


@router.delete("/predictions", status_code=204)
@allow("admin")
def erase_prediction(name: Name, key: PredictionId, services: ServicesDep, by: AuthorDep) -> None:
    """Erases an id's prediction and label, so that no later write brings them back."""
    labels.erase_prediction(services.database, name, key, by)


@router.get("/rows", response_class=StreamingResponse, responses={200: {"content": _FILES}})
@allow("admin")
def read_rows(
    name: Name, window: WindowDep, services: ServicesDep, accept: Annotated[str, Header(include_in_schema=False)] = ""
) -> StreamingResponse:
    """Streams the stored rows, by default all of them, as Parquet, or as CSV or Arrow by `Accept`."""
    accepted = (FORMATS.get(choice.partition(";")[0].strip().lower(), "") for choice in accept.split(","))
    media_type = next((choice for choice in accepted if choice in _EXTENSIONS), PARQUET)
    start, end = window
    parts = export_rows(
        services.database,
        name,
        -_END_OF_TIME if start is None else start,
        _END_OF_TIME if end is None else end,
        media_type,
    )
    headers = {"content-disposition": f'attachment; filename="{name}.{_EXTENSIONS[media_type]}"'}
    return StreamingResponse(parts, media_type=media_type, headers=headers)
