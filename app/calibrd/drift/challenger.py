"""Whether a new fit beats the live version on the fit's held-out rows."""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from calibrd.calibrator import Calibrator
from calibrd.data.weights import row_counts, row_weights
from calibrd.decisions.reference import Reference
from calibrd.errors import BadData
from calibrd.fits import Fit
from calibrd.metrics.forecasts import forecasts_of

# One-sided, so that a fit which is no better goes live in about one case in twenty.
_STANDARD_ERRORS = NormalDist().inv_cdf(0.95)


class Challenge(NamedTuple):
    won: bool
    finding: str  # a clause, to follow "as"


def challenge(live: Calibrator, fit: Fit) -> Challenge:
    """A paired test of the two log-losses, with the cluster-robust standard error of Liang and Zeger (1986)."""
    if fit.held_out is None:
        return Challenge(False, "its rows are too few to hold any out for a comparison")
    sample, answers = fit.held_out
    try:
        live_answers = live.apply(sample.scores, sample.groups, sample.times)
    except BadData as problem:
        return Challenge(False, f"the live version cannot be applied to its rows: {problem.detail.rstrip('.')}")
    reference = Reference.load(fit.calibrator.params)
    if reference is not None:
        # If the rows were sampled by label, the live version is taken from production's prevalence to theirs.
        live_answers = reference.as_fitted(live_answers)
    old, new = (forecasts_of(each, sample.labels).log_losses for each in (live_answers, answers))
    shares = row_weights(sample) / row_weights(sample).sum()
    gain = shares @ (old - new)
    deviations = shares * (old - new - gain)
    if sample.clusters is None:  # a row that stands for several is that many independent ones
        units, squares = row_counts(sample).sum(), (deviations**2 / row_counts(sample)).sum()
    else:
        by_cluster = np.bincount(np.unique(sample.clusters, return_inverse=True)[1], deviations)
        units, squares = len(by_cluster), by_cluster @ by_cluster
    won = bool(units > 1 and gain > _STANDARD_ERRORS * np.sqrt(squares * units / (units - 1)))
    verdict = "clearly lower" if won else "not clearly lower"
    return Challenge(
        won, f"its held-out log-loss of {shares @ new:.4f} is {verdict} than the live version's {shares @ old:.4f}"
    )
