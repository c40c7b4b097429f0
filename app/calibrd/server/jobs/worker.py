"""A job worker: runs refits and schedules, recovers dead workers' jobs, and removes expired rows."""

import os
import signal
import threading
from contextlib import suppress
from typing import NoReturn

from dbos import DBOS, DBOSPortableJSONSerializer

from calibrd.clock import now_ms
from calibrd.errors import Unavailable
from calibrd.server.db.engine import Database
from calibrd.server.jobs.engine import APPLICATION, APPLICATION_VERSION, QUEUE
from calibrd.server.jobs.reconcile import Reconciler
from calibrd.server.jobs.recovery import Heartbeat, clear_finished_workflows, forget_worker
from calibrd.server.jobs.workflows import register_workflows
from calibrd.server.processes.pool import ChildPool
from calibrd.server.processes.repeat import repeat
from calibrd.server.settings import Settings
from calibrd.server.store.rows.removal import apply_retention, purge_deleted
from calibrd.server.store.version_cache import VersionCache

_HOUSEKEEPING_SECONDS = 5


def run_worker(settings: Settings, database: Database, worker: str) -> NoReturn:
    """Until SIGTERM or SIGINT. A job that is running then is started again by the next worker."""
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    heartbeat = Heartbeat(database, worker, settings.worker_timeout_seconds)
    heartbeat.beat()
    DBOS(
        config={
            "name": APPLICATION,
            "application_version": APPLICATION_VERSION,
            "executor_id": worker,
            "system_database_url": database.url.set(drivername=database.url.get_backend_name()).render_as_string(),
            "system_database_engine": database.engine,
            "serializer": DBOSPortableJSONSerializer(),
            "scheduler_polling_interval_sec": 1,
            "run_migrations": False,
            "enable_otlp": False,
            "log_level": "WARNING",
        }
    )
    children = ChildPool(settings, VersionCache(database))
    tick = register_workflows(database, children)
    DBOS.launch()
    DBOS.register_queue(QUEUE, worker_concurrency=1, partition_concurrency=1, polling_interval_sec=0.25)

    def keep_house() -> None:
        clear_finished_workflows(database)
        purge_deleted(database)
        apply_retention(database, now_ms())

    beating = repeat(heartbeat.beat_and_recover, settings.worker_timeout_seconds / 10, stop)
    repeat(Reconciler(database, tick).reconcile, 1, stop)
    repeat(keep_house, _HOUSEKEEPING_SECONDS, stop)
    stop.wait()
    beating.join(1)
    with suppress(Unavailable):
        forget_worker(database, worker)
    # Not a plain exit, which would wait for a running fit. Every write is a transaction, and the child follows us.
    os._exit(0)
