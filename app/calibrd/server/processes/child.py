"""The child process: runs the tasks that its parent sends, one at a time."""

import logging
import os
import signal
import socket
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from calibrd.errors import Problem, internal_error, out_of_memory
from calibrd.server.processes.channel import Channel, VersionWanted
from calibrd.server.processes.spawn import when_parent_ends
from calibrd.server.processes.tuning import tune_process

if TYPE_CHECKING:
    from calibrd.server.services.context import Context

_WARM_MODULES = ("calibrd.server.services.fit", "calibrd.server.services.evaluate", "joblib")


def _make_context(channel: Channel) -> "Context":
    # Imported only now, once the process has given way to the server.
    from calibrd.server.db.engine import Database
    from calibrd.server.services.context import Context
    from calibrd.server.store.loaded_versions import LoadedVersion

    class ParentVersions:
        def find(self, name: str, number: int | None) -> LoadedVersion:
            channel.send(VersionWanted(name, number))
            answer = channel.receive()
            if isinstance(answer, Problem):
                raise answer
            return LoadedVersion(answer)

    for module in _WARM_MODULES:
        import_module(module)
    settings = channel.receive()
    return Context(settings, Database(settings.database_url), ParentVersions())


def _run_next(context: "Context", channel: Channel) -> object:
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
    os.nice(10)
    with suppress(OSError):  # Linux only: when memory runs out, the kernel takes this process and not the server
        Path("/proc/self/oom_score_adj").write_text("1000")
    # A signal to the whole group is for the parent, which lets running work finish and then ends this process.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    when_parent_ends(lambda: os._exit(0))
    channel = Channel(socket.socket(fileno=int(sys.argv[1])))
    with suppress(EOFError, ConnectionError):
        context = _make_context(channel)
        tune_process()
        while True:
            channel.send(_run_next(context, channel))


if __name__ == "__main__":
    main()
