"""Request counters that cost a fraction of a microsecond, and add up over a server's processes.

Each process owns a fixed array of numbers. With several processes the arrays are files in one private folder.
"""

import hashlib
import mmap
import multiprocessing
import os
import tempfile
from bisect import bisect_left
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from starlette.routing import compile_path

from calibrd.data.sample import Floats

SECONDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0)
STATUSES = (200, 201, 202, 204, 307, 401, 403, 404, 405, 408, 409, 413, 415, 422, 499, 503, 500)
OTHER = ("other", "other")

# A route's slot holds its total seconds, a count for each latency bucket, then a count for each status.
_BUCKETS_AT = 1
_STATUSES_AT = _BUCKETS_AT + len(SECONDS) + 1
_SLOT_SIZE = _STATUSES_AT + len(STATUSES)
_STATUS_OFFSETS = {status: _STATUSES_AT + position for position, status in enumerate(STATUSES)}


def shared_folder() -> Path:
    """Named by a secret that a server's processes inherit, so it is new at each launch and cannot be guessed."""
    secret = hashlib.sha256(multiprocessing.current_process().authkey).hexdigest()[:24]
    return Path(tempfile.gettempdir(), f"calibrd-metrics-{secret}")


class Counters:
    """Only the event loop's thread may count."""

    def __init__(self, routes: Iterable[tuple[str, str]]) -> None:
        self.routes = [*routes, OTHER]
        self._patterns = [(method, compile_path(path)[0]) for method, path in self.routes[:-1]]
        size = 8 * (len(self.routes) * _SLOT_SIZE + 1)
        self._folder = shared_folder() if multiprocessing.parent_process() else None
        if self._folder is None:
            self._memory = mmap.mmap(-1, size)
        else:
            self._folder.mkdir(mode=0o700, exist_ok=True)
            with open(self._folder / str(os.getpid()), "a+b") as file:
                file.truncate(size)
                self._memory = mmap.mmap(file.fileno(), size)
        self._values = memoryview(self._memory).cast("d")

    def slot(self, method: str, template: str) -> int:
        return self.routes.index((method, template)) * _SLOT_SIZE

    def slot_of_path(self, method: str, path: str) -> int:
        matches = (at for at, (verb, pattern) in enumerate(self._patterns) if verb == method and pattern.match(path))
        return next(matches, len(self._patterns)) * _SLOT_SIZE

    def count_request(self, slot: int, status: int, seconds: float) -> None:
        values = self._values
        values[slot] += seconds
        values[slot + _BUCKETS_AT + bisect_left(SECONDS, seconds)] += 1
        values[slot + _STATUS_OFFSETS.get(status, _SLOT_SIZE - 1)] += 1

    def count_rows(self, rows: int) -> None:
        self._values[-1] += rows

    def totals(self) -> tuple[Floats, Floats, Floats, float]:
        """For each route: its seconds, its counts by latency bucket and by status. Then the rows served."""
        total = np.array(self._values)
        if self._folder is not None:
            arrays = (np.fromfile(path) for path in self._folder.iterdir())
            total = np.sum([array for array in arrays if array.shape == total.shape], axis=0)
        slots = total[:-1].reshape(-1, _SLOT_SIZE)
        return slots[:, 0], slots[:, _BUCKETS_AT:_STATUSES_AT], slots[:, _STATUSES_AT:], float(total[-1])
