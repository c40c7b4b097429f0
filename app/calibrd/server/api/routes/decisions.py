"""Routes that preview a change of version, and adjust the live one to a new prevalence."""

from fastapi import APIRouter
from fastapi.concurrency import run_in_threadpool

from calibrd.adjusting import AdjustForm, CompareForm
from calibrd.server.api.batch_docs import request_docs
from calibrd.server.api.dependencies import ActorDep, Name, ServicesDep, UploadDep
from calibrd.server.api.policy import allow
from calibrd.server.schemas.calibrators import FitAnswer
from calibrd.server.schemas.decisions import VersionComparison
from calibrd.server.schemas.events import Author
from calibrd.server.services.adjust import adjust_upload, compare_stored, compare_upload
from calibrd.server.services.fit import store_version

router = APIRouter(tags=["decisions"])


@router.post("/calibrators/{name}/compare", openapi_extra=request_docs(CompareForm))
@allow("read", body="batch")
async def compare_versions(name: Name, upload: UploadDep, services: ServicesDep) -> VersionComparison:
    """What one version would change in another's place, on `scores` or else on stored rows (by default 30 days')."""
    answer = await services.compute(compare_upload, upload, name)
    return VersionComparison(**answer or await services.in_child(compare_stored, upload, name))


@router.post("/calibrators/{name}/adjust", status_code=201, openapi_extra=request_docs(AdjustForm))
@allow("admin", body="batch")
async def adjust_prevalence(name: Name, upload: UploadDep, services: ServicesDep, actor: ActorDep) -> FitAnswer:
    """A new version from the live one, for a prevalence that is stated, or estimated from unlabelled rows."""
    version, promote, reason, origin = await services.in_child(adjust_upload, upload, name)
    by = Author(actor, reason)
    answer = await services.in_database_thread(
        name, store_version, services.database, name, version, promote, None, by, origin
    )
    await run_in_threadpool(services.versions.refresh)
    return answer
