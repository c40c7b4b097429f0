"""SplineCalib (Lucena 2018): the log-odds are a natural cubic spline, smoothed by cross-validation.

The paper's truncated-power basis is ill-conditioned, so this penalises the spline's roughness ∫f″² instead.
"""

import numpy as np
from pydantic import Field

from calibrd.data.sample import Calibrated, Floats, Sample, ScoreType
from calibrd.methods.binary.lines import in_chunks
from calibrd.methods.binary.logistic import bounded_log_odds, convergence_warnings
from calibrd.methods.binary.natural_spline import natural_spline, second_derivatives, well_spaced
from calibrd.methods.binary.rows import LARGEST_SCORE, pool_sample, quantile_cells, with_platt_targets
from calibrd.methods.method import Fitted, Map, Method, Options, Params
from calibrd.numerics.folds import count_folds
from calibrd.numerics.links import logit, sigmoid
from calibrd.numerics.newton import fit_logistic
from calibrd.numerics.pooling import Pooled

CELLS = 1_000
FOLDS = 5
PENALTIES = np.logspace(2, -6, 17)
AS_GOOD = 1e-4  # in mean log-loss: the smoothest curve within this of the best is taken
LEAST_KNOT_GAP = 1e-3


class SplineOptions(Options):
    knots: int = Field(20, ge=2, le=100, description="At most this many knots, at quantiles of the scores.")
    penalty: float | None = Field(None, ge=1e-9, le=1e6, description="On roughness. Cross-validated by default.")


def fit_spline(sample: Sample, options: SplineOptions) -> Fitted:
    cells = quantile_cells(pool_sample(sample), CELLS)
    bounds = np.array([1e-6, 1 - 1e-6] if sample.score_type == "probability" else [-LARGEST_SCORE, LARGEST_SCORE])
    places = bounded_log_odds(cells.scores, bounds, sample.score_type)
    lowest, width = float(places[0]), float(places[-1] - places[0]) or 1.0
    places = (places - lowest) / width
    knots = _knots(places, cells.weights, options.knots)

    # In the roughness's own axes the penalty is diagonal, and exactly zero on straight lines however large it is.
    roughness, axes = np.linalg.eigh(second_derivatives(knots)[1])
    roughness[:2], axes[:, :2] = 0, np.column_stack([np.ones(len(knots)), knots])
    basis = natural_spline(knots, axes.T)(places)
    penalty = options.penalty or _cross_validated_penalty(basis, np.diag(roughness), cells)
    targets = with_platt_targets(cells).positives
    start = np.append(logit(targets.sum(keepdims=True) / cells.weights.sum()), np.zeros(len(knots) - 1))
    fit = fit_logistic(basis, cells.weights, targets, penalty=np.diag(penalty * roughness), start=start)
    params = {"bounds": bounds, "lowest": lowest, "width": width, "knots": knots, "log_odds": axes @ fit.coefficients}
    return Fitted(params, convergence_warnings(fit), {"penalty": penalty, "knots": len(knots)})


def _knots(places: Floats, weights: Floats, most: int) -> Floats:
    cumulative = np.cumsum(weights)
    quantiles = places[np.searchsorted(cumulative, np.linspace(0, 1 - 1e-12, most)[:-1] * cumulative[-1])]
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
        distance = np.minimum(np.maximum(bounded_log_odds(scores, bounds, score_type) - lowest, -reach), reach)
        return sigmoid(spline(distance / width))

    return lambda scores, groups: Calibrated(in_chunks(on_curve, scores))


SPLINE = Method(
    "spline",
    "binary",
    "SplineCalib: a smooth curve of any shape, with its smoothness chosen by cross-validation.",
    fit_spline,
    load_spline,
    SplineOptions,
)
