"""Time and peak memory of the largest jobs, each in a fresh process."""

import multiprocessing
import re
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

from threadpoolctl import threadpool_limits

from benchmarks.speed.inputs import IMAGENET, MANY_GROUPS, Shape
from benchmarks.speed.plan import Plan
from benchmarks.speed.results import Reading, Result
from calibrd.data.sample import Calibrated
from calibrd.fitting.pipeline import fit_calibrator
from calibrd.metrics.report import evaluate
from calibrd.server.processes.tuning import tune_process

GROWING = ("auto", "platt", "isotonic", "spline", "histogram", "bbq", "beta", "venn_abers", "report")
SMALL, LARGE = Shape(10**6), Shape(10**7)
# A method, its input, and the seconds that it may take.
LARGEST = (
    ("auto", IMAGENET, 60),
    ("multicalibrate", MANY_GROUPS, 30),
    ("hkrr", MANY_GROUPS, 30),
    ("hjz", MANY_GROUPS, 30),
)
MEMORY = 2e9


class Cost(NamedTuple):
    seconds: float  # of CPU
    peak: int  # resident bytes of the whole process, input included
    added: int  # the part of the peak that the job itself added


def measure(plan: Plan) -> Iterator[Result]:
    if LARGE.rows not in plan.sizes:
        return
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        for name, shape, seconds in LARGEST:
            if plan.wants(name):
                cost, row = pool.submit(_cost, name, shape).result(), partial(Result, "Largest fits, with validation")
                yield row(f"`{name}`, time", str(shape), cost.seconds, ceiling=seconds)
                yield row(f"`{name}`, peak memory", str(shape), cost.peak, unit="bytes", ceiling=MEMORY)
        for name in filter(plan.wants, GROWING):
            small, large = (pool.submit(_cost, name, shape).result() for shape in (SMALL, LARGE))
            row = partial(Result, "Growth with ten times the rows", size=str(LARGE), growth=True)
            yield row(f"`{name}`, time", ours=large.seconds, rivals={str(SMALL): Reading(small.seconds)})
            yield row(f"`{name}`, memory", ours=large.added, rivals={str(SMALL): Reading(small.added)}, unit="bytes")


def _cost(name: str, shape: Shape) -> Cost:
    sample = shape.sample()
    tune_process()
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak that making the input reached
    before, start = _peak_bytes(), time.process_time()
    with threadpool_limits(1):
        if name == "report":
            evaluate(sample, Calibrated(sample.scores))
        else:
            fit_calibrator(sample, name, {})
    return Cost(time.process_time() - start, _peak_bytes(), _peak_bytes() - before)


def _peak_bytes() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
