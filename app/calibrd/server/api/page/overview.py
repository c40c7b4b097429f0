"""What the list of calibrators shows."""

import math
from collections import Counter
from typing import Any

import sqlalchemy as sa

from calibrd.server.api.page.periods import DEFAULT_PERIOD, PERIODS
from calibrd.server.api.page.trends import Trends
from calibrd.server.schemas.monitoring import Status
from calibrd.server.services.judgement import status_of
from calibrd.server.store.calibrators import list_calibrators

CARDS_A_PAGE = 24


def overview(connection: sa.Connection, search: str, page: int, now: int) -> dict[str, Any]:
    """All that match are judged before the list is cut into pages, so that no alarm hides on a later one."""
    everything = list_calibrators(connection)
    found = [calibrator for calibrator in everything if search.strip().lower() in calibrator.name.lower()]
    judged = [(calibrator, status_of(connection, calibrator, now)) for calibrator in found]
    judged.sort(key=lambda pair: _urgency(pair[1]), reverse=True)
    pages = max(1, math.ceil(len(judged) / CARDS_A_PAGE))
    page, period = min(page, pages), PERIODS[DEFAULT_PERIOD]
    cards = [
        (calibrator, status, Trends.read(connection, calibrator, period, now).error())
        for calibrator, status in judged[(page - 1) * CARDS_A_PAGE : page * CARDS_A_PAGE]
    ]
    return {
        "total": len(everything),
        "states": Counter(status.state for _, status in judged),
        "cards": cards,
        "period": period,
        "search": search,
        "page": page,
        "pages": pages,
    }


def _urgency(status: Status) -> tuple[int, int, bool]:
    return status.alarm, status.labels_stalled + status.refit_overdue + status.score_shift, status.state == "ok"
