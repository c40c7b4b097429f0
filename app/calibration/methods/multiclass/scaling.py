"""Vector and matrix scaling (Guo et al. 2017), Dirichlet calibration (Kull et al. 2019), and structured matrix
scaling (Berta, Holzmüller, Jordan and Bach 2026). Each is q = softmax(Mx + b), with its own x and its own penalty.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from pydantic import Field

from app.calibration.methods.method import Fitted, Map, Method, Notice, Options, Params
from app.calibration.methods.multiclass.regression import Regression, principal_components
from app.calibration.methods.multiclass.rows import (
    WIDEST_GAP,
    at_least,
    by_class,
    counts_of,
    gaps_of,
    in_blocks,
    logits_of,
    most_probable,
    normalise,
    product_with,
    require_room_for_matrix,
    row_tops,
    row_totals,
    softmax,
)
from app.calibration.methods.multiclass.splits import held_out_counts
from app.calibration.methods.multiclass.temperature import TemperatureSearch
from app.calibration.sample import Floats, Sample, ScoreType

_TOLERANCE = 1e-14
_SEARCH_TOLERANCE = 5e-5
_MOST_INTERCEPT_RIDGE = 2.0
_MOST_SEARCHED_CLASSES = 128
_FREE = 1e-4  # a ridge that only keeps separable data finite

Inputs = Callable[[Floats], Floats]


class MatrixOptions(Options):
    penalty: float | None = Field(
        None,
        ge=0,
        le=1e12,
        description="The ODIR penalty on off-diagonal entries and intercepts; 0 for none. Cross-validated by default.",
    )


def _logits(params: Params, score_type: ScoreType) -> Inputs:
    return lambda scores: logits_of(scores, score_type, params["floor"]).clip(-WIDEST_GAP, WIDEST_GAP)


def _near_logits(params: Params, score_type: ScoreType) -> Inputs:
    """Through a full matrix one class's score moves all the others, so one far below those seen is raised."""
    logits_for = _logits(params, score_type)

    def inputs(scores: Floats) -> Floats:
        logits = logits_for(scores)
        np.maximum(logits, row_tops(logits) - params["widest_gap"], out=logits)
        return logits

    return inputs


def _log_probabilities(params: Params, score_type: ScoreType) -> Inputs:
    def inputs(scores: Floats) -> Floats:
        gaps = at_least(gaps_of(scores, score_type, params["floor"]), -params["widest_gap"])
        gaps -= np.log(row_totals(np.exp(gaps)))
        return gaps

    return inputs


def _smoothed_log_probabilities(params: Params, score_type: ScoreType) -> Inputs:
    def inputs(scores: Floats) -> Floats:
        masses = gaps_of(scores, score_type, params["floor"])
        masses *= params["sharpness"]
        probabilities = normalise(np.exp(masses, out=masses))
        probabilities *= 1 - params["smoothing"]
        probabilities += params["smoothing"] / scores.shape[1]
        return np.log(probabilities, out=probabilities)

    return inputs


def _ridge(problem: Regression, diagonal: Floats | float, matrix: float, intercept: Floats | float) -> Floats:
    ridge = np.full(problem.shape, matrix)
    ridge[:, 0], ridge[:, -1] = diagonal, intercept
    return ridge


def _free_ridge(problem: Regression) -> Floats:
    """Per class. One without rows would have its probability driven to 0, so it gets a real prior."""
    return np.where(np.bincount(problem.labels, minlength=problem.shape[0]) > 0, _FREE, 1.0)


def _tempered(sample: Sample) -> tuple[Sample, Fitted]:
    """Scaling starts from temperature scaling, and its penalties pull towards that. Outliers are left out."""
    search = TemperatureSearch(sample)
    params = {"floor": search.floor, "widest_gap": search.widest_gap, "sharpness": search.least_log_loss()}
    return sample.take(~search.ruled_out) if search.ruled_out.any() else sample, Fitted(params, search.warnings())


