"""The default multiclass method: a shared curve, then a blend of corrections weighted by held-out log-loss."""

from typing import NamedTuple

import numpy as np
from pydantic import Field

from calibrd.data.sample import UNKNOWN_CLASS, Calibrated, Floats, Sample, ScoreType
from calibrd.methods.method import Fitted, Map, Method, Options, Params
from calibrd.methods.multiclass.blend import blending, load_blend
from calibrd.methods.multiclass.curve import Curve, fit_curve
from calibrd.methods.multiclass.design import MOST_CLASSES_FOR_MATRICES, Design, Family, Member
from calibrd.methods.multiclass.regression import Regression
from calibrd.methods.multiclass.rows import (
    in_blocks,
    preserve_argmax,
    score_floor,
    softmax_of_gaps,
    take_per_row,
    unbounded_gaps_of,
)
from calibrd.methods.multiclass.splits import held_out_counts, subsample
from calibrd.numerics.mixture import shares_by_log_loss

# Larger samples are thinned to these sizes, which bound the time and memory of a fit.
_CURVE_ROWS = 30_000
_CURVE_VALUES = 10_000_000
_MOST_ROWS = 200_000
_MOST_VALUES = 25_000_000
_MOST_VALUES_FOR_MATRICES = 4_000_000

# A member's freedom is the prior standard deviation of its coefficients.
_DIAGONAL_FREEDOMS = 0.015 * 3.0 ** np.arange(7)
_MATRIX_FREEDOMS = 0.1 * 3.0 ** np.arange(7)
_UNKNOWN_CLASS_FREEDOM = 1.0
_TOLERANCE = 5e-5
_MOST_STEPS = 40
_LEAST_LIKELIHOOD = 1e-6  # one absurd row does not decide a freedom or a share
_LEAST_GAIN = 0.3  # in summed held-out log-loss
_LEAST_GAIN_PER_ROW = 1e-4


class AutoOptions(Options):
    preserve_accuracy: bool = Field(False, description="Never change the predicted class.")


class _Trial(NamedTuple):
    """A family at one freedom, cross-validated."""

    family: Family
    freedom: float
    ridge: Floats
    coefficients: Floats  # the folds' mean
    likelihoods: Floats  # of the held-out labels
    loss: float


def _ridge(problem: Regression, classes: int, freedom: float, diagonal_freedom: float) -> Floats:
    spreads: Floats = np.full(problem.shape, freedom)
    spreads[:, :2], spreads[:, -1] = 0.4 * diagonal_freedom, diagonal_freedom
    # The curve says nothing of an unknown class, so that output has all to learn.
    spreads[classes:, [0, 1, -1]] = _UNKNOWN_CLASS_FREEDOM
    return 0.5 / spreads**2


def _trials(design: Design, family: Family, folds: list[Floats], diagonal_freedom: float | None) -> list[_Trial]:
    """Gives a family more and more freedom, until its held-out log-loss rises."""
    parts = [design.problems[family].split(held) for held in folds]
    counts = np.concatenate([unseen.counts for _, unseen in parts])
    fits: list[Floats] = [np.zeros(seen.shape) for seen, _ in parts]
    trials: list[_Trial] = []
    for freedom in _DIAGONAL_FREEDOMS if diagonal_freedom is None else _MATRIX_FREEDOMS:
        ridge = _ridge(parts[0][0], design.classes, freedom, diagonal_freedom or freedom)
        logs = []
        for place, (seen, unseen) in enumerate(parts):
            fits[place] = seen.fit(ridge, fits[place], tolerance=_TOLERANCE, most_steps=_MOST_STEPS)[0]
            logs.append(unseen.log_likelihoods(fits[place]))
        likelihoods = np.exp(np.concatenate(logs)) + _LEAST_LIKELIHOOD
        loss = float(-counts @ np.log(likelihoods))
        trials.append(_Trial(family, freedom, ridge, np.mean(fits, axis=0), likelihoods, loss))
        if len(trials) > 2 and loss > trials[-2].loss:
            break
    return trials


def _best_and_next(trials: list[_Trial]) -> list[_Trial]:
    """A blend tempers its members' noise, so it often has a use for one that is too free to stand alone."""
    best = int(np.argmin([trial.loss for trial in trials]))
    return trials[best : best + 2]


