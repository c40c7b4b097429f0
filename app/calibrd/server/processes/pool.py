"""Warm child processes. One that dies costs its task a clean error, and nothing else."""

import pickle
import queue
import signal
import socket
from collections.abc import Callable
from typing import Any, TypeVar, cast

from calibrd.errors import Problem, Unavailable
from calibrd.server.processes.channel import Channel, VersionWanted
from calibrd.server.processes.spawn import reap, spawn
from calibrd.server.settings import Settings
from calibrd.server.store.loaded_versions import VersionFinder

T = TypeVar("T")


class _Child:
    def __init__(self, settings: Settings) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            self.process = spawn("calibrd.server.processes.child", str(theirs.fileno()), pass_fds=[theirs.fileno()])
        ours.settimeout(settings.job_timeout_seconds)
        self.channel = Channel(ours)
        self.channel.send(settings)

    def end(self) -> int:
        self.channel.close()
        return reap(self.process, patience=1)


class ChildPool:
    """Grows to as many children as there are threads calling `run` at once."""

    def __init__(self, settings: Settings, versions: VersionFinder) -> None:
        self._settings = settings
        self._versions = versions
        self._idle: queue.LifoQueue[_Child] = queue.LifoQueue()
        self._children: set[_Child] = set()
        self._closed = False

    def warm(self) -> None:
        if not self._closed:
            self._idle.put(self._start())

    def run(self, task: Callable[..., T], *arguments: Any) -> T:
        """Calls `task(context, *arguments)` in a child, and blocks until it is done."""
        child = self._take()
        try:
            child.channel.send((task, arguments))
            while isinstance(answer := child.channel.receive(), VersionWanted):
                child.channel.send(self._stored_version(answer))
        except BaseException as error:
            exit_code = self._end(child)
            self.warm()
            if isinstance(error, OSError | EOFError | pickle.UnpicklingError):
                raise self._lost(error, exit_code) from error
            raise
        self._idle.put(child)
        if isinstance(answer, Problem):
            raise answer
        return cast(T, answer)

    def close(self) -> None:
        self._closed = True
        for child in list(self._children):
            child.process.kill()  # first, so that a thread waiting for its answer lets go of the channel
            self._end(child)

    def _start(self) -> _Child:
        child = _Child(self._settings)
        self._children.add(child)
        return child

    def _end(self, child: _Child) -> int:
        self._children.discard(child)
        return child.end()

    def _take(self) -> _Child:
        while True:
            try:
                child = self._idle.get_nowait()
            except queue.Empty:
                return self._start()
            if child.process.poll() is None:
                return child
            self._end(child)

    def _stored_version(self, wanted: VersionWanted) -> object:
        try:
            return self._versions.find(*wanted).stored
        except Problem as problem:
            return problem

    def _lost(self, error: BaseException, exit_code: int) -> Unavailable:
        if isinstance(error, TimeoutError):
            limit = self._settings.job_timeout_seconds
            return Unavailable("timed_out", f"The work was stopped after {limit:g} s (CALIBRD_JOB_TIMEOUT_SECONDS).")
        how = "was killed, most likely for want of memory" if exit_code == -signal.SIGKILL else "ended unexpectedly"
        return Unavailable("process_died", f"The process doing the work {how}. Retry, or send less.")
