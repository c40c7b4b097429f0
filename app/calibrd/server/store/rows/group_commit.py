"""Many small logged requests in one commit: whatever queued while the last commit ran goes into the next."""

import asyncio
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

from calibrd.errors import Unavailable
from calibrd.server.db.engine import Database
from calibrd.server.settings import Settings
from calibrd.server.store.rows.predictions import Answer, Predictions, log_together


class GroupCommitter:
    def __init__(self, database: Database, settings: Settings) -> None:
        self._database = database
        self._max_pending_rows = settings.max_pending_rows
        self._pending_rows = 0
        # A queue for each calibrator, so that one whose lock is held for a long upload delays no other.
        self._queues: dict[int, list[tuple[Predictions, asyncio.Future[Answer]]]] = defaultdict(list)
        self._drainers: dict[int, asyncio.Task[None]] = {}
        self._threads = ThreadPoolExecutor(4, "commit")

    async def log(self, predictions: Predictions) -> Answer:
        """Returns once the rows are durable."""
        rows, key = len(predictions.ids), predictions.version.calibrator_id
        if self._pending_rows and self._pending_rows + rows > self._max_pending_rows:
            raise Unavailable("overloaded", "Predictions are coming faster than they can be stored. Retry shortly.")
        loop = asyncio.get_running_loop()
        future: asyncio.Future[Answer] = loop.create_future()
        self._queues[key].append((predictions, future))
        if key not in self._drainers:
            self._drainers[key] = loop.create_task(self._drain(key))
        self._pending_rows += rows
        try:
            return await future
        finally:
            self._pending_rows -= rows

    def close(self) -> None:
        self._threads.shutdown()

    async def _drain(self, key: int) -> None:
        loop = asyncio.get_running_loop()
        while waiting := self._queues.pop(key, None):
            outcomes = await loop.run_in_executor(self._threads, self._commit, [request for request, _ in waiting])
            for (_, future), outcome in zip(waiting, outcomes, strict=True):
                if future.cancelled():
                    continue
                if isinstance(outcome, Exception):
                    future.set_exception(outcome)
                else:
                    future.set_result(outcome)
        del self._drainers[key]

    def _commit(self, requests: list[Predictions]) -> list[Answer | Exception]:
        try:
            return list(log_together(self._database, requests))
        except Exception as error:
            if isinstance(error, Unavailable) or len(requests) == 1:
                return [error] * len(requests)
        # One request's rows were refused, and took the others' with them: halve until it stands alone.
        middle = len(requests) // 2
        return self._commit(requests[:middle]) + self._commit(requests[middle:])
