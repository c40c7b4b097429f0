"""One BLAS thread for a fit. A sum that threads share rounds differently, so the bits would depend on the machine."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_users = 0
_limited: list[tuple[Any, int]] = []  # libraries, each with its usual number of threads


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
            _limited[:] = [(library, threads) for library in _libraries() if (threads := library.num_threads) != 1]
            for library, _ in _limited:
                library.set_num_threads(1)
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                for library, threads in _limited:
                    library.set_num_threads(threads)
