"""Queues that keep one kind of work, or one calibrator's, from holding up another's."""

import asyncio
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from calibrd.errors import Unavailable

T = TypeVar("T")

_MOST_WAITING = 512  # for each key
_DATABASE_TROUBLE = ("database_unavailable", "overloaded")


class _Queue:
    """The work that has one key. It lives for as long as any of it waits or runs."""

    def __init__(self, share: int) -> None:
        self.places = asyncio.Semaphore(share)
        self.waiting = 0
        self.trouble: Unavailable | None = None


class Turn:
    """A place in a lane, held until `end` is first called."""

    def __init__(self, queue: _Queue, places: ExitStack) -> None:
        self._queue = queue
        self._places = places

    def end(self, error: BaseException | None = None) -> None:
        if isinstance(error, Unavailable) and error.code in _DATABASE_TROUBLE:
            self._queue.trouble = Unavailable(error.code, error.detail)  # without the frames, which hold the body
        self._places.close()


class Lane:
    """Runs `width` pieces of work at once, of which at most `share` have the same key. Only the event loop uses it.

    In a lane that `uses_database`, work that gives up on the database fails the work that is queued behind it with the
    same key, so that a deadline is waited out once and not once for each.
    """

    def __init__(self, name: str, *, width: int, share: int | None = None, uses_database: bool = False) -> None:
        self._places = asyncio.Semaphore(width)
        self._share = share or width
        self._uses_database = uses_database
        self._queues: WeakValueDictionary[Hashable, _Queue] = WeakValueDictionary()
        self._threads = ThreadPoolExecutor(width, name)

    async def run(self, key: Hashable, function: Callable[..., T], *arguments: Any) -> T:
        """Calls the function in one of the lane's threads, when its turn comes."""
        turn = await self.wait(key)
        try:
            return await asyncio.get_running_loop().run_in_executor(self._threads, function, *arguments)
        except Unavailable as problem:
            turn.end(problem)
            raise
        finally:
            turn.end()

    async def wait(self, key: Hashable) -> Turn:
        queue = self._queues.get(key) or self._queues.setdefault(key, _Queue(self._share))
        if queue.waiting >= _MOST_WAITING:
            raise Unavailable("overloaded", "Too many requests are waiting their turn. Retry shortly.")
        earlier_trouble = queue.trouble
        queue.waiting += 1
        try:
            with ExitStack() as held:
                for places in (queue.places, self._places):
                    await places.acquire()
                    held.callback(places.release)
                if self._uses_database and queue.trouble and queue.trouble is not earlier_trouble:
                    raise Unavailable(queue.trouble.code, queue.trouble.detail)
                return Turn(queue, held.pop_all())
        finally:
            queue.waiting -= 1

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
