"""The map that `auto` serves: a blend of M softmax members that share their features.

A row's gaps go through two tables, giving φ (2K numbers; stored matrices have each class's pair side by side). Its
kernel with each of H landmark rows is exp(−‖φ − landmark‖²). Each member's logits are linear in φ and the kernel. A
member has an output per class, and one more if rows of an unknown class were seen.

The arithmetic is in the precision of the fit, until the blend is normalised in float64. It is laid out a class at a
time, so the last axis of each array here runs over the n rows.
"""

from typing import Any

import numpy as np

from calibrd.data.sample import Calibrated, Floats, ScoreType
from calibrd.methods.method import Map, Params
from calibrd.methods.multiclass.curve import GapTables
from calibrd.methods.multiclass.rows import (
    Transform,
    class_sums,
    gaps_of,
    in_blocks,
    layout,
    normalise,
    predict_argmax,
    product_with,
    whole_tiles,
)

_LEAST_PROBABILITY = 1e-13  # well above the rounding of a blend's sum, so that none reaches 1
_WIDEST_SAFE_LOGIT = 70  # sums of its exponential, and that of its negative, are well inside float32
_MOST_DENSE_CLASSES = 32  # up to here, a class's own slopes cost least as entries of a matrix that is mostly zeros


def _by_table(values: Floats) -> Floats:
    """Reorders the last axis (2K) from each class's pair side by side to one table's values after the other's."""
    return np.concatenate([values[..., 0::2], values[..., 1::2]], axis=-1)


def _product(matrices: Floats, dtype: Any) -> Transform:
    """The function that multiplies `matrices` (..., D) by columns (D, n), giving (..., n)."""
    times = product_with(matrices.reshape(-1, matrices.shape[-1]).T.astype(dtype), "F")
    return lambda columns: times(columns.T).T.reshape(*matrices.shape[:-1], columns.shape[1])


