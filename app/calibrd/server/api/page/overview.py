"""What the list of calibrators shows. It reads stored statuses and events alone, so it is quick for any fleet."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

from calibrd.clock import DAY
from calibrd.server.api.page.drawing import bands_of
from calibrd.server.api.page.scales import Scale
from calibrd.server.api.page.view import View
from calibrd.server.db.engine import Database
from calibrd.server.services.status import statuses
from calibrd.server.store.calibrators import find_calibrator
from calibrd.server.store.history import last_alarm_ends, list_alarms

CARDS_A_PAGE = 24
LATELY = 30 * DAY


def overview(database: Database, view: View, now: int) -> dict[str, Any]:
    everything, part, show = statuses(database), view.search.strip().lower(), view.show
    found = [status for status in everything if part in status["name"].lower()]
    axis = Scale(now - LATELY, now, [])
    with database.read() as connection:
        ends = last_alarm_ends(connection, now - LATELY)
        drifted = [status for status in found if status["state"] == "miscalibrated" or status["name"] in ends]
        shown = drifted if show == "drifted" else [status for status in found if show in (None, status["state"])]
        shown.sort(key=lambda status: _urgency(status, ends), reverse=True)
        pages = max(1, math.ceil(len(shown) / CARDS_A_PAGE))
        page, cards = min(view.page, pages), []
        for status in shown[(page - 1) * CARDS_A_PAGE : page * CARDS_A_PAGE]:
            if calibrator := find_calibrator(connection, status["name"]):  # unless it has just been deleted
                alarms = list_alarms(connection, calibrator) if status["alarm_since"] or calibrator.name in ends else []
                alarms = [alarm for alarm in alarms if (alarm.end or now) >= axis.low]
                cards.append((calibrator, status, alarms, bands_of(alarms, axis, now)))
    return {
        "total": len(everything),
        "counts": Counter(status["state"] for status in found) + Counter(drifted=len(drifted)),
        "cards": cards,
        "lately": LATELY,
        "page": page,
        "pages": pages,
    }


def _urgency(status: Mapping[str, Any], alarm_ends: Mapping[str, int]) -> tuple[bool, int, int, bool]:
    cautions = status["labels_stalled"] + status["refit_overdue"] + status["score_shift"]
    return status["state"] == "miscalibrated", cautions, alarm_ends.get(status["name"], 0), status["state"] == "ok"
