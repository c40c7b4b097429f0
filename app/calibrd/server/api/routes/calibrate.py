"""POST /calibrate."""

from collections.abc import Awaitable
from typing import Annotated, Any

from fastapi import APIRouter, Header
from pydantic import BaseModel, Field

from calibrd.data.forms import CalibrateForm
from calibrd.data.signature import Label
from calibrd.formats.media import ARROW, CSV
from calibrd.server.api.batch_docs import request_docs
from calibrd.server.api.dependencies import ServicesDep, UploadDep
from calibrd.server.api.policy import allow
from calibrd.server.services import calibrate as service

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
    decisions: list[Label | None] = Field(
        default=[], description="If the version has a `decision`: 0 or 1; for multiclass, the class or null."
    )
    sets: list[list[Label]] = Field(default=[], description="If the version's `decision` is a `coverage`.")
    ids: list[str] = Field(default=[], description="If they were sent.")
    versions: list[int] = Field(default=[], description="Each row's, if a retry met predictions of an earlier version.")
    logged: bool = Field(
        default=False, description='With `log: "if_possible"`: whether the rows are known to be stored.'
    )
    log_error: str = Field(default="", description="Why `logged` is false: an error's `code`, `timed_out` or `no_ids`.")
    unseen_groups: dict[str, list[str]] = Field(
        default={}, description="If the version uses groups: up to 10 values of each attribute that its fit never met."
    )
    columns: dict[str, str | list[str]] = Field(default={}, description="For a table: which header was read as what.")


# The gateway calls this itself, since FastAPI's routing would cost several times the work of a small request.
@router.post(
    "/calibrate",
    response_model=Probabilities,
    responses={200: {"content": {CSV: _TABLE, ARROW: _TABLE}}},
    openapi_extra=request_docs(CalibrateForm),
)
@allow("serve", body="batch")
def calibrate(
    services: ServicesDep, upload: UploadDep, accept: Annotated[str, Header(include_in_schema=False)] = ""
) -> service.Reply | Awaitable[service.Reply]:
    """Turns scores into probabilities. With `ids`, the rows are durably logged before the answer."""
    return service.calibrate(services, upload, accept)