def _own_logits(slopes: Floats, values: Floats) -> Floats:
    """(members, outputs, n), from `slopes` (members, outputs, 2) and `values` of φ (2K, n).

    Each class has slopes on its own pair of φ, and the unknown class on the pairs' mean.
    """
    pairs = values.reshape(2, classes := len(values) // 2, values.shape[1])
    if slopes.shape[1] > classes:
        pairs = np.concatenate([pairs, class_sums(pairs) / classes], axis=1)
    logits: Floats = slopes[..., :1] * pairs[0]
    logits += slopes[..., 1:] * pairs[1]
    return logits


def _linear_logits(slopes: Floats, linear: Floats, intercepts: Floats, dtype: Any) -> Transform:
    """From the features to all but the kernel's part of the logits (members, outputs, n).

    `linear` (members, outputs, 2K) may be for the last members only. Their own slopes join its matrices.
    """
    plain = len(slopes) - len(linear)
    own_slopes, own_intercepts = slopes[:plain].astype(dtype), intercepts[:plain, :, None].astype(dtype)

    def own_logits(features: Floats) -> Floats:
        logits = _own_logits(own_slopes, features[:-2])
        logits += own_intercepts
        return logits

    if not len(linear):
        return own_logits
    matrices = linear + _own_logits(slopes[plain:], np.eye(linear.shape[-1]))
    times = _product(np.dstack([matrices, intercepts[plain:], 0 * intercepts[plain:]]), dtype)
    return (lambda features: np.concatenate([own_logits(features), times(features)])) if plain else times


def _with_kernel(linear_logits: Transform, landmarks: Floats, matrices: Floats, dtype: Any) -> Transform:
    """Adds what the kernel with `landmarks` (H, 2K) gives the last members, by `matrices` (members, outputs, H)."""
    expanded = np.column_stack([2 * landmarks, -np.vecdot(landmarks, landmarks), -np.ones(len(landmarks))])
    exponents_of, times = _product(expanded, dtype), _product(matrices, dtype)

    def logits_of(features: Floats) -> Floats:
        np.add.reduce(np.square(features[:-2]), out=features[-1])
        exponents, logits = exponents_of(features), linear_logits(features)
        logits[-len(matrices) :] += times(np.exp(exponents, exponents))
        return logits

    return logits_of


def _member_logits(params: Params, landmarks: Floats, centre: Floats) -> tuple[Transform, float]:
    """The function from the features to the logits (members, outputs, n), and a bound on their size for any scores."""
    slopes, classes, dtype = params["slopes"], params["classes"], centre.dtype
    linear, kernel = (
        params.get(name, np.empty((width, 0))).T.reshape(-1, slopes.shape[1], width)
        for name, width in (("linear", 2 * classes), ("kernel", len(landmarks)))
    )
    if classes > _MOST_DENSE_CLASSES:
        linear = linear[np.logical_or.accumulate(linear.any(axis=(1, 2)))]
    linear = _by_table(linear)
    intercepts = params["intercepts"] + _own_logits(slopes, centre[:, None])[..., 0]
    intercepts[len(slopes) - len(linear) :] += linear @ centre
    logits_of = _linear_logits(slopes, linear, intercepts, dtype)
    if len(kernel):
        logits_of = _with_kernel(logits_of, landmarks - centre, kernel, dtype)
    reach = abs(params["tables"][..., None] - centre.reshape(2, classes)).max(axis=0).reshape(-1, 1)
    parts = abs(intercepts), _own_logits(abs(slopes), reach), abs(linear) @ reach, abs(kernel).sum(axis=-1)
    return logits_of, sum(part.max(initial=0) for part in parts)


def blend_function(params: Params) -> Transform:
    """The function from a block of gaps (n, K) to each output's probability (n, outputs), in the fit's precision."""
    dtype, classes = np.dtype(params.get("precision", "float64")), params["classes"]
    tables, shares = GapTables(params["gaps"], params["tables"].T, dtype), params["shares"].astype(dtype)[:, None, None]
    landmarks = _by_table(params.get("landmarks", np.zeros((1, 2 * classes))))
    centre = landmarks.mean(axis=0).astype(dtype)  # products of centred features lose far less to rounding
    member_logits, bound = _member_logits(params, landmarks, centre)
    centres, has_matrices = centre.reshape(2, classes, 1), "linear" in params

    def blend(gaps: Floats) -> Floats:
        rows = len(gaps)
        # φ, then 1 and the squared length of φ, so that one product adds intercepts or gives squared distances.
        features = np.zeros((2 * classes + 2, whole_tiles(rows) if has_matrices else rows), dtype)
        values = tables(gaps.T, out=features[:-2, :rows].reshape(2, classes, rows))
        values -= centres
        features[-2] = 1
        logits = member_logits(features)[..., :rows]
        if bound > _WIDEST_SAFE_LOGIT:
            logits -= np.maximum.reduce(logits, 1, keepdims=True)
        masses = np.exp(logits)
        masses *= shares / class_sums(masses)
        blended: Floats = np.add.reduce(masses, initial=_LEAST_PROBABILITY)
        return blended.T

    return blend


def load_blend(params: Params, score_type: ScoreType, reweigh: Transform | None = None) -> Map:
    """With an unknown class, the probabilities assume that the class is a known one, and the confidence does not.

    `reweigh` turns a block of the probabilities into masses of at most 1 to serve instead, in the same precision.
    """
    blend, classes, floor, widest = blend_function(params), params["classes"], params["floor"], -params["gaps"].item(0)

    def answer(scores: Floats) -> Calibrated:
        masses, known_share = blend(gaps_of(scores, score_type, floor, widest)), None
        if masses.shape[1] > classes:
            known = class_sums(masses.T[:classes])[0]
            masses, known_share = masses[:, :classes] / known[:, None], known / (known + masses[:, -1].astype(float))
        if reweigh:
            masses = reweigh(masses)
            masses += _LEAST_PROBABILITY
        served = predict_argmax(normalise(masses.astype(float, layout(masses))))
        return served if known_share is None else served._replace(confidence=served.confidence * known_share)

    return in_blocks(answer)
