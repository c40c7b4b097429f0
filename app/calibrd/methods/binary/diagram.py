"""Curves through the points of the reliability diagram (Martino, De Santis, Baldini and Rizzi 2019)."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.polynomial import polynomial
from pydantic import Field

from calibrd.data.sample import Calibrated, Floats, Sample, ScoreType, Strategy
from calibrd.methods.binary.histogram import HistogramOptions, score_edges
from calibrd.methods.binary.lines import in_chunks
from calibrd.methods.binary.rows import UnitScale, clip_rates, drop_outliers, pool_sample, rate_floor
from calibrd.methods.binary.spline import natural_spline, well_spaced
from calibrd.methods.method import Fitted, Map, Method, Params
from calibrd.numerics.bins import filled_bins
from calibrd.numerics.pooling import Pooled, merge, run_means


class DiagramOptions(HistogramOptions):
    strategy: Strategy = Field("uniform", description=HistogramOptions.model_fields["strategy"].description)


class PolynomialOptions(DiagramOptions):
    weighted: bool = Field(True, description="Weigh each point of the diagram by the rows in its bin.")


def _diagram(sample: Sample, options: DiagramOptions) -> tuple[Pooled, Fitted]:
    """The filled bins, each under its mean score on [0, 1]; and what every such curve's fit holds."""
    pooled, _, warnings = drop_outliers(pool_sample(sample), sample.score_type)
    scale = UnitScale.of(pooled.scores, sample.score_type)
    _, starts = filled_bins(pooled.scores, score_edges(pooled, scale, options))
    means = run_means(scale.to_unit(pooled.scores), pooled.weights, starts)
    distinct = np.array(well_spaced(means, 1e-12))
    points = merge(merge(pooled, starts)._replace(scores=means), distinct)
    return points, Fitted(scale.params() | {"floor": rate_floor(pooled)}, warnings)


def fit_polynomial(degree: int, sample: Sample, options: PolynomialOptions) -> Fitted:
    """Least squares through the filled bins' rates, of a lower degree if the bins are too few."""
    points, shared = _diagram(sample, options)
    degree = min(degree, len(points.scores) - 1)
    centre, radius = float(points.scores[0] + points.scores[-1]) / 2, float(np.ptp(points.scores)) / 2 or 1.0
    roots = np.sqrt(points.weights) if options.weighted else np.ones(len(points.scores))
    powers = polynomial.polyvander((points.scores - centre) / radius, degree)
    coefficients = np.linalg.lstsq(powers * roots[:, None], points.positives / points.weights * roots)[0]
    params = shared.params | {"centre": centre, "radius": radius, "coefficients": coefficients}
    return Fitted(params, shared.warnings, {"degree": degree})


def load_polynomial(params: Params, score_type: ScoreType) -> Map:
    centre, radius, coefficients = params["centre"], params["radius"], params["coefficients"]
    return _load_curve(params, score_type, lambda unit: polynomial.polyval((unit - centre) / radius, coefficients))


def fit_ncs(sample: Sample, options: DiagramOptions) -> Fitted:
    """The knots are the filled bins' mean scores, and the values their rates."""
    points, shared = _diagram(sample, options)
    knots, rates = points.scores, points.positives / points.weights
    if len(knots) == 1:
        knots, rates = np.array([0.0, 1.0]), rates.repeat(2)
    return Fitted(shared.params | {"knots": knots, "rates": rates}, shared.warnings)


def load_ncs(params: Params, score_type: ScoreType) -> Map:
    return _load_curve(params, score_type, natural_spline(params["knots"], params["rates"]))


def _load_curve(params: Params, score_type: ScoreType, curve: Callable[[Floats], Floats]) -> Map:
    """These curves leave [0, 1], above all beyond the fitted range, so both their input and output are bounded."""
    scale, floor = UnitScale.load(params, score_type), params["floor"]

    def on_curve(scores: Floats) -> Floats:
        return clip_rates(curve(scale.to_unit(scale.clamp(scores))), floor)

    return lambda scores, groups: Calibrated(in_chunks(on_curve, scores))


POLY3, POLY4 = (
    Method(
        f"poly{degree}",
        "binary",
        f"A polynomial of degree {degree} fitted to the reliability diagram.",
        partial(fit_polynomial, degree),
        load_polynomial,
        PolynomialOptions,
    )
    for degree in (3, 4)
)
NCS = Method(
    "ncs",
    "binary",
    "A natural cubic spline through the points of the reliability diagram. It follows every noisy bin.",
    fit_ncs,
    load_ncs,
    DiagramOptions,
)
