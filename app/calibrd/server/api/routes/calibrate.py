"""The OpenAPI entry of POST /calibrate. The gateway answers it before any routing."""

from typing import Annotated, Any

from fastapi import APIRouter, Header, Response
from pydantic import BaseModel, Field

from calibrd.data.forms import CalibrateForm
from calibrd.data.signature import Label
from calibrd.formats.media import ARROW, CSV
from calibrd.server.api.batch_docs import request_docs
from calibrd.server.api.dependencies import ServicesDep, UploadDep
from calibrd.server.api.policy import allow
from calibrd.server.services.calibrate import Calibration

router = APIRouter(tags=["calibrate"])

_TABLE: dict[str, Any] = {"schema": {"type": "string", "format": "binary"}}


class Probabilities(BaseModel):
    name: str = Field(examples=["fraud"])
    version: int = Field(examples=[3])
    probabilities: list[float] | list[list[float]] = Field(examples=[[0.012, 0.871]])
    predicted: list[Label] = Field(default=[], description="Multiclass only.")
    confidence: list[float] = Field(
        default=[], description="Multiclass only: the probability that `predicted` is right."
    )
    lower: list[float] = Field(default=[], description="`venn_abers` only.")
    upper: list[float] = Field(default=[], description="`venn_abers` only.")
    ids: list[str] = Field(default=[], description="If they were sent.")
    versions: list[int] = Field(default=[], description="Each row's, if a retry met predictions of an earlier version.")


@router.post(
    "/calibrate",
    response_model=Probabilities,
    responses={200: {"content": {CSV: _TABLE, ARROW: _TABLE}}},
    openapi_extra=request_docs(CalibrateForm),
)
@allow("serve", body="batch")
async def calibrate(
    upload: UploadDep, services: ServicesDep, accept: Annotated[str, Header(include_in_schema=False)] = ""
) -> Response:
    """Turns scores into probabilities. With `ids`, the rows are durably logged before the answer."""
    content, content_type = await Calibration(services).answer(upload, accept)
    return Response(content, media_type=content_type.decode())
