"""Routes for observations, labels and single predictions."""

from typing import Annotated

from fastapi import APIRouter, Header, Path, Query

from calibrd.data.forms import LabelsForm, ObservationsForm
from calibrd.server.api.batch_docs import request_docs
from calibrd.server.api.dependencies import Name, ServicesDep, UploadDep
from calibrd.server.schemas.observations import LabelCounts, Prediction, Stored
from calibrd.server.services import labels
from calibrd.server.services import observe as uploads

router = APIRouter(prefix="/calibrators/{name}", tags=["observations"])

PredictionId = Annotated[str, Query(alias="id", max_length=600, pattern=r"^[^\x00]+$", examples=["payment-1041"])]
IdempotencyKey = Annotated[str | None, Header(min_length=1, max_length=256, description="Makes a retry harmless.")]


@router.post("/observations", status_code=201, openapi_extra=request_docs(ObservationsForm))
async def add_observations(
    name: Name, upload: UploadDep, services: ServicesDep, idempotency_key: IdempotencyKey = None
) -> Stored:
    """Durably stores labelled scores, with the probabilities that a version gives them."""
    return await services.in_thread_or_child(uploads.observe_upload, upload, name, idempotency_key, stores=True)


@router.delete("/observations/{batch}", status_code=204)
def undo_observations(name: Name, batch: Annotated[int, Path(ge=1, le=2**53)], services: ServicesDep) -> None:
    """Takes back what an upload added or changed."""
    uploads.undo_batch(services.database, name, batch)


@router.post("/labels", openapi_extra=request_docs(LabelsForm))
async def add_labels(name: Name, upload: UploadDep, services: ServicesDep) -> LabelCounts:
    """Joins labels to logged predictions by id. A null label excludes its row."""
    return await services.in_thread_or_child(labels.label_upload, upload, name, stores=True)


@router.get("/predictions")
def read_prediction(name: Name, key: PredictionId, services: ServicesDep) -> Prediction:
    """What was served for an id, and its label."""
    return labels.get_prediction(services.database, name, key)


@router.delete("/predictions", status_code=204)
def erase_prediction(name: Name, key: PredictionId, services: ServicesDep) -> None:
    """Erases an id's prediction and label, so that no later write brings them back."""
    labels.erase_prediction(services.database, name, key)
