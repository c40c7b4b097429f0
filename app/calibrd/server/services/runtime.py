"""What an API process runs on, and where a request's work is done."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

from calibrd.data.batch import Upload
from calibrd.errors import TooLarge, Unavailable
from calibrd.server.db.engine import Database
from calibrd.server.processes.pool import ChildPool
from calibrd.server.processes.repeat import repeat
from calibrd.server.services.context import Context
from calibrd.server.services.counters import Counters
from calibrd.server.settings import Settings
from calibrd.server.store.rows.group_commit import GroupCommitter
from calibrd.server.store.version_cache import POLL_SECONDS, VersionCache

T = TypeVar("T")

_MAX_WAITING_TASKS = 512


def shrunk(settings: Settings, size: int) -> Settings:
    """Limits for a place that takes only so much. A body's length cannot tell: it may unpack to far more."""
    smaller = {
        "max_body_bytes": min(size, settings.max_body_bytes),
        "max_score_values": min(size // 8, settings.max_score_values),
    }
    return settings.model_copy(update=smaller)


class _Lane(NamedTuple):
    """Threads, and limits under which all of them together take little of the server's memory."""

    threads: Executor
    context: Context


class Services:
    def __init__(self, settings: Settings, database: Database, counters: Counters) -> None:
        self.settings = settings
        self.database = database
        self.counters = counters
        self.versions = VersionCache(database)
        self.committer = GroupCommitter(database, settings)
        self._children = ChildPool(settings, self.versions)
        self._child_callers = ThreadPoolExecutor(settings.fit_processes, "child-caller")
        # Apart, so that work which waits for the database never holds up work which does not need it.
        self._computing = self._lane("compute", threads=2, size=32 * 2**20)
        self._storing = self._lane("store", threads=4, size=4 * 2**20)
        self._waiting = 0
        self._stop = threading.Event()

    def _lane(self, name: str, threads: int, size: int) -> _Lane:
        context = Context(shrunk(self.settings, size), self.database, self.versions)
        return _Lane(ThreadPoolExecutor(threads, name), context)

    def start(self) -> None:
        self.versions.refresh()
        repeat(self.versions.refresh, POLL_SECONDS, self._stop)
        self._children.warm()

    def close(self) -> None:
        self._stop.set()
        self._children.close()
        for executor in (self._child_callers, self._computing.threads, self._storing.threads):
            executor.shutdown(cancel_futures=True)
        self.committer.close()

    async def in_child(self, task: Callable[..., T], *arguments: Any) -> T:
        """Calls `task(context, *arguments)` where it can neither stall the server nor exhaust its memory."""
        return await self._submit(self._child_callers, self._children.run, task, *arguments)

    async def compute(self, task: Callable[..., T], upload: Upload, *arguments: Any) -> T:
        """Calls `task(context, upload, *arguments)`, which must not wait for the database."""
        return await self.in_thread_or_child(task, upload, *arguments, stores=False)

    async def store(self, task: Callable[..., T], upload: Upload, name: str, *arguments: Any) -> T:
        """Calls `task(context, upload, name, *arguments)`, which reads or writes that calibrator's rows."""
        return await self.in_thread_or_child(task, upload, name, *arguments, stores=True)

    async def in_thread_or_child(self, task: Callable[..., T], upload: Upload, *arguments: Any, stores: bool) -> T:
        """Calls `task(context, upload, *arguments)` in a thread, unless the upload proves too large for one."""
        threads, context = self._storing if stores else self._computing
        if len(upload.body) <= context.settings.max_body_bytes:
            try:
                return await self._submit(threads, task, context, upload, *arguments)
            except TooLarge:
                pass  # the child has the true limits
        return await self.in_child(task, upload, *arguments)

    async def _submit(self, executor: Executor, function: Callable[..., T], *arguments: Any) -> T:
        if self._waiting >= _MAX_WAITING_TASKS:
            raise Unavailable("overloaded", "Too many requests are waiting their turn. Retry shortly.")
        self._waiting += 1
        try:
            return await asyncio.get_running_loop().run_in_executor(executor, function, *arguments)
        finally:
            self._waiting -= 1
