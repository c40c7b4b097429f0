"""The `calibrd_*` metrics. Labels are route templates, statuses and calibrators' names, never a request's text."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, get_args

import sqlalchemy as sa

from calibrd.errors import Unavailable
from calibrd.server.db.engine import Database
from calibrd.server.db.tables.calibrators import version_counters
from calibrd.server.db.tables.jobs import jobs
from calibrd.server.schemas.monitoring import Status
from calibrd.server.services.runtime import Services
from calibrd.server.services.status import statuses

_FLAGS = {
    "alarm": "1 if what was served is miscalibrated.",
    "group_alarm": "1 if what was served to some group is miscalibrated.",
    "score_shift": "1 if scores have moved away from those of the live version's fit.",
    "labels_stalled": "1 if labels have stopped arriving.",
    "refit_overdue": "1 if a scheduled refit is late, or the last refit failed.",
}


def scrape(services: Services) -> bytes:
    stored = ""
    if services.database.is_up:
        with suppress(Unavailable):
            stored = "".join(_stored_metrics(services.database))
    up = _family("calibrd_database_up", "gauge", "Whether the database answered.", [("", bool(stored))])
    return services.counters.exposition() + (up + stored).encode()


def _family(name: str, kind: str, description: str, samples: Iterable[tuple[str, int]]) -> str:
    """A metric in the text format, from each sample's labels and its count.

    prometheus_client takes ten times as long, which is over a second for 10,000 calibrators. Nothing here needs its
    escaping: the labels are our own words, and names that match `NAME_PATTERN`.
    """
    lines = [f"{name}{labels} {int(count)}.0\n" for labels, count in samples]
    return f"# HELP {name} {description}\n# TYPE {name} {kind}\n{''.join(lines)}"


def _stored_metrics(database: Database) -> Iterator[str]:
    """Every replica repeats these, so aggregate them with `max`."""
    kinds = (jobs.c.state, jobs.c.outcome)
    with database.read() as connection:
        fits = connection.scalar(sa.select(sa.func.sum(version_counters.c.last_version))) or 0
        counts = connection.execute(sa.select(*kinds, sa.func.count()).group_by(*kinds)).all()
    yield _family("calibrd_fits_total", "counter", "Versions stored, by fits and refits.", [("", int(fits))])
    by_kind = ((f'{{outcome="{outcome or "none"}",state="{state}"}}', count) for state, outcome, count in counts)
    yield _family("calibrd_jobs", "gauge", "Refit jobs, by state and outcome.", by_kind)
    yield from _status_metrics(statuses(database))


def _status_metrics(found: list[dict[str, Any]]) -> Iterator[str]:
    labelled = [(f'{{calibrator="{status["name"]}"}}', status) for status in found]
    versions = ((labels, status["version"] or 0) for labels, status in labelled)
    yield _family("calibrd_live_version", "gauge", "The live version's number; 0 if none.", versions)
    possible = get_args(Status.model_fields["state"].annotation)
    states = (
        (f'{{calibrator="{status["name"]}",state="{state}"}}', status["state"] == state)
        for status in found
        for state in possible
    )
    yield _family("calibrd_state", "gauge", "1 for the calibrator's state.", states)
    for flag, description in _FLAGS.items():
        yield _family(f"calibrd_{flag}", "gauge", description, ((labels, status[flag]) for labels, status in labelled))
