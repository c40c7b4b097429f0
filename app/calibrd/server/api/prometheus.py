"""The `calibrd_*` metrics. Labels are route templates, statuses and calibrators' names, never a request's text."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import get_args

import sqlalchemy as sa
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4 as CONTENT_TYPE
from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from calibrd.clock import now_ms
from calibrd.errors import Unavailable
from calibrd.server.db.tables.calibrators import version_counters
from calibrd.server.db.tables.jobs import jobs
from calibrd.server.schemas.monitoring import State, Status
from calibrd.server.services.runtime import Services
from calibrd.server.services.status import statuses

__all__ = ["CONTENT_TYPE", "scrape"]

_FLAGS = {
    "alarm": "1 if the live version is miscalibrated.",
    "score_shift": "1 if scores have moved away from those of the live version's fit.",
    "labels_stalled": "1 if labels have stopped arriving.",
    "refit_overdue": "1 if a scheduled refit is late, or the last refit failed.",
}


@dataclass
class _Collector:
    metrics: list[Metric]

    def collect(self) -> list[Metric]:
        return self.metrics


def scrape(services: Services) -> bytes:
    stored: list[Metric] = []
    if services.database.is_up:
        with suppress(Unavailable), services.database.read() as connection:
            stored = list(_stored_metrics(connection))
    up = GaugeMetricFamily("calibrd_database_up", "Whether the database answered.", float(bool(stored)))
    return services.counters.exposition() + generate_latest(_Collector([up, *stored]))


def _stored_metrics(connection: sa.Connection) -> Iterator[Metric]:
    """Every replica repeats these, so aggregate them with `max`."""
    fits = connection.scalar(sa.select(sa.func.sum(version_counters.c.last_version))) or 0
    yield CounterMetricFamily("calibrd_fits", "Versions stored, by fits and refits.", fits)
    by_state = GaugeMetricFamily("calibrd_jobs", "Refit jobs, by state and outcome.", labels=["state", "outcome"])
    kinds = (jobs.c.state, jobs.c.outcome)
    for state, outcome, count in connection.execute(sa.select(*kinds, sa.func.count()).group_by(*kinds)):
        by_state.add_metric([state, outcome or "none"], count)
    yield by_state
    yield from _status_metrics(statuses(connection, now_ms()))


def _status_metrics(found: list[Status]) -> Iterator[Metric]:
    live = GaugeMetricFamily("calibrd_live_version", "The live version's number; 0 if none.", labels=["calibrator"])
    state = GaugeMetricFamily("calibrd_state", "1 for the calibrator's state.", labels=["calibrator", "state"])
    flags = {flag: GaugeMetricFamily(f"calibrd_{flag}", text, labels=["calibrator"]) for flag, text in _FLAGS.items()}
    for status in found:
        live.add_metric([status.name], status.version or 0)
        for possible in get_args(State):
            state.add_metric([status.name, possible], status.state == possible)
        for flag, family in flags.items():
            family.add_metric([status.name], getattr(status, flag))
    yield from (live, state, *flags.values())
