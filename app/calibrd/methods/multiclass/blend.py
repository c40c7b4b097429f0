"""The map that `auto` serves: a blend of M softmax members that share their features.

A row's gaps go through two tables, giving φ (2K numbers, each class's pair side by side). Its likeness to each of H
landmark rows is exp(−‖φ − landmark‖²). Each member's logits are linear in φ and the likenesses. A member has an
output per class, and one more if rows of an unknown class were seen.

All the members are one matrix product, because a single row's cost is the number of numpy calls.
"""

from collections.abc import Callable

import numpy as np
import scipy

from calibrd.data.sample import Calibrated, Floats, ScoreType
from calibrd.methods.method import Map, Params
from calibrd.methods.multiclass.rows import (
    in_blocks,
    normalise,
    predict_argmax,
    product_with,
    take_per_row,
    unbounded_gaps_of,
)

_LEAST_PROBABILITY = 1e-13  # well above the rounding of a blend's sum, so that none reaches 1
_WIDEST_SAFE_LOGIT = 650  # its exponential, and that of its negative, are well inside float64


def feature_map(params: Params) -> Callable[[Floats], Floats]:
    """The function from a block of gaps to φ. It needs the params `gaps` and `tables` (knots, 2)."""
    knots = params["gaps"].copy()  # np.interp would copy a read-only array at every call
    tables = params["tables"] @ np.array([1, 1j])  # as one complex table, both are read by one search
    return lambda gaps: np.interp(gaps, knots, tables).view(np.float64)


def rbf_kernel(landmarks: Floats, features: Floats) -> Floats:
    squares = np.vecdot(features, features)[:, None] + np.vecdot(landmarks, landmarks)
    likenesses: Floats = np.exp(2 * features @ landmarks.T - squares)
    return likenesses


def _own_matrix(slopes: Floats, classes: int) -> "scipy.sparse.coo_array":
    """The (2K, M·outputs) matrix by which each class reads its own pair of φ, and the unknown class their means."""
    members, outputs, _ = slopes.shape
    features = np.tile(np.arange(2 * classes), (members, 1))
    columns = features // 2 + outputs * np.arange(members)[:, None]
    values = slopes[:, :classes].reshape(members, -1)
    if outputs > classes:
        features = np.hstack([features, features])
        columns = np.hstack([columns, np.broadcast_to(columns[:, -1:] + 1, columns.shape)])
        values = np.hstack([values, np.tile(slopes[:, classes] / classes, classes)])
    return scipy.sparse.coo_array(
        (values.ravel(), (features.ravel(), columns.ravel())), shape=(2 * classes, members * outputs)
    )


def _with_kernel(linear: Floats, intercepts: Floats, landmarks: Floats, kernel: Floats) -> Callable[[Floats], Floats]:
    times_first, times_kernel = product_with(np.hstack([2 * landmarks.T, linear])), product_with(kernel)
    constants = np.append(-np.vecdot(landmarks, landmarks), intercepts)[None]
    of_landmarks, of_members = np.s_[:, : len(landmarks)], np.s_[:, len(landmarks) :]
    of_kernel_members = np.s_[:, -kernel.shape[1] :]

    def logits(features: Floats) -> Floats:
        squares = (row := features[0]).dot(row) if len(features) == 1 else np.vecdot(features, features)[:, None]
        sums = times_first(features)
        sums += constants
        likenesses, corrected = sums[of_landmarks] - squares, sums[of_kernel_members]
        corrected += times_kernel(np.exp(likenesses, likenesses))
        return sums[of_members]

    return logits


def _member_logits(params: Params) -> tuple[Callable[[Floats], Floats], float]:
    """The function from φ to all the members' logits, side by side, and a bound on their size for any scores."""
    own, intercepts = _own_matrix(params["slopes"], params["classes"]), params["intercepts"].reshape(1, -1)
    largest_features = np.tile(np.abs(params["tables"]).max(axis=0), params["classes"])
    if "linear" not in params:
        sparse = own.T.tocsr()
        bound = float((abs(sparse) @ largest_features + np.abs(intercepts)).max())
        return lambda features: np.add((sparse @ features.T).T, intercepts, order="C"), bound

    linear = params["linear"] + own.toarray()
    bound = float((largest_features @ np.abs(linear) + np.abs(intercepts)).max())
    if not params["kernel"].size:
        times = product_with(linear)
        return lambda features: times(features) + intercepts, bound
    landmarks, kernel = params["landmarks"], params["kernel"]
    # A sum of likenesses is nowhere larger than its norm in the kernel's own space.
    bound += float(np.sqrt(np.abs(np.vecdot(kernel.T, kernel.T @ rbf_kernel(landmarks, landmarks))).max()))
    return _with_kernel(linear, intercepts, landmarks, kernel), bound


def blending(params: Params) -> Callable[[Floats], Floats]:
    """The function from a block of gaps to the probability of each output."""
    describe, (member_logits, bound) = feature_map(params), _member_logits(params)
    members, outputs = params["intercepts"].shape
    shares, least = params["shares"][None] * (1 - outputs * _LEAST_PROBABILITY), np.array(_LEAST_PROBABILITY)
    ones, may_overflow = np.ones(outputs), bound > _WIDEST_SAFE_LOGIT

    def blend(gaps: Floats) -> Floats:
        logits = member_logits(describe(gaps))
        if may_overflow:
            logits = logits.reshape(-1, members, outputs)
            logits = logits - np.maximum.reduce(logits, axis=2, keepdims=True)
        if len(gaps) == 1:
            masses: Floats = np.exp(logits).reshape(members, outputs)
            blended: Floats = (shares / masses.dot(ones)[None]).dot(masses)
        else:
            masses = np.exp(logits).reshape(-1, members, outputs)
            blended = np.vecmat(shares / np.matvec(masses, ones), masses)
        blended += least
        return blended

    return blend


def load_blend(params: Params, score_type: ScoreType) -> Map:
    blend, classes, floor = blending(params), params["classes"], np.array(params["floor"])

    def answer(scores: Floats) -> Calibrated:
        blended = blend(unbounded_gaps_of(scores, score_type, floor))
        if blended.shape[1] == classes:
            return predict_argmax(blended)
        known = np.ascontiguousarray(blended[:, :classes])
        predicted = known.argmax(1)
        confidence = take_per_row(known, predicted)
        return Calibrated(normalise(known), predicted, confidence)

    return in_blocks(answer)
