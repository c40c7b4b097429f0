"""GET /."""

import re
from typing import Annotated

from fastapi import APIRouter, Query, Request
from fastapi.responses import HTMLResponse

from calibrd.errors import NotFound
from calibrd.limits import NAME_PATTERN
from calibrd.server.api.dependencies import ServicesDep
from calibrd.server.api.page.detail import detail
from calibrd.server.api.page.overview import overview
from calibrd.server.api.page.render import render
from calibrd.server.api.page.view import View
from calibrd.server.api.policy import allow
from calibrd.server.db.dialects import database_time
from calibrd.server.store.calibrators import unknown_calibrator

router = APIRouter(include_in_schema=False)


@router.get("/")
@allow("read")
def read_page(request: Request, services: ServicesDep, view: Annotated[View, Query()]) -> HTMLResponse:
    with services.database.read() as connection:
        now = database_time(connection)
    shared = {
        "now": now,
        "view": view,
        "here": view.parameters(),
        "address": str(request.base_url).rstrip("/"),
        "has_keys": bool(services.settings.api_keys),
    }
    if view.name is None:
        return render("overview.html", shared | overview(services.database, view, now))
    try:
        if not re.fullmatch(NAME_PATTERN, view.name):
            raise unknown_calibrator(view.name)
        return render("calibrator.html", shared | detail(services.database, view.name, view))
    except NotFound as problem:
        return render("not_found.html", shared | {"problem": problem}, problem.status)
