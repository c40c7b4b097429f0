"""Binary and multiclass answers in the one form that every figure is computed from."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from calibrd.data.kind import positive_scores
from calibrd.data.sample import UNKNOWN_CLASS, Bools, Calibrated, Floats, Ints, Sample, ScoreType, Selection
from calibrd.data.weights import as_counts, has_weight
from calibrd.numerics.links import logit, sigmoid

LOG_LOSS_CLIP = 1e-15

_LEAST_COUNT = 1e-100  # counts are not rescaled, and the variance of smaller ones would vanish


class Forecasts(NamedTuple):
    """A probability for one event per row: that the label is 1 or, if multiclass, that the predicted class is right."""

    probabilities: Floats
    outcomes: Bools
    briers: Floats  # of the whole probability vector, as is `log_losses`; both are 0 where the class is unknown
    log_losses: Floats
    known: Bools | None  # multiclass only: whether the model knows the row's class

    def take(self, rows: Selection) -> Self:
        known = None if self.known is None else self.known[rows]
        return type(self)(
            self.probabilities[rows], self.outcomes[rows], self.briers[rows], self.log_losses[rows], known
        )


class Losses(NamedTuple):
    """Weighted means, or None if no row has a known class."""

    brier: float | None
    log_loss: float | None


def clip_probabilities(probabilities: Floats) -> Floats:
    """The probabilities as log-loss sees them, so that 0 and 1 weigh no more here than there."""
    return probabilities.clip(LOG_LOSS_CLIP, 1 - LOG_LOSS_CLIP)


def clipped_logit(probabilities: Floats) -> Floats:
    return logit(clip_probabilities(probabilities))


def uncalibrated(scores: Floats, score_type: ScoreType) -> Calibrated | None:
    """What the scores claim when taken at their word. Margins claim no probability, so they give None."""
    if score_type == "margin":
        return None
    if scores.ndim == 1:
        return Calibrated(scores if score_type == "probability" else sigmoid(scores))
    predicted = scores.argmax(axis=1)
    probabilities = scores.astype(np.float64, order="C")
    if score_type == "logit":
        with np.errstate(over="ignore"):  # a gap too wide for float64 is a probability of 0 all the same
            probabilities -= _entries(probabilities, predicted)[:, None]
        np.exp(probabilities, out=probabilities)
    probabilities /= np.einsum("nk->n", probabilities)[:, None]
    return Calibrated(probabilities, predicted, _entries(probabilities, predicted))


def forecasts_of(calibrated: Calibrated, labels: Ints) -> Forecasts:
    """A map's answers beside the labels (n,) that judge them."""
    probabilities = calibrated.probabilities
    if probabilities.ndim == 1:
        outcomes = labels == 1
        errors = probabilities - outcomes
        of_label = probabilities - ~outcomes
        return Forecasts(
            probabilities, outcomes, np.square(errors, out=errors), _surprise(np.abs(of_label, out=of_label)), None
        )
    predicted = probabilities.argmax(axis=1) if calibrated.predicted is None else calibrated.predicted
    confidence = _entries(probabilities, predicted) if calibrated.confidence is None else calibrated.confidence
    known = labels != UNKNOWN_CLASS
    of_label = _entries(probabilities, labels)
    briers = np.maximum(np.einsum("nk,nk->n", probabilities, probabilities) - 2 * of_label + 1, 0)
    return Forecasts(confidence, predicted == labels, briers * known, _surprise(of_label) * known, known)


def subset_losses(forecasts: Forecasts, weights: Floats | None, subsets: Ints | None = None) -> tuple[Floats, Floats]:
    """The mean Brier score and log-loss of each subset that has a row: (k,), NaN where none has a known class."""
    if forecasts.known is not None:
        weights = forecasts.known.astype(np.float64) if weights is None else weights * forecasts.known
    losses = [each if weights is None else each * weights for each in (forecasts.briers, forecasts.log_losses)]
    if subsets is None:
        sums = np.array([[len(losses[0]) if weights is None else weights.sum()], *([loss.sum()] for loss in losses)])
    else:
        sums = np.array([np.bincount(subsets, each) for each in (weights, *losses)])[:, np.bincount(subsets) > 0]
    brier, log_loss = sums[1:] / np.where(sums[0] > 0, sums[0], np.nan)
    return brier, log_loss


def mean_losses(forecasts: Forecasts, weights: Floats | None) -> Losses:
    """`subset_losses` of all rows."""
    return Losses(*(None if np.isnan(loss) else float(loss) for [loss] in subset_losses(forecasts, weights)))


def weighed(sample: Sample, calibrated: Calibrated) -> tuple[Sample, Calibrated]:
    """Drops rows of no weight, and brings the rest to a scale at which their squares are safe to add.

    Equal sampling weights become None, and None goes with the type `count`.
    """
    if sample.weights is not None:
        present = has_weight(sample)
        if sample.weight_type == "count":
            present &= sample.weights > _LEAST_COUNT
        if not present.all():
            sample, calibrated = sample.take(present), calibrated.take(present)
    weights = as_counts(sample).weights
    return replace(sample, weights=weights, weight_type="count" if weights is None else sample.weight_type), calibrated


def positive_class(sample: Sample, calibrated: Calibrated) -> tuple[Sample, Calibrated]:
    """A multiclass model of two classes as the binary one that it is, with column 1 positive; any other unchanged."""
    if sample.scores.shape[1:] != (2,):
        return sample, calibrated
    probabilities = np.ascontiguousarray(calibrated.probabilities[:, 1])
    return replace(sample, scores=positive_scores(sample.scores, sample.score_type)), Calibrated(probabilities)


def _entries(probabilities: Floats, columns: Ints) -> Floats:
    entries: Floats = probabilities[np.arange(len(columns)), columns]
    return entries


def _surprise(probabilities: Floats) -> Floats:
    """Overwrites its argument."""
    np.log(probabilities.clip(LOG_LOSS_CLIP, np.inf, out=probabilities), out=probabilities)
    return np.subtract(0, probabilities, out=probabilities)
