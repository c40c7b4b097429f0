"""What an API process runs on, and where a request's work is done.

The place is chosen before a body is decoded, from what it can unpack to. A thread costs least, and a child process
can neither stall the server nor exhaust its memory.
"""

import threading
from collections.abc import Callable
from typing import Any, TypeVar

from calibrd.data.batch import Upload
from calibrd.formats.decode import unpacked_size
from calibrd.server.db.engine import Database
from calibrd.server.processes.lanes import Lane
from calibrd.server.processes.repeat import repeat
from calibrd.server.services.children import Children
from calibrd.server.services.context import Context
from calibrd.server.services.counters import Counters
from calibrd.server.services.webhook import start_webhook
from calibrd.server.settings import Settings
from calibrd.server.store.rows.group_commit import GroupCommitter
from calibrd.server.store.rows.predictions import Answer, Predictions, log_together
from calibrd.server.store.version_cache import POLL_SECONDS, VersionCache

T = TypeVar("T")

# The largest bodies that threads take. Storing a row costs several times the memory and CPU of serving it.
_COMPUTE_THREAD_BYTES = 32 * 2**20
_STORE_THREAD_BYTES = 4 * 2**20
_QUICK_BYTES = 2**20  # a packed body up to this size is usually done in a moment
_SHRINK_SECONDS = 10


def _fits_within(upload: Upload, most: int) -> bool:
    size = unpacked_size(upload)
    return size is not None and size <= most


class Services:
    """Work that waits for the database has lanes of its own, so it never holds up work that does not."""

    def __init__(self, settings: Settings, database: Database) -> None:
        self.settings = settings
        self.database = database
        self.counters = Counters()
        self.versions = VersionCache(database)
        self.committer = GroupCommitter(database, settings)
        self._context = Context(settings, database, self.versions)
        self._children = Children(settings, self.versions)
        processes = settings.fit_processes
        self._computing = Lane("compute", width=2)
        self._storing = Lane("store", width=6, share=2, uses_database=True)
        self._logging = Lane("log", width=4, share=1, uses_database=True)
        self._computing_children = Lane("compute-child", width=processes + 1, share=processes)
        self._storing_children = Lane("store-child", width=max(processes, 2), share=1, uses_database=True)
        self._fitting = Lane("fit", width=processes)
        self._stop = threading.Event()

    def start(self) -> None:
        self.versions.refresh()
        repeat(self.versions.refresh, POLL_SECONDS, self._stop)
        start_webhook(self.settings, self.database, self._stop)
        self._children.warm()
        repeat(self._children.shrink, _SHRINK_SECONDS, self._stop)

    def close(self) -> None:
        self._stop.set()
        self._children.close()
        for lane in vars(self).values():
            if isinstance(lane, Lane):
                lane.close()
        self.committer.close()

    async def compute(self, task: Callable[..., T], upload: Upload, *arguments: Any) -> T:
        """Calls `task(context, upload, *arguments)`, which should not wait for the database."""
        if _fits_within(upload, _COMPUTE_THREAD_BYTES):
            return await self.in_thread(task, self._context, upload, *arguments)
        key = task, len(upload.body) <= _QUICK_BYTES
        return await self._computing_children.run(key, self._children.run, task, upload, *arguments)

    async def store(self, task: Callable[..., T], upload: Upload, name: str, *arguments: Any) -> T:
        """Calls `task(context, upload, name, *arguments)`, which reads or writes that calibrator's rows."""
        if _fits_within(upload, _STORE_THREAD_BYTES):
            return await self._storing.run(name, task, self._context, upload, name, *arguments)
        return await self._storing_children.run(name, self._children.run, task, upload, name, *arguments)

    async def log_alone(self, predictions: Predictions, then: Callable[[Answer], T]) -> T:
        """Stores a large request's rows in a commit of their own, after that calibrator's earlier large requests."""
        name = predictions.version.name
        return await self._logging.run(name, lambda: then(log_together(self.database, [predictions])[0]))

    async def in_thread(self, function: Callable[..., T], *arguments: Any) -> T:
        """Calls a function that is too slow for the event loop, and does not wait for the database."""
        return await self._computing.run(None, function, *arguments)

    async def in_database_thread(self, name: str, function: Callable[..., T], *arguments: Any) -> T:
        """Calls a function that waits for the database, on behalf of that calibrator."""
        return await self._storing.run(name, function, *arguments)

    async def in_child(self, task: Callable[..., T], *arguments: Any) -> T:
        """Calls `task(context, *arguments)`, which may take minutes, as a fit can."""
        return await self._fitting.run(task, self._children.run, task, *arguments)
