"""Binary and multiclass answers in the one form that every figure is computed from."""

from typing import NamedTuple, Self

import numpy as np

from calibrd.data.sample import UNKNOWN_CLASS, Bools, Calibrated, Floats, Ints, Sample, ScoreType, Selection
from calibrd.data.weights import as_counts, has_weight
from calibrd.numerics.links import sigmoid

LOG_LOSS_CLIP = 1e-15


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


def mean_losses(forecasts: Forecasts, weights: Floats | None) -> Losses:
    if forecasts.known is not None:
        weights = forecasts.known.astype(np.float64) if weights is None else weights * forecasts.known
    if weights is None:
        return Losses(float(forecasts.briers.mean()), float(forecasts.log_losses.mean()))
    total = weights.sum()
    if total == 0:
        return Losses(None, None)
    return Losses(float(weights @ forecasts.briers / total), float(weights @ forecasts.log_losses / total))


def weighed(sample: Sample, calibrated: Calibrated) -> tuple[Sample, Calibrated]:
    """Drops rows of no weight, and brings the rest to a scale at which their squares are safe to add.

    Equal sampling weights become None, and None goes with the type `count`.
    """
    if sample.weights is not None:
        present = has_weight(sample)
        if sample.weight_type == "count":
            present &= sample.weights > 1e-100  # counts are not rescaled, and the variance of these would vanish
        if not present.all():
            sample = sample.take(present)
            calibrated = Calibrated._make(None if column is None else column[present] for column in calibrated)
    scaled = as_counts(sample)
    weight_type = "count" if scaled.weights is None else sample.weight_type
    return Sample(
        sample.scores, sample.labels, sample.score_type, scaled.weights, weight_type, sample.groups
    ), calibrated


def _entries(probabilities: Floats, columns: Ints) -> Floats:
    entries: Floats = probabilities[np.arange(len(columns)), columns]
    return entries


def _surprise(probabilities: Floats) -> Floats:
    """Overwrites its argument."""
    np.log(np.maximum(probabilities, LOG_LOSS_CLIP, out=probabilities), out=probabilities)
    return np.subtract(0, probabilities, out=probabilities)
