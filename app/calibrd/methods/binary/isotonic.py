"""Isotonic regression (Zadrozny and Elkan 2002): the non-decreasing map with the least squared error."""

from calibrd.data.sample import Sample
from calibrd.methods.binary.lines import lines_params, load_lines
from calibrd.methods.binary.rows import clip_rates, pool_sample, rate_floor
from calibrd.methods.method import Fitted, Method, Options
from calibrd.numerics.pooling import distinct, isotonic_blocks, run_ends


def fit_isotonic(sample: Sample, options: Options) -> Fitted:
    """The params are a table for `load_lines`, with a knot at each end of each block."""
    pooled = pool_sample(sample)
    starts, rates = isotonic_blocks(pooled)
    ends = run_ends(starts, len(pooled.scores)) - 1
    corners = distinct(starts, ends)
    values = clip_rates(rates, rate_floor(pooled))[ends.searchsorted(corners)]
    return Fitted(lines_params(pooled.scores[corners], values, pooled.scores), details={"steps": len(starts)})


ISOTONIC = Method(
    "isotonic",
    "binary",
    "Isotonic regression: flat steps of any increasing shape. Needs thousands of rows.",
    fit_isotonic,
    load_lines,
    guarantees=("non-decreasing",),
)
