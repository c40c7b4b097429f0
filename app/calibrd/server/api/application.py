"""The application: `uvicorn calibrd.server:app`."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from fastapi import Depends, FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException
from starlette.types import Receive, Scope, Send
from threadpoolctl import threadpool_limits

from calibrd import __version__
from calibrd.errors import Problem
from calibrd.server.api.dependencies import refuse_unknown_parameters
from calibrd.server.api.gateway import Gateway
from calibrd.server.api.openapi import complete
from calibrd.server.api.page.routes import router as page
from calibrd.server.api.problems import problem_response
from calibrd.server.api.routes import find_routers
from calibrd.server.db.engine import Database
from calibrd.server.migrate import migrate
from calibrd.server.processes.logs import configure_logging
from calibrd.server.processes.tuning import tune_process
from calibrd.server.services.runtime import Services
from calibrd.server.settings import Settings

ROUTERS = (*find_routers(), page)
ROUTES = [route for router in ROUTERS for route in router.routes if isinstance(route, APIRoute)]


class Calibrd(FastAPI):
    """FastAPI behind the gateway. Settings are read, and the database is opened, when it starts."""

    gateway: Gateway
    _documenting: asyncio.Future[dict[str, Any]] | None = None

    def __init__(self) -> None:
        super().__init__(
            title="calibrd",
            version=__version__,
            summary="Turns classifier scores into probabilities, and keeps them true in production.",
            lifespan=_lifespan,
            openapi_url=None,  # routes/docs.py serves it, and /docs
            dependencies=[Depends(refuse_unknown_parameters)],
            generate_unique_id_function=lambda route: route.name,
            telemetry={"auto_configure": False, "tracing": False, "metrics": False, "logs": False},
        )
        for router in ROUTERS:
            self.include_router(router)
        for error in (Problem, RequestValidationError, HTTPException, Exception):
            self.add_exception_handler(error, problem_response)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            await self.gateway.handle(scope, receive, send)
        else:
            await super().__call__(scope, receive, send)

    def openapi(self) -> dict[str, Any]:
        return self.openapi_schema or complete(super().openapi(), ROUTES)

    async def document(self) -> dict[str, Any]:
        """The OpenAPI document. It is first made in a thread, as that is long enough to stall every request."""
        self._documenting = self._documenting or asyncio.ensure_future(asyncio.to_thread(self.openapi))
        return await asyncio.shield(self._documenting)


@asynccontextmanager
async def _lifespan(application: Calibrd) -> AsyncIterator[dict[str, Gateway]]:
    configure_logging()
    settings = Settings()
    database = Database(settings.database_url)
    migrate(database)
    services = application.state.services = Services(settings, database)
    application.gateway = Gateway(services, super(Calibrd, application).__call__, ROUTES)
    tune_process()  # before the first child starts, whose own imports would compete with these
    threadpool_limits(1)  # spinning BLAS threads cost a server more CPU than they save
    services.start()
    try:
        yield {"gateway": application.gateway}
    finally:
        services.close()
        database.close()


app = Calibrd()
