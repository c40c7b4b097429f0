"""What Python programs call: the library and the estimator, each beside what one would write without it."""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import logit
from sklearn.calibration import CalibratedClassifierCV, _SigmoidCalibration, calibration_curve
from sklearn.datasets import make_classification
from sklearn.isotonic import IsotonicRegression
from sklearn.metrics import brier_score_loss, log_loss, roc_auc_score
from sklearn.model_selection import cross_val_predict
from sklearn.naive_bayes import GaussianNB

import calibrd
from benchmarks.speed.inputs import TRAINING_ROWS, Shape
from benchmarks.speed.plan import Plan
from benchmarks.speed.results import Result
from benchmarks.speed.timing import Call, race, wall_time
from calibrd.sklearn import CalibratedClassifier

LARGEST_ROWS = 10**6


def measure(plan: Plan) -> Iterator[Result]:
    sizes = [rows for rows in plan.sizes if rows <= LARGEST_ROWS]
    if plan.wants("import"):
        command = [sys.executable, "-c", "import calibrd; calibrd.fit"]
        seconds = wall_time(partial(subprocess.run, command, check=True), seconds=3)
        yield Result("The library", "start Python and import `calibrd.fit`", "", seconds, ceiling=0.5)
    if plan.wants("library"):
        yield from _library(sizes)
    if plan.wants("estimator"):
        yield from _estimator([rows for rows in sizes if rows <= 10**5])


def _raced(table: str, case: str, rows: int, ours: Call, rivals: dict[str, Call]) -> Result:
    seconds, readings = race(ours, rivals)
    return Result(table, case, f"{rows:,}", seconds, readings, speedup=2)


def _library(sizes: list[int]) -> Iterator[Result]:
    training = Shape(TRAINING_ROWS).sample()
    calibrator = calibrd.fit(training.scores, training.labels)
    isotonic = IsotonicRegression(out_of_bounds="clip").fit(training.scores, training.labels)
    platt = _SigmoidCalibration().fit(logit(training.scores), training.labels)
    for rows in (1, *sizes):
        scores = Shape(max(rows, 100)).sample().scores[:rows]
        columns = {"an array": scores, "a list": scores.tolist(), "a pandas series": pd.Series(scores)}
        if rows == 1:
            for kind, column in (*columns.items(), ("a number", scores.item())):
                seconds, _ = race(partial(calibrator.predict, column), {})
                yield Result("One score", f"`predict`, {kind}", "1", seconds, ceiling=1e-5)
        for kind, column in columns.items():
            rivals = {
                "scikit-learn's isotonic": partial(isotonic.predict, column),
                "scikit-learn's Platt": lambda column=column: platt.predict(logit(column)),
            }
            yield _raced("The library", f"`predict`, {kind}", rows, partial(calibrator.predict, column), rivals)
    for rows in sizes:
        scores, labels = (sample := Shape(rows).sample()).scores, sample.labels
        rivals = {"scikit-learn's Platt, cross-validated": partial(_validated_platt, scores, labels)}
        yield _raced("The library", "`fit`", rows, partial(calibrd.fit, scores, labels), rivals)
        rivals = {"scikit-learn's Brier, log-loss, AUROC and curve": partial(_report, scores, labels)}
        yield _raced("The library", "`evaluate`", rows, partial(calibrd.evaluate, scores, labels), rivals)


def _validated_platt(scores: np.ndarray, labels: np.ndarray) -> None:
    """A fit, and its losses on held-out rows: all of them if they are few and otherwise a fifth, as ours has."""
    logits, folds = logit(scores), np.arange(len(scores)) % 5
    _SigmoidCalibration().fit(logits, labels)
    held, answers = [], []
    for fold in range(5 if len(scores) <= 10_000 else 1):
        model = _SigmoidCalibration().fit(logits[folds != fold], labels[folds != fold])
        held.append(labels[folds == fold])
        answers.append(model.predict(logits[folds == fold]))
    for metric in (brier_score_loss, log_loss):
        metric(np.concatenate(held), np.concatenate(answers))


def _report(scores: np.ndarray, labels: np.ndarray) -> None:
    for metric in (brier_score_loss, log_loss, roc_auc_score, partial(calibration_curve, strategy="quantile")):
        metric(labels, scores)


def _estimator(sizes: list[int]) -> Iterator[Result]:
    """Naive Bayes is about the cheapest model, so that calibration is as large a part of the time as it can be."""
    for rows in sizes:
        features, labels = make_classification(rows, n_informative=8, random_state=0)
        ours = CalibratedClassifier(GaussianNB())
        rivals = {
            f"`CalibratedClassifierCV`, {method}": CalibratedClassifierCV(GaussianNB(), method=method)
            for method in ("sigmoid", "isotonic")
        }
        for case, arguments in (("fit", (features, labels)), ("predict_proba", (features,))):
            calls = {name: partial(getattr(rival, case), *arguments) for name, rival in rivals.items()}
            yield _raced("The estimator", f"`{case}`", rows, partial(getattr(ours, case), *arguments), calls)
        floor = race(partial(_train_only, features, labels), {"calibrd": partial(ours.fit, features, labels)})
        yield Result("The estimator", "its six models alone", f"{rows:,}", *floor)


def _train_only(features: np.ndarray, labels: np.ndarray) -> None:
    """What `CalibratedClassifier.fit` would cost if calibration were free."""
    cross_val_predict(GaussianNB(), features, labels, method="predict_proba")
    GaussianNB().fit(features, labels)
