"""What a calibrator's own page shows."""

import math
from contextlib import suppress
from typing import Any

import numpy as np
import sqlalchemy as sa

from calibrd.adjusting import compare
from calibrd.calibrator import Calibrator
from calibrd.errors import NotFound
from calibrd.metrics.figures import Figures
from calibrd.server.api.page.diagrams import fitted_curves, reliability_diagram, suitable_axes
from calibrd.server.api.page.trends import trend_charts
from calibrd.server.api.page.view import View
from calibrd.server.api.page.windows import Window
from calibrd.server.db.dialects import database_time
from calibrd.server.db.engine import Database
from calibrd.server.schemas.calibrators import Version
from calibrd.server.schemas.jobs import Schedule
from calibrd.server.services.judged_rows import as_sample, newest_rows
from calibrd.server.services.reports import stored_report
from calibrd.server.services.status import fresh_status
from calibrd.server.store.calibrators import StoredCalibrator, get_calibrator
from calibrd.server.store.history import list_alarms, page_of_events, predecessor
from calibrd.server.store.schedules import get_schedule
from calibrd.server.store.versions import (
    current_version,
    describe_version,
    list_versions,
    load_calibrator,
    versions_of_model,
)

GROUPS_A_PAGE = 20
VERSIONS_A_PAGE = 10
EVENTS_A_PAGE = 20


def detail(database: Database, name: str, view: View) -> dict[str, Any]:
    status = fresh_status(database, name)  # first, since it may record an alarm that the rest must show
    with database.read() as connection:
        calibrator, now = get_calibrator(connection, name), database_time(connection)
        window, alarms = view.choose_window(calibrator.label_delay_ms, now), list_alarms(connection, calibrator)
        number = view.chosen_version or current_version(connection, calibrator).number
        version = describe_version(connection, calibrator, number)
        fitted, other = load_calibrator(connection, calibrator, number), _other(connection, calibrator, version, view)
        # Without an end, the expected figures take in the predictions that are too young to be judged.
        end = window.end if window.is_chosen else None
        report = stored_report(connection, calibrator, now, start=window.start, end=end, version=view.chosen_version)
        served, raw = report["bins"], (report["raw"] or {}).get("bins")
        if not served and fitted.reliability:
            served, raw = fitted.reliability.after, fitted.reliability.before
        axes = view.axes or suitable_axes(served, version)
        events = page_of_events(
            connection, calibrator, limit=EVENTS_A_PAGE, before=view.events_before, end=end, fold=view.events is None
        )
        return {
            "now": now,
            "calibrator": calibrator,
            "status": status,
            "window": window,
            "alarms": alarms,
            "version": version,
            "other": other,
            "flips": other and _flips(connection, calibrator, other, version, fitted, window, now),
            "report": report,
            "event_rate": sum(row["share"] * row["observed_rate"] for row in served) if report["bins"] else None,
            "axes": axes,
            "reliability": reliability_diagram(served, raw, axes) if served else None,
            "curve": fitted_curves(version, other, axes) if version.curve else None,
            "trends": trend_charts(connection, calibrator, window, alarms, version.decision, now),
            "events": events,
            "schedules": _schedules(connection, calibrator, now),
            **_page_of_groups(report["groups"], view.groups_page),
            **_page_of_versions(connection, calibrator, number, view.versions_before),
        }


def _other(connection: sa.Connection, calibrator: StoredCalibrator, version: Version, view: View) -> Version | None:
    """What the version is compared with: by default the one that it replaced, or else the one that it would."""
    number = (
        view.against
        or predecessor(connection, calibrator, version.version, version.model)
        or calibrator.version_for(version.model)
    )
    return describe_version(connection, calibrator, number) if number and number != version.version else None


def _flips(
    connection: sa.Connection,
    calibrator: StoredCalibrator,
    old: Version,
    new: Version,
    fitted: Calibrator,
    window: Window,
    now: int,
) -> dict[str, Any] | None:
    """What `/compare` answers, on a bounded number of the window's rows. None without rows that both can answer."""
    models = {model for model in (old.model, new.model) if model}
    if len(models) > 1:
        return None
    served_by = versions_of_model(connection, calibrator, models.pop()) if models else None
    rows = newest_rows(connection, calibrator, window.start, window.end if window.is_chosen else now + 1, served_by)
    if not rows.weights.any():
        return None
    rows = rows.take(np.flatnonzero(rows.weights))
    sample = as_sample(rows, calibrator.signature.score_type)
    return compare(load_calibrator(connection, calibrator, old.version), fitted, sample)


def _page_of_groups(groups: list[Figures], page: int) -> dict[str, Any]:
    worst_first = sorted(groups, key=lambda group: (not group["flagged"], -(group["ece"] or 0)))
    pages = max(1, math.ceil(len(groups) / GROUPS_A_PAGE))
    page = min(page, pages)
    shown = worst_first[(page - 1) * GROUPS_A_PAGE : page * GROUPS_A_PAGE]
    return {"groups": shown, "groups_page": page, "groups_pages": pages}


def _page_of_versions(
    connection: sa.Connection, calibrator: StoredCalibrator, shown: int, before: int | None
) -> dict[str, Any]:
    """The first page also has those that are live, and the one that is `shown`, however old they are."""
    [oldest], [newest] = (list_versions(connection, calibrator, limit=1, newest_first=last) for last in (False, True))
    end = min(before or newest.number + 1, newest.number + 1)
    numbers = range(max(end - VERSIONS_A_PAGE, oldest.number), end)
    listed = {*numbers, *(() if before else (shown, *calibrator.in_service().values()))}
    return {
        "versions": [describe_version(connection, calibrator, number) for number in sorted(listed, reverse=True)],
        "has_one_version": oldest.number == newest.number,
        "older_versions_before": numbers.start if numbers.start > oldest.number else None,
    }


def _schedules(connection: sa.Connection, calibrator: StoredCalibrator, now: int) -> list[Schedule]:
    found = []
    for model in (None, *calibrator.models):
        with suppress(NotFound):
            found.append(get_schedule(connection, calibrator, now, model))
    return found
