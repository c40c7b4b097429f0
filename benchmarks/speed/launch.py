"""Starts calibrd and the rival servers, each with one worker, on loopback alone and with no telemetry."""

import json
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from benchmarks.speed.wire import KEY, Request, sender
from tests.harness.server import CALIBRD, ROOT, Process, environment
from tests.harness.waiting import free_port, wait_for

SERVERS = "benchmarks.speed.servers"


class Running(NamedTuple):
    process: Process
    port: int
    grpc_port: int | None = None

    def tree(self) -> list[psutil.Process]:
        return [psutil.Process(self.process.popen.pid), *self.process.descendants()]

    def cpu_clock(self) -> Callable[[], float]:
        """Seconds of CPU that the whole process tree has used, from Linux's nanosecond clock for each process."""
        clocks = [~member.pid << 3 | 2 for member in self.tree()]  # what clock_getcpuclockid(3) gives
        return lambda: sum(map(time.clock_gettime, clocks))


@contextmanager
def calibrd() -> Iterator[Running]:
    """As users run it: with a key, the default limits, SQLite and the job worker."""
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        env = environment(database_url=f"sqlite:///{folder}/calibrd.db", api_keys=f"admin:{KEY}")
        with _running([*CALIBRD, "serve", "--port", port], env, port, Request("GET", "/readyz")) as process:
            yield Running(process, port)


@contextmanager
def uvicorn(module: str) -> Iterator[Running]:
    port = free_port()
    command = [sys.executable, "-m", "uvicorn", f"{SERVERS}.{module}:app", "--host", "127.0.0.1", "--port", port]
    lean = ["--no-access-log", "--no-proxy-headers", "--no-server-header", "--no-date-header", "--lifespan", "off"]
    probe = Request("POST", "/calibrate", b'{"scores": [0.5]}')
    with _running([*command, *lean], {"OTEL_SDK_DISABLED": "true"}, port, probe) as process:
        yield Running(process, port)


@contextmanager
def mlserver() -> Iterator[Running]:
    port, grpc_port = free_port(), free_port()
    with tempfile.TemporaryDirectory() as folder:
        settings = {
            "host": "127.0.0.1",
            "http_port": port,
            "grpc_port": grpc_port,
            "grpc_max_message_length": 2**28,
            "parallel_workers": 0,
            "debug": False,
            "gzip_enabled": False,
            "metrics_endpoint": None,
            "metrics_dir": folder,
            "environments_dir": folder,
        }
        model = {"name": "isotonic", "implementation": f"{SERVERS}.mlserver_runtime.Isotonic"}
        Path(folder, "settings.json").write_text(json.dumps(settings))
        Path(folder, "model-settings.json").write_text(json.dumps(model))
        command = [_program("mlserver"), "start", folder]
        with _running(command, {}, port, Request("GET", "/v2/models/isotonic/ready")) as process:
            yield Running(process, port, grpc_port)


@contextmanager
def bentoml() -> Iterator[Running]:
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        env = {"BENTOML_DO_NOT_TRACK": "True", "BENTOML_HOME": folder, "TMPDIR": folder}
        command = [_program("bentoml"), "serve", f"{SERVERS}.bentoml_service:Isotonic", "--host", "127.0.0.1"]
        with _running([*command, "--port", port], env, port, Request("GET", "/readyz")) as process:
            yield Running(process, port)


def _program(name: str) -> Path:
    """`benchmarks/setup` puts each server's environment beside this one."""
    program = Path(sys.prefix).parent / name / "bin" / name
    if not program.exists():
        sys.exit(f"There is no {program}. Run benchmarks/setup, and then the command that it prints.")
    return program


@contextmanager
def _running(command: list[Any], env: dict[str, str], port: int, probe: Request) -> Iterator[Process]:
    process = Process(list(map(str, command)), environment() | {"PYTHONPATH": f"{ROOT}:{ROOT / 'app'}"} | env)

    def ready() -> bool:
        if process.popen.poll() is not None:
            raise RuntimeError(f"{command} stopped:\n{process.log}")
        with suppress(OSError, RuntimeError):
            sender(port, probe)(1)
            return True
        return False

    try:
        wait_for(ready, pause=0.02)
        yield process
    finally:
        process.terminate()  # BentoML's worker is in a session of its own, which only its parent can end
        process.kill()
