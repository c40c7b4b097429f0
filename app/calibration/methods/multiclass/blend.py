"""The map that `auto` serves: a blend of M softmax members that share their features.

A row's gaps go through two tables, giving φ (2K numbers, each class's pair side by side). Its likeness to each of H
landmark rows is exp(−‖φ − landmark‖²). Each member's logits are linear in φ and the likenesses. A member has an
output per class, and one more if rows of an unknown class were seen.

All the members are one matrix product, because a single row's cost is the number of numpy calls.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.sparse import coo_array

from app.calibration.methods.method import Map, Params
from app.calibration.methods.multiclass.rows import gaps_of, in_blocks, most_probable, normalise, times
from app.calibration.sample import Calibrated, Floats, ScoreType

_LEAST_PROBABILITY = 1e-13  # well above the rounding of a blend's sum, so that none reaches 1


def describing(params: Params, score_type: ScoreType) -> Callable[[Floats], Floats]:
    """The function from a block of scores to φ. It needs the params `floor`, `gaps` and `tables` (knots, 2)."""
    floor, knots = params["floor"], params["gaps"].copy()  # np.interp would copy a read-only array at every call
    tables = params["tables"] @ np.array([1, 1j])  # as one complex table, both are read by one search
    return lambda scores: np.interp(gaps_of(scores, score_type, floor), knots, tables).view(np.float64)


def _own_matrix(slopes: Floats, classes: int) -> coo_array:
    """The (2K, M·outputs) matrix by which each class reads its own pair of φ, and the unknown class their means."""
    members, outputs, _ = slopes.shape
    features = np.tile(np.arange(2 * classes), (members, 1))
    columns = features // 2 + outputs * np.arange(members)[:, None]
    values = slopes[:, :classes].reshape(members, -1)
    if outputs > classes:
        features = np.hstack([features, features])
        columns = np.hstack([columns, np.broadcast_to(columns[:, -1:] + 1, columns.shape)])
        values = np.hstack([values, np.tile(slopes[:, classes] / classes, classes)])
    return coo_array((values.ravel(), (features.ravel(), columns.ravel())), shape=(2 * classes, members * outputs))


def _member_logits(params: Params) -> Callable[[Floats], Floats]:
    """The function from φ to all the members' logits, side by side."""
    own, intercepts = _own_matrix(params["slopes"], params["classes"]), params["intercepts"].ravel()
    if "landmarks" not in params:
        sparse = own.T.tocsr()
        return lambda features: np.add((sparse @ features.T).T, intercepts, order="C")

    landmarks, count = params["landmarks"], len(params["landmarks"])
    first = partial(times, matrix=np.hstack([2 * landmarks.T, params["linear"] + own.toarray()]))
    second = partial(times, matrix=params["kernel"])
    constants = np.append(-np.vecdot(landmarks, landmarks), intercepts)[None]

    def logits(features: Floats) -> Floats:
        sums = first(features)
        sums += constants
        likenesses = sums[:, :count] - np.vecdot(features, features, keepdims=True)
        answer = second(np.exp(likenesses, out=likenesses))
        answer += sums[:, count:]
        return answer

    return logits


def load_blend(params: Params, score_type: ScoreType) -> Map:
    describe, member_logits = describing(params, score_type), _member_logits(params)
    classes, (members, outputs) = params["classes"], params["intercepts"].shape
    shares = params["shares"][None] * (1 - outputs * _LEAST_PROBABILITY)
    least = np.array(_LEAST_PROBABILITY)

    def answer(scores: Floats) -> Calibrated:
        logits = member_logits(describe(scores)).reshape(-1, members, outputs)
        logits -= np.maximum.reduce(logits, axis=2, keepdims=True)
        masses = np.exp(logits, out=logits)
        blended = np.vecmat(shares / np.add.reduce(masses, axis=2), masses)
        blended += least
        if outputs == classes:
            return most_probable(blended)
        known = np.ascontiguousarray(blended[:, :classes])
        confidence = np.maximum.reduce(known, axis=1)
        return Calibrated(normalise(known), known.argmax(axis=1), confidence)

    return in_blocks(answer)
