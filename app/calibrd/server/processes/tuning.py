"""Process-wide settings that the latency and CPU figures rest on."""

import ctypes
import gc
import platform
import sys
from importlib import import_module

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
# The library loads these on first use. In a server, that would hold up every request for half a second.
_SCIPY_PACKAGES = ("fft", "linalg", "optimize", "sparse", "special")


def tune_process() -> None:
    """Call once the imports are done."""
    for package in _SCIPY_PACKAGES:
        import_module(f"scipy.{package}")
    # The event loop waits this long for a busy thread, several times in each request; the default is 5 ms.
    sys.setswitchinterval(0.0002)
    gc.freeze()  # a full collection over the libraries' objects would stall requests for tens of milliseconds
    if platform.libc_ver()[0] == "glibc":
        # By default every large array is fresh memory from the kernel, and page faults cost as much as the work.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        libc.mallopt(_M_TRIM_THRESHOLD, 128 * 2**20)
        libc.mallopt(_M_ARENA_MAX, 1)
