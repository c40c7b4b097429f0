"""Keeps each calibrator's stored status current, and records when its alarm goes on and off.

A stored status holds until the calibrator's rows change, it gets an event, or its time is up. Workers judge those that
are due. A reader judges any that they have left for too long, so the answer is right without a worker too.
"""

import logging
import threading
import time
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import sqlalchemy as sa

from calibrd.errors import Unavailable
from calibrd.server.db.dialects import database_time
from calibrd.server.db.engine import Database
from calibrd.server.services.judgement import Judgement, about, judge
from calibrd.server.store.calibrators import StoredCalibrator, find_calibrator, get_calibrator
from calibrd.server.store.events import add_event
from calibrd.server.store.statuses import (
    Due,
    due_statuses,
    find_status,
    fleet_size,
    list_statuses,
    newest_event_of,
    put_status,
)

logger = logging.getLogger(__name__)

OLDEST_STATUS = 55_000  # milliseconds; under the minute that is promised, to leave time for the answer
# The CPU that a reader spends on statuses which are due but not yet too old, in seconds times calibrators. So a few
# calibrators are always fresh, and a large fleet's answer is quick.
READER_SECONDS, _SMALL_FLEET = 300.0, 300

_WORKER_SHARE = 0.02  # of a core, that a worker spends on one busy calibrator
_LONGEST_REST = 40_000  # milliseconds, so that even then the worker comes before a reader must
_BATCH_SECONDS = 0.25  # of judging, between two commits

# Readers wait for each other's work, and do not repeat it.
_catching_up = threading.Lock()


class _Judged(NamedTuple):
    calibrator: StoredCalibrator
    judgement: Judgement
    basis: dict[str, Any]  # the columns that say what it rests on


def refresh_statuses(database: Database, now: int | None = None) -> None:
    """Judges the calibrators that are due, but gives one whose rows keep changing a rest in between."""
    time_now, due = _due(database, now)
    rested = [
        each
        for each in due
        if not 0 <= time_now - (each.judged_at or 0) < min(1000 * (each.cost or 0) / _WORKER_SHARE, _LONGEST_REST)
    ]
    _refresh(database, sorted(rested, key=lambda each: each.judged_at or 0), now)


def statuses(
    database: Database,
    *,
    after: str = "",
    state: str | None = None,
    limit: int | None = None,
    now: int | None = None,
) -> list[dict[str, Any]]:
    """`Status`'s fields for the calibrators whose names come `after` one, in order. None is over a minute old."""
    time_now, due = _due(database, now)
    with database.read() as connection:
        seconds = READER_SECONDS / max(fleet_size(connection), _SMALL_FLEET)
    if _for_a_reader(due, time_now, seconds):
        with _catching_up:
            time_now, due = _due(database, now)
            _refresh(database, _for_a_reader(due, time_now, seconds), now)
            time_now, due = _due(database, now)
    with database.read() as connection:
        return list_statuses(connection, time_now, due, after=after, state=state, limit=limit)


def fresh_status(database: Database, name: str, now: int | None = None) -> dict[str, Any]:
    """`Status`'s fields for one calibrator, judged now."""
    with database.read() as connection:
        judged = _judge(connection, get_calibrator(connection, name), now)
        stored = find_status(connection, judged.calibrator.id)
    # Anything else can wait for a worker, so that asking does not mean waiting for the calibrator's lock.
    if judged.basis["alarms"] != (stored.alarms if stored else {}):
        with database.write() as connection:
            _store(connection, [judged])
            if (stored := find_status(connection, judged.calibrator.id)) and judged.judgement.status.alarm_since:
                judged.judgement.status.alarm_since = stored.alarm_since or judged.judgement.status.alarm_since
    return judged.judgement.status.model_dump()


def _due(database: Database, now: int | None) -> tuple[int, list[Due]]:
    with database.read() as connection:
        now = database_time(connection) if now is None else now
        return now, due_statuses(connection, now)


def _for_a_reader(due: Sequence[Due], now: int, seconds: float) -> list[Due]:
    """Those that are missing or too old, and as many others as can be judged in so many seconds."""
    too_old = [each for each in due if each.held_until is None or not 0 <= now - each.held_until < OLDEST_STATUS]
    others = sorted(set(due) - set(too_old), key=lambda each: each.cost or 0)
    spent = accumulate(each.cost or 0 for each in others)
    return too_old + [each for each, total in zip(others, spent, strict=True) if total <= seconds]


def _refresh(database: Database, due: Sequence[Due], now: int | None) -> None:
    for batch in _batches(database, due, now):
        with database.write() as connection:
            _store(connection, batch)


def _batches(database: Database, due: Sequence[Due], now: int | None) -> Iterator[list[_Judged]]:
    batch: list[_Judged] = []
    began = time.monotonic()
    for each in due:
        try:
            with database.read() as connection:
                stored = find_status(connection, each.calibrator_id)
                if (stored and stored.judged_at) != each.judged_at:
                    continue  # another process has been here
                if calibrator := find_calibrator(connection, each.calibrator_id):
                    batch.append(_judge(connection, calibrator, now))
        except Unavailable:
            raise
        except Exception:  # one calibrator's fault must not hide the others' statuses
            logger.exception("The status of calibrator %d could not be judged.", each.calibrator_id)
        if time.monotonic() - began > _BATCH_SECONDS:
            yield batch
            batch, began = [], time.monotonic()
    if batch:
        yield batch


def _judge(connection: sa.Connection, calibrator: StoredCalibrator, now: int | None) -> _Judged:
    now, began = database_time(connection) if now is None else now, time.thread_time()
    judgement = judge(connection, calibrator, now)
    basis = {
        "data_revision": calibrator.data_revision,
        "event_id": newest_event_of(connection, calibrator.id),
        "due_at": judgement.due_at,
        "judged_at": now,
        "cost": time.thread_time() - began,
        "alarms": {
            model: sorted(assessment.alarms) for model, assessment in judgement.assessments.items() if assessment.alarms
        },
    }
    return _Judged(calibrator, judgement, basis)


def _store(connection: sa.Connection, batch: Sequence[_Judged]) -> None:
    """Under each status's own lock, so that two processes that see one change record it once."""
    changes = []
    for judged in sorted(batch, key=lambda judged: judged.calibrator.id):
        were_on = put_status(connection, judged.calibrator.id, judged.judgement.status, judged.basis)
        changes += [] if were_on is None else [(judged, were_on)]
    for (calibrator, judgement, basis), were_on in changes:
        for model in sorted(were_on.keys() | basis["alarms"].keys()):
            assessment, version = judgement.assessments.get(model), calibrator.version_for(model or None)
            reason = "It is no longer in service." if assessment is None else assessment.reason
            text, now = about(model, reason), basis["judged_at"]
            if model not in basis["alarms"]:
                add_event(
                    connection, calibrator, "alarm_off", version, f"The alarm is over. {text}", now, model=model or None
                )
            elif model not in were_on:
                add_event(connection, calibrator, "alarm_on", version, text, now, model=model or None)
