"""Logistic curves of the score: Platt scaling, temperature scaling and beta calibration."""

from collections.abc import Callable

import numpy as np

from calibrd.data.sample import Calibrated, Floats, Sample, ScoreType
from calibrd.methods.binary.lines import in_chunks
from calibrd.methods.binary.rows import LARGEST_SCORE, pool_sample, quantile_cells, with_platt_targets
from calibrd.methods.method import Fitted, Map, Method, Notice, Options, Params
from calibrd.numerics.links import ABOVE_ZERO, BELOW_ONE, logit, sigmoid
from calibrd.numerics.newton import LogisticFit, fit_logistic
from calibrd.numerics.pooling import Pooled

WARM_START_CELLS = 400
LEAST_SCALE = 1e-280  # a slope per unit of score must not overflow
TEMPERATURES = (0.01, 100.0)
NOT_CONVERGED = Notice("not_converged", "The optimiser stopped short of the best fit. Try the method auto.")


def score_bounds(scores: Floats, score_type: ScoreType) -> Floats:
    """What to clip to before taking log-odds, given the distinct, increasing scores of a fit.

    An exact 0 or 1 goes half as far from the edge as the nearest other score. At the nearest float instead, with
    log-odds of −744, a forest's zeros would decide the whole curve.
    """
    if score_type != "probability":
        return np.array([-LARGEST_SCORE, LARGEST_SCORE])
    inner = scores[int(scores[0] == 0) : len(scores) - int(scores[-1] == 1)]
    lowest, highest = (min(inner[0], 0.5), max(inner[-1], 0.5)) if len(inner) else (0.5, 0.5)
    bounds = np.array([lowest / 2 if scores[0] == 0 else 0, (1 + highest) / 2 if scores[-1] == 1 else 1])
    return bounds.clip(ABOVE_ZERO, BELOW_ONE)


def bounded_log_odds(scores: Floats, bounds: Floats, score_type: ScoreType) -> Floats:
    bounded: Floats = np.minimum(np.maximum(scores, bounds[0]), bounds[1])
    return logit(bounded) if score_type == "probability" else bounded


def fit_curve(pooled: Pooled, features: Callable[[Floats], list[Floats]]) -> LogisticFit:
    """Finds the curve on a few cells first, so that all the rows are gone through only two or three times."""
    start = None
    for rows in (quantile_cells(pooled, WARM_START_CELLS), pooled):
        fit = fit_logistic(np.stack(features(rows.scores)), rows.weights, rows.positives, start=start)
        start = fit.coefficients
    return fit


def convergence_warnings(fit: LogisticFit) -> tuple[Notice, ...]:
    return () if fit.converged else (NOT_CONVERGED,)


def fit_platt(sample: Sample, options: Options) -> Fitted:
    """Platt (2000): 1/(1 + exp(A·s + B)), where s is the margin or the log-odds."""
    pooled = with_platt_targets(pool_sample(sample))
    bounds = score_bounds(pooled.scores, sample.score_type)
    low, centre, high = bounded_log_odds(pooled.scores[[0, len(pooled.scores) // 2, -1]], bounds, sample.score_type)
    scale = max(float(high - low) or 1.0, LEAST_SCALE)

    def features(scores: Floats) -> list[Floats]:
        return [(bounded_log_odds(scores, bounds, sample.score_type) - centre) / scale, np.ones(len(scores))]

    fit = fit_curve(pooled, features)
    slope, intercept = fit.coefficients.tolist()
    params = {"bounds": bounds, "centre": float(centre), "scale": scale, "slope": slope, "intercept": intercept}
    return Fitted(
        params, convergence_warnings(fit), {"a": -slope / scale, "b": slope * float(centre / scale) - intercept}
    )


def fit_temperature(sample: Sample, options: Options) -> Fitted:
    """Guo et al. (2017): σ(s/T), which leaves a probability of one half where it is."""
    pooled = pool_sample(sample)
    bounds = score_bounds(pooled.scores, sample.score_type)
    scale = max(float(np.abs(bounded_log_odds(pooled.scores[[0, -1]], bounds, sample.score_type)).max()), LEAST_SCALE)
    fit = fit_curve(pooled, lambda scores: [bounded_log_odds(scores, bounds, sample.score_type) / scale])
    # A margin has no unit, so its bounds are relative to the largest one.
    coldest, hottest = (limit * (scale if sample.score_type == "margin" else 1) for limit in TEMPERATURES)
    wanted = scale / max(float(fit.coefficients[0]), 1e-300)
    temperature = min(max(wanted, coldest), hottest)
    warnings = convergence_warnings(fit)
    if temperature != wanted:
        detail = f"The temperature stopped at its bound, {temperature:.3g}. Another method will suit these rows better."
        warnings = (Notice("temperature_at_bound", detail),)
    params = {"bounds": bounds, "centre": 0.0, "scale": temperature, "slope": 1.0, "intercept": 0.0}
    return Fitted(params, warnings, {"temperature": temperature})


def load_line(params: Params, score_type: ScoreType) -> Map:
    bounds, centre, scale, slope, intercept = (
        params[key] for key in ("bounds", "centre", "scale", "slope", "intercept")
    )
    reach = min(1e30 * scale, 2 * LARGEST_SCORE)  # the curve is level long before this, and nothing can overflow

    def on_curve(scores: Floats) -> Floats:
        distance = np.minimum(np.maximum(bounded_log_odds(scores, bounds, score_type) - centre, -reach), reach)
        return sigmoid(distance / scale * slope + intercept)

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
