"""Logged predictions and labels beside a plain service: `python -m benchmarks.speed.logged [--help]`.

The measure is the CPU time of every process that serves, workers and PostgreSQL's included. Each case has fresh,
random ids, and the two services take turns, so that both meet the same machine. Labels come in their predictions'
order or, with `--shuffled`, in any.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from itertools import product

import numpy as np
import orjson
import psutil

from benchmarks.speed.inputs import TRAINING_ROWS, Shape
from benchmarks.speed.plan import Plan
from benchmarks.speed.results import HEADINGS, Reading, Result
from benchmarks.speed.wire import KEY, Connection, Request, sender
from tests.harness.postgres import Postgres
from tests.harness.server import Server

RIVAL = "FastAPI + SQLAlchemy"
REQUESTS = {1: 1024, 100: 384, 10_000: 16}  # by rows in each; enough for calibrd to tally its backlog several times
TURNS = 4
WORKER_START_SECONDS = 5  # the job worker loads its code and judges a first time, which is no cost of any request
_RIVAL_COMMAND = (
    *(sys.executable, "-m", "uvicorn", "benchmarks.speed.servers.plain_logging:app"),
    *("--no-access-log", "--no-proxy-headers", "--no-server-header", "--no-date-header"),
)


def measure(
    plan: Plan | None = None, databases=("SQLite", "PostgreSQL"), rows=(*REQUESTS,), clients=(1, 64), shuffled=False
):
    if plan and not plan.wants("logged"):
        return
    for database in databases:
        with ExitStack() as stack:
            ours, theirs = (_Service(stack, database, is_ours) for is_ours in (True, False))
            sample = Shape(TRAINING_ROWS).sample()
            fit = _post("/calibrators/a/fit", scores=sample.scores, labels=sample.labels)
            sender(ours.port, fit)(1)
            _case([ours, theirs], database, 100, 4, 64)  # to warm up
            time.sleep(WORKER_START_SECONDS)
            for size, crowd in product(rows, clients):
                yield from _case([ours, theirs], database, size, crowd, REQUESTS[size], shuffled)


class _Service:
    def __init__(self, stack: ExitStack, database: str, is_ours: bool) -> None:
        self._roots = []
        url = f"sqlite:///{stack.enter_context(tempfile.TemporaryDirectory())}/stored.db"
        if database == "PostgreSQL":
            postgres = stack.enter_context(Postgres())
            url, self._roots = postgres.new_database(), [postgres.pid]
        if is_ours:
            server = Server(url, api_keys=f"admin:{KEY}")
        else:
            server = Server(url, command=("env", f"DATABASE_URL={url}", "OTEL_SDK_DISABLED=true", *_RIVAL_COMMAND))
        stack.callback(server.kill)
        self.port, self._roots = server.port, [*self._roots, server.popen.pid]

    def cpu_seconds(self) -> float:
        total = 0.0
        for root in map(psutil.Process, self._roots):
            for member in (root, *root.children(recursive=True)):
                with suppress(OSError, psutil.Error):
                    ended = member.cpu_times()
                    # The clock that clock_getcpuclockid(3) gives counts nanoseconds.
                    total += time.clock_gettime(~member.pid << 3 | 2) + ended.children_user + ended.children_system
        return total

    def cpu_for(self, requests: Sequence[bytes], clients: int) -> float:
        def send(share: Sequence[bytes]) -> None:
            with closing(Connection(self.port)) as connection:
                for request in share:
                    connection.exchange(request)

        before = self.cpu_seconds()
        with ThreadPoolExecutor(clients) as threads:
            list(threads.map(send, [requests[first::clients] for first in range(clients)]))
        return self.cpu_seconds() - before


def _post(path: str, **fields: object) -> Request:
    return Request("POST", path, orjson.dumps(fields, option=orjson.OPT_SERIALIZE_NUMPY))


def _case(
    services: Sequence[_Service], database: str, rows: int, clients: int, count: int, shuffled: bool = False
) -> list[Result]:
    random, count = np.random.default_rng(), max(count, clients)
    ids = [[random.bytes(16).hex() for _ in range(rows)] for _ in range(count)]
    routes: dict[str, Callable[[list[str]], Request]] = {
        "logged predictions": lambda keys: _post("/calibrate", name="a", ids=keys, scores=random.random(rows)),
        "labels": lambda keys: _post("/calibrators/a/labels", ids=keys, labels=random.integers(2, size=rows)),
    }
    results = []
    for route, make in routes.items():
        if shuffled:
            ids = random.permuted(ids, axis=None).tolist()
        requests, seconds = [make(keys).encode() for keys in ids], np.zeros(len(services))
        for turn in _turns(requests, clients):
            seconds += [service.cpu_for(turn, clients) for service in services]
        ours, theirs = seconds / count
        table, case = f"CPU for a request that stores, on {database}", f"{route}, {clients} at once"
        results.append(Result(table, case, f"{rows:,}", ours, {RIVAL: Reading(theirs)}, speedup=2))
    return results


def _turns(requests: Sequence[bytes], clients: int) -> Iterator[Sequence[bytes]]:
    step = max(clients, len(requests) // TURNS)
    return (requests[first : first + step] for first in range(0, len(requests), step))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--databases", nargs="+", choices=("SQLite", "PostgreSQL"), default=("SQLite", "PostgreSQL"))
    parser.add_argument("--rows", nargs="+", type=int, choices=REQUESTS, default=list(REQUESTS))
    parser.add_argument("--clients", nargs="+", type=int, default=(1, 64))
    parser.add_argument("--shuffled", action="store_true", help="label the predictions in a random order")
    print("database", *HEADINGS, sep=" | ")
    for result in measure(**vars(parser.parse_args())):
        print(result.table.rpartition(" ")[2], *result.cells(), sep=" | ", flush=True)


if __name__ == "__main__":
    main()
