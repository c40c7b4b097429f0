"""Vector and matrix scaling (Guo et al. 2017), Dirichlet calibration (Kull et al. 2019), and structured matrix
scaling (Berta, Holzmüller, Jordan and Bach 2026). Each is q = softmax(Mx + b), with its own x and its own penalty.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from pydantic import Field

from calibrd.data.sample import Calibrated, Floats, Sample, ScoreType
from calibrd.data.weights import row_weights
from calibrd.methods.method import Fitted, Map, Method, Notice, Options, Params
from calibrd.methods.multiclass.regression import Regression, RidgePath, principal_components
from calibrd.methods.multiclass.ridges import FREE, cross_validated, free_ridge, odir_ridge, ridge_by_part
from calibrd.methods.multiclass.rows import (
    FEW_CLASSES,
    WIDEST_GAP,
    Transform,
    class_major,
    gaps_of,
    in_blocks,
    layout,
    logits_of,
    normalise,
    predict_argmax,
    product_with,
    require_room_for_matrix,
    row_maxima,
    row_sums,
    softmax,
)
from calibrd.methods.multiclass.splits import validation_folds
from calibrd.methods.multiclass.temperature import TemperatureSearch

_TOLERANCE = 1e-14
_NEGLIGIBLE_PROBABILITY = float(np.finfo(np.float64).eps)


class MatrixOptions(Options):
    penalty: float | None = Field(
        None,
        ge=0,
        le=1e12,
        description="The ODIR penalty on off-diagonal entries and intercepts; 0 for none. Cross-validated by default.",
    )


def _logits(params: Params, score_type: ScoreType) -> Transform:
    floor = max(params["floor"], -WIDEST_GAP)
    return lambda scores: logits_of(scores, score_type, floor, WIDEST_GAP)


def _near_logits(params: Params, score_type: ScoreType) -> Transform:
    """Through a full matrix one class's score moves all the others, so one far below those seen is raised."""
    logits_for = _logits(params, score_type)

    def inputs(scores: Floats) -> Floats:
        logits = logits_for(scores)
        np.maximum(logits, row_maxima(logits) - params["widest_gap"], out=logits)
        return logits

    return inputs


def _log_probabilities(params: Params, score_type: ScoreType) -> Transform:
    def inputs(scores: Floats) -> Floats:
        gaps = gaps_of(scores, score_type, params["floor"], min(params["widest_gap"], WIDEST_GAP))
        gaps -= np.log(row_sums(np.exp(gaps)))
        return gaps

    return inputs


def _smoothed_log_probabilities(params: Params, score_type: ScoreType) -> Transform:
    def inputs(scores: Floats) -> Floats:
        masses = gaps_of(scores, score_type, params["floor"])
        masses *= params["sharpness"]
        probabilities = normalise(np.exp(masses, out=masses))
        probabilities *= 1 - params["smoothing"]
        probabilities += params["smoothing"] / scores.shape[1]
        return np.log(probabilities, out=probabilities)

    return inputs


def _temperature_search(sample: Sample) -> TemperatureSearch:
    """Reads probabilities too small to show in their row's sum as all alike, if that explains the labels better.

    Naive Bayes gives a label 1e-300 about as often as 1e-20, and such logarithms would set every slope.
    """
    search = TemperatureSearch(sample)
    if sample.score_type != "probability" or search.label_gaps.min() > np.log(_NEGLIGIBLE_PROBABILITY):
        return search
    floored = TemperatureSearch(sample, _NEGLIGIBLE_PROBABILITY)
    before, after = (each.log_likelihoods(each.minimise_log_loss()) for each in (search, floored))
    return floored if (search.shares * ~search.ruled_out) @ (after - before) > 0 else search


def _tempered(sample: Sample) -> tuple[Sample, Fitted]:
    """Scaling starts from temperature scaling, and its penalties pull towards that. Outliers are left out."""
    search = _temperature_search(sample)
    params = {"floor": search.floor, "widest_gap": search.widest_gap, "sharpness": search.minimise_log_loss()}
    return sample.take(~search.ruled_out) if search.ruled_out.any() else sample, Fitted(params, search.warnings())


def _fitted(tempered: Fitted, params: Params, converged: bool, **details: float) -> Fitted:
    detail = "The fit stopped before it converged, as it may when rows are few for the parameters. Try sms or auto."
    warnings = () if converged else (Notice("not_converged", detail),)
    return Fitted(tempered.params | params, tempered.warnings + warnings, details)


def _with_matrix(sample: Sample, features: Floats) -> tuple[Regression, Floats]:
    """The matrix is fitted on principal axes, where its diagonal cannot be singled out, so a second one is added."""
    axes = principal_components(features)[1]
    return Regression(
        features, [features], axes.astype(features.dtype) @ features, sample.labels, row_weights(sample)
    ), axes


