"""The application: `uvicorn app.main:app`."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from fastapi import Depends, FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException
from starlette.types import Receive, Scope, Send
from threadpoolctl import threadpool_limits

from app import __version__
from app.calibrators.routes import router as calibrators
from app.db.engine import Database
from app.db.migrate import migrate
from app.errors import Problem
from app.evaluation.routes import router as evaluation
from app.jobs.routes import router as jobs
from app.monitoring.routes import router as monitoring
from app.observations.routes import router as observations
from app.page.routes import router as page
from app.processes.tuning import tune_process
from app.risk.routes import router as risk
from app.services import Services
from app.serving.routes import router as serving
from app.settings import Settings
from app.telemetry.counters import Counters
from app.telemetry.routes import router as telemetry
from app.web.dependencies import refuse_unknown_parameters
from app.web.gateway import Gateway
from app.web.openapi import complete
from app.web.problems import handle_error

ROUTERS = (calibrators, serving, evaluation, risk, observations, jobs, monitoring, telemetry, page)


class Calibrd(FastAPI):
    """FastAPI behind the gateway. Settings are read, and the database is opened, when it starts."""

    gateway: Gateway

    def __init__(self) -> None:
        super().__init__(
            title="calibrd",
            version=__version__,
            summary="Turns classifier scores into probabilities, and keeps them true in production.",
            lifespan=_lifespan,
            redoc_url=None,
            dependencies=[Depends(refuse_unknown_parameters)],
            generate_unique_id_function=lambda route: route.name,
            telemetry={"auto_configure": False, "tracing": False, "metrics": False, "logs": False},
        )
        for router in ROUTERS:
            self.include_router(router)
        for error in (Problem, RequestValidationError, HTTPException, Exception):
            self.add_exception_handler(error, handle_error)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            await self.gateway.handle(scope, receive, send)
        else:
            await super().__call__(scope, receive, send)

    def openapi(self) -> dict[str, Any]:
        return self.openapi_schema or complete(super().openapi())


@asynccontextmanager
async def _lifespan(application: Calibrd) -> AsyncIterator[dict[str, Gateway]]:
    settings = Settings()
    database = Database(settings.database_url)
    migrate(database)
    routes = [route for router in ROUTERS for route in router.routes if isinstance(route, APIRoute)]
    counters = Counters((method, route.path) for route in routes for method in route.methods or ())
    services = application.state.services = Services(settings, database, counters)
    application.gateway = Gateway(services, super(Calibrd, application).__call__)
    services.start()
    threadpool_limits(1)  # spinning BLAS threads cost a server more CPU than they save
    tune_process()
    try:
        yield {"gateway": application.gateway}
    finally:
        services.close()
        database.close()


app = Calibrd()
