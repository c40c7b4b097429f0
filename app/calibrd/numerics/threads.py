"""One BLAS thread for a fit. A sum that threads share rounds differently, so the bits would depend on the machine."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_users = 0
_usual_threads: list[int] = []


@cache
def _libraries() -> list[Any]:
    import scipy.linalg  # noqa: F401  # SciPy brings a BLAS of its own, which is found only once it is loaded

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The setting belongs to the process, so it is restored when the last of any concurrent users leaves."""
    global _users
    with _lock:
        if not _users:
            _usual_threads[:] = [library.num_threads for library in _libraries()]
            for library in _libraries():
                library.set_num_threads(1)
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                for library, threads in zip(_libraries(), _usual_threads, strict=True):
                    library.set_num_threads(threads)
