"""The routes that take a batch, end to end by the clock on the wall, in each format and from the command line."""

import subprocess
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

from scipy.special import logit
from sklearn.calibration import _SigmoidCalibration, calibration_curve
from sklearn.metrics import brier_score_loss, log_loss

from benchmarks.speed import launch
from benchmarks.speed.bodies import Columns, labelled, post, table_file
from benchmarks.speed.inputs import IMAGENET, TRAINING_ROWS, Shape
from benchmarks.speed.plan import Plan
from benchmarks.speed.results import Reading, Result
from benchmarks.speed.timing import wall_time
from benchmarks.speed.wire import KEY, Request, sender
from calibrd.data.sample import Sample
from calibrd.limits import Limits
from tests.harness.server import CALIBRD, ROOT, environment

FORMATS = ("JSON", "Arrow", "CSV")
TABLE = "Routes that take a batch"
TARGET_ROWS = 10**6
MOST_IDS = 10**4  # rows with ids are meant to come in batches of this size


def measure(plan: Plan) -> Iterator[Result]:
    if plan.wants("start"):
        yield Result("Starting", "`calibrd serve` until ready", "", median(_start() for _ in range(3)), ceiling=2)
        yield Result("Starting", "`calibrd --help`", "", wall_time(partial(_command, 0, "--help")), ceiling=0.3)
    with launch.calibrd() as server:
        training = labelled(Shape(TRAINING_ROWS).sample())
        for name in ("served", "observed", "logged"):
            sender(server.port, post(f"/calibrators/{name}/fit", "Arrow", training))(1)
        for rows in plan.sizes:
            sample = Shape(rows).sample()
            for route in filter(plan.wants, ("fit", "calibrate", "evaluate", "observe")):
                yield from _route(server.port, route, sample)
            if plan.wants("labels") and rows <= MOST_IDS:
                yield from _with_ids(server.port, sample)
        if plan.wants("fit") and plan.fits(IMAGENET):
            yield from _many_classes(server.port)


def _start() -> float:
    start = time.perf_counter()
    with launch.calibrd():
        return time.perf_counter() - start


def _route(port: int, route: str, sample: Sample) -> Iterator[Result]:
    path, columns, fields, arguments = {
        "fit": ("/calibrators/fitted/fit", labelled(sample), {}, ["fitted"]),
        "calibrate": ("/calibrate", {"scores": sample.scores}, {"name": "served"}, ["served"]),
        "evaluate": ("/evaluate", {"probabilities": sample.scores, "labels": sample.labels}, {}, []),
        "observe": ("/calibrators/observed/observations", labelled(sample), {}, ["observed"]),
    }[route]
    row = partial(Result, TABLE, size=f"{len(sample):,}")
    for format_name in FORMATS:
        request = post(path, format_name, columns, **fields)
        if len(request.body) > Limits().max_body_bytes:
            continue
        seconds, targets = _request_time(port, request), {}
        if len(sample) == TARGET_ROWS and format_name == "Arrow" and route in ("fit", "evaluate"):
            targets = {"rivals": _scikit_learn(route, sample), "speedup": 2}
        if (len(sample), format_name, route) == (TARGET_ROWS, "CSV", "fit"):
            targets = {"ceiling": 1}
        yield row(f"{route}, {format_name}", ours=seconds, **targets)
        if format_name == "CSV":
            yield row(f"{route}, CSV by `calibrd`", ours=_command_time(port, route, arguments, columns))


def _request_time(port: int, request: Request) -> float:
    return wall_time(partial(sender(port, request), 1))


def _scikit_learn(route: str, sample: Sample) -> dict[str, Reading]:
    """In this process, with no request to read and nothing to store."""
    scores, labels = sample.scores, sample.labels
    if route == "fit":
        fit = partial(_SigmoidCalibration().fit, logit(scores), labels)
        return {"scikit-learn's Platt fit": Reading(wall_time(fit))}
    metrics = brier_score_loss, log_loss, partial(calibration_curve, n_bins=10, strategy="quantile")
    seconds = wall_time(lambda: [metric(labels, scores) for metric in metrics])
    return {"scikit-learn's Brier, log-loss and curve": Reading(seconds)}


def _command_time(port: int, route: str, arguments: list[str], columns: Columns) -> float:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "rows.csv")
        file.write_bytes(table_file("CSV", columns))
        if route != "observe":
            return wall_time(partial(_command, port, route, *arguments, str(file)))
        # Without a new key, sending the same file again would count as a retry.
        return wall_time(lambda: _command(port, route, *arguments, str(file), "--idempotency-key", str(time.time())))


def _command(port: int, *arguments: str) -> None:
    env = environment(url=f"http://127.0.0.1:{port}", key=KEY)
    subprocess.run([*CALIBRD, *arguments], cwd=ROOT, env=env, stdout=subprocess.DEVNULL, check=True)


def _with_ids(port: int, sample: Sample) -> Iterator[Result]:
    """Each round has new ids, as a repeated one is not stored again."""
    for format_name in FORMATS:
        logging, labelling = [], []
        for turn in range(5):
            ids = {"ids": [f"{format_name}-{len(sample)}-{turn}-{row}" for row in range(len(sample))]}
            log = post("/calibrate", format_name, ids | {"scores": sample.scores}, name="logged", log=True)
            label = post("/calibrators/logged/labels", format_name, ids | {"labels": sample.labels})
            logging.append(wall_time(partial(sender(port, log), 1), seconds=0))
            labelling.append(wall_time(partial(sender(port, label), 1), seconds=0))
        yield Result(TABLE, f"calibrate and log, {format_name}", f"{len(sample):,}", median(logging))
        yield Result(TABLE, f"labels, {format_name}", f"{len(sample):,}", median(labelling))


def _many_classes(port: int) -> Iterator[Result]:
    """The point is that the default limits let these bodies in: a refusal would stop the run."""
    columns = labelled(IMAGENET.sample())
    for format_name in ("Arrow", "Parquet"):
        request = post("/calibrators/classes/fit", format_name, columns, method="temperature")
        note = f"float32, {len(request.body) / 1e6:.0f} MB, within the default limits"
        yield Result(TABLE, f"fit `temperature`, {format_name}", str(IMAGENET), _request_time(port, request), note=note)
