"""SplineCalib (Lucena 2018): the log-odds are a natural cubic spline, smoothed by cross-validation.

The paper's truncated-power basis is ill-conditioned, so this penalises the spline's roughness ∫f″² instead.
"""

from collections.abc import Callable

import numpy as np
import scipy
from pydantic import Field

from calibrd.data.sample import Calibrated, Floats, Sample, ScoreType
from calibrd.methods.binary.lines import in_chunks
from calibrd.methods.binary.logistic import convergence_warnings
from calibrd.methods.binary.rows import (
    LARGEST_SCORE,
    bounded_log_odds,
    drop_outliers,
    pool_for_curve,
    quantile_cells,
    with_platt_targets,
)
from calibrd.methods.method import Fitted, Map, Method, Options, Params
from calibrd.numerics.folds import count_folds
from calibrd.numerics.links import logit, sigmoid
from calibrd.numerics.newton import fit_logistic
from calibrd.numerics.pooling import Pooled

CELLS = 1_000
FOLDS = 5
PENALTIES = np.logspace(2, -6, 17)
AS_GOOD = 1e-4  # in mean log-loss: the smoothest curve within this of the best is taken
LEAST_KNOT_GAP = 1e-3  # as a share of the range
LEAST_PROBABILITY = 1e-6  # scores nearer to 0 or 1 would stretch that range


class SplineOptions(Options):
    knots: int = Field(20, ge=2, le=100, description="At most this many knots, at quantiles of the scores.")
    penalty: float | None = Field(None, ge=1e-9, le=1e6, description="On roughness. Cross-validated by default.")


def natural_spline(knots: Floats, values: Floats) -> Callable[..., Floats]:
    """The natural cubic spline through `values` (m, ...) at m ≥ 2 increasing `knots`, straight beyond its ends."""
    spline = scipy.interpolate.CubicSpline(knots, values, bc_type="natural")
    lines = np.zeros((4, 2, *values.shape[1:]))  # coefficients, from the cubic term down
    lines[2] = spline(knots[[0, -1]], 1)
    lines[3] = values[0] - lines[2, 0], values[-1]
    pieces = np.concatenate([lines[:, :1], spline.c, lines[:, 1:]], axis=1)
    return scipy.interpolate.PPoly(pieces, np.concatenate([knots[:1] - 1, knots, knots[-1:] + 1]))


def well_spaced(points: Floats, least_gap: float) -> list[int]:
    """Which of the increasing `points` to keep as knots. Nearly equal knots would make the spline swing wildly."""
    kept = [0]
    for index, point in enumerate(points):
        if point - points[kept[-1]] >= least_gap:
            kept.append(index)
    return kept


def _roughness(knots: Floats, splines: Callable[..., Floats]) -> Floats:
    """The (m, m) integrals of the products of m splines' second derivatives, by Gauss's rule, which is exact here."""
    widths = np.diff(knots)
    points = knots[:-1, None] + widths[:, None] * (0.5 + np.array([-1, 1]) / np.sqrt(12))
    bends = splines(points.ravel(), 2) * np.sqrt(widths / 2).repeat(2)[:, None]
    products: Floats = bends.T @ bends
    return products


def fit_spline(sample: Sample, options: SplineOptions) -> Fitted:
    """Minimises the log-loss on Platt's targets plus penalty·∫f″²/2 (Green and Silverman 1994)."""
    pooled, limits, warnings = drop_outliers(pool_for_curve(sample), sample.score_type)
    cells, bounds = quantile_cells(pooled, CELLS), np.array([-LARGEST_SCORE, LARGEST_SCORE]).clip(*limits)
    if sample.score_type == "probability":
        bounds = bounds.clip(LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)
    positions = bounded_log_odds(cells.scores, bounds, sample.score_type)
    lowest, width = float(positions[0]), float(positions[-1] - positions[0]) or 1.0
    positions = (positions - lowest) / width
    knots = _knots(positions, cells.weights, options.knots)

    # In the roughness's own axes the penalty is diagonal, and exactly zero on straight lines however large it is.
    splines = natural_spline(knots, np.eye(len(knots)))
    roughness, axes = np.linalg.eigh(_roughness(knots, splines))
    roughness[:2], axes[:, :2] = 0, np.column_stack([np.ones(len(knots)), knots])
    basis = axes.T @ splines(positions).T
    penalty = options.penalty or _cross_validated_penalty(basis, np.diag(roughness), cells)
    targets = with_platt_targets(cells).positives
    start = np.append(logit(targets.sum(keepdims=True) / cells.weights.sum()), np.zeros(len(knots) - 1))
    fit = fit_logistic(basis, cells.weights, targets, penalty=np.diag(penalty * roughness), start=start)
    params = {"bounds": bounds, "lowest": lowest, "width": width, "knots": knots, "log_odds": axes @ fit.coefficients}
    return Fitted(params, warnings + convergence_warnings(fit), {"penalty": penalty, "knots": len(knots)})


def _knots(positions: Floats, weights: Floats, most: int) -> Floats:
    cumulative = np.cumsum(weights)
    quantiles = positions[np.searchsorted(cumulative, np.linspace(0, 1 - 1e-12, most)[:-1] * cumulative[-1])]
    quantiles = quantiles[quantiles <= 1 - LEAST_KNOT_GAP]
    return np.append(quantiles[well_spaced(quantiles, LEAST_KNOT_GAP)], 1.0)


def _cross_validated_penalty(basis: Floats, roughness: Floats, cells: Pooled) -> float:
    """Deals out the cells' counts rather than the rows, so that the order of the rows cannot matter."""
    counts = np.stack([np.maximum(cells.weights - cells.positives, 0), cells.positives])
    held = np.array(list(count_folds(counts, FOLDS, np.random.default_rng(0))))
    seen = counts - held
    weights = seen.sum(axis=1)
    targets = np.array(
        [with_platt_targets(Pooled(cells.scores, *fold)).positives for fold in zip(weights, seen[:, 1], strict=True)]
    )
    losses, coefficients = [], None
    for penalty in PENALTIES:
        fit = fit_logistic(basis, weights, targets, penalty=penalty * roughness, start=coefficients, tolerance=1e-4)
        coefficients = fit.coefficients
        log_odds = coefficients @ basis
        losses.append((held.sum(axis=1) * np.logaddexp(0, log_odds) - held[:, 1] * log_odds).sum() / counts.sum())
    return float(PENALTIES[np.argmax(np.array(losses) <= min(losses) + AS_GOOD)])


def load_spline(params: Params, score_type: ScoreType) -> Map:
    spline = natural_spline(params["knots"], params["log_odds"])
    bounds, lowest, width = params["bounds"], params["lowest"], params["width"]
    reach = min(1e30 * width, 2 * LARGEST_SCORE)  # the curve is level long before this, and nothing can overflow

    def on_curve(scores: Floats) -> Floats:
        distance = (bounded_log_odds(scores, bounds, score_type) - lowest).clip(-reach, reach)
        return sigmoid(spline(distance / width))

    return lambda scores, groups: Calibrated(in_chunks(on_curve, scores))


SPLINE = Method(
    "spline",
    "binary",
    "SplineCalib: a smooth curve of any shape, with its smoothness chosen by cross-validation.",
    fit_spline,
    load_spline,
    SplineOptions,
    tunes_itself=True,
)
