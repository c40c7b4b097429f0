"""The correction that will hold next for a multiclass map: a weight for each class, and how sure the answers are."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from calibrd.corrections import LEAST_PROBABILITY, Correction
from calibrd.data.sample import UNKNOWN_CLASS, Calibrated, Floats, Ints, Sample
from calibrd.data.weights import row_weights
from calibrd.drift.binary import Tracking, track_binary
from calibrd.drift.coefficients import Setting, track
from calibrd.drift.filters import Priors
from calibrd.drift.timeline import HOURS, Timeline

# As in `Priors`: for a class, then for the power and the boost. With more classes, each is less likely to move.
CLASS_PRIOR, CLASS_VOLATILITY = (0.8, 0.3), 2.0
SHARPNESS_PRIORS = np.array([[0.4, 0.3, 0.7], [0.2, 0.05, 0.3]])
LEAST_POWER = 0.01
SHAPE_VALUES = 25_000  # enough to tell how the coefficients are correlated


@dataclass(frozen=True)
class _Rows:
    """Arrays of (classes, rows), so that sums over the classes add whole rows of memory.

    The coefficients are an offset for each class, if `offsets` is the number of classes, and then one for each shape.
    """

    timeline: Timeline
    start: Floats  # the logits when every coefficient is 0
    shapes: Floats  # (shapes, classes, rows)
    labels: Ints
    weights: Floats
    offsets: int

    def probabilities(self, coefficients: Floats) -> Floats:
        of_rows = coefficients.T.astype(self.start.dtype).repeat(np.diff(self.timeline.bounds[::HOURS]), axis=1)
        logits = self.start + np.einsum("skn,sn->kn", self.shapes, of_rows[self.offsets :])
        if self.offsets:
            logits += of_rows[: self.offsets]
        return _softmax(logits)

    def daily(self, coefficients: Floats) -> tuple[Floats, Floats]:
        slopes, information = self.hourly(coefficients)
        return slopes.sum(axis=1), information.sum(axis=1)

    def hourly(self, coefficients: Floats) -> tuple[Floats, Floats]:
        probabilities, rows = self.probabilities(coefficients), np.arange(len(self.labels))
        means = np.einsum("skn,kn->sn", self.shapes, probabilities)
        slopes = [(self.shapes[:, self.labels, rows] - means) * self.weights]
        variances = np.einsum("skn,skn,kn->sn", self.shapes, self.shapes, probabilities) - means**2
        information = [np.maximum(variances, 0) * self.weights]
        if self.offsets:
            residuals = probabilities * -self.weights
            # Raising one class lowers the others, whose own offsets would take the same change for theirs again.
            information.insert(0, residuals * (probabilities - 1) * (self.offsets / (self.offsets - 1)))
            residuals[self.labels, rows] += self.weights
            slopes.insert(0, residuals)
        hourly_slopes, hourly_information = (
            np.concatenate([self.timeline.hourly_sums(part.T) for part in parts], axis=-1)
            for parts in (slopes, information)
        )
        return hourly_slopes, hourly_information

    def with_offsets(self, offsets: Floats, coefficients: Floats) -> Self:
        by_hour = offsets.reshape(-1, self.offsets).T.astype(self.start.dtype)
        return replace(self, start=self.start + by_hour[:, self.timeline.hour_of_row()])


def track_classes(rows: Sample, answer: Calibrated, guess: Correction, setting: Setting, keeps_class: bool) -> Tracking:
    """`rows` are in time order, with weights that act as counts, and `answer` is the method's map of them."""
    assert answer.predicted is not None
    assert answer.confidence is not None
    classes, known = rows.class_count, rows.labels != UNKNOWN_CLASS
    probabilities = np.ascontiguousarray(answer.probabilities.T, np.float32)
    features = np.array([np.log(np.maximum(probabilities, LEAST_PROBABILITY)), probabilities])
    shift = np.zeros(classes) if guess.shift is None else guess.shift
    start = guess.power * features[0] + guess.boost * features[1] + shift[:, None].astype(np.float32)
    labels, weights = np.maximum(rows.labels, 0), (row_weights(rows) * known).astype(np.float32)
    offsets = 0 if keeps_class else classes

    mixing, by_class, first = _uncorrelated(features, start, labels, weights, with_offsets=not keeps_class)
    shapes = np.tensordot(mixing.astype(np.float32), features, 1) + by_class[..., None].astype(np.float32)
    model = _Rows(setting.timeline, start, shapes, labels, weights, offsets)
    of_class = [*CLASS_PRIOR, min(CLASS_VOLATILITY / classes, 0.5)]
    priors = Priors(*np.vstack([np.tile(of_class, (offsets, 1)), SHARPNESS_PRIORS]).T)
    first = np.append(np.zeros(offsets), first)
    model, fitted, ahead, weekly = track(model, first, priors, setting, varying=offsets + 1, seasonal=offsets)

    mean = ahead.mean[-1]
    power, boost = (np.array([guess.power, guess.boost]) + mean[offsets:] @ mixing).tolist()
    power = max(power, LEAST_POWER)
    correction = Correction(
        power=power,
        boost=max(boost, LEAST_POWER - power),  # any less, and a likelier class could fall behind another
        shift=guess.shift if keeps_class else shift + mean[:offsets] + mean[offsets:] @ by_class,
        weekly=weekly,
        timezone=setting.timezone or "UTC",
    )
    at_rest = ahead.at_rest[-1]
    top = answer.probabilities[np.arange(len(rows)), answer.predicted]
    if not known.all() or not np.allclose(top, answer.confidence):
        # The confidence allows for unknown classes, whose share can drift too. It is a binary forecast of its own.
        corrected = model.probabilities(fitted)
        confidence = np.minimum(corrected.max(axis=0) * (answer.confidence / top), 1)
        is_right = (corrected.argmax(axis=0) == rows.labels).astype(np.int8)
        forecasts = Sample(confidence, is_right, "probability", rows.weights)
        tracked = track_binary(forecasts, Correction(), Correction(curve=guess.curve), replace(setting, timezone=None))
        correction, at_rest = replace(correction, curve=tracked.correction.curve), np.append(at_rest, tracked.at_rest)
    return Tracking(correction, at_rest)


