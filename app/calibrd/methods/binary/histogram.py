"""Step maps from bins: one histogram, or a Bayesian average of many."""

import math

import numpy as np
import scipy
from pydantic import Field

from calibrd.data.sample import Floats, Sample, Strategy
from calibrd.methods.binary.lines import load_steps, steps_params
from calibrd.methods.binary.rows import UnitScale, clip_rates, drop_outliers, pool_sample, rate_floor
from calibrd.methods.method import Fitted, Method, Notice, Options
from calibrd.numerics.bins import MAX_RULE_BINS, bin_edges, cuts_before, filled_bins, quantile_cuts
from calibrd.numerics.pooling import Pooled, merge, quantile_starts

MOST_BBQ_BINS = 2_500  # what 16 million rows ask for; only count weights reach it
NEGLIGIBLE_SHARE = 1e-12
# The paper's: models have from ∛n/10 to 10·∛n bins, and a bin's prior is worth two rows.
BIN_COUNT_RANGE, PRIOR_ROWS = 10, 2
FEWEST_ROWS_PER_BIN, LEAST_PRIOR_RATE = 5, 0.005  # set by judgement


class HistogramOptions(Options):
    bins: int = Field(10, ge=1, le=MAX_RULE_BINS, description="For the quantile and uniform strategies.")
    strategy: Strategy = Field("quantile", description="Equal rows, equal widths, or a rule that chooses the width.")


def score_edges(pooled: Pooled, scale: UnitScale, options: HistogramOptions) -> Floats:
    """All bin edges, in the scores' own units."""
    if options.strategy == "quantile":
        cuts = quantile_cuts(pooled.scores, np.cumsum(pooled.weights), options.bins)
        return np.concatenate([[scale.lowest], cuts, [scale.highest]])
    unit = scale.to_unit(pooled.scores)
    return scale.from_unit(
        bin_edges(unit, pooled.weights, options.strategy if unit[0] < unit[-1] else "uniform", options.bins)
    )


def fit_histogram(sample: Sample, options: HistogramOptions) -> Fitted:
    """Zadrozny and Elkan (2001). An empty bin takes the rate of the nearest filled one."""
    pooled = pool_sample(sample)
    warnings: tuple[Notice, ...] = ()
    if options.strategy != "quantile":
        pooled, _, warnings = drop_outliers(pooled, sample.score_type)
    edges = score_edges(pooled, UnitScale.of(pooled.scores, sample.score_type), options)
    filled, starts = filled_bins(pooled.scores, edges)
    bins = merge(pooled, starts)
    rates = clip_rates(bins.positives / bins.weights, rate_floor(pooled))
    cuts = edges[(filled[:-1] + filled[1:]) // 2 + 1]
    return Fitted(steps_params(cuts, rates, pooled.scores), warnings, {"bins": len(edges) - 1})


def fit_bbq(sample: Sample, options: Options) -> Fitted:
    """Naeini, Cooper and Hauskrecht (2015). Each bin's prior is two rows at the probability of its midpoint."""
    pooled, _, warnings = drop_outliers(pool_sample(sample), sample.score_type)
    scale = UnitScale.of(pooled.scores, sample.score_type)
    weight_before, positives_before = (np.append(0, np.cumsum(column)) for column in pooled[1:])
    rows = float(weight_before[-1])
    most = min(math.ceil(rows / FEWEST_ROWS_PER_BIN), math.ceil(BIN_COUNT_RANGE * math.cbrt(rows)), MOST_BBQ_BINS)
    fewest = min(max(1, int(math.cbrt(rows) / BIN_COUNT_RANGE)), max(most // BIN_COUNT_RANGE**2, 1))
    models = [quantile_starts(weight_before[1:], np.arange(1, bins) / bins) for bins in range(fewest, max(most, 1) + 1)]

    # The bins of all models lie in one array, so that the costly functions are called once.
    starts = np.concatenate(models)
    following = np.append(starts[1:], 0)
    ends = np.where(following > 0, following, len(pooled.scores))
    lower = np.where(
        starts > 0, scale.to_unit(cuts_before(pooled.scores, np.maximum(starts, len(pooled.scores) > 1))), 0
    )
    upper = np.where(following > 0, np.roll(lower, -1), 1)
    prior = PRIOR_ROWS * clip_rates((lower + upper) / 2, LEAST_PRIOR_RATE)
    weights = weight_before[ends] - weight_before[starts]
    positives = (positives_before[ends] - positives_before[starts]).clip(0, weights)
    evidence = scipy.special.betaln(positives + prior, weights - positives + PRIOR_ROWS - prior) - scipy.special.betaln(
        prior, PRIOR_ROWS - prior
    )
    first_bins = np.flatnonzero(starts == 0)
    shares = scipy.special.softmax(np.add.reduceat(evidence, first_bins))
    means = np.split((positives + prior) / (weights + PRIOR_ROWS), first_bins[1:])

    counted = np.flatnonzero(shares > NEGLIGIBLE_SHARE)
    steps = np.unique(np.concatenate([models[model] for model in counted]))
    average = np.zeros(len(steps))
    for model in counted:
        average += shares[model] * means[model][np.searchsorted(models[model], steps, side="right") - 1]
    params = steps_params(cuts_before(pooled.scores, steps[1:]), clip_rates(average, rate_floor(pooled)), pooled.scores)
    return Fitted(params, warnings, {"models": len(models)})


HISTOGRAM = Method(
    "histogram",
    "binary",
    "Histogram binning: each bin answers with its observed rate.",
    fit_histogram,
    load_steps,
    HistogramOptions,
)
BBQ = Method(
    "bbq",
    "binary",
    "Bayesian binning into quantiles: an average of histograms with different numbers of bins.",
    fit_bbq,
    load_steps,
)
