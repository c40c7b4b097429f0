"""GET /."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request
from fastapi.responses import HTMLResponse

from calibrd.clock import now_ms
from calibrd.errors import NotFound
from calibrd.limits import NAME_PATTERN
from calibrd.server.api.dependencies import ServicesDep
from calibrd.server.api.page.detail import detail
from calibrd.server.api.page.diagrams import Axes
from calibrd.server.api.page.overview import overview
from calibrd.server.api.page.periods import DEFAULT_PERIOD, PeriodKey
from calibrd.server.api.page.render import render
from calibrd.server.api.policy import allow
from calibrd.server.schemas.common import VersionNumber

router = APIRouter(include_in_schema=False)


@router.get("/")
@allow("read")
def read_page(
    request: Request,
    services: ServicesDep,
    name: Annotated[str | None, Query(pattern=NAME_PATTERN)] = None,
    window: PeriodKey = DEFAULT_PERIOD,
    version: VersionNumber | Literal["all"] | None = None,
    axes: Axes | None = None,
    search: str = "",
    show: Literal["ok", "miscalibrated", "not_enough_data", "drifted"] | None = None,
    page: Annotated[int, Query(ge=1)] = 1,
) -> HTMLResponse:
    now = now_ms()
    shared = {"now": now, "address": str(request.base_url).rstrip("/"), "has_keys": bool(services.settings.api_keys)}
    try:
        if name is None:
            template, context = "overview.html", overview(services.database, search, show, page, now)
            context |= {"search": search, "show": show}
        else:
            with services.database.read() as connection:
                template, context = "calibrator.html", detail(connection, name, window, version, axes, now)
    except NotFound as problem:
        return render("not_found.html", shared | {"problem": problem}, problem.status)
    return render(
        template, shared | context | {"here": {"name": name, "window": window, "version": version, "axes": axes}}
    )
