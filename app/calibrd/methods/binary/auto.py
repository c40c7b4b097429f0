"""The default method: an average of smooth curves, made strictly increasing and stored as a table."""

from collections.abc import Iterable

import numpy as np
import scipy
from pydantic import Field

from calibrd.data.sample import Calibrated, Floats, Groups, Sample
from calibrd.data.weights import variance_inflation
from calibrd.methods.binary.averaging import average_curves, posterior_modes, start_from_steps, start_from_whole
from calibrd.methods.binary.curves import Axis, curve_priors
from calibrd.methods.binary.lines import limit_slopes, lines_params, load_lines, step_finder
from calibrd.methods.binary.rows import clip_rates, cut_cells, pool_sample, rate_floor
from calibrd.methods.method import Fitted, Map, Method, Options
from calibrd.numerics.links import logit, sigmoid
from calibrd.numerics.pooling import Pooled, distinct, isotonic_blocks, merge, run_ends, run_means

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
    pooled = pool_sample(sample)
    fine, fine_starts = cut_cells(pooled, STEP_CELLS)
    cells, starts = cut_cells(fine, CURVE_CELLS)
    axis = Axis(cells, sample.score_type)
    places = np.concatenate([cells.scores, axis.grid()])  # the knots, with the cells' first
    knots, in_order = np.unique(places, return_index=True)
    priors = curve_priors(axis.scales(places), cells)
    modes = posterior_modes(priors, *cells[1:], start_from_steps(priors, cells))
    smooth = average_curves(priors, modes, *cells[1:])[in_order]
    sampling_weights = sample.weights if sample.weight_type == "sampling" else None
    if sampling_weights is not None:
        # What a weight is worth depends on the rate at its score, which this first fit has now shown.
        inflation = limit_slopes(knots, variance_inflation(sample.labels, sampling_weights, smooth))
        cells, fine = (_deflated(rows, np.interp(rows.scores, knots, inflation)) for rows in (cells, fine))
        modes = posterior_modes(priors, *cells[1:], modes.coefficients)
        smooth = average_curves(priors, modes, *cells[1:])[in_order]
    params = lines_params(*_finished(knots, smooth, cells, fine, options), fine.scores)
    edges = {"edges": pooled.scores[fine_starts[1:]], "busy": params["busy"]}

    def fit_folds(rows: Sample, seen: Iterable[Floats]) -> list[Map]:
        """The folds share the cells and the priors, and their maps have a knot at each cell only."""
        of_row = step_finder(edges, sample.score_type)(rows.scores)
        count, labels = len(fine.scores), rows.labels.astype(np.float64)
        fine_sums = np.array([[np.bincount(of_row, part, count) for part in (fold, fold * labels)] for fold in seen])
        sums, at_cells = np.add.reduceat(fine_sums, starts, axis=-1), priors.first(len(starts))
        weights, positives = sums[:, 0], sums[:, 1]  # (folds, cells)
        start = start_from_whole(at_cells, modes, weights.sum() / len(sums) / cells.weights.sum(), weights, positives)
        curves = average_curves(at_cells, posterior_modes(at_cells, weights, positives, start), weights, positives)
        return [
            _interpolation(*_finished(cells.scores, curve, _filled(cells, own), _filled(fine, own_fine), options))
            for curve, own, own_fine in zip(curves, sums, fine_sums, strict=True)
        ]

    # The priors know the event rate. Folds are stratified, so it is their own too, unless clusters or weights skew it.
    # Of margins they also know the score that so many rows lie above, which would give away held-out labels.
    can_share = sampling_weights is None and sample.clusters is None and sample.score_type != "margin"
    return Fitted(params, fit_folds=fit_folds if can_share else None)


def _filled(cells: Pooled, sums: Floats) -> Pooled:
    """The cells with other weights and positives (2, m), less those that are then empty."""
    filled = sums[0].nonzero()[0]
    return Pooled(cells.scores[filled], sums[0][filled], sums[1][filled])


def _interpolation(knots: Floats, values: Floats) -> Map:
    def apply(scores: Floats, groups: Groups) -> Calibrated:
        return Calibrated(np.interp(scores, knots, limit_slopes(knots, values)))

    return apply


def _finished(
    knots: Floats, smooth: Floats, cells: Pooled, fine: Pooled, options: BinaryAutoOptions
) -> tuple[Floats, Floats]:
    """The table's knots and values, from the smooth curve. Each of the `cells` lies at a knot."""
    floor = max(FLOOR_SHARE * rate_floor(cells), LEAST_PROBABILITY)
    knots, probabilities = _with_steps(knots, clip_rates(smooth, floor), fine)
    if not options.monotone:
        return knots, probabilities
    cell_shares = cells.weights / cells.weights.sum()
    shares = np.full(len(knots), 1e-6 * cell_shares.min())
    shares[knots.searchsorted(cells.scores)] = cell_shares
    return knots, _strictly_increasing(probabilities, shares)


def _deflated(cells: Pooled, inflation: Floats) -> Pooled:
    return Pooled(cells.scores, cells.weights / inflation, cells.positives / inflation)


def _with_steps(knots: Floats, smooth: Floats, cells: Pooled) -> tuple[Floats, Floats]:
    """Mixes in the isotonic fit if it is clearly better, since no smooth curve can follow a true jump in risk."""
    starts, _ = isotonic_blocks(cells)
    lengths, blocks = run_ends(starts, len(cells.scores)) - starts, merge(cells, starts)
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
    corners = distinct(starts, starts + lengths - 1)
    joined = distinct(knots, cells.scores[corners])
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
