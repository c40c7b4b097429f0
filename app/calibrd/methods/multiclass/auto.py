"""The default multiclass method: a shared curve, then a blend of corrections weighted by held-out log-loss."""

from typing import NamedTuple

import numpy as np
import scipy
from pydantic import Field

from calibrd.data.sample import UNKNOWN_CLASS, Calibrated, Floats, Sample, ScoreType
from calibrd.methods.method import Fitted, Map, Method, Options, Params
from calibrd.methods.multiclass.blend import blend_function, load_blend
from calibrd.methods.multiclass.curve import GapCurve, GapTables, fit_curve
from calibrd.methods.multiclass.design import MOST_CLASSES_FOR_MATRICES, BlendDesign, CorrectionFamily, Member
from calibrd.methods.multiclass.regression import Regression, RidgePath
from calibrd.methods.multiclass.rows import (
    gaps_of,
    in_blocks,
    normalise,
    preserve_argmax,
    row_blocks,
    row_sums,
    score_floor,
    softmax_of_gaps,
    take_per_row,
)
from calibrd.methods.multiclass.splits import subsample, validation_folds
from calibrd.numerics.mixture import shares_by_log_loss

# Larger samples are thinned to these sizes, which bound the time and memory of a fit.
_CURVE_ROWS = 30_000
_CURVE_VALUES = 10_000_000
_MOST_ROWS = 200_000
_MOST_VALUES = 25_000_000
_MOST_VALUES_FOR_MATRICES = 4_000_000
# A fit stops when a step promises less than this in summed log-loss, or than these limits for each row.
_TOLERANCE, _ROW_TOLERANCES = 2.0, (5e-5, 3e-4)
_MOST_STEPS = 40
_LEAST_LIKELIHOOD = 1e-6  # one absurd row does not decide a prior or a share

# The rest were tuned on the tasks of docs/results/fits.md, whole and on draws of 100 and 400 rows.
# Prior standard deviations of the coefficients, in the order in which they are tried.
_DIAGONAL_SDS = 0.015 * 3.0 ** np.arange(7)
_MATRIX_SDS = 0.3 * 3.0 ** np.arange(6)
_SLOPE_SD = 0.4  # as a share of the intercepts'
_UNKNOWN_CLASS_SD = 1.0
# Imagined rows that only one member explains keep a small sample's shares even, and lean them towards the curve.
_IMAGINED_ROWS, _IMAGINED_ROWS_FOR_CURVE = 0.3, 2.0
# In summed held-out log-loss: what a member must add to be served, and what all must gain beyond a standard error.
_LEAST_GAIN, _LEAST_GAIN_PER_ROW = 0.3, 1e-4
_GAIN_BY_CHANCE = 1.5


class MulticlassAutoOptions(Options):
    preserve_accuracy: bool = Field(False, description="Never change the predicted class.")
    trust_class_shares: bool = Field(
        False, description="Learn that a class is rare even from a few rows. A fit's `prevalence` turns this on."
    )


class _FamilyTrial(NamedTuple):
    """A family under one prior, cross-validated."""

    family: CorrectionFamily
    prior_sd: float
    ridge: Floats
    coefficients: Floats  # (folds, outputs, features)
    likelihoods: Floats  # of the held-out labels
    loss: float


def _ridge(problem: Regression, classes: int, matrix_sd: float, diagonal_sd: float) -> Floats:
    sds: Floats = np.full(problem.shape, matrix_sd)
    sds[:, :2], sds[:, -1] = _SLOPE_SD * diagonal_sd, diagonal_sd
    # The curve says nothing of an unknown class, so that output has all to learn.
    sds[classes:, [0, 1, -1]] = _UNKNOWN_CLASS_SD
    return 0.5 / sds**2