def _fitted(tempered: Fitted, params: Params, converged: bool, **details: float) -> Fitted:
    detail = "The fit stopped before it converged, as it may when rows are few for the parameters. Try sms or auto."
    warnings = () if converged else (Notice("not_converged", detail),)
    return Fitted(tempered.params | params, tempered.warnings + warnings, details)


def _with_matrix(sample: Sample, features: Floats) -> tuple[Regression, Floats]:
    """The matrix is fitted on principal axes, where its diagonal cannot be singled out, so a second one is added."""
    axes = principal_components(features)[1]
    return Regression(
        features, [features], axes.astype(features.dtype) @ features, sample.labels, counts_of(sample)
    ), axes


def _matrix_params(coefficients: Floats, axes: Floats, sharpness: float = 1) -> Params:
    matrix = coefficients[:, 1:-1] @ axes + np.diag(1 + coefficients[:, 0])
    return {"matrix": np.ascontiguousarray(sharpness * matrix.T), "intercepts": coefficients[:, -1].copy()}


def _fit_vector(sample: Sample, options: Options) -> Fitted:
    sample, tempered = _tempered(sample)
    sharpness = tempered.params["sharpness"]
    features = by_class(sample.scores, _logits(tempered.params, sample.score_type))
    features *= sharpness
    problem = Regression(features, [features], features[:0], sample.labels, counts_of(sample))
    coefficients, converged = problem.fit(_free_ridge(problem)[:, None], tolerance=_TOLERANCE, most_steps=100)
    slopes = sharpness * (1 + coefficients[:, 0])
    return _fitted(tempered, {"slopes": slopes, "intercepts": coefficients[:, 1].copy()}, converged)


def _odir_ridge(problem: Regression, off_diagonal: float, intercept: float) -> Floats:
    return _ridge(problem, 0, off_diagonal, intercept) + _free_ridge(problem)[:, None]


def _for_search(problem: Regression) -> tuple[Regression, float]:
    """The problem to try penalties on, and the share of the rows that its matrix is fitted for.

    Each class's row of the matrix trades bias for variance nearly on its own. So when classes are many, only a draw
    of them get theirs. Unlike a draw of the rows or the features, this does not shift the best penalty.
    """
    classes = problem.shape[0]
    if classes <= 2 * _MOST_SEARCHED_CLASSES:
        return problem, 1.0
    chances = np.bincount(problem.labels, problem.counts / problem.counts.sum(), classes) + 1e-9
    drawn = np.random.default_rng(0).choice(classes, _MOST_SEARCHED_CLASSES, replace=False, p=chances / chances.sum())
    return replace(problem, sharing=drawn), float(chances[drawn].sum())


def _cross_validated(problem: Regression, folds: list[Floats]) -> tuple[Floats, Floats]:
    """The best ridge, and a start for its fit. It is weakened from a strong one until the held-out log-loss rises.

    The intercepts' ridge is capped: they are few, and often needed where the matrix is not.
    """
    searched, share = _for_search(problem)
    parts = [searched.split(held) for held in folds]
    fits: list[Floats] = [np.zeros(problem.shape)] * len(parts)
    counts = np.concatenate([unseen.counts for _, unseen in parts])
    best, best_logs = None, np.zeros(len(counts))
    strongest = 3 * max(problem.counts.sum(), 1)  # far above the likelihood's curvature, so all but diagonal
    for off_diagonal in np.exp(np.arange(np.log(strongest), np.log(0.05), -np.log(7))):
        ridge, logs = _odir_ridge(problem, off_diagonal, min(off_diagonal, _MOST_INTERCEPT_RIDGE)), []
        for place, (seen, unseen) in enumerate(parts):
            fits[place] = seen.fit(ridge, fits[place], tolerance=_SEARCH_TOLERANCE, most_steps=30)[0]
            logs.append(unseen.log_likelihoods(fits[place]))
        gains = np.concatenate(logs) - best_logs
        gain = counts @ gains
        # A search on some of the classes is noisier, so its gain must exceed the error that the draw adds.
        if best is None or gain > np.sqrt((1 - share) * (counts @ gains**2)):
            best, best_logs = (ridge, np.mean(fits, axis=0)), best_logs + gains
        elif gain < 0.002 * share * (counts @ best_logs):
            break
    assert best is not None
    if searched is problem:
        return best
    # Most of the matrix has no start. The diagonal is settled without it first, as such steps are ten times cheaper.
    diagonal = replace(problem, sharing=slice(0))
    return best[0], diagonal.fit(best[0], tolerance=_SEARCH_TOLERANCE, most_steps=30)[0]


