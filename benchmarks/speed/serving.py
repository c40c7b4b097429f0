"""Server CPU per /calibrate request, over each server's whole process tree."""

import math
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from statistics import median

import numpy as np

from benchmarks.speed import launch, protocols
from benchmarks.speed.bodies import labelled, post
from benchmarks.speed.inputs import FEW_GROUPS, TRAINING_ROWS, Shape
from benchmarks.speed.launch import Running
from benchmarks.speed.plan import Plan
from benchmarks.speed.protocols import Caller
from benchmarks.speed.results import Reading, Result, amount
from benchmarks.speed.servers.model import isotonic
from benchmarks.speed.wire import sender
from calibrd.data.sample import Floats, Sample
from calibrd.fitting.pipeline import fit_calibrator
from calibrd.maps import load_map
from calibrd.methods.method import Map

JSON_SPEEDUPS = {1: 5, 100: 5, 10**4: 3, 10**6: 2}
ARROW_SPEEDUPS = {10**4: 7, 10**6: 7}
DECISION_MULTIPLE = 1.2
ROUNDS = 5
ROUND_SECONDS = 0.25
METHODS = ("auto", "isotonic")
# By the calibrator's name: its method, what it is fitted on, and how many binary scores one of its rows may cost.
ONE_ROW = {
    "multiclass": ("auto", Shape(10_000, 10), 4),
    "slowest_multiclass": ("ccac", Shape(10_000, 10), 4),
    **{method: (method, FEW_GROUPS, 4) for method in ("multicalibrate", "hkrr", "hjz")},
}

Checked = tuple[Caller, Floats]  # with the probabilities that it must answer


def measure(plan: Plan) -> Iterator[Result]:
    with ExitStack() as servers:
        ours = servers.enter_context(launch.calibrd())
        maps = {method: _fit(ours, method, method, Shape(TRAINING_ROWS)) for method in METHODS}
        _fit(ours, "deciding", "auto", Shape(TRAINING_ROWS), decision={"top_share": 0.05})
        launchers = launch.uvicorn("bare_asgi"), launch.uvicorn("plain_fastapi"), launch.mlserver(), launch.bentoml()
        others = [servers.enter_context(launcher) for launcher in launchers]
        samples = [Shape(rows).sample(seed=1) for rows in JSON_SPEEDUPS if rows == 1 or rows in plan.sizes]
        for sample in samples[:2]:
            for result in _against_rivals(sample, maps, ours, *others):
                yield replace(result, table=f"{result.table}, on a core that sleeps between requests", speedup=None)
        with _on_one_core(ours, *others):
            yield from _one_row(ours, maps["auto"])
            yield from _with_sets(ours)
            for sample in samples:
                yield from _against_rivals(sample, maps, ours, *others)
                yield _with_a_decision(ours, maps["auto"], sample)


