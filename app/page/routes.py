"""GET /."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request
from fastapi.responses import HTMLResponse

from app.clock import now_ms
from app.errors import NotFound
from app.limits import NAME_PATTERN
from app.page.detail import detail
from app.page.diagrams import Axes
from app.page.overview import overview
from app.page.periods import DEFAULT_PERIOD, PeriodKey
from app.page.render import render
from app.web.dependencies import ServicesDep
from app.web.schemas import VersionNumber

router = APIRouter(include_in_schema=False)


@router.get("/")
def read_page(
    request: Request,
    services: ServicesDep,
    name: Annotated[str | None, Query(pattern=NAME_PATTERN)] = None,
    window: PeriodKey = DEFAULT_PERIOD,
    version: VersionNumber | Literal["all"] | None = None,
    axes: Axes | None = None,
    search: str = "",
    page: Annotated[int, Query(ge=1)] = 1,
) -> HTMLResponse:
    now = now_ms()
    shared = {"now": now, "address": str(request.base_url).rstrip("/"), "has_keys": bool(services.settings.api_keys)}
    try:
        with services.database.read() as connection:
            if name is None:
                template, context = "overview.html", overview(connection, search, page, now)
            else:
                template, context = "calibrator.html", detail(connection, name, window, version, axes, now)
    except NotFound as problem:
        return render("not_found.html", shared | {"problem": problem}, problem.status)
    return render(
        template, shared | context | {"here": {"name": name, "window": window, "version": version, "axes": axes}}
    )
