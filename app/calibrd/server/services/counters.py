"""The request metrics, which add up over a server's processes."""

import hashlib
import multiprocessing
import os
import tempfile
from pathlib import Path

from prometheus_client import CollectorRegistry, Counter, Histogram, disable_created_metrics, values
from prometheus_client.multiprocess import MultiProcessCollector

_SECONDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0)
_FOLDER_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"


def shared_folder() -> Path:
    """Named by a secret that a server's processes inherit, so it is new at each launch and cannot be guessed."""
    secret = hashlib.sha256(multiprocessing.current_process().authkey).hexdigest()[:24]
    return Path(tempfile.gettempdir(), f"calibrd-metrics-{secret}")


class Counters:
    """`registry` collects the sums: from this process's memory, or from the files of all the `--workers`."""

    def __init__(self) -> None:
        if multiprocessing.parent_process() and _FOLDER_VARIABLE not in os.environ:
            shared_folder().mkdir(mode=0o700, exist_ok=True)
            os.environ[_FOLDER_VARIABLE] = str(shared_folder())
            values.ValueClass = values.get_value_class()  # the library chose when it was imported
        disable_created_metrics()
        self.registry = CollectorRegistry()
        own: CollectorRegistry | None = self.registry
        if _FOLDER_VARIABLE in os.environ:
            MultiProcessCollector(self.registry)
            own = None
        self.requests = Counter("calibrd_requests", "Requests answered.", ["method", "route", "status"], registry=own)
        self.durations = Histogram(
            "calibrd_request_duration_seconds", "Time to answer.", ["method", "route"], buckets=_SECONDS, registry=own
        )
        self.rows_served = Counter("calibrd_rows_served", "Rows that /calibrate has answered.", registry=own)
