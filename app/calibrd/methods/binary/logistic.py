"""Logistic curves of the score: Platt scaling and temperature scaling."""

from collections.abc import Callable

import numpy as np

from calibrd.data.sample import Calibrated, Floats, Sample, ScoreType
from calibrd.methods.binary.lines import in_chunks
from calibrd.methods.binary.rows import (
    LARGEST_SCORE,
    bounded_log_odds,
    drop_outliers,
    pool_for_curve,
    quantile_cells,
    score_bounds,
    with_platt_targets,
)
from calibrd.methods.method import Fitted, Map, Method, Notice, Options, Params
from calibrd.numerics.links import sigmoid
from calibrd.numerics.newton import LogisticFit, discriminant, fit_logistic
from calibrd.numerics.pooling import Pooled

WARM_START_ROWS, WARM_START_CELLS = 2_000, 400
LEAST_SCALE = 1e-280  # a slope per unit of score must not overflow
TEMPERATURES = (0.01, 100.0)
NOT_CONVERGED = Notice("not_converged", "The optimiser stopped short of the best fit. Try the method auto.")


def fit_curve(pooled: Pooled, features: Callable[[Floats], list[Floats]], *, has_intercept: bool = True) -> LogisticFit:
    """Logistic regression on `features` of the scores. An intercept is the last, a row of ones.

    Many rows are first fitted as a few cells, so that they are gone through only two or three times.
    """
    start, is_large = None, len(pooled.scores) > WARM_START_ROWS
    for rows in (quantile_cells(pooled, WARM_START_CELLS), pooled) if is_large else (pooled,):
        matrix = np.array(features(rows.scores))
        if start is None and has_intercept:
            start = discriminant(matrix, rows.weights, rows.positives)
        fit = fit_logistic(matrix, rows.weights, rows.positives, start=start)
        start = fit.coefficients
    return fit


def convergence_warnings(fit: LogisticFit) -> tuple[Notice, ...]:
    return () if fit.converged else (NOT_CONVERGED,)


def fit_platt(sample: Sample, options: Options) -> Fitted:
    """Platt (2000): 1/(1 + exp(A·s + B)), where s is the margin or the log-odds."""
    pooled, limits, warnings = drop_outliers(pool_for_curve(sample), sample.score_type)
    pooled, bounds = with_platt_targets(pooled), score_bounds(pooled.scores, sample.score_type).clip(*limits)
    low, centre, high = bounded_log_odds(pooled.scores[[0, len(pooled.scores) // 2, -1]], bounds, sample.score_type)
    scale = max(float(high - low) or 1.0, LEAST_SCALE)

    def features(scores: Floats) -> list[Floats]:
        return [(bounded_log_odds(scores, bounds, sample.score_type) - centre) / scale, np.ones(len(scores))]

    fit = fit_curve(pooled, features)
    slope, intercept = fit.coefficients.tolist()
    params = {"bounds": bounds, "centre": float(centre), "scale": scale, "slope": slope, "intercept": intercept}
    details = {"a": -slope / scale, "b": slope * float(centre / scale) - intercept}
    return Fitted(params, warnings + convergence_warnings(fit), details)


def fit_temperature(sample: Sample, options: Options) -> Fitted:
    """Guo et al. (2017): σ(s/T), which leaves a probability of one half where it is."""
    pooled, limits, outlying = drop_outliers(pool_for_curve(sample), sample.score_type)
    bounds = score_bounds(pooled.scores, sample.score_type).clip(*limits)
    scale = max(float(np.abs(bounded_log_odds(pooled.scores[[0, -1]], bounds, sample.score_type)).max()), LEAST_SCALE)
    fit = fit_curve(
        pooled, lambda scores: [bounded_log_odds(scores, bounds, sample.score_type) / scale], has_intercept=False
    )
    # A margin has no unit, so its bounds are relative to the largest one.
    coldest, hottest = (limit * (scale if sample.score_type == "margin" else 1) for limit in TEMPERATURES)
    wanted = scale / max(float(fit.coefficients[0]), 1e-300)
    temperature = min(max(wanted, coldest), hottest)
    warnings = convergence_warnings(fit)
    if temperature != wanted:
        detail = f"The temperature stopped at its bound, {temperature:.3g}. Another method will suit these rows better."
        warnings = (Notice("temperature_at_bound", detail),)
    params = {"bounds": bounds, "centre": 0.0, "scale": temperature, "slope": 1.0, "intercept": 0.0}
    return Fitted(params, outlying + warnings, {"temperature": temperature})


def load_line(params: Params, score_type: ScoreType) -> Map:
    """σ(slope·(s − centre)/scale + intercept), a form in which no scale of the scores can overflow."""
    bounds, centre, scale, slope, intercept = (
        params[key] for key in ("bounds", "centre", "scale", "slope", "intercept")
    )
    reach = min(1e30 * scale, 2 * LARGEST_SCORE)  # the curve is level long before this, and nothing can overflow
    can_overflow = np.ptp(bounded_log_odds(bounds, bounds, score_type)) > reach

    def on_curve(scores: Floats) -> Floats:
        line = bounded_log_odds(scores, bounds, score_type)
        line -= centre
        if can_overflow:
            line = line.clip(-reach, reach)
        line /= scale
        line *= slope
        line += intercept
        return sigmoid(line)

    return lambda scores, groups: Calibrated(in_chunks(on_curve, scores))


PLATT = Method(
    "platt",
    "binary",
    "Platt scaling: a logistic curve of the margin or the log-odds. Two numbers, so a few dozen rows will do.",
    fit_platt,
    load_line,
    guarantees=("monotone",),
)
TEMPERATURE = Method(
    "temperature",
    "binary",
    "Temperature scaling: divides the log-odds by one number. Mends overconfidence, but not a wrong base rate.",
    fit_temperature,
    load_line,
    guarantees=("non-decreasing", "keeps the predicted class"),
)
