"""Process-wide settings that the latency and CPU figures rest on."""

import ctypes
import gc
import platform
import sys
from contextlib import suppress
from pathlib import Path

import psutil

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_CGROUP_LIMITS = {"": "/sys/fs/cgroup{}/memory.max", "memory": "/sys/fs/cgroup/memory{}/memory.limit_in_bytes"}


def tune_process() -> None:
    """Call once the imports are done."""
    # The event loop waits this long for a busy thread, several times in each request; the default is 5 ms.
    sys.setswitchinterval(0.0002)
    gc.freeze()  # a full collection over the libraries' objects would stall requests for tens of milliseconds
    if platform.libc_ver()[0] == "glibc":
        # By default every large array is fresh memory from the kernel, and page faults cost as much as the work.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)
        libc.mallopt(_M_TRIM_THRESHOLD, 128 * 2**20)
        libc.mallopt(_M_ARENA_MAX, 1)


def available_memory() -> int:
    """The machine's, or less if a container or a service manager has set a limit."""
    limits = [psutil.virtual_memory().total]
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controller, group = line.split(":", 2)
            for folder in (group, *Path(group).parents) if controller in _CGROUP_LIMITS else ():
                with suppress(OSError, ValueError):
                    limits.append(int(Path(_CGROUP_LIMITS[controller].format(folder)).read_text()))
    return min(limits)
