"""Health checks and the Prometheus scrape."""

from typing import Literal

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from pydantic import BaseModel

from calibrd.server.api.dependencies import ServicesDep
from calibrd.server.api.policy import allow
from calibrd.server.api.prometheus import scrape

router = APIRouter(tags=["monitoring"])


class Health(BaseModel):
    status: Literal["ok"] = "ok"


class Readiness(Health):
    database: Literal["up", "down"]


@router.get("/healthz")
@allow("anyone")
async def health() -> Health:
    """The process is alive."""
    return Health()


@router.get("/readyz")
@allow("anyone")
async def readiness(services: ServicesDep) -> Readiness:
    """The live versions are loaded. This stays 200 while the database is down, as they keep answering."""
    return Readiness(database="up" if services.database.is_up else "down")


@router.get("/metrics", response_class=PlainTextResponse)
@allow("read")
def metrics(services: ServicesDep) -> Response:
    """Prometheus metrics, summed over this server's processes."""
    return Response(scrape(services), media_type=CONTENT_TYPE_PLAIN_0_0_4)
