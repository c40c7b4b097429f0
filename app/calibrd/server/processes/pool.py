"""Warm child processes. One that dies costs its task a clean error, and nothing else."""

import pickle
import signal
import socket
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar, cast

from calibrd.errors import Problem, Unavailable
from calibrd.server.processes.channel import Channel, Question
from calibrd.server.processes.spawn import reap, spawn

T = TypeVar("T")
Ask = Callable[..., Any]

_LONGEST_IDLE_SECONDS = 60


class _Child:
    def __init__(self, make_context: Callable[[Ask], object], timeout: float) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            self.process = spawn("calibrd.server.processes.child", str(theirs.fileno()), pass_fds=[theirs.fileno()])
        ours.settimeout(timeout)
        self.channel = Channel(ours)
        self.channel.send(make_context)
        self.last_used = time.monotonic()


class ProcessPool:
    """Grows to as many children as there are threads calling `run` at once.

    Each child calls `make_context(ask)` once. When it calls `ask(*arguments)`, it gets what `answer(*arguments)` gives
    in this process. A task that is silent for `timeout` seconds is stopped.
    """

    def __init__(self, make_context: Callable[[Ask], object], answer: Ask, timeout: float) -> None:
        self._make_context = make_context
        self._answer = answer
        self._timeout = timeout
        self._idle: list[_Child] = []  # the most recently used comes last
        self._taking = threading.Lock()
        self._children: set[_Child] = set()
        self._closed = False

    def warm(self) -> None:
        """Starts a child ahead of the task that will need it."""
        if not self._closed:
            self._idle.append(self._start())

    def run(self, task: Callable[..., T], *arguments: Any) -> T:
        """Calls `task(context, *arguments)` in a child, and blocks until it is done."""
        child = self._take()
        try:
            child.channel.send((task, arguments))
            while isinstance(result := child.channel.receive(), Question):
                child.channel.send(self._reply_to(result))
        except BaseException as error:
            exit_code = self._end(child)
            self.warm()
            if isinstance(error, OSError | EOFError | pickle.UnpicklingError):
                raise self._lost(error, exit_code) from error
            raise
        child.last_used = time.monotonic()
        self._idle.append(child)
        if isinstance(result, Problem):
            raise result
        return cast(T, result)

    def shrink(self) -> None:
        """Gives back the memory of a child that has long been idle, unless it is the last."""
        with self._taking:
            if len(self._idle) < 2 or time.monotonic() - self._idle[0].last_used < _LONGEST_IDLE_SECONDS:
                return
            child = self._idle.pop(0)
        self._end(child)

    def close(self) -> None:
        self._closed = True
        for child in list(self._children):
            child.process.kill()  # first, so that a thread waiting for its answer lets go of the channel
            self._end(child)

    def _start(self) -> _Child:
        child = _Child(self._make_context, self._timeout)
        self._children.add(child)
        return child

    def _end(self, child: _Child) -> int:
        self._children.discard(child)
        child.channel.close()
        return reap(child.process, patience=1)

    def _take(self) -> _Child:
        with self._taking:
            while self._idle:
                child = self._idle.pop()
                if child.process.poll() is None:
                    return child
                self._end(child)
        return self._start()

    def _reply_to(self, question: Question) -> object:
        try:
            return self._answer(*question.arguments)
        except Problem as problem:
            return problem

    def _lost(self, error: BaseException, exit_code: int) -> Unavailable:
        if isinstance(error, TimeoutError):
            detail = f"The work was stopped after {self._timeout:g} s (CALIBRD_JOB_TIMEOUT_SECONDS)."
            return Unavailable("timed_out", detail)
        how = "was killed, most likely for want of memory" if exit_code == -signal.SIGKILL else "ended unexpectedly"
        return Unavailable("process_died", f"The process doing the work {how}. Retry, or send less.")
