"""How much memory there is, and a cap on what a step may take."""

import resource
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

_CGROUP_LIMITS = {"": "/sys/fs/cgroup{}/memory.max", "memory": "/sys/fs/cgroup/memory{}/memory.limit_in_bytes"}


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


@contextmanager
def memory_cap(extra_bytes: int) -> Iterator[None]:
    """Within the block, taking more than `extra_bytes` raises MemoryError. It binds the whole process.

    Only Linux counts mapped memory against this limit, so elsewhere the block runs without one.
    """
    before, ceiling = resource.getrlimit(resource.RLIMIT_DATA)
    if sys.platform == "linux":
        cap = psutil.Process().memory_info().data + extra_bytes
        resource.setrlimit(resource.RLIMIT_DATA, (cap if before < 0 else min(cap, before), ceiling))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, (before, ceiling))