def _fit_roughly(path: RidgePath, ridge: Floats) -> Floats:
    """More steps would only fit the rows' noise more closely."""
    tolerance = float(np.clip(_TOLERANCE / path.problem.counts.sum(), *_ROW_TOLERANCES))
    return path.fit(ridge, tolerance=tolerance, most_steps=_MOST_STEPS)[0]


def _trials(
    design: BlendDesign, family: CorrectionFamily, folds: list[Floats], diagonal: _FamilyTrial | None = None
) -> list[_FamilyTrial]:
    """Widens a family's prior until its held-out log-loss rises. A matrix starts from the best `diagonal` trial."""
    problem = design.problems[family]
    starts = np.zeros((len(folds), *problem.shape))
    if diagonal is not None:
        starts[..., [0, 1, -1]] = diagonal.coefficients
    parts = [problem.split(held) for held in folds]
    paths = [RidgePath(seen, start) for (seen, _), start in zip(parts, starts, strict=True)]
    counts = np.concatenate([unseen.counts for _, unseen in parts])
    trials: list[_FamilyTrial] = []
    for prior_sd in _DIAGONAL_SDS if diagonal is None else _MATRIX_SDS:
        ridge = _ridge(problem, design.classes, prior_sd, prior_sd if diagonal is None else diagonal.prior_sd)
        fits = [_fit_roughly(path, ridge) for path in paths]
        logs = [unseen.log_likelihoods(fit) for (_, unseen), fit in zip(parts, fits, strict=True)]
        likelihoods = np.exp(np.concatenate(logs)) + _LEAST_LIKELIHOOD
        loss = float(-counts @ np.log(likelihoods))
        trials.append(_FamilyTrial(family, prior_sd, ridge, np.array(fits), likelihoods, loss))
        if len(trials) > (2 if diagonal is None else 1) and loss > trials[-2].loss:
            break
    return trials


def _best_and_next(trials: list[_FamilyTrial]) -> list[_FamilyTrial]:
    """A blend tempers its members' noise, so it often has a use for one that is too free to stand alone."""
    best = int(np.argmin([trial.loss for trial in trials]))
    return trials[best : best + 2]


def _stack(trials: list[_FamilyTrial], counts: Floats) -> tuple[Floats, Floats]:
    """The trials' shares by stacking (Wolpert 1992), and their blend's log-likelihood of each held-out label."""
    likelihoods, alone = np.array([trial.likelihoods for trial in trials]), np.eye(len(trials))
    imagined = _IMAGINED_ROWS + _IMAGINED_ROWS_FOR_CURVE * alone[0]
    shares = shares_by_log_loss(np.hstack([likelihoods, alone + _LEAST_LIKELIHOOD]), np.append(counts, imagined))
    return shares, np.log(shares @ likelihoods)


def _select(trials: list[_FamilyTrial], counts: Floats) -> tuple[list[_FamilyTrial], Floats]:
    """The members that the blend needs, and their shares. The first, which is all but the curve, always stays."""
    shares, logs = _stack(trials, counts)
    bearable = counts @ logs - _LEAST_GAIN - _LEAST_GAIN_PER_ROW * counts.sum()
    for index in range(len(trials) - 1, 0, -1):  # from the costliest to serve
        fewer = trials[:index] + trials[index + 1 :]
        fewer_shares, fewer_logs = _stack(fewer, counts)
        if counts @ fewer_logs >= bearable:
            trials, shares, logs = fewer, fewer_shares, fewer_logs
    # The best of many trials gains a little on any rows. So the corrections count only as far as they clear that.
    gains = logs - np.log(trials[0].likelihoods)
    error = np.sqrt(counts @ (gains - np.average(gains, weights=counts)) ** 2)
    shares *= scipy.special.expit(counts @ gains - error - _GAIN_BY_CHANCE)
    shares[0] += 1 - shares.sum()
    return trials, shares


