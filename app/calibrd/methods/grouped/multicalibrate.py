"""Binary `auto`, then a logistic correction for each group and pair of groups that shows that it needs one."""

import math

import numpy as np
import scipy

from calibrd.data.sample import Calibrated, Floats, Groups, Sample, ScoreType
from calibrd.methods.grouped.catalogue import Catalogue
from calibrd.methods.grouped.correction import GroupCorrection, fit_correction
from calibrd.methods.grouped.fallback import fall_back, fit_plain, load_fallback, load_plain
from calibrd.methods.grouped.packing import Packing
from calibrd.methods.grouped.pooled_rows import PooledRows, pool_rows, weigh_by_evidence
from calibrd.methods.grouped.shrinkage import EFFECT_ODDS
from calibrd.methods.grouped.terms import CHUNK_ROWS, Curves, Terms
from calibrd.methods.method import Fitted, Map, Method, Options, Params
from calibrd.numerics.links import clip_to_open_interval

LISTED_GROUPS = 10


def fit_multicalibrate(sample: Sample, options: Options) -> Fitted:
    """The params hold `curves` (terms, k) at `knots` (k,), unless the groups most likely tell nothing."""
    catalogue = Catalogue.of(sample.groups)
    weighed = weigh_by_evidence(sample, catalogue)
    plain = fit_plain(weighed)
    rows = pool_rows(weighed, load_plain(plain, sample.score_type)(weighed.scores, {}).probabilities, catalogue)
    correction = fit_correction(rows, catalogue)
    details = {"log_bayes_factor": correction.log_bayes_factor}
    if correction.log_bayes_factor < -math.log(EFFECT_ODDS) or catalogue.everyone == 0:
        plain = plain if weighed is sample else fit_plain(sample)
        return fall_back(plain, catalogue, "The groups most likely tell no more than the scores do", details)
    curves = {"knots": rows.knots, "pairs": correction.pairs, "curves": correction.curves}
    changes = _largest_changes(rows, correction, catalogue)
    return Fitted(plain | catalogue.params() | curves, details={"fallback": None, **details, "most_changed": changes})


def _largest_changes(
    rows: PooledRows, correction: GroupCorrection, catalogue: Catalogue
) -> list[dict[str, str | float]]:
    """The groups whose mean probability the correction moves most."""
    packing = Packing(catalogue.sizes)
    packed = packing.pack(rows.columns)
    totals, before, after = (
        packing.sums(packed, rows.weights * values)[:-1, 0]
        for values in (1, scipy.special.expit(rows.log_odds), scipy.special.expit(correction.log_odds))
    )
    before, after, names = before / totals, after / totals, catalogue.names()
    return [
        {"group": names[group], "plain_mean": before.item(group), "corrected_mean": after.item(group)}
        for group in np.argsort(-np.abs(after - before), kind="stable")[:LISTED_GROUPS]
    ]


def load_multicalibrate(params: Params, score_type: ScoreType) -> Map:
    """σ(logit(auto) + the curves of the row's groups and pairs of groups)."""
    if "curves" not in params:
        return load_fallback(params, score_type)
    catalogue, plain = Catalogue.load(params), load_plain(params, score_type)
    curves = Curves(Terms(catalogue, params["pairs"]), params["knots"], params["curves"])

    def apply(scores: Floats, groups: Groups) -> Calibrated:
        catalogue.require(groups)
        result, columns = plain(scores, groups).probabilities, catalogue.columns(groups, len(scores))
        for first in range(0, len(scores), CHUNK_ROWS):
            rows = slice(first, first + CHUNK_ROWS)
            log_odds = curves.correct(scipy.special.logit(result[rows]), columns[:, rows])
            result[rows] = clip_to_open_interval(scipy.special.expit(log_odds))
        return Calibrated(result)

    return apply


MULTICALIBRATE = Method(
    "multicalibrate",
    "binary",
    "Auto, then a correction for each group and pair of groups, as large as its evidence allows. Nothing to tune.",
    fit_multicalibrate,
    load_multicalibrate,
    uses_groups=True,
    tunes_itself=True,
)
