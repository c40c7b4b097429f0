"""Many small writes in one commit: whatever queued while the last commit ran goes into the next."""

import asyncio
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread
from typing import Any, NamedTuple, TypeVar

from calibrd.errors import Unavailable
from calibrd.server.db.engine import Database
from calibrd.server.settings import Settings
from calibrd.server.store.rows.labelling import Delivery, label_together
from calibrd.server.store.rows.predictions import Answer, Predictions, log_together

T = TypeVar("T")
Write = Callable[[Database, Sequence[Any]], Sequence[Any]]  # one transaction, with an answer for each request

_THREADS = 12  # so many calibrators can be waiting for their locks before another must wait for a thread
_ROWS_PER_COMMIT = 20_000  # a larger commit would keep SQLite from other calibrators for too long
_VALUES_PER_ROW = 32  # a row with more scores than this counts as several against `max_pending_rows`


class _Waiting(NamedTuple):
    request: object
    rows: int
    then: Callable[[Any], Any]
    answer: asyncio.Future[Any]


class GroupCommitter:
    """Its methods are for the event loop, and their answers come once the rows are durable.

    `then` makes the answer from what the store says, in the thread that committed. A coroutine that did so would cost
    a small request two more turns of the loop.
    """

    def __init__(self, database: Database, settings: Settings) -> None:
        self._database = database
        self._max_pending_rows = settings.max_pending_rows
        self._pending_rows = 0
        # A queue for each calibrator that is being written, so that one whose lock is held delays no other.
        self._queues: dict[Hashable, list[_Waiting]] = {}
        # An executor's futures and locks would cost a tenth of a small request.
        self._commits: SimpleQueue[tuple[Write, Hashable, list[_Waiting]] | None] = SimpleQueue()
        self._thread_count = 0

    def log(self, predictions: Predictions, then: Callable[[Answer], T]) -> asyncio.Future[T]:
        rows = max(predictions.batch.rows, predictions.scores.size // _VALUES_PER_ROW)
        return self._submit(log_together, predictions.version.calibrator_id, predictions, rows, then)

    def label(self, delivery: Delivery, then: Callable[[dict[str, int]], T]) -> asyncio.Future[T]:
        return self._submit(label_together, delivery.name, delivery, delivery.batch.rows, then)

    def close(self) -> None:
        for _ in range(self._thread_count):
            self._commits.put(None)

    def _run_commits(self) -> None:
        while commit := self._commits.get():
            self._commit_and_report(*commit)

    def _commit_and_report(self, write: Write, key: Hashable, group: list[_Waiting]) -> None:
        outcomes = self._commit(write, group)
        with suppress(RuntimeError):  # the event loop has closed
            group[0].answer.get_loop().call_soon_threadsafe(self._finish, write, key, group, outcomes)

    def _submit(
        self, write: Write, key: Hashable, request: object, rows: int, then: Callable[[Any], Any]
    ) -> asyncio.Future[Any]:
        queue = self._queues.get(key)
        if queue is not None and self._pending_rows + rows > self._max_pending_rows:
            raise Unavailable("overloaded", "Rows are coming faster than they can be stored. Retry shortly.")
        waiting = _Waiting(request, rows, then, asyncio.get_running_loop().create_future())
        self._pending_rows += rows
        if queue is None:
            self._start(write, key, [waiting])
        else:
            queue.append(waiting)
        return waiting.answer

    def _start(self, write: Write, key: Hashable, queued: list[_Waiting]) -> None:
        count, rows = 1, queued[0].rows
        while count < len(queued) and (rows := rows + queued[count].rows) <= _ROWS_PER_COMMIT:
            count += 1
        self._queues[key] = queued[count:]
        if self._thread_count < min(len(self._queues), _THREADS):
            self._thread_count += 1
            Thread(target=self._run_commits, name="commit", daemon=True).start()
        self._commits.put((write, key, queued[:count]))

    def _finish(self, write: Write, key: Hashable, group: list[_Waiting], outcomes: list[Any]) -> None:
        queued = self._queues.pop(key)
        if isinstance(outcomes[-1], Unavailable):  # those behind have waited as long, and would wait as long again
            group, outcomes = group + queued, outcomes + outcomes[-1:] * len(queued)
        elif queued:
            self._start(write, key, queued)
        for (_, rows, _, answer), outcome in zip(group, outcomes, strict=True):
            self._pending_rows -= rows
            if not answer.cancelled():
                (answer.set_exception if isinstance(outcome, Exception) else answer.set_result)(outcome)

    def _commit(self, write: Write, group: list[_Waiting]) -> list[Any]:
        try:
            stored = write(self._database, [waiting.request for waiting in group])
        except Exception as error:
            if isinstance(error, Unavailable) or len(group) == 1:
                return [error] * len(group)
        else:
            return list(map(_outcome, group, stored))
        # One request's rows were refused, and took the others' with them: halve until it stands alone.
        middle = len(group) // 2
        return self._commit(write, group[:middle]) + self._commit(write, group[middle:])


def _outcome(waiting: _Waiting, stored: object) -> object:
    try:
        return waiting.then(stored)
    except Exception as error:
        return error
