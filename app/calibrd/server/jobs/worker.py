"""A job worker: queues the ticks of schedules, runs refits, judges calibrators, and removes expired rows."""

import os
import signal
import threading
from functools import partial
from typing import NoReturn

from calibrd.server.db.engine import Database
from calibrd.server.jobs.runner import Runner, release_jobs
from calibrd.server.jobs.scheduler import queue_ticks, recover_schedules
from calibrd.server.processes.repeat import repeat
from calibrd.server.services.children import Children
from calibrd.server.services.status import refresh_statuses
from calibrd.server.services.webhook import start_webhook
from calibrd.server.settings import Settings
from calibrd.server.store.rows.removal import keep_house
from calibrd.server.store.version_cache import VersionCache

_QUEUE_SECONDS = 0.25
_TICK_SECONDS = 1
_STATUS_SECONDS = 3
_HOUSEKEEPING_SECONDS = 5


def run_worker(settings: Settings, database: Database, worker: str) -> NoReturn:
    """Until SIGTERM or SIGINT. A job that is running then is started again by the next worker."""
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    runner = Runner(database, worker, Children(settings, VersionCache(database)).run)
    timeout = settings.worker_timeout_seconds

    start_webhook(settings, database, stop)
    # A thread for each, so that none waits for another.
    repeat(runner.run_queued_jobs, _QUEUE_SECONDS, stop)
    repeat(partial(runner.keep_leases, timeout), timeout / 10, stop)
    repeat(partial(queue_ticks, database), _TICK_SECONDS, stop)
    repeat(partial(recover_schedules, database), _HOUSEKEEPING_SECONDS, stop)
    repeat(partial(refresh_statuses, database), _STATUS_SECONDS, stop)
    repeat(partial(keep_house, database), _HOUSEKEEPING_SECONDS, stop)
    stop.wait()
    release_jobs(database, worker, lost=False)
    # Not a plain exit, which would wait for a running fit. Every write is a transaction, and the child follows us.
    os._exit(0)
