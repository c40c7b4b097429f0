"""The routes that take no batch, end to end, on a calibrator with 10,000 observations."""

from collections.abc import Iterator
from functools import partial
from statistics import median

import orjson

from benchmarks.speed import launch
from benchmarks.speed.bodies import labelled, post
from benchmarks.speed.inputs import Shape
from benchmarks.speed.plan import Plan
from benchmarks.speed.results import Result
from benchmarks.speed.timing import wall_time
from benchmarks.speed.wire import Request, sender

TURNS = 3
ONE = "/calibrators/{name}"
# In an order in which each succeeds, with its JSON body.
ROUTES = (
    *(("GET", path, None) for path in ("/healthz", "/readyz", "/metrics", "/methods", "/", "/status", "/calibrators")),
    *(("GET", ONE + path, None) for path in ("", "/versions", "/versions/1", "/versions/1/blob", "/events", "/series")),
    ("GET", "/evaluate?name={name}", None),
    ("POST", "/risk-bound", {"family": "log_loss", "classes": 10, "excess_risk": 0.01}),
    ("PATCH", ONE, {"min_coverage": 0.5}),
    ("POST", ONE + "/rollback", {}),
    ("POST", ONE + "/promote", {"version": 2}),
    ("PUT", ONE + "/schedule", {"cron": "0 4 1 1 *"}),
    ("GET", ONE + "/schedule", None),
    ("DELETE", ONE + "/schedule", None),
    ("GET", ONE + "/predictions?id=a", None),
    ("DELETE", ONE + "/predictions?id=a", None),
    ("DELETE", ONE + "/observations/{batch}", None),
    ("POST", ONE + "/refit", {}),
    ("GET", ONE + "/jobs", None),
    ("GET", "/jobs/{job}", None),
    ("DELETE", ONE, None),
)


def measure(plan: Plan) -> Iterator[Result]:
    if not plan.wants("small"):
        return
    with launch.calibrd() as server:
        turns = [_turn(server.port, f"turn-{turn}") for turn in range(TURNS)]
    for (method, path, _), times in zip(ROUTES, zip(*turns, strict=True), strict=True):
        yield Result("Other routes", f"`{method} {path}`", "", median(times))


def _turn(port: int, name: str) -> list[float]:
    """Each route once, on a calibrator of its own, as many cannot be repeated."""
    rows, known = labelled(Shape(10_000).sample()), {"name": name}

    def send(request: Request) -> None:
        answer = sender(port, request)(1)
        if request.path.endswith(("/refit", "/observations")):  # their answers name the job and the batch
            known.update(orjson.loads(answer))

    for route in ("fit", "fit", "observations"):
        send(post(f"/calibrators/{name}/{route}", "JSON", rows))
    send(post("/calibrate", "JSON", {"scores": [0.5], "ids": ["a"]}, name=name))
    times = []
    for method, path, body in ROUTES:
        request = Request(method, path.format(**known), b"" if body is None else orjson.dumps(body))
        times.append(wall_time(partial(send, request), seconds=0))
    return times