def _fit_odir(read: Callable[[Params, ScoreType], Inputs], sample: Sample, options: MatrixOptions) -> Fitted:
    require_room_for_matrix(sample)
    sample, tempered = _tempered(sample)
    sharpness = tempered.params["sharpness"]
    features = by_class(sample.scores, read(tempered.params, sample.score_type))
    features *= sharpness
    problem, axes = _with_matrix(sample, features)
    # ODIR's λ multiplies the mean square of the entries, on untempered inputs, beside the mean log-loss.
    classes, count = len(features), float(problem.counts.sum())
    ridge_per_penalty = count * sharpness**2 / (classes * (classes - 1))
    if options.penalty is None:
        ridge, start = _cross_validated(problem, held_out_counts(sample))
    else:
        ridge, start = (
            _odir_ridge(problem, options.penalty * ridge_per_penalty, options.penalty * count / classes),
            None,
        )
    coefficients, converged = problem.fit(ridge, start, tolerance=_TOLERANCE)
    penalty = float(ridge[:, 1].min() - _FREE) / ridge_per_penalty if options.penalty is None else options.penalty
    return _fitted(tempered, _matrix_params(coefficients, axes, sharpness), converged, penalty=penalty)


def _fit_sms(sample: Sample, options: Options) -> Fitted:
    require_room_for_matrix(sample)
    sample, tempered = _tempered(sample)
    params = {"smoothing": 1 / (float(counts_of(sample).sum()) + 1)}
    features = by_class(sample.scores, _smoothed_log_probabilities(tempered.params | params, sample.score_type))
    problem, axes = _with_matrix(sample, features)
    classes = len(features)
    off_diagonal = classes * (classes - 1)
    # Two diagonals with ridges a and b act as one with 1/(1/a + 1/b), which the paper sets to K.
    diagonal = 1 / max(1 / classes - 1 / off_diagonal, 1e-12)
    coefficients, converged = problem.fit(_ridge(problem, diagonal, off_diagonal, classes), tolerance=_TOLERANCE)
    return _fitted(tempered, params | _matrix_params(coefficients, axes), converged)


def _load_vector(params: Params, score_type: ScoreType) -> Map:
    inputs, slopes, intercepts = _logits(params, score_type), params["slopes"][None], params["intercepts"][None]
    return in_blocks(lambda scores: most_probable(softmax(inputs(scores) * slopes + intercepts)))


def _load_matrix(read: Callable[[Params, ScoreType], Inputs], params: Params, score_type: ScoreType) -> Map:
    inputs, times, intercepts = read(params, score_type), product_with(params["matrix"]), params["intercepts"][None]
    return in_blocks(lambda scores: most_probable(softmax(times(inputs(scores)) + intercepts)))


VECTOR = Method("vector", "multiclass", "A slope and an intercept for each class's logit.", _fit_vector, _load_vector)
MATRIX = Method(
    "matrix",
    "multiclass",
    "A full matrix and intercepts on the logits, with a cross-validated penalty.",
    partial(_fit_odir, _near_logits),
    partial(_load_matrix, _near_logits),
    MatrixOptions,
)
DIRICHLET = Method(
    "dirichlet",
    "multiclass",
    "A full matrix and intercepts on the log-probabilities, with a cross-validated penalty.",
    partial(_fit_odir, _log_probabilities),
    partial(_load_matrix, _log_probabilities),
    MatrixOptions,
)
SMS = Method(
    "sms",
    "multiclass",
    "Structured matrix scaling: temperature scaling, then a matrix whose penalty needs no tuning.",
    _fit_sms,
    partial(_load_matrix, _smoothed_log_probabilities),
)
