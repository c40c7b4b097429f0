"""GET /evaluate, the series and the status."""

import re
from typing import Annotated

import orjson
from fastapi import APIRouter, Query, Request, Response
from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError

from calibrd.clock import DAY, HOUR, Duration, duration_ms
from calibrd.data.sample import Strategy
from calibrd.data.validate import check_bins
from calibrd.errors import BadData
from calibrd.limits import MAX_INTEGER, NAME_PATTERN
from calibrd.metrics.binned import DEFAULT_BINNING, Binning
from calibrd.server.api.dependencies import Name, ServicesDep
from calibrd.server.api.paging import AfterName, Page
from calibrd.server.api.policy import allow
from calibrd.server.api.window import WindowDep
from calibrd.server.db.dialects import database_time
from calibrd.server.schemas.evaluation import StoredReport
from calibrd.server.schemas.monitoring import CalibratorState, SeriesPoint, Status
from calibrd.server.services.reports import stored_report
from calibrd.server.services.series import series
from calibrd.server.services.status import fresh_status, statuses
from calibrd.server.store.calibrators import get_calibrator

router = APIRouter(tags=["monitoring"])

# A dashboard sends a variable that is not set as an empty parameter.
_BLANK_IS_ABSENT = BeforeValidator(lambda value: None if value == "" else value)
_UNITS = {"": 1, "s": 1000, "m": 60_000, "h": HOUR, "d": DAY, "w": 7 * DAY}
_DURATION: TypeAdapter[str] = TypeAdapter(Duration)

Positive = Annotated[int, Field(ge=1, le=MAX_INTEGER)]
Share = Annotated[float, Field(ge=0, le=1)]
Version = Annotated[Positive | None, _BLANK_IS_ABSENT, Query(description="Only the rows that this version served.")]


@router.get("/evaluate", response_model=StoredReport)
@allow("read")
def evaluate_stored(
    name: Annotated[str, Query(pattern=NAME_PATTERN, examples=["fraud"])],
    window: WindowDep,
    services: ServicesDep,
    version: Version = None,
    bins: Annotated[Positive | None, _BLANK_IS_ABSENT, Query(description="10 by default.")] = None,
    strategy: Annotated[Strategy | None, _BLANK_IS_ABSENT, Query(description="`quantile` by default.")] = None,
    threshold: Annotated[
        Share | None, _BLANK_IS_ABSENT, Query(description="Binary. By default each version's.")
    ] = None,
) -> Response:
    """Judges the probabilities that were served in a window against the labels that have come.

    The window is by prediction time. By default it is the 30 days up to now, less the label delay.
    """
    binning = Binning(strategy or DEFAULT_BINNING.strategy, bins or DEFAULT_BINNING.bins)
    check_bins(binning.bins, services.settings)
    with services.database.read() as connection:
        calibrator = get_calibrator(connection, name)
        (start, end), now = window, database_time(connection)
        report = stored_report(
            connection, calibrator, now, start=start, end=end, version=version, binning=binning, threshold=threshold
        )
    return _json(report)


@router.get("/calibrators/{name}/series", response_model=list[SeriesPoint])
@allow("read")
def read_series(
    name: Name,
    window: WindowDep,
    services: ServicesDep,
    step: Annotated[
        str,
        Query(description="An ISO 8601 duration, 6h or the like, or milliseconds. By default, for 100 steps or fewer."),
    ] = "",
    version: Version = None,
) -> Response:
    """Figures over time, oldest first. Steps without a prediction are left out."""
    length = _step_ms(step) if step else None
    with services.database.read() as connection:
        calibrator = get_calibrator(connection, name)
        (start, end), now = window, database_time(connection)
        return _json(series(connection, calibrator, now, start=start, end=end, step=length, version=version))


@router.get("/status", response_model=list[Status])
@allow("read")
def read_status(
    request: Request,
    services: ServicesDep,
    name: Annotated[
        Annotated[str, Field(pattern=NAME_PATTERN)] | None,
        _BLANK_IS_ABSENT,
        Query(description="Only this calibrator, judged now."),
    ] = None,
    state: Annotated[CalibratorState | None, _BLANK_IS_ABSENT, Query(description="Only those in this state.")] = None,
    limit: Annotated[
        Positive | None, _BLANK_IS_ABSENT, Query(description="The most to return; all by default.")
    ] = None,
    after: AfterName = "",
) -> Response:
    """Every calibrator's state, in order of name. Without `name`, a row may be up to a minute old."""
    if name is not None:
        status = fresh_status(services.database, name)
        return _json([status] if state in (None, status["state"]) and name > after else [])
    page = Page(request, Response(), limit or MAX_INTEGER - 1)
    listed = statuses(services.database, after=after, state=state, limit=page.to_fetch)
    answer = _json(page.cut(listed, lambda status: status["name"]))
    if link := page.response.headers.get("Link"):
        answer.headers["Link"] = link
    return answer


def _step_ms(text: str) -> int:
    if counted := re.fullmatch(r"([0-9]{1,13})([smhdw]?)", text):  # milliseconds, or as Grafana writes an interval
        return int(counted[1]) * _UNITS[counted[2]]
    try:
        return duration_ms(_DURATION.validate_python(text))
    except ValidationError:
        raise BadData(
            "bad_step",
            "`step` must be an ISO 8601 duration such as PT6H, a count such as 6h or 1d, or milliseconds.",
            "step",
        ) from None


def _json(content: object) -> Response:
    return Response(orjson.dumps(content), media_type="application/json")