def _softmax(logits: Floats) -> Floats:
    """Along the first axis, in place."""
    logits -= logits.max(axis=0)
    np.exp(np.maximum(logits, -60, out=logits), out=logits)  # smaller float32 numbers are slow to multiply
    logits /= logits.sum(axis=0)
    return logits


def _uncorrelated(
    features: Floats, start: Floats, labels: Ints, weights: Floats, with_offsets: bool
) -> tuple[Floats, Floats, Floats]:
    """Turns the two features into shapes that are uncorrelated with each other and with the classes' offsets.

    Shape s is mixing[s]·features + by_class[s], and has a variance of 1 between the classes of an average row. Returns
    `mixing` (2, 2), `by_class` (2, classes) and a first guess at the shapes' coefficients.
    """
    from scipy.optimize import minimize_scalar

    some = np.flatnonzero(weights)
    some = some[:: max(min(len(some) * len(start) // SHAPE_VALUES, len(some) // 2_000), 1)]
    features, start = features[..., some].astype(np.float64), start[:, some].astype(np.float64)
    at_labels, shares = (labels[some], np.arange(len(some))), weights[some] / weights[some].sum(dtype=np.float64)

    def loss(change: float) -> float:
        return float(-shares @ np.log(_softmax(start + change * features[0])[at_labels]))

    # The information is weighed where the rows' probabilities really are, which may be far from an overconfident map's.
    change = minimize_scalar(loss, bounds=(-0.99, 1), options={"xatol": 0.01}).x
    probabilities = _softmax(start + change * features[0])
    weighted = probabilities * shares

    def centred(values: Floats) -> Floats:
        return np.asarray(values - (values * probabilities).sum(axis=-2, keepdims=True))

    by_class = np.zeros((2, len(start)))
    curvature = 1.5 * (weighted * (1 - probabilities)).sum(axis=1) + 1 / len(some)
    for _ in range(8 if with_offsets else 0):
        by_class -= (centred(features + by_class[..., None]) * weighted).sum(axis=-1) / curvature
    deviations = centred(features + by_class[..., None])
    covariance = np.einsum("skn,tkn,kn->st", deviations, deviations, weighted)
    root = np.linalg.cholesky(covariance + np.diag([1e-3, 1e-3]))
    mixing = np.linalg.inv(root)
    return mixing, mixing @ by_class, change * root[0]