def _fit_blend(sample: Sample, curve: GapCurve, floor: float, options: MulticlassAutoOptions) -> Fitted:
    design, folds = BlendDesign(sample, curve, floor), validation_folds(sample)
    diagonal = _trials(design, "diagonal", folds)
    chosen = _best_and_next(diagonal)
    best = chosen[0]
    if best is not diagonal[0]:
        chosen.insert(0, diagonal[0])
    for family in list(design.problems)[1:]:
        chosen += _best_and_next(_trials(design, family, folds, best))

    chosen, shares = _select(chosen, np.concatenate([held[held > 0] for held in folds]))
    members, report = [], []
    for trial, share in zip(chosen, shares, strict=True):
        path = RidgePath(design.problems[trial.family], trial.coefficients.mean(axis=0))
        members.append(Member(trial.family, _fit_roughly(path, trial.ridge)))
        report.append({"family": trial.family, "freedom": float(trial.prior_sd), "share": float(share)})
    params = design.params(members, shares, trust_class_shares=options.trust_class_shares)
    return Fitted(params, details={"members": report})


def _in_canonical_order(sample: Sample, floor: float) -> Sample:
    """Folds and landmarks are drawn by position, so the rows are first put in an order that their scores decide."""
    direction = np.cos(np.arange(sample.class_count))
    keys = [
        row_sums(gaps_of(sample.scores[rows], sample.score_type, floor) * direction)[:, 0]
        for rows in row_blocks(sample.scores)
    ]
    return sample.take(np.lexsort([sample.labels, np.concatenate(keys)]))


def fit(sample: Sample, options: MulticlassAutoOptions) -> Fitted:
    """With `preserve_accuracy` the curve gives the probabilities, and a blend is fitted only for an unknown class."""
    classes, floor = sample.class_count, score_floor(sample)
    values = _MOST_VALUES_FOR_MATRICES if classes <= MOST_CLASSES_FOR_MATRICES else _MOST_VALUES
    sample = _in_canonical_order(subsample(sample, min(_MOST_ROWS * classes, values)), floor)
    known = sample.labels != UNKNOWN_CLASS
    curve = fit_curve(
        subsample(sample if known.all() else sample.take(known), min(_CURVE_ROWS * classes, _CURVE_VALUES)), floor
    )
    if not options.preserve_accuracy:
        return _fit_blend(sample, curve, floor, options)
    params = {"floor": floor, "curve_gaps": curve.gaps, "curve_logits": curve.logits}
    if known.all():
        return Fitted(params)
    blend = _fit_blend(sample, curve, floor, options)
    return Fitted(params | blend.params, details=blend.details)


def is_blend(params: Params) -> bool:
    """Whether these are the params of an `auto` whose probabilities are its blend's."""
    return "tables" in params and "curve_gaps" not in params


def load(params: Params, score_type: ScoreType) -> Map:
    if is_blend(params):
        return load_blend(params, score_type)
    floor, knots, logits = params["floor"], params["curve_gaps"], params["curve_logits"]
    curve = GapTables(knots, logits[None] - logits[-1], np.float64)  # less the top class's logit, so it gives gaps
    blend = blend_function(params) if "shares" in params else None

    def answer(scores: Floats) -> Calibrated:
        gaps, predicted = gaps_of(scores, score_type, floor, -knots.item(0)), scores.argmax(1)
        kept = preserve_argmax(predicted, softmax_of_gaps(curve(gaps)[0]))
        if blend is None:
            return kept
        # Unlike the curve, the blend allows for an unknown class.
        return Calibrated(kept.probabilities, predicted, take_per_row(normalise(blend(gaps).astype(float)), predicted))

    return in_blocks(answer)


AUTO = Method(
    "auto",
    "multiclass",
    "One curve for all classes, then a cross-validated blend of per-class, matrix and kernel corrections.",
    fit,
    load,
    MulticlassAutoOptions,
    ("keeps the predicted class if preserve_accuracy is true",),
    learns_unknown_class=True,
    tunes_itself=True,
)
