"""Routes for the history of changes."""

from typing import Annotated

from fastapi import APIRouter, Query

from calibrd.limits import NAME_PATTERN
from calibrd.server.api.dependencies import Name, ServicesDep
from calibrd.server.api.paging import AfterNumber, PageDep
from calibrd.server.api.policy import allow
from calibrd.server.api.window import WindowDep
from calibrd.server.schemas.events import Event, EventType
from calibrd.server.store.calibrators import get_calibrator
from calibrd.server.store.events import list_events

router = APIRouter(tags=["events"])

Types = Annotated[list[EventType] | None, Query(alias="type", description="Only these types.")]


@router.get("/events")
@allow("read")
def read_feed(
    services: ServicesDep,
    page: PageDep,
    window: WindowDep,
    after: AfterNumber = 0,
    kinds: Types = None,
    name: Annotated[str | None, Query(pattern=NAME_PATTERN, description="Only those of this name.")] = None,
) -> list[Event]:
    """Every calibrator's events, deleted ones' too, in the order of their commits. Pass the last `id` as `after`."""
    start, end = window
    with services.database.read() as connection:
        found = list_events(connection, name=name, limit=page.to_fetch, after=after, start=start, end=end, kinds=kinds)
    return page.cut(found, lambda event: event.id)


@router.get("/calibrators/{name}/events")
@allow("read")
def read_events(
    name: Name, services: ServicesDep, page: PageDep, window: WindowDep, after: AfterNumber = 0, kinds: Types = None
) -> list[Event]:
    """One calibrator's events, oldest first."""
    start, end = window
    with services.database.read() as connection:
        calibrator = get_calibrator(connection, name)
        found = list_events(connection, calibrator, limit=page.to_fetch, after=after, start=start, end=end, kinds=kinds)
    return page.cut(found, lambda event: event.id)
