"""Each library's version of our methods. Inputs are put in the form that a library likes before the clock starts."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import probcal
import torch
from betacal import BetaCalibration
from mcgrad.methods import MCGrad
from multicalibration import MulticalibrationPredictor
from probmetrics import calibrators
from probmetrics.distributions import CategoricalLogits, CategoricalProbs
from scipy.special import logit
from sklearn.calibration import _SigmoidCalibration, _TemperatureScaling
from sklearn.isotonic import IsotonicRegression
from splinecalib import SplineCalib
from venn_abers import VennAbers

from calibrd.data.sample import Sample


class Rival(NamedTuple):
    library: str
    convert: Callable[[Sample], tuple[Any, ...]]  # to the arguments of `fit`; `apply` takes the same after the model
    fit: Callable[..., Any]
    apply: Callable[..., Any]


def _scores(sample: Sample) -> tuple[Any, ...]:
    return sample.scores, sample.labels


def _columns(sample: Sample) -> tuple[Any, ...]:
    return np.column_stack([1 - sample.scores, sample.scores]), sample.labels


def _tensors(sample: Sample) -> tuple[Any, ...]:
    """A distribution remembers its logarithms and its softmax, so each call must make a new one."""
    distribution = CategoricalProbs if sample.score_type == "probability" else CategoricalLogits
    return partial(distribution, torch.as_tensor(sample.scores)), torch.as_tensor(sample.labels)


def _members(sample: Sample) -> tuple[Any, ...]:
    groups = [np.flatnonzero(codes == code) for values, codes in sample.groups.values() for code in range(len(values))]
    return sample.scores, sample.labels, groups


def _frame(sample: Sample) -> tuple[Any, ...]:
    groups = {name: np.array(values)[codes] for name, (values, codes) in sample.groups.items()}
    return pd.DataFrame({"score": sample.scores, "label": sample.labels, **groups}), list(groups)


def _estimator(library: str, new: Callable[[], Any], convert: Any = _scores, apply: str = "predict") -> Rival:
    def fit(scores: Any, labels: Any) -> Any:
        model = new()
        model.fit(scores, labels)
        return model

    return Rival(library, convert, fit, lambda model, scores, _: getattr(model, apply)(scores))


def _on_logits(rival: Rival) -> Rival:
    """Taking logits is part of the job, which the other libraries do for themselves."""
    return rival._replace(
        fit=lambda scores, labels: rival.fit(logit(scores), labels),
        apply=lambda model, scores, labels: rival.apply(model, logit(scores), labels),
    )


def _multicalibration(algorithm: str, /, **settings: Any) -> Rival:
    def fit(*arguments: Any) -> Any:
        model = MulticalibrationPredictor(algorithm)
        model.fit(*arguments, settings)
        return model

    return Rival("multicalibration", _members, fit, lambda model, scores, _, groups: model.predict(scores, groups))


def _probmetrics_torch(new: Callable[[], Any]) -> Rival:
    """Like every multiclass map here, it answers with the probabilities, the predicted class and its confidence."""

    def apply(model: Any, scores: Callable[[], Any], _: Any) -> tuple[Any, ...]:
        probabilities = model.predict_proba_torch(scores()).get_probs()
        return probabilities, *probabilities.max(dim=1)

    return Rival("probmetrics", _tensors, lambda scores, labels: new().fit_torch(scores(), labels), apply)


def _with_class(rival: Rival) -> Rival:
    def apply(*arguments: Any) -> tuple[Any, ...]:
        probabilities = rival.apply(*arguments)
        predicted = probabilities.argmax(axis=1)
        return probabilities, predicted, probabilities[np.arange(len(predicted)), predicted]

    return rival._replace(apply=apply)


_sklearn = partial(_estimator, "scikit-learn")
_probcal = partial(_estimator, "probcal", apply="predict_proba")
_probmetrics = partial(_estimator, "probmetrics", convert=_columns, apply="predict_proba")
_MCGRAD = Rival(
    "mcgrad",
    _frame,
    lambda frame, groups: MCGrad().fit(frame, "score", "label", categorical_feature_column_names=groups),
    lambda model, frame, groups: model.predict(frame, "score", categorical_feature_column_names=groups),
)

# By kind and method, the likely winner first: it sets the time limit of the rest.
RIVALS: dict[tuple[str, str], list[Rival]] = {
    ("binary", "platt"): [
        _probmetrics(partial(calibrators.BinaryLogisticCalibrator, type="affine")),
        _probcal(probcal.PlattCalibrator),
        _on_logits(_sklearn(_SigmoidCalibration)),
    ],
    ("binary", "isotonic"): [
        _sklearn(partial(IsotonicRegression, out_of_bounds="clip")),
        _probcal(probcal.IsotonicCalibrator),
    ],
    ("binary", "spline"): [_probcal(probcal.SplineCalibrator), _estimator("splinecalib", SplineCalib)],
    ("binary", "histogram"): [_probcal(probcal.HistogramBinningCalibrator)],
    ("binary", "bbq"): [_probcal(probcal.BBQCalibrator)],
    ("binary", "beta"): [_estimator("betacal", BetaCalibration), _probcal(probcal.BetaCalibrator)],
    ("binary", "venn_abers"): [
        _probcal(probcal.VennAbersCalibrator),
        _estimator("venn-abers", VennAbers, _columns, "predict_proba"),
    ],
    ("binary", "temperature"): [
        _probcal(probcal.TemperatureCalibrator),
        _probmetrics(partial(calibrators.BinaryLogisticCalibrator, type="linear")),
        _on_logits(_sklearn(_TemperatureScaling)),
    ],
    ("multiclass", "temperature"): [
        _probmetrics_torch(calibrators.TemperatureScalingCalibrator),
        _with_class(_sklearn(_TemperatureScaling)),
    ],
    ("multiclass", "ets"): [_probmetrics_torch(calibrators.ETSCalibrator)],
    ("multiclass", "irova"): [_probmetrics_torch(partial(calibrators.get_calibrator, "isotonic"))],
    ("multiclass", "vector"): [_probmetrics_torch(calibrators.VectorScalingCalibrator)],
    ("multiclass", "matrix"): [_probmetrics_torch(calibrators.MatrixScalingCalibrator)],
    ("multiclass", "sms"): [_probmetrics_torch(calibrators.SMSCalibrator)],
    ("binary", "hkrr"): [
        _multicalibration("HKRR", alpha=0.02, max_iter=100, use_oracle=False, randomized=False, **{"lambda": 0.1})
    ],
    ("binary", "hjz"): [
        _multicalibration(
            "HJZ", algorithm="Hedge", other_algorithm="None", lr=0.9, other_lr=0.9, n_bins=10, iterations=30
        )
    ],
    ("binary", "multicalibrate"): [_MCGRAD],
}
