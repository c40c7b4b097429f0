"""The correction that will hold next for a multiclass map: a weight for each class, and how sure the answers are."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from calibrd.corrections import LEAST_PROBABILITY, Correction
from calibrd.data.sample import UNKNOWN_CLASS, Calibrated, Floats, Ints, Sample
from calibrd.data.weights import row_weights
from calibrd.drift.binary import Tracking, track_binary
from calibrd.drift.coefficients import Setting, track
from calibrd.drift.filters import Priors
from calibrd.drift.timeline import HOURS, Timeline
from calibrd.methods.multiclass.rows import take_per_row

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
    observed: Floats  # each row's weight, at its label
    observed_shapes: Floats  # (shapes, rows): their values at the label
    weights: Floats
    offsets: int

    def probabilities(self, coefficients: Floats) -> Floats:
        of_rows = coefficients.T.astype(self.start.dtype).repeat(np.diff(self.timeline.bounds[::HOURS]), axis=1)
        logits: Floats = np.einsum("skn,sn->kn", self.shapes, of_rows[self.offsets :])
        logits += self.start
        if self.offsets:
            logits += of_rows[: self.offsets]
        return _softmax(logits)

    def daily(self, coefficients: Floats) -> tuple[Floats, Floats]:
        slopes, information = self._derivatives(coefficients, HOURS)
        return slopes[:, 0], information[:, 0]

    def hourly(self, coefficients: Floats) -> tuple[Floats, Floats]:
        return self._derivatives(coefficients, 1)

    def _derivatives(self, coefficients: Floats, hours: int) -> tuple[Floats, Floats]:
        probabilities, sums = self.probabilities(coefficients), partial(self.timeline.sums, hours=hours)
        means = np.einsum("skn,kn->sn", self.shapes, probabilities)
        variances = np.einsum("skn,kn->sn", self._squares, probabilities) - means**2
        slopes = [sums((self.observed_shapes - means) * self.weights)]
        information = [sums(np.maximum(variances, 0) * self.weights)]
        if self.offsets:
            expected = probabilities * self.weights
            of_classes = np.subtract(1, probabilities, out=probabilities)
            of_classes *= expected
            slopes.insert(0, sums(np.subtract(self.observed, expected, out=expected)))
            # Raising one class lowers the others, whose own offsets would take the same change for theirs again.
            information.insert(0, sums(of_classes) * (self.offsets / (self.offsets - 1)))
        return np.concatenate(slopes, axis=-1), np.concatenate(information, axis=-1)

    @cached_property
    def _squares(self) -> Floats:
        return self.shapes**2

    def with_offsets(self, offsets: Floats, coefficients: Floats) -> Self:
        by_hour = offsets.reshape(-1, self.offsets).T.astype(self.start.dtype)
        return replace(self, start=self.start + by_hour[:, self.timeline.hour_of_row()])


def track_classes(rows: Sample, answer: Calibrated, guess: Correction, setting: Setting, keeps_class: bool) -> Tracking:
    """`rows` are in time order, with weights that act as counts, and `answer` is the method's map of them."""
    assert answer.predicted is not None
    assert answer.confidence is not None
    classes, known = rows.class_count, rows.labels != UNKNOWN_CLASS
    features = np.empty((2, classes, len(rows)), np.float32)
    features[1] = answer.probabilities.T
    np.log(features[1].clip(LEAST_PROBABILITY, 1), out=features[0])
    shift = np.zeros(classes) if guess.shift is None else guess.shift
    start = _combined(np.array([guess.power, guess.boost]), features, shift)
    labels, weights = np.maximum(rows.labels, 0), (row_weights(rows) * known).astype(np.float32)
    offsets = 0 if keeps_class else classes

    mixing, by_class, first = _uncorrelated(features, start, labels, weights, with_offsets=not keeps_class)
    shapes, observed = _combined(mixing, features, by_class), np.zeros_like(start)
    at_labels = labels.astype(np.intp) * len(rows) + np.arange(len(rows))
    observed.put(at_labels, weights)
    model = _Rows(setting.timeline, start, shapes, observed, shapes.reshape(2, -1).take(at_labels, 1), weights, offsets)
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
    top = take_per_row(answer.probabilities, answer.predicted)
    if not known.all() or not np.allclose(top, answer.confidence):
        # The confidence allows for unknown classes, whose share can drift too. It is a binary forecast of its own.
        corrected = model.probabilities(fitted)
        confidence = np.minimum(corrected.max(axis=0) * (answer.confidence / top), 1)
        is_right = (corrected.argmax(axis=0) == rows.labels).astype(np.int8)
        forecasts = Sample(confidence, is_right, "probability", rows.weights)
        tracked = track_binary(forecasts, Correction(), Correction(curve=guess.curve), replace(setting, timezone=None))
        correction, at_rest = replace(correction, curve=tracked.correction.curve), np.append(at_rest, tracked.at_rest)
    return Tracking(correction, at_rest)


def _combined(mixing: Floats, features: Floats, by_class: Floats) -> Floats:
    """mixing·features + by_class (..., classes, rows), for `mixing` (..., 2) and `by_class` (..., classes)."""
    combined = np.tensordot(mixing.astype(features.dtype), features, 1)
    combined += by_class[..., None].astype(features.dtype)
    return combined


def _softmax(logits: Floats) -> Floats:
    """Along the first axis, in place."""
    logits -= logits.max(axis=0)
    np.exp(logits.clip(-60, 0, out=logits), out=logits)  # smaller float32 numbers are slow to multiply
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
    features, start = features.take(some, axis=-1), start.take(some, axis=-1)
    at_labels, shares = (labels[some], np.arange(len(some))), weights[some] / weights[some].sum(dtype=np.float64)

    def loss(change: float) -> float:
        return float(-shares @ np.log(_softmax(start + float(change) * features[0])[at_labels]))

    # The information is weighed where the rows' probabilities really are, which may be far from an overconfident map's.
    change = minimize_scalar(loss, bounds=(-0.99, 1), options={"xatol": 0.01}).x
    probabilities = _softmax(start + change * features[0].astype(np.float64))
    weighted = probabilities * shares

    def centred(values: Floats) -> Floats:
        return np.asarray(values - np.einsum("skn,kn->sn", values, probabilities)[:, None])

    by_class, totals, slopes = np.zeros((2, len(start))), weighted.sum(axis=1), np.vecdot(centred(features), weighted)
    curvature = 1.5 * np.vecdot(weighted, 1 - probabilities) + 1 / len(some)
    for _ in range(8 if with_offsets else 0):
        by_class -= (slopes + by_class * totals - by_class @ probabilities @ weighted.T) / curvature
    deviations = centred(features + by_class[..., None])
    covariance = (deviations * weighted).reshape(2, -1) @ deviations.reshape(2, -1).T
    root = np.linalg.cholesky(covariance + np.diag([1e-3, 1e-3]))
    mixing = np.linalg.inv(root)
    return mixing, mixing @ by_class, change * root[0]
