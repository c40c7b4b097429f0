"""The job worker that `calibrd serve` keeps running beside the API."""

import logging
import os
import signal
import sys
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager

from calibrd.server.db.engine import Database
from calibrd.server.jobs.runner import release_jobs
from calibrd.server.jobs.worker import run_worker
from calibrd.server.processes.logs import configure_logging
from calibrd.server.processes.spawn import reap, spawn, when_parent_ends
from calibrd.server.settings import Settings

logger = logging.getLogger(__name__)

_PAUSE_SECONDS = 0.5  # before each start: the API gets the CPU first, and a worker that cannot start does not spin


@contextmanager
def supervised_worker(database: Database) -> Iterator[None]:
    stop = threading.Event()

    def supervise() -> None:
        while not stop.wait(_PAUSE_SECONDS):
            worker = str(uuid.uuid4())
            process = spawn(__name__, worker)
            while process.poll() is None and not stop.wait(0.1):
                pass
            exit_code = reap(process, patience=5)
            if not stop.is_set():
                logger.warning("The job worker ended with code %d; starting another", exit_code)
                release_jobs(database, worker, lost=True)

    supervisor = threading.Thread(target=supervise, name="supervisor", daemon=True)
    supervisor.start()
    try:
        yield
    finally:
        stop.set()
        supervisor.join()


if __name__ == "__main__":
    configure_logging()
    when_parent_ends(lambda: os.kill(os.getpid(), signal.SIGTERM))
    settings = Settings()
    run_worker(settings, Database(settings.database_url), sys.argv[1])
