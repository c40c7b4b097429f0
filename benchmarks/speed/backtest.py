"""The backtest, beside the loop that one would write without it: scikit-learn, refitted each day on the last 30."""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet
from scipy.special import expit, logit, softmax
from sklearn.calibration import _SigmoidCalibration, _TemperatureScaling
from sklearn.isotonic import IsotonicRegression

import calibrd
from benchmarks.drift_streams import FIT_DAYS, SERVED_DAYS, START, Stream
from benchmarks.speed.plan import Plan
from benchmarks.speed.results import Result
from benchmarks.speed.timing import race, wall_time
from calibrd.clock import DAY, iso

ROWS_A_DAY, CLASSES = (200, 5_000), (0, 10)  # no classes if binary
WINDOW = 30 * DAY
MOST_SECONDS = 10


def measure(plan: Plan) -> Iterator[Result]:
    for rows in (rows for rows in ROWS_A_DAY if rows * SERVED_DAYS <= max(plan.sizes)):
        for classes in CLASSES:
            stream = _wandering(rows, classes)
            size = f"{SERVED_DAYS} days of {rows:,}" + f" × {classes}" * bool(classes)
            if plan.wants("backtest"):
                _backtest(_wandering(100, classes, days=2))  # keeps late imports off the clock
                times = race(partial(_backtest, stream), _rivals(stream))
                yield Result("The backtest", "`calibrd.backtest`", size, *times, speedup=2)
            if plan.wants("command"):
                yield Result("The backtest", "`calibrd backtest`", size, _command_time(stream), ceiling=MOST_SECONDS)


def _wandering(rows_a_day: int, classes: int, days: int = SERVED_DAYS) -> Stream:
    """An overconfident model, while each class's log-odds wander. Nearly every refit promotes, which costs most."""
    random, rows = np.random.default_rng([rows_a_day, classes]), rows_a_day * (FIT_DAYS + days)
    times = START + np.sort(random.integers(-FIT_DAYS * DAY, days * DAY, rows))
    logits = random.normal(0, 2 if classes else 1, (rows, classes or 2))
    shifts = random.normal(0, 0.05, (FIT_DAYS + days, classes or 2)).cumsum(axis=0)[(times - START) // DAY + FIT_DAYS]
    labels = (logits + shifts + random.gumbel(size=logits.shape)).argmax(axis=1)
    scores = softmax(1.5 * logits, axis=1) if classes else expit(1.5 * (logits[:, 1] - logits[:, 0]))
    return Stream(scores, labels, times, START)


def _backtest(stream: Stream) -> calibrd.Backtest:
    return calibrd.backtest(stream.scores, stream.labels, stream.times, start=stream.start)


def _rivals(stream: Stream) -> dict[str, Callable[[], object]]:
    if stream.scores.ndim == 2:
        return {"scikit-learn's temperature": lambda: _rolling(_TemperatureScaling, np.log(stream.scores), stream)}
    return {
        "scikit-learn's isotonic": lambda: _rolling(
            partial(IsotonicRegression, out_of_bounds="clip"), stream.scores, stream
        ),
        "scikit-learn's Platt": lambda: _rolling(_SigmoidCalibration, logit(stream.scores), stream),
    }


def _rolling(new: Callable[[], Any], scores: np.ndarray, stream: Stream) -> np.ndarray:
    served = []
    for today in range(stream.start, stream.times[-1], DAY):
        first, now, end = stream.times.searchsorted([today - WINDOW, today, today + DAY])
        served.append(new().fit(scores[first:now], stream.labels[first:now]).predict(scores[now:end]))
    return np.concatenate(served)


def _command_time(stream: Stream) -> float:
    """By the clock on the wall, with the start of Python and the reading of a Parquet file."""
    scores = stream.scores
    if scores.ndim == 2:
        scores = pa.FixedSizeListArray.from_arrays(scores.ravel(), scores.shape[1])
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.parquet")
        parquet.write_table(pa.table({"score": scores, "label": stream.labels, "timestamp": stream.times}), path)
        command = [sys.executable, "-m", "calibrd", "backtest", str(path), "--start", iso(stream.start)]
        return wall_time(partial(subprocess.run, command, check=True, capture_output=True))
