"""`calibrd.Client` beside httpx with JSON, as one would call the same service without it.

Each call is timed by the clock on the wall, which includes the service and its commit, and by the caller's own CPU.
The case `labelled` is two calls: a logged prediction, and then its label.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import httpx
import numpy as np

import calibrd
from benchmarks.speed import launch
from benchmarks.speed.inputs import TRAINING_ROWS, Shape
from benchmarks.speed.plan import Plan
from benchmarks.speed.results import Result
from benchmarks.speed.timing import Call, race
from benchmarks.speed.wall import wall_race
from benchmarks.speed.wire import KEY

RIVAL = "httpx and JSON"
LARGEST_ROWS, LARGEST_STORED_ROWS = 10**6, 10**4


def measure(plan: Plan) -> Iterator[Result]:
    training, headers = Shape(TRAINING_ROWS).sample(), {"authorization": f"Bearer {KEY}"}
    with launch.calibrd() as server:
        url = f"http://127.0.0.1:{server.port}"
        plain = httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=60)
        with calibrd.Client(url, KEY) as client, plain:
            client.fit("a", training.scores, training.labels)
            for rows in (1, *(rows for rows in plan.sizes if rows <= LARGEST_ROWS)):
                for case, (ours, theirs) in _cases(client, plain, rows).items():
                    if plan.wants(case):
                        yield from _raced(case, rows, ours, {RIVAL: theirs})


def _raced(case: str, rows: int, ours: Call, rivals: dict[str, Call]) -> Iterator[Result]:
    walls = wall_race(ours, rivals, repeats=50 if rows <= 100 and case not in ("fit", "evaluate") else 1)
    # The service's own work is the same for both, and is most of any call but the first.
    yield Result("The client, by the wall", case, f"{rows:,}", *walls, speedup=2 if case == "calibrate" else None)
    if case not in ("fit", "evaluate"):  # they wait for so long that enough rounds would take minutes
        yield Result("The client's own CPU", case, f"{rows:,}", *race(ours, rivals), speedup=2)


def _cases(client: calibrd.Client, plain: httpx.Client, rows: int) -> dict[str, tuple[Call, Call]]:
    sample, random = Shape(max(rows, 100)).sample(), np.random.default_rng()
    scores, labels = sample.scores[:rows], sample.labels[:rows]

    def post(path: str, **fields: Any) -> Any:
        listed = {name: value.tolist() if isinstance(value, np.ndarray) else value for name, value in fields.items()}
        return plain.post(path, json=listed).raise_for_status().json()

    def calibrate(**fields: Any) -> np.ndarray:
        return np.array(post("/calibrate", name="a", scores=scores, **fields)["probabilities"])

    def new_ids() -> list[str]:
        return random.bytes(16 * rows).hex(" ", 16).split()

    def ours_labelled(ids: list[str]) -> None:
        client.calibrate("a", scores, ids=ids)
        client.label("a", ids, labels)

    def theirs_labelled(ids: list[str]) -> None:
        calibrate(ids=ids)
        post("/calibrators/a/labels", ids=ids, labels=labels)

    np.testing.assert_array_equal(client.calibrate("a", scores).probabilities, calibrate())
    cases: dict[str, tuple[Call, Call]] = {"calibrate": (partial(client.calibrate, "a", scores), calibrate)}
    if rows <= LARGEST_STORED_ROWS:
        cases["logged"] = lambda: client.calibrate("a", scores, ids=new_ids()), lambda: calibrate(ids=new_ids())
        cases["labelled"] = lambda: ours_labelled(new_ids()), lambda: theirs_labelled(new_ids())
    if rows > 1:
        cases["evaluate"] = (
            partial(client.evaluate, scores, labels),
            partial(post, "/evaluate", probabilities=scores, labels=labels),
        )
        cases["fit"] = (
            partial(client.fit, "b", scores, labels),
            partial(post, "/calibrators/b/fit", scores=scores, labels=labels),
        )
    return cases
