"""The default method: an average of smooth curves, made strictly increasing and stored as a table."""

import numpy as np
import scipy
from pydantic import Field

from calibrd.data.sample import Floats, Sample
from calibrd.data.weights import variance_inflation
from calibrd.methods.binary.averaging import average_curves
from calibrd.methods.binary.curves import Axis, curve_priors
from calibrd.methods.binary.lines import limit_slopes, lines_params, load_lines
from calibrd.methods.binary.rows import clip_rates, pool_sample, quantile_cells, rate_floor
from calibrd.methods.method import Fitted, Method, Options
from calibrd.numerics.links import logit, sigmoid
from calibrd.numerics.pooling import Pooled, isotonic_blocks, merge, run_means

CURVE_CELLS = 120
STEP_CELLS = 2_000
LEAST_RISE = 5e-5  # in log-odds, from one knot to the next
LEAST_PROBABILITY = 1e-9  # nearer to 1 than this, float64 could not show that rise

# These were tuned on the populations of benchmarks/binary_cases.py.
FLOOR_SHARE = 0.1  # of 1/(n + 2), the nearest to 0 or 1 that the smooth curve may come
BLOCK_PRIOR_ROWS = 2  # so many rows' worth of the smooth curve keep a small isotonic block away from 0 and 1
# Measured on the rows that chose the blocks, isotonic regression gains about this log-likelihood by chance alone.
CHANCE_GAIN, CHANCE_GAIN_PER_BLOCK, GAIN_SPREAD_PER_BLOCK = 7, 1.3, 0.3
LEAST_STEP_SHARE = 0.01


class BinaryAutoOptions(Options):
    monotone: bool = Field(True, description="Keep the scores' order. Turn off only if risk can fall as scores rise.")


def fit_auto(sample: Sample, options: BinaryAutoOptions) -> Fitted:
    """The params are a table for `load_lines`, with knots that cover every possible score."""
    fine = quantile_cells(pool_sample(sample), STEP_CELLS)
    cells = quantile_cells(fine, CURVE_CELLS)
    axis = Axis(cells, sample.score_type)
    knots = np.union1d(cells.scores, axis.grid())
    cell_knots = np.searchsorted(knots, cells.scores)
    priors = curve_priors(axis.scales(knots), cells, cell_knots)
    smooth = average_curves(priors, cells, cell_knots)
    if sample.weights is not None and sample.weight_type == "sampling":
        # What a weight is worth depends on the rate at its score, which this first fit has now shown.
        inflation = limit_slopes(knots, variance_inflation(sample.labels, sample.weights, smooth))
        cells, fine = (_deflated(rows, np.interp(rows.scores, knots, inflation)) for rows in (cells, fine))
        smooth = average_curves(priors, cells, cell_knots)
    knots, probabilities = _with_steps(
        knots, clip_rates(smooth, max(FLOOR_SHARE * rate_floor(cells), LEAST_PROBABILITY)), fine
    )
    if options.monotone:
        shares = np.full(len(knots), 1e-6 * cells.weights.min() / cells.weights.sum())
        shares[np.searchsorted(knots, cells.scores)] = cells.weights / cells.weights.sum()
        probabilities = _strictly_increasing(probabilities, shares)
    return Fitted(lines_params(knots, probabilities, fine.scores))


def _deflated(cells: Pooled, inflation: Floats) -> Pooled:
    return Pooled(cells.scores, cells.weights / inflation, cells.positives / inflation)


def _with_steps(knots: Floats, smooth: Floats, cells: Pooled) -> tuple[Floats, Floats]:
    """Mixes in the isotonic fit if it is clearly better, since no smooth curve can follow a true jump in risk."""
    starts, _ = isotonic_blocks(cells)
    lengths, blocks = np.diff(starts, append=len(cells.scores)), merge(cells, starts)
    on_curve = np.interp(cells.scores, knots, limit_slopes(knots, smooth))
    prior_positives = BLOCK_PRIOR_ROWS * run_means(on_curve, cells.weights, starts)
    rates = (blocks.positives + prior_positives) / (blocks.weights + BLOCK_PRIOR_ROWS)
    on_steps = clip_rates(rates, LEAST_PROBABILITY).repeat(lengths)
    negatives = cells.weights - cells.positives
    gain = cells.positives @ np.log(on_steps / on_curve) + negatives @ np.log((1 - on_steps) / (1 - on_curve))
    by_chance = CHANCE_GAIN + CHANCE_GAIN_PER_BLOCK * len(starts)
    share = scipy.special.expit((gain - by_chance) / (GAIN_SPREAD_PER_BLOCK * len(starts)))
    if share < LEAST_STEP_SHARE:
        return knots, smooth
    corners = np.union1d(starts, starts + lengths - 1)
    joined = np.union1d(knots, cells.scores[corners])
    smooth, steps = (
        np.interp(joined, own_knots, limit_slopes(own_knots, values))
        for own_knots, values in ((knots, smooth), (cells.scores[corners], on_steps[corners]))
    )
    return joined, (1 - share) * smooth + share * steps


def _strictly_increasing(probabilities: Floats, weights: Floats) -> Floats:
    """The nearest curve that rises by at least `LEAST_RISE` at each knot. Steeper stretches stay as they are."""
    log_odds = logit(scipy.optimize.isotonic_regression(probabilities, weights=weights).x)
    ramp = LEAST_RISE * np.arange(len(weights))
    return sigmoid(scipy.optimize.isotonic_regression(log_odds - ramp, weights=weights).x + ramp)


AUTO = Method(
    "auto",
    "binary",
    "An average of many smooth curves, each weighted by how well it predicts. Suits any number of rows.",
    fit_auto,
    load_lines,
    BinaryAutoOptions,
    guarantees=("strictly increasing unless monotone is false",),
    tunes_itself=True,
)
