"""Multiclass calibrators through the library: beside scikit-learn's temperature scaling, and after a refit."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy.special import softmax
from sklearn.calibration import _TemperatureScaling
from sklearn.metrics import brier_score_loss, log_loss

import calibrd
from benchmarks.speed.inputs import Shape
from benchmarks.speed.plan import Plan
from benchmarks.speed.results import Result
from benchmarks.speed.timing import race
from calibrd.corrections import Correction
from calibrd.fitting.validation import CROSS_FIT_ROWS, FOLDS
from calibrd.maps import with_correction

METHODS, CLASSES = ("auto", "temperature"), (10, 100)
RIVAL = "scikit-learn's temperature"


def measure(plan: Plan) -> Iterator[Result]:
    for method in METHODS:
        if plan.wants("predict"):
            for classes in CLASSES:
                yield from _predictions(method, classes)
        if plan.wants("fit"):
            calibrd.fit(*_rows(Shape(100, CLASSES[0])), method=method)  # keeps late imports off the clock
            for shape in (Shape(rows, CLASSES[0]) for rows in (100, 1_000, 10_000)):
                scores, labels = _rows(shape)
                rivals = {f"{RIVAL}, cross-validated": partial(_validated_temperature, scores, labels)}
                times = race(partial(calibrd.fit, scores, labels, method=method), rivals)
                yield Result("Multiclass `fit`", f"`{method}`", str(shape), *times, speedup=2)


def _rows(shape: Shape) -> tuple[np.ndarray, np.ndarray]:
    sample = shape.sample()
    return softmax(sample.scores.astype(np.float64), axis=1), sample.labels


def _predictions(method: str, classes: int) -> Iterator[Result]:
    scores, labels = _rows(Shape(10_000, classes))
    plain, rival = calibrd.fit(scores, labels, method=method), _TemperatureScaling().fit(scores, labels)
    shift = np.cos(np.arange(classes)) if method == "auto" else None  # a refit leaves `temperature` its classes
    tracked = calibrd.Calibrator(with_correction(plain.params, Correction(power=0.9, boost=0.1, shift=shift)))
    for rows in (1, 100, 10_000):
        size, predict = str(Shape(rows, classes)), partial(plain.predict, scores[:rows])
        times = race(predict, {RIVAL: partial(rival.predict, scores[:rows])})
        yield Result("Multiclass `predict`", f"`{method}`", size, *times, speedup=2)
        times = race(partial(tracked.predict, scores[:rows]), {"as first fitted": predict})
        yield Result("Multiclass `predict` after a refit", f"`{method}`", size, *times, growth=True)


def _validated_temperature(scores: np.ndarray, labels: np.ndarray) -> None:
    """A fit, and its losses on held-out rows: all of them if they are few and otherwise a fifth, as ours has."""
    _TemperatureScaling().fit(scores, labels)
    folds, held, answers = np.arange(len(scores)) % FOLDS, [], []
    for fold in range(FOLDS if len(scores) <= CROSS_FIT_ROWS else 1):
        model = _TemperatureScaling().fit(scores[folds != fold], labels[folds != fold])
        held.append(labels[folds == fold])
        answers.append(model.predict(scores[folds == fold]))
    for metric in (brier_score_loss, log_loss):
        metric(np.concatenate(held), np.concatenate(answers))
