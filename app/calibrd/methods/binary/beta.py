"""Beta calibration (Kull, Silva Filho and Flach 2017): σ(a·ln p − b·ln(1 − p) + c), with a and b at least 0."""

import numpy as np

from calibrd.data.sample import Calibrated, Floats, Sample, ScoreType
from calibrd.methods.binary.lines import in_chunks
from calibrd.methods.binary.logistic import convergence_warnings, fit_curve
from calibrd.methods.binary.rows import UnitScale, drop_outliers, pool_for_curve, score_bounds, with_platt_targets
from calibrd.methods.method import Fitted, Map, Method, Options, Params
from calibrd.numerics.links import sigmoid
from calibrd.numerics.newton import LogisticFit
from calibrd.numerics.pooling import Pooled


def fit_beta(sample: Sample, options: Options) -> Fitted:
    """Logistic regression on ln p and −ln(1 − p). If a slope comes out negative, one or both are held at 0."""
    pooled, limits, warnings = drop_outliers(pool_for_curve(sample), sample.score_type)
    scale = UnitScale.of(pooled.scores, sample.score_type)
    if _is_separable(pooled):
        pooled = with_platt_targets(pooled)
    pooled = pooled._replace(scores=scale.to_unit(pooled.scores))
    bounds = score_bounds(pooled.scores, "probability")
    bounds = np.where(np.isfinite(limits), pooled.scores[[0, -1]].clip(*bounds), bounds)
    # Measured from a middle score, the logs cannot be mistaken for the intercept even if the scores barely differ.
    centres = np.concatenate(_logs(pooled.scores[[len(pooled.scores) // 2]], bounds))

    def fit_with(free: list[int]) -> tuple[LogisticFit, Floats]:
        def features(unit: Floats) -> list[Floats]:
            logs = _logs(unit, bounds)
            return [*(logs[slope] - centres[slope] for slope in free), np.ones(len(unit))]

        fit, coefficients = fit_curve(pooled, features), np.zeros(3)
        coefficients[[*free, 2]] = fit.coefficients
        coefficients[2] -= coefficients[:2] @ centres
        return fit, coefficients

    fit, coefficients = fit_with([0, 1])
    if coefficients[:2].min() < 0 or not fit.converged:
        # The loss is convex, so the best allowed curve has a slope at its bound.
        allowed = (bounded for bounded in map(fit_with, ([0], [1], [])) if bounded[1][:2].min() >= 0)
        fit, coefficients = min(allowed, key=lambda bounded: float(bounded[0].loss))
    details = dict(zip("abc", coefficients.tolist(), strict=True))
    return Fitted(scale.params() | details | {"bounds": bounds}, warnings + convergence_warnings(fit), details)


def _is_separable(pooled: Pooled) -> bool:
    """Whether no negative scores above a positive. The best curve would then be a cliff."""
    has_positives, has_negatives = pooled.positives > 0, pooled.positives < pooled.weights
    last_negative = len(has_negatives) - 1 - has_negatives[::-1].argmax()
    return not (has_positives[:last_negative].any() and has_negatives.any())


def _logs(unit: Floats, bounds: Floats) -> tuple[Floats, Floats]:
    bounded = unit.clip(bounds[0], bounds[1])
    rest = 1 - bounded
    # This gives back what the subtraction rounded away, as `log1p` would in twice the time.
    return np.log(bounded), (rest - 1 + bounded) / rest - np.log(rest)


def load_beta(params: Params, score_type: ScoreType) -> Map:
    scale = UnitScale.load(params, score_type)

    def on_curve(scores: Floats) -> Floats:
        from_zero, from_one = _logs(scale.to_unit(scores), params["bounds"])
        return sigmoid(params["a"] * from_zero + params["b"] * from_one + params["c"])

    return lambda scores, groups: Calibrated(in_chunks(on_curve, scores))


BETA = Method(
    "beta",
    "binary",
    "Beta calibration: a logistic curve with its own slope at each end. Three numbers.",
    fit_beta,
    load_beta,
    guarantees=("non-decreasing",),
)
