"""POST /evaluate."""

import orjson
from fastapi import APIRouter, Response

from calibrd.data.forms import EvaluateForm
from calibrd.server.api.batch_docs import request_docs
from calibrd.server.api.dependencies import ServicesDep, UploadDep
from calibrd.server.api.policy import allow
from calibrd.server.schemas.evaluation import Report
from calibrd.server.services.evaluate import evaluate_upload

router = APIRouter(tags=["evaluate"])


@router.post("/evaluate", response_model=Report, openapi_extra=request_docs(EvaluateForm))
@allow("read", body="batch")
async def evaluate_batch(upload: UploadDep, services: ServicesDep) -> Response:
    """Judges probabilities, or a calibrator on scores, against labels, or says what to expect. Nothing is stored."""
    report = await services.compute(evaluate_upload, upload)
    return Response(orjson.dumps(report, option=orjson.OPT_SERIALIZE_NUMPY), media_type="application/json")