@contextmanager
def _on_one_core(*servers: Running) -> Iterator[None]:
    """Then no core sleeps between requests, as none does under load. Waking one costs as much as a small request."""
    cores = os.sched_getaffinity(0)
    for pid in (0, *(member.pid for server in servers for member in server.tree())):
        os.sched_setaffinity(pid, {min(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def _fit(server: Running, name: str, method: str, shape: Shape, **fields: object) -> Map:
    """Fits on the server, and again here to know the right answers."""
    sample = _as_json_reads(shape.sample())
    sender(server.port, post(f"/calibrators/{name}/fit", "JSON", labelled(sample), method=method, **fields))(1)
    return load_map(fit_calibrator(sample, method, {}).params)


def _as_json_reads(sample: Sample) -> Sample:
    return replace(sample, scores=sample.scores.astype(np.float64))


def _ours(server: Running, name: str, fitted: Map, sample: Sample) -> Checked:
    return protocols.calibrd_json(server, name, sample), fitted(sample.scores, sample.groups).probabilities


def _one_row(server: Running, binary: Map) -> Iterator[Result]:
    callers = {"auto": _ours(server, "auto", binary, Shape(1).sample())}
    for name, (method, shape, _) in ONE_ROW.items():
        row = _as_json_reads(shape._replace(rows=1).sample())
        callers[name] = _ours(server, name, _fit(server, name, method, shape), row)
    cpu = _cpu_per_request(callers)
    for name, (method, shape, multiple) in ONE_ROW.items():
        size, base = str(shape._replace(rows=1)), {"one binary score": Reading(cpu["auto"])}
        yield Result("Serving other kinds of row", f"`{method}`", size, cpu[name], base, multiple=multiple)


def _with_a_decision(server: Running, fitted: Map, sample: Sample) -> Result:
    cpu = _cpu_per_request({name: _ours(server, name, fitted, sample) for name in ("auto", "deciding")})
    base = {"without": Reading(cpu["auto"])}
    return Result(
        "Serving a decision", "`top_share`", f"{len(sample):,}", cpu["deciding"], base, multiple=DECISION_MULTIPLE
    )


def _with_sets(server: Running) -> Iterator[Result]:
    fitted = _fit(server, "classes", "auto", Shape(5_000, 10))
    _fit(server, "sets", "auto", Shape(5_000, 10), decision={"coverage": 0.9})
    for shape in (Shape(1, 10), Shape(1_000, 10)):
        sample = _as_json_reads(shape.sample(seed=1))
        cpu = _cpu_per_request({name: _ours(server, name, fitted, sample) for name in ("classes", "sets")})
        base = {"without": Reading(cpu["classes"])}
        yield Result("Serving a decision", "`coverage`", str(shape), cpu["sets"], base, multiple=DECISION_MULTIPLE)


def _against_rivals(
    sample: Sample, maps: dict[str, Map], ours: Running, bare: Running, fastapi: Running, ml: Running, bento: Running
) -> Iterator[Result]:
    scores, rows, size = sample.scores, len(sample), f"{len(sample):,}"
    by_json = {
        "FastAPI": protocols.plain_json(fastapi, scores),
        "MLServer": protocols.mlserver_json(ml, scores),
        "BentoML": protocols.bentoml_json(bento, scores),
    }
    by_binary = {
        "MLServer, gRPC tensor": protocols.mlserver_grpc(ml, scores, "FP64"),
        "MLServer, gRPC bytes": protocols.mlserver_grpc(ml, scores, "BYTES"),
        "BentoML, file": protocols.bentoml_file(bento, scores),
    }
    expected = isotonic().predict(scores)
    callers = {method: _ours(ours, method, maps[method], sample) for method in METHODS}
    callers |= {name: (caller, expected) for name, caller in by_json.items()}
    callers["bare"] = protocols.plain_json(bare, scores), callers["isotonic"][1]
    # Our isotonic map differs from theirs only in stopping short of 0 and 1.
    np.testing.assert_allclose(callers["isotonic"][1], expected, atol=1 / TRAINING_ROWS)
    if rows in ARROW_SPEEDUPS:
        callers |= {name: (caller, expected) for name, caller in by_binary.items()}
        callers |= {f"{name}, Arrow": (protocols.calibrd_arrow(ours, name, scores), callers[name][1]) for name in maps}
    cpu = _cpu_per_request(callers)
    their_json, their_binary = (
        {name: Reading(cpu[name]) for name in group if name in cpu} for group in (by_json, by_binary)
    )
    for method in METHODS:
        case, limit = f"`{method}`", f"bare ASGI {amount(cpu['bare'])}"
        yield Result("Serving JSON", case, size, cpu[method], their_json, speedup=JSON_SPEEDUPS[rows], note=limit)
        if arrow := cpu.get(f"{method}, Arrow"):
            yield Result("Serving Arrow, beside JSON", case, size, arrow, their_json, speedup=ARROW_SPEEDUPS[rows])
            yield Result("Serving Arrow, beside binary protocols", case, size, arrow, their_binary)


def _cpu_per_request(callers: dict[str, Checked]) -> dict[str, float]:
    """Checks each answer, then takes the median over interleaved rounds."""
    counts = {}
    for name, (caller, expected) in callers.items():
        np.testing.assert_allclose(caller.read(caller.send(1)), expected, rtol=1e-6, atol=1e-12, err_msg=name)
        counts[name] = _requests_per_round(caller)
    rounds: dict[str, list[float]] = {name: [] for name in callers}
    for _ in range(ROUNDS):
        for name, (caller, _) in callers.items():
            clock = caller.server.cpu_clock()
            start = clock()
            caller.send(counts[name])
            rounds[name].append((clock() - start) / counts[name])
    return {name: median(times) for name, times in rounds.items()}


def _requests_per_round(caller: Caller) -> int:
    """Doubles a burst until it is long enough to time, which also warms the server up."""
    count = 1
    while True:
        start = time.perf_counter()
        caller.send(count)
        if (elapsed := time.perf_counter() - start) > ROUND_SECONDS / 4:
            return max(2, math.ceil(count * ROUND_SECONDS / elapsed))
        count *= 2
