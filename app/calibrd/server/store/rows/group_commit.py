"""Many small writes in one commit: whatever queued while the last commit ran goes into the next."""

import asyncio
from bisect import bisect_right
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from itertools import accumulate
from queue import SimpleQueue
from threading import Thread
from typing import Any, NamedTuple

from calibrd.errors import Unavailable
from calibrd.server.db.engine import Database
from calibrd.server.settings import Settings
from calibrd.server.store.rows.labelling import Delivery, label_together
from calibrd.server.store.rows.predictions import Answer, Predictions, log_together

Write = Callable[[Database, Sequence[Any]], Sequence[Any]]  # one transaction, with an answer for each request

_THREADS = 12  # so many calibrators can be waiting for their locks before another must wait for a thread
_ROWS_PER_COMMIT = 20_000  # a larger commit would keep SQLite from other calibrators for too long
_VALUES_PER_ROW = 32  # a row with more scores than this counts as several against `max_pending_rows`


class _Waiting(NamedTuple):
    request: object
    rows: int
    answer: asyncio.Future[Any]


class GroupCommitter:
    """Its methods are for the event loop, and their answers come once the rows are durable."""

    def __init__(self, database: Database, settings: Settings) -> None:
        self._database = database
        self._max_pending_rows = settings.max_pending_rows
        self._pending_rows = 0
        # A queue for each calibrator that is being written, so that one whose lock is held delays no other.
        self._queues: dict[Hashable, list[_Waiting]] = {}
        # An executor's futures and locks would cost a tenth of a small request.
        self._commits: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._thread_count = 0

    def log(self, predictions: Predictions) -> asyncio.Future[Answer]:
        rows = max(predictions.batch.rows, predictions.scores.size // _VALUES_PER_ROW)
        return self._submit(log_together, predictions.version.calibrator_id, predictions, rows)

    def label(self, delivery: Delivery) -> asyncio.Future[list[int]]:
        return self._submit(label_together, delivery.name, delivery, delivery.batch.rows)

    def close(self) -> None:
        for _ in range(self._thread_count):
            self._commits.put(None)

    def _run_commits(self) -> None:
        while commit := self._commits.get():
            with suppress(RuntimeError):  # the event loop has closed
                commit()

    def _submit(self, write: Write, key: Hashable, request: object, rows: int) -> asyncio.Future[Any]:
        queue = self._queues.get(key)
        if queue is not None and self._pending_rows + rows > self._max_pending_rows:
            raise Unavailable("overloaded", "Rows are coming faster than they can be stored. Retry shortly.")
        waiting = _Waiting(request, rows, asyncio.get_running_loop().create_future())
        self._pending_rows += rows
        if queue is None:
            self._start(write, key, [waiting])
        else:
            queue.append(waiting)
        return waiting.answer

    def _start(self, write: Write, key: Hashable, queued: list[_Waiting]) -> None:
        count = max(1, bisect_right(list(accumulate(waiting.rows for waiting in queued)), _ROWS_PER_COMMIT))
        group, self._queues[key] = queued[:count], queued[count:]
        loop, requests = asyncio.get_running_loop(), [waiting.request for waiting in group]
        if self._thread_count < min(len(self._queues), _THREADS):
            self._thread_count += 1
            Thread(target=self._run_commits, name="commit", daemon=True).start()
        self._commits.put(
            lambda: loop.call_soon_threadsafe(self._finish, write, key, group, self._commit(write, requests))
        )

    def _finish(self, write: Write, key: Hashable, group: list[_Waiting], outcomes: list[Any]) -> None:
        queued = self._queues.pop(key)
        if isinstance(outcomes[-1], Unavailable):  # those behind have waited as long, and would wait as long again
            group, outcomes = group + queued, outcomes + outcomes[-1:] * len(queued)
        elif queued:
            self._start(write, key, queued)
        for (_, rows, answer), outcome in zip(group, outcomes, strict=True):
            self._pending_rows -= rows
            if not answer.cancelled():
                (answer.set_exception if isinstance(outcome, Exception) else answer.set_result)(outcome)

    def _commit(self, write: Write, requests: list[object]) -> list[Any]:
        try:
            return list(write(self._database, requests))
        except Exception as error:
            if isinstance(error, Unavailable) or len(requests) == 1:
                return [error] * len(requests)
        # One request's rows were refused, and took the others' with them: halve until it stands alone.
        middle = len(requests) // 2
        return self._commit(write, requests[:middle]) + self._commit(write, requests[middle:])
