"""The request metrics, which add up over a server's processes."""

import hashlib
import multiprocessing
import os
import tempfile
import threading
from collections import defaultdict
from pathlib import Path

from prometheus_client import CollectorRegistry, Counter, Histogram, disable_created_metrics, generate_latest, values
from prometheus_client.multiprocess import MultiProcessCollector

_SECONDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0)
_MOST_UNCOUNTED = 256
_FOLDER_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"


def shared_folder() -> Path:
    """Named by a secret that a server's processes inherit, so it is new at each launch and cannot be guessed."""
    secret = hashlib.sha256(multiprocessing.current_process().authkey).hexdigest()[:24]
    return Path(tempfile.gettempdir(), f"calibrd-metrics-{secret}")


class Counters:
    """Kept in this process's memory or, with several `--workers`, in a file for each."""

    def __init__(self) -> None:
        if multiprocessing.parent_process() and _FOLDER_VARIABLE not in os.environ:
            shared_folder().mkdir(mode=0o700, exist_ok=True)
            os.environ[_FOLDER_VARIABLE] = str(shared_folder())
            # The library chose where to keep values when it was imported, and has to choose again.
            values.ValueClass = values.get_value_class()  # type: ignore[no-untyped-call]
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = CollectorRegistry()
        is_shared = _FOLDER_VARIABLE in os.environ
        if is_shared:
            MultiProcessCollector(self._registry)  # type: ignore[no-untyped-call]
        own = None if is_shared else self._registry
        self._requests = Counter("calibrd_requests", "Requests answered.", ["method", "route", "status"], registry=own)
        self._durations = Histogram(
            "calibrd_request_duration_seconds", "Time to answer.", ["method", "route"], buckets=_SECONDS, registry=own
        )
        self.rows_served = Counter("calibrd_rows_served", "Rows that /calibrate has answered.", registry=own)
        self._uncounted: list[tuple[str, str, int, float, int]] = []
        self._most_uncounted = 0 if is_shared else _MOST_UNCOUNTED  # another process may be the one that is scraped
        self._catching_up = threading.Lock()

    def count(self, method: str, route: str, status: int, seconds: float, rows: int = 0) -> None:
        """In bulk, as one by one it would take a sixth of a small request's time."""
        self._uncounted.append((method, route, status, seconds, rows))
        if len(self._uncounted) > self._most_uncounted:
            self._catch_up()

    def exposition(self) -> bytes:
        """In Prometheus's text format."""
        self._catch_up()
        return generate_latest(self._registry)

    def _catch_up(self) -> None:
        with self._catching_up:
            requests = self._uncounted[:]
            del self._uncounted[: len(requests)]  # the event loop may have added more meanwhile
            by_kind = defaultdict(list)
            for method, route, status, seconds, _ in requests:
                by_kind[method, route, status].append(seconds)
            for (method, route, status), durations in by_kind.items():
                self._requests.labels(method, route, int(status)).inc(len(durations))
                histogram = self._durations.labels(method, route)
                for seconds in durations:
                    histogram.observe(seconds)
            self.rows_served.inc(sum(request[-1] for request in requests))
