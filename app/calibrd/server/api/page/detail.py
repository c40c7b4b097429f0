"""What a calibrator's own page shows."""

from typing import Any, Literal

import sqlalchemy as sa

from calibrd.server.api.page.diagrams import Axes, fitted_curve, reliability_diagram, suitable_axes
from calibrd.server.api.page.history import markers_of, read_switches
from calibrd.server.api.page.periods import PERIODS, PeriodKey
from calibrd.server.api.page.trends import Trends
from calibrd.server.services.judgement import status_of
from calibrd.server.services.reports import stored_report
from calibrd.server.store.calibrators import get_calibrator
from calibrd.server.store.events import list_events
from calibrd.server.store.schedules import find_schedule, get_schedule
from calibrd.server.store.versions import (
    current_version,
    describe_version,
    get_version,
    list_versions,
    summarize_versions,
)

Choice = int | Literal["all"] | None  # a version, all of them, or by default the live one

MOST_GROUPS = 50
MOST_VERSIONS = 20
MOST_EVENTS = 50


def detail(
    connection: sa.Connection, name: str, window: PeriodKey, choice: Choice, axes: Axes | None, now: int
) -> dict[str, Any]:
    calibrator = get_calibrator(connection, name)
    number = choice if isinstance(choice, int) else None
    row = get_version(connection, calibrator, number or current_version(connection, calibrator).number)
    version = describe_version(connection, calibrator, row.number)
    trends = Trends.read(connection, calibrator, PERIODS[window], now)
    # The status and the curve are the live version's, so the figures beside them are too, once it has any.
    for scope in [calibrator.live_version, None] if choice is None else [number]:
        report = stored_report(connection, calibrator, now, start=trends.start, end=trends.end, version=scope)
        if report["rows"] or scope is None:
            break
    switches = read_switches(connection, calibrator, trends.start)
    markers = markers_of(switches, trends.axis)
    axes = axes or suitable_axes(report, version)

    newest = list_versions(connection, calibrator, limit=MOST_VERSIONS + 1, newest_first=True)
    listed = newest[:MOST_VERSIONS]
    if row.number < listed[-1].number:
        listed.append(row)
    events = list_events(connection, calibrator, limit=MOST_EVENTS + 1, newest_first=True)
    groups = sorted(report["groups"], key=lambda group: (not group["flagged"], -group["rows"]))
    return {
        "calibrator": calibrator,
        "status": status_of(connection, calibrator, now),
        "version": version,
        "period": PERIODS[window],
        "window": window,
        "axes": axes,
        "report": report,
        "scope": scope,
        "reliability": reliability_diagram(report, axes),
        "curve": fitted_curve(version, axes),
        "trends": {
            "ece": trends.error(markers),
            "observed_expected": trends.observed_expected(markers),
            "log_loss": trends.loss("log_loss", markers),
            "brier": trends.loss("brier", markers),
            "coverage": trends.coverage(calibrator.min_coverage, markers),
        },
        "groups": groups[:MOST_GROUPS],
        "versions": summarize_versions(connection, calibrator, listed),
        "more_versions": len(newest) > MOST_VERSIONS,
        "events": events[:MOST_EVENTS],
        "more_events": len(events) > MOST_EVENTS,
        "alarms": {switch.event.id: switch.alarm for switch in switches if switch.alarm},
        "schedule": find_schedule(connection, calibrator.id) and get_schedule(connection, calibrator, now),
    }
