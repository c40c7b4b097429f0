"""Durable writes, refits and dashboard queries over HTTP, on SQLite and on PostgreSQL. Wall time."""

import re
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import orjson

from benchmarks.speed.bodies import labelled, post
from benchmarks.speed.crowd import p99_beside, send_from_many
from benchmarks.speed.inputs import TRAINING_ROWS, Shape
from benchmarks.speed.plan import Plan
from benchmarks.speed.results import Result
from benchmarks.speed.timing import wall_time
from benchmarks.speed.wire import KEY, Request, sender
from calibrd.clock import DAY, HOUR, now_ms
from calibrd.server.db.engine import Database
from tests.harness.postgres import Postgres
from tests.harness.server import Server
from tests.harness.waiting import wait_for

ID_BATCH = 10_000
SINGLES = 4_000


def measure(plan: Plan) -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as folder, Postgres() as postgres:
        for database, url in (("SQLite", f"sqlite:///{folder}/calibrd.db"), ("PostgreSQL", postgres.new_database())):
            with Server(url, api_keys=f"admin:{KEY}") as server:
                bench = _Bench(server, f"Storage on {database}", max(plan.sizes))
                for name, part in (("bulk", bench.bulk), ("ids", bench.with_ids)):
                    if plan.wants(name):
                        yield from part()
                if "many-ids" in plan.only:  # minutes of loading, so only when asked for
                    yield from bench.many_ids()


