"""POST /evaluate."""

import orjson
from fastapi import APIRouter, Response

from calibrd.data.forms import EvaluateForm
from calibrd.server.api.batch_docs import request_docs
from calibrd.server.api.dependencies import ServicesDep, UploadDep
from calibrd.server.schemas.evaluation import Report
from calibrd.server.services.evaluate import evaluate_upload

router = APIRouter(tags=["evaluate"])


@router.post("/evaluate", response_model=Report, openapi_extra=request_docs(EvaluateForm))
async def evaluate_batch(upload: UploadDep, services: ServicesDep) -> Response:
    """Judges probabilities, or a calibrator on scores, against labels. Nothing is stored."""
    report = await services.in_thread_or_child(evaluate_upload, upload, stores=False)
    return Response(orjson.dumps(report, option=orjson.OPT_SERIALIZE_NUMPY), media_type="application/json")
