"""Saving, exporting and loading a calibrator, and running what was exported.

The rival is scikit-learn's calibrator, on a model that passes its one feature on. skl2onnx gives an isotonic map the
value of the nearest point, and no line between points. No library writes a calibrator as SQL, so that rival is by hand.
"""

import io
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from functools import partial

import joblib
import numpy as np
import onnxruntime
from skl2onnx import to_onnx
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression

import calibrd
from benchmarks.speed.inputs import TRAINING_ROWS, Shape
from benchmarks.speed.plan import Plan
from benchmarks.speed.results import Result
from benchmarks.speed.timing import Call, race

LARGEST_ROWS = 10**4  # skl2onnx's isotonic graph holds a number for each row and point
THEIR_METHODS = {"auto": "isotonic", "isotonic": "isotonic", "platt": "sigmoid"}


def measure(plan: Plan) -> Iterator[Result]:
    training = Shape(TRAINING_ROWS).sample()
    features, model = training.scores[:, None], LogisticRegression()
    model.coef_, model.intercept_, model.classes_ = np.ones((1, 1)), np.zeros(1), np.arange(2)
    for method, their_method in THEIR_METHODS.items():
        if not plan.wants(method):
            continue
        ours = calibrd.fit(training.scores, training.labels, method)
        theirs = CalibratedClassifierCV(FrozenEstimator(model), method=their_method, ensemble=False)
        theirs.fit(features, training.labels)
        theirs.calibrated_classifiers_[0].estimator = theirs.estimator = model  # unwrapped, for skl2onnx
        for case, (call, rivals) in _making(ours, theirs).items():
            yield Result("Saving and exporting", f"`{method}`: {case}", "", *race(call, rivals), speedup=2)
        for rows in (1, *(rows for rows in plan.sizes if rows <= LARGEST_ROWS)):
            with closing(sqlite3.connect(":memory:")) as database:
                for case, (call, rivals) in _running(ours, theirs, Shape(rows).sample().scores, database).items():
                    call()  # SQLite compiles a statement once
                    yield Result(
                        "Running an export", f"`{method}`: {case}", f"{rows:,}", *race(call, rivals), speedup=2
                    )


def _making(ours: calibrd.Calibrator, theirs: CalibratedClassifierCV) -> dict[str, tuple[Call, dict[str, Call]]]:
    joblib.dump(theirs, saved := io.BytesIO())
    return {
        "save": (ours.to_bytes, {"joblib": lambda: joblib.dump(theirs, io.BytesIO())}),
        "load": (partial(calibrd.load, ours.to_bytes()), {"joblib": lambda: joblib.load(io.BytesIO(saved.getvalue()))}),
        "JSON": (ours.export, {}),
        "import": (partial(calibrd.load, ours.export().encode()), {}),
        "ONNX": (partial(ours.export, "onnx"), {"skl2onnx": partial(_graph, theirs)}),
        "SQL": (partial(ours.export, "sql"), {}),
    }


def _running(
    ours: calibrd.Calibrator, theirs: CalibratedClassifierCV, scores: np.ndarray, database: sqlite3.Connection
) -> dict[str, tuple[Call, dict[str, Call]]]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    our_run, their_run = (
        onnxruntime.InferenceSession(graph, options).run for graph in (ours.export("onnx"), _graph(theirs))
    )
    database.execute("CREATE TABLE scored (score REAL)")
    database.executemany("INSERT INTO scored VALUES (?)", scores[:, None].tolist())
    our_query, their_query = (f"SELECT sum({sql}) FROM scored" for sql in (ours.export("sql"), _sql(theirs)))
    return {
        "onnxruntime": (
            partial(our_run, None, {"scores": scores}),
            {"skl2onnx, in float32": partial(their_run, ["probabilities"], {"X": scores[:, None].astype(np.float32)})},
        ),
        "SQLite": (
            lambda: database.execute(our_query).fetchall(),
            {"SQL by hand": lambda: database.execute(their_query).fetchall()},
        ),
    }


def _graph(theirs: CalibratedClassifierCV) -> bytes:
    return to_onnx(theirs, np.zeros((1, 1), np.float32), options={"zipmap": False}).SerializeToString()


def _sql(theirs: CalibratedClassifierCV) -> str:
    fitted = theirs.calibrated_classifiers_[0].calibrators[0]
    if theirs.method == "sigmoid":
        return f"1 / (1 + exp({fitted.a_} * score + {fitted.b_}))"
    x, y = fitted.X_thresholds_, fitted.y_thresholds_
    lines = zip(x, x[1:], y, np.diff(y) / np.diff(x), strict=False)
    cases = (f"WHEN score < {stop} THEN {height} + {slope} * (score - {start})" for start, stop, height, slope in lines)
    return f"CASE WHEN score < {x[0]} THEN {y[0]} {' '.join(cases)} ELSE {y[-1]} END"
