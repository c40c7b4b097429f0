"""The `calibrd_*` metrics. Labels are route templates, statuses and calibrators' names, never a request's text."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import sqlalchemy as sa
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4 as CONTENT_TYPE
from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

from app.calibrators.calibrator import list_calibrators
from app.db.tables import jobs, version_counters
from app.errors import Unavailable
from app.services import Services
from app.telemetry.counters import SECONDS, STATUSES, Counters

__all__ = ["CONTENT_TYPE", "scrape"]


@dataclass
class _Collector:
    metrics: list[Metric]

    def collect(self) -> list[Metric]:
        return self.metrics


def scrape(services: Services) -> bytes:
    stored: list[Metric] = []
    if services.versions.database_is_up:
        with suppress(Unavailable), services.database.read() as connection:
            stored = list(_stored_metrics(connection))
    up = GaugeMetricFamily("calibrd_database_up", "Whether the database answered.", float(bool(stored)))
    return generate_latest(_Collector([*_request_metrics(services.counters), up, *stored]))


def _request_metrics(counters: Counters) -> Iterator[Metric]:
    seconds, buckets, statuses, rows = counters.totals()
    requests = CounterMetricFamily("calibrd_requests", "Requests answered.", labels=["method", "route", "status"])
    latency = HistogramMetricFamily("calibrd_request_duration_seconds", "Time to answer.", labels=["method", "route"])
    bounds = [*map(str, SECONDS), "+Inf"]
    for route, total, by_bucket, by_status in zip(counters.routes, seconds, buckets, statuses, strict=True):
        if by_bucket.any():
            latency.add_metric(route, list(zip(bounds, by_bucket.cumsum(), strict=True)), total)
        for status, count in zip(STATUSES, by_status, strict=True):
            if count:
                requests.add_metric([*route, str(status)], count)
    yield requests
    yield latency
    yield CounterMetricFamily("calibrd_rows_served", "Rows that /calibrate has answered.", rows)


def _stored_metrics(connection: sa.Connection) -> Iterator[Metric]:
    """Every replica repeats these, so aggregate them with `max`."""
    fits = connection.scalar(sa.select(sa.func.sum(version_counters.c.last_version))) or 0
    yield CounterMetricFamily("calibrd_fits", "Versions stored, by fits and refits.", fits)
    by_state = GaugeMetricFamily("calibrd_jobs", "Refit jobs, by state and outcome.", labels=["state", "outcome"])
    kinds = (jobs.c.state, jobs.c.outcome)
    for state, outcome, count in connection.execute(sa.select(*kinds, sa.func.count()).group_by(*kinds)):
        by_state.add_metric([state, outcome or "none"], count)
    yield by_state
    live = GaugeMetricFamily("calibrd_live_version", "The live version's number; 0 if none.", labels=["calibrator"])
    for calibrator in list_calibrators(connection):
        live.add_metric([calibrator.name], calibrator.live_version or 0)
    yield live