class _Bench:
    def __init__(self, server: Server, table: str, rows: int) -> None:
        self._server = server
        self._result = partial(Result, table)
        self._rows = rows
        self._random = np.random.default_rng(0)

    def bulk(self) -> Iterator[Result]:
        self._fit("bulk")
        shape = Shape(self._rows // 10)
        empty, uploads = self._disk_bytes(), []
        for seed in range(10):
            times = now_ms() - self._random.integers(30 * DAY, size=shape.rows)
            columns = _drifted(shape, seed) | {"timestamps": times}
            uploads.append(self._time(post("/calibrators/bulk/observations", "Arrow", columns)))
        case = "observations by Arrow, spread over 30 days"
        yield self._result(case, str(shape), median(uploads), ceiling=shape.rows / 1e6)
        stored = f"{self._rows:,} stored"
        yield self._result("disk", stored, self._disk_bytes() - empty, unit="bytes")
        yield from self._time_queries("bulk", stored)
        yield from self._time_refit("bulk", stored)
        big = labelled(Shape(min(self._rows, 10**6)).sample())
        neighbours = {
            "a JSON fit": self._call(post("/calibrators/neighbour/fit", "JSON", big)),
            "a refit": partial(self._refit, "bulk", promote="never"),
            "dashboard queries": lambda: [query() for query in self._queries("bulk").values()],
        }
        small = post("/calibrate", "JSON", {"scores": [0.5]}, name="bulk")
        for name, work in neighbours.items():
            yield self._result(
                f"p99 of /calibrate during {name}", "1", p99_beside(self._server.port, small, work), ceiling=0.01
            )
        self._fit("stream")
        small_upload = self._call(post("/calibrators/stream/observations", "Arrow", _drifted(Shape(ID_BATCH), 0)))
        yield self._result(
            "observations by Arrow, timed now", f"{ID_BATCH:,}", wall_time(small_upload, 2), ceiling=0.01
        )

    def with_ids(self) -> Iterator[Result]:
        """Random ids are the hard case: each lands on another page of the index."""
        self._fit("ids")
        empty = self._disk_bytes()
        count = max(2, self._rows // 10 // ID_BATCH)
        batches = [_drifted(Shape(ID_BATCH), seed) | {"ids": self._ids(ID_BATCH)} for seed in range(count)]
        size = f"{ID_BATCH:,}, to {count * ID_BATCH:,} stored"
        routes = {
            "logged predictions": ("/calibrate", "scores", {"name": "ids"}),
            "labels": ("/calibrators/ids/labels", "labels", {}),
        }
        for name, (path, column, fields) in routes.items():
            times = [
                self._time(post(path, "JSON", {key: batch[key] for key in ("ids", column)}, **fields))
                for batch in batches
            ]
            yield self._result(name, size, float(np.mean(times[-max(1, count // 5) :])), ceiling=ID_BATCH / 20_000)
        stored = f"{count * ID_BATCH:,} stored with ids"
        yield self._result("disk", stored, self._disk_bytes() - empty, unit="bytes")
        yield from self._time_refit("ids", stored)
        singles = [
            post("/calibrate", "JSON", {"scores": [0.5], "ids": [key]}, name="ids").encode()
            for key in self._ids(5 * SINGLES)
        ]
        seconds = send_from_many(self._server.port, singles, connections=256) / 5
        yield self._result("single logged requests, 256 connections", f"{SINGLES:,}", seconds, ceiling=1)

    def many_ids(self) -> Iterator[Result]:
        """A month of rows that arrive in time order, as logged predictions do."""
        self._fit("many")
        shape, start = Shape(self._rows // 100), now_ms() - 30 * DAY + HOUR
        for seed in range(100):
            numbers = np.arange(seed * shape.rows, (seed + 1) * shape.rows)
            keys = {"ids": numbers + 10**9, "timestamps": start + numbers * (30 * DAY - HOUR) // self._rows}
            self._call(post("/calibrators/many/observations", "Arrow", _drifted(shape, seed) | keys))()
        yield from self._time_queries("many", f"{self._rows:,} stored with ids")
        yield from self._time_refit("many", f"{self._rows:,} stored with ids")

    def _queries(self, name: str) -> dict[str, Callable[[], bytes]]:
        edges = f"from={now_ms() - 29 * DAY - 1234}&to={now_ms() - 4321}"
        paths = {"GET /evaluate": f"/evaluate?name={name}&{edges}", "series": f"/calibrators/{name}/series?{edges}"}
        return {title: self._call(Request("GET", path)) for title, path in (paths | {"/status": "/status"}).items()}

    def _time_queries(self, name: str, size: str) -> Iterator[Result]:
        for title, query in self._queries(name).items():
            yield self._result(title, size, wall_time(query), ceiling=0.2)

    def _disk_bytes(self) -> int:
        with closing(Database(self._server.database_url)) as database, database.read() as connection:
            sqlite_size = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
            size = sqlite_size if database.is_sqlite else "SELECT pg_database_size(current_database())"
            return connection.exec_driver_sql(size).scalar_one()

    def _time_refit(self, name: str, size: str) -> Iterator[Result]:
        worker = wait_for(lambda: self._server.descendants("calibrd.server.jobs.supervisor"))[0]
        for child in worker.children():
            Path(f"/proc/{child.pid}/clear_refs").write_text("5")  # forgets an earlier refit's peak
        start = time.perf_counter()
        outcome = self._refit(name)
        yield self._result("gated refit", size, time.perf_counter() - start, ceiling=10, note=outcome)
        (child,) = worker.children()
        peak = 1024 * int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{child.pid}/status").read_text())[1])
        yield self._result("gated refit, peak memory", size, peak, unit="bytes", ceiling=2e9)

    def _refit(self, name: str, **fields: str) -> str:
        job = orjson.loads(self._call(post(f"/calibrators/{name}/refit", "JSON", {}, **fields))())["job"]
        for _ in range(6000):
            state = orjson.loads(self._call(Request("GET", f"/jobs/{job}"))())
            if state["outcome"] in ("promoted", "stored"):
                return state["outcome"]
            if state["finished_at"]:
                break
            time.sleep(0.05)
        raise RuntimeError(f"The refit fitted nothing: {state}")

    def _fit(self, name: str) -> None:
        self._call(post(f"/calibrators/{name}/fit", "JSON", labelled(Shape(TRAINING_ROWS).sample())))()

    def _ids(self, count: int) -> list[str]:
        return [self._random.bytes(16).hex() for _ in range(count)]

    def _call(self, request: Request) -> Callable[[], bytes]:
        return sender(self._server.port, request)

    def _time(self, request: Request) -> float:
        return wall_time(self._call(request), seconds=1e-9)


def _drifted(shape: Shape, seed: int) -> dict[str, np.ndarray]:
    """The scores' odds have doubled since the fit, so that the refit does all its work."""
    sample = shape.sample(seed + 1)
    return {"scores": 2 * sample.scores / (1 + sample.scores), "labels": sample.labels}