def _matrix_params(coefficients: Floats, axes: Floats, inverse_temperature: float = 1) -> Params:
    matrix = coefficients[:, 1:-1] @ axes + np.diag(1 + coefficients[:, 0])
    return {"matrix": np.ascontiguousarray(inverse_temperature * matrix.T), "intercepts": coefficients[:, -1].copy()}


def _fit_vector(sample: Sample, options: Options) -> Fitted:
    sample, tempered = _tempered(sample)
    inverse_temperature = tempered.params["sharpness"]
    features = class_major(sample.scores, _logits(tempered.params, sample.score_type))
    features *= inverse_temperature
    problem = Regression(features, [features], features[:0], sample.labels, row_weights(sample))
    coefficients, converged = RidgePath(problem).fit(free_ridge(problem)[:, None], tolerance=_TOLERANCE, most_steps=100)
    slopes = inverse_temperature * (1 + coefficients[:, 0])
    return _fitted(tempered, {"slopes": slopes, "intercepts": coefficients[:, 1].copy()}, converged)


def _fit_odir(read: Callable[[Params, ScoreType], Transform], sample: Sample, options: MatrixOptions) -> Fitted:
    require_room_for_matrix(sample)
    sample, tempered = _tempered(sample)
    inverse_temperature = tempered.params["sharpness"]
    features = class_major(sample.scores, read(tempered.params, sample.score_type))
    features *= inverse_temperature
    problem, axes = _with_matrix(sample, features)
    # ODIR's λ multiplies the mean square of the entries, on untempered inputs, beside the mean log-loss.
    classes, count = len(features), float(problem.counts.sum())
    ridge_per_penalty = count * inverse_temperature**2 / (classes * (classes - 1))
    if options.penalty is None:
        ridge, start = cross_validated(problem, validation_folds(sample))
    else:
        ridge, start = (
            odir_ridge(problem, options.penalty * ridge_per_penalty, options.penalty * count / classes),
            None,
        )
    coefficients, converged = RidgePath(problem, start).fit(ridge, tolerance=_TOLERANCE)
    penalty = float(ridge[:, 1].min() - FREE) / ridge_per_penalty if options.penalty is None else options.penalty
    return _fitted(tempered, _matrix_params(coefficients, axes, inverse_temperature), converged, penalty=penalty)


def _fit_sms(sample: Sample, options: Options) -> Fitted:
    require_room_for_matrix(sample)
    sample, tempered = _tempered(sample)
    params = {"smoothing": 1 / (float(row_weights(sample).sum()) + 1)}
    features = class_major(sample.scores, _smoothed_log_probabilities(tempered.params | params, sample.score_type))
    problem, axes = _with_matrix(sample, features)
    classes = len(features)
    off_diagonal = classes * (classes - 1)
    # Two diagonals with ridges a and b act as one with 1/(1/a + 1/b), which the paper sets to K.
    diagonal = 1 / max(1 / classes - 1 / off_diagonal, 1e-12)
    coefficients, converged = RidgePath(problem).fit(
        ridge_by_part(problem, diagonal, off_diagonal, classes), tolerance=_TOLERANCE
    )
    return _fitted(tempered, params | _matrix_params(coefficients, axes), converged)


def _load_linear(inputs: Transform, times: Transform, intercepts: Floats) -> Map:
    def answer(scores: Floats) -> Calibrated:
        return predict_argmax(softmax(np.add(times(inputs(scores)), intercepts, order=layout(scores))))

    return in_blocks(answer)


def _load_vector(params: Params, score_type: ScoreType) -> Map:
    slopes = params["slopes"]
    return _load_linear(_logits(params, score_type), lambda rows: np.multiply(rows, slopes, rows), params["intercepts"])


def _load_matrix(read: Callable[[Params, ScoreType], Transform], params: Params, score_type: ScoreType) -> Map:
    times = product_with(params["matrix"], "F" if len(params["matrix"]) <= FEW_CLASSES else "C")
    return _load_linear(read(params, score_type), times, params["intercepts"])


VECTOR = Method("vector", "multiclass", "A slope and an intercept for each class's logit.", _fit_vector, _load_vector)
MATRIX = Method(
    "matrix",
    "multiclass",
    "A full matrix and intercepts on the logits, with a cross-validated penalty.",
    partial(_fit_odir, _near_logits),
    partial(_load_matrix, _near_logits),
    MatrixOptions,
    tunes_itself=True,
)
DIRICHLET = Method(
    "dirichlet",
    "multiclass",
    "A full matrix and intercepts on the log-probabilities, with a cross-validated penalty.",
    partial(_fit_odir, _log_probabilities),
    partial(_load_matrix, _log_probabilities),
    MatrixOptions,
    tunes_itself=True,
)
SMS = Method(
    "sms",
    "multiclass",
    "Structured matrix scaling: temperature scaling, then a matrix whose penalty needs no tuning.",
    _fit_sms,
    partial(_load_matrix, _smoothed_log_probabilities),
)
