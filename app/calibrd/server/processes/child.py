"""The child process: runs the tasks that its parent sends, one at a time."""

import logging
import os
import signal
import socket
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from calibrd.errors import Problem, internal_error, out_of_memory
from calibrd.server.processes.channel import Channel, Question
from calibrd.server.processes.logs import configure_logging
from calibrd.server.processes.spawn import when_parent_ends
from calibrd.server.processes.tuning import tune_process

# Linux then gives a child about half the CPU of an ordinary busy process. At 15 it would get a thirtieth, and starve.
_NICENESS = 3


def _ask_parent(channel: Channel, *arguments: Any) -> Any:
    channel.send(Question(arguments))
    answer = channel.receive()
    if isinstance(answer, Problem):
        raise answer
    return answer


def _run_next(context: object, channel: Channel) -> object:
    task, arguments = channel.receive()
    try:
        return task(context, *arguments)
    except Problem as problem:
        return problem.with_traceback(None)
    except MemoryError:
        return out_of_memory()
    except Exception:
        logging.getLogger(__name__).exception("%s failed", task.__name__)
        return internal_error()


def main() -> None:
    os.nice(_NICENESS)
    with suppress(OSError):  # Linux only: when memory runs out, the kernel takes this process and not the server
        Path("/proc/self/oom_score_adj").write_text("1000")
    # A signal to the whole group is for the parent, which lets running work finish and then ends this process.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    when_parent_ends(lambda: os._exit(0))
    configure_logging()
    channel = Channel(socket.socket(fileno=int(sys.argv[1])))
    with suppress(EOFError, ConnectionError):
        make_context = channel.receive()
        context = make_context(partial(_ask_parent, channel))
        tune_process()
        while True:
            channel.send(_run_next(context, channel))


if __name__ == "__main__":
    main()