def _blended(trials: list[_Trial], counts: Floats) -> tuple[Floats, float]:
    """The trials' shares, and the held-out loss of their blend."""
    likelihoods, alone = np.array([trial.likelihoods for trial in trials]), np.eye(len(trials))
    # Imagined rows that only one member explains keep a small sample's shares even, and lean them towards the curve.
    shares = shares_by_log_loss(np.hstack([likelihoods, alone + _LEAST_LIKELIHOOD]), np.append(counts, 0.3 + alone[0]))
    return shares, float(-counts @ np.log(shares @ likelihoods))


def _weighed(trials: list[_Trial], counts: Floats) -> tuple[list[_Trial], Floats]:
    """Drops the members that the blend can do without, from the costliest to serve. The first always stays."""
    shares, loss = _blended(trials, counts)
    bearable_loss = loss + _LEAST_GAIN + _LEAST_GAIN_PER_ROW * counts.sum()
    for place in range(len(trials) - 1, 0, -1):
        fewer = trials[:place] + trials[place + 1 :]
        fewer_shares, loss = _blended(fewer, counts)
        if loss <= bearable_loss:
            trials, shares = fewer, fewer_shares
    return trials, shares


def _fit_blend(sample: Sample, curve: Curve, floor: float) -> Fitted:
    design, folds = Design(sample, curve, floor), held_out_counts(sample)
    diagonal = _trials(design, "diagonal", folds, None)
    chosen = _best_and_next(diagonal)
    diagonal_freedom = chosen[0].freedom
    if chosen[0] is not diagonal[0]:
        chosen.insert(0, diagonal[0])  # all but the curve itself, to fall back on
    for family in list(design.problems)[1:]:
        chosen += _best_and_next(_trials(design, family, folds, diagonal_freedom))

    chosen, shares = _weighed(chosen, np.concatenate([held[held > 0] for held in folds]))
    members, report = [], []
    for trial, share in zip(chosen, shares, strict=True):
        problem = design.problems[trial.family]
        coefficients, _ = problem.fit(trial.ridge, trial.coefficients, tolerance=_TOLERANCE, most_steps=_MOST_STEPS)
        members.append(Member(trial.family, coefficients))
        report.append({"family": trial.family, "freedom": float(trial.freedom), "share": float(share)})
    return Fitted(design.params(members, shares), details={"members": report})


def fit(sample: Sample, options: AutoOptions) -> Fitted:
    classes, floor = sample.scores.shape[1], score_floor(sample)
    values = _MOST_VALUES_FOR_MATRICES if classes <= MOST_CLASSES_FOR_MATRICES else _MOST_VALUES
    sample = subsample(sample, min(_MOST_ROWS * classes, values))
    known = sample.labels != UNKNOWN_CLASS
    curve = fit_curve(
        subsample(sample if known.all() else sample.take(known), min(_CURVE_ROWS * classes, _CURVE_VALUES)), floor
    )
    if not options.preserve_accuracy:
        return _fit_blend(sample, curve, floor)
    params = {"floor": floor, "curve_gaps": curve.gaps, "curve_logits": curve.logits}
    if known.all():
        return Fitted(params)
    blend = _fit_blend(sample, curve, floor)
    return Fitted(params | blend.params, details=blend.details)


def load(params: Params, score_type: ScoreType) -> Map:
    if "curve_gaps" not in params:
        return load_blend(params, score_type)
    floor, knots, logits = np.array(params["floor"]), params["curve_gaps"].copy(), params["curve_logits"].copy()
    logits -= logits[-1]  # the top class's, so that the curve gives gaps
    blend = blending(params) if "shares" in params else None

    def answer(scores: Floats) -> Calibrated:
        gaps, predicted = unbounded_gaps_of(scores, score_type, floor), scores.argmax(1)
        kept = preserve_argmax(predicted, softmax_of_gaps(np.interp(gaps, knots, logits)))
        if blend is None:
            return kept
        # Unlike the curve, the blend allows for an unknown class.
        return Calibrated(kept.probabilities, predicted, take_per_row(blend(gaps), predicted))

    return in_blocks(answer)


AUTO = Method(
    "auto",
    "multiclass",
    "One curve for all classes, then a cross-validated blend of per-class, matrix and kernel corrections.",
    fit,
    load,
    AutoOptions,
    ("keeps the predicted class if preserve_accuracy is true",),
    learns_unknown_class=True,
)
