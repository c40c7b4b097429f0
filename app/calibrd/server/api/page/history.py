"""The moments at which a calibrator's live version changed."""

from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

import sqlalchemy as sa

from calibrd.clock import to_ms
from calibrd.server.api.page.drawing import Marker
from calibrd.server.api.page.formats import moment
from calibrd.server.api.page.scales import Scale
from calibrd.server.schemas.events import Event
from calibrd.server.services.judgement import status_of
from calibrd.server.store.calibrators import StoredCalibrator
from calibrd.server.store.events import list_events

_MOST_SWITCHES = 100
_MOST_JUDGED = 3  # each costs a status
_LABEL_WIDTH = 12  # in percent of a phone's chart


class Switch(NamedTuple):
    event: Event
    time: int
    alarm: str | None  # why the version that it replaced was miscalibrated, if it was


def read_switches(connection: sa.Connection, calibrator: StoredCalibrator, start: int) -> list[Switch]:
    """Promotions and rollbacks since `start`, newest first.

    Alarms are not stored, so the replaced version is judged anew as of that moment, with the labels known now.
    """
    events = list_events(
        connection, calibrator, limit=_MOST_SWITCHES, kinds=["promotion", "rollback"], newest_first=True
    )
    switches: list[Switch] = []
    for event, earlier in zip(events, [*events[1:], None], strict=False):
        time, alarm = to_ms(datetime.fromisoformat(event.time)), None
        if time < start:
            break
        if earlier and earlier.version != event.version and len(switches) < _MOST_JUDGED:
            then = status_of(connection, replace(calibrator, live_version=earlier.version), time)
            alarm = then.reason if then.alarm else None
        switches.append(Switch(event, time, alarm))
    return switches


def markers_of(switches: list[Switch], axis: Scale) -> list[Marker]:
    """Where labels would overlap, the newest keeps its own."""
    markers, free_before = [], float("inf")
    for event, time, alarm in (switch for switch in switches if switch.time <= axis.high):
        x, label = axis.at(time), ""
        if x <= free_before:
            label, free_before = f"v{event.version}", x - _LABEL_WIDTH
        markers.append(Marker(x, label, f"{moment(time)}: {event.text}", alarm is not None))
    return markers
