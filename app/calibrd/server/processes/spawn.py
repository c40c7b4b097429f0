"""Starts Python processes that never outlive their parent."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence


def spawn(module: str, *arguments: str, pass_fds: Sequence[int] = ()) -> subprocess.Popen[bytes]:
    """The process must call `when_parent_ends`."""
    # Our own path and not the working directory, whose files could hide the modules that we import.
    environment = {"OPENBLAS_NUM_THREADS": "1", **os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-P", "-m", module, *arguments]
    # Ctrl+C reaches the whole process group, but it is for the parent to act on. The process inherits this mask.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        return subprocess.Popen(command, stdin=subprocess.PIPE, env=environment, pass_fds=pass_fds)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def when_parent_ends(action: Callable[[], object]) -> None:
    """The parent holds the other end of standard input, which closes however it dies."""

    def watch() -> None:
        os.read(0, 1)
        action()

    threading.Thread(target=watch, name="parent-watch", daemon=True).start()


def reap(process: subprocess.Popen[bytes], patience: float) -> int:
    """Asks the process to end, kills it if it has not after `patience` seconds, and gives its exit code."""
    assert process.stdin is not None
    process.stdin.close()
    try:
        return process.wait(patience)
    except subprocess.TimeoutExpired:
        process.kill()
        return process.wait()
