"""POST /evaluate."""

import orjson
from fastapi import APIRouter, Response

from app.batches.docs import request_docs
from app.batches.forms import EvaluateForm
from app.evaluation.schemas import Report
from app.evaluation.service import evaluate_upload
from app.web.dependencies import ServicesDep, UploadDep

router = APIRouter(tags=["evaluate"])


@router.post("/evaluate", response_model=Report, openapi_extra=request_docs(EvaluateForm))
async def evaluate_batch(upload: UploadDep, services: ServicesDep) -> Response:
    """Judges probabilities, or a calibrator on scores, against labels. Nothing is stored."""
    report = await services.in_thread_or_child(evaluate_upload, upload, stores=False)
    return Response(orjson.dumps(report, option=orjson.OPT_SERIALIZE_NUMPY), media_type="application/json")
