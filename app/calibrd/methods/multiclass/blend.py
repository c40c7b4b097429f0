"""The map that `auto` serves: a blend of M softmax members that share their features.

A row's gaps go through two tables, giving φ (2K numbers; stored matrices have each class's pair side by side). Its
kernel with each of H landmark rows is exp(−‖φ − landmark‖²). Each member's logits are linear in φ and the kernel. A
member has an output per class, and one more if rows of an unknown class were seen.

The arithmetic is in the precision of the fit, until the blend is normalised in float64.
"""

import functools
from typing import Any

import numpy as np

from calibrd.data.sample import Calibrated, Floats, ScoreType
from calibrd.methods.method import Map, Params
from calibrd.methods.multiclass.curve import GapTables
from calibrd.methods.multiclass.rows import (
    Transform,
    gaps_of,
    in_blocks,
    normalise,
    predict_argmax,
    product_with,
    row_maxima,
    row_sums,
    take_per_row,
)

_LEAST_PROBABILITY = 1e-13  # well above the rounding of a blend's sum, so that none reaches 1


def _by_table(values: Floats) -> Floats:
    """Reorders the last axis (2K) from each class's pair side by side to one table's values after the other's."""
    return np.concatenate([values[..., 0::2], values[..., 1::2]], axis=-1)


def _products(matrix: Floats, members: int, outputs: int, dtype: Any) -> list[tuple[int, Transform]]:
    """The members that use `matrix`, each with the product by its own columns. The last member has the last ones."""
    parts = [matrix[:, first : first + outputs] for first in range(0, matrix.shape[1], outputs)]
    numbered = enumerate(parts, members - len(parts))
    return [(member, product_with(part.astype(dtype))) for member, part in numbered if part.any()]


def _rbf_kernel(landmarks: Floats) -> Transform:
    """The function from features (n, 2K) to their kernel (n, H) with `landmarks` (H, 2K)."""
    times, squares = product_with(2 * landmarks.T), np.vecdot(landmarks, landmarks)

    def kernel(features: Floats) -> Floats:
        exponents = times(features)
        exponents -= squares
        exponents -= row_sums(features * features)
        np.exp(exponents, out=exponents)
        return exponents

    return kernel


def blend_function(params: Params) -> Transform:
    """The function from a block of gaps (n, K) to the float64 probability (n, outputs) of each output."""
    dtype, classes = np.dtype(params.get("precision", "float64")), params["classes"]
    members, outputs = params["intercepts"].shape
    tables = GapTables(params["gaps"], params["tables"].T, dtype)
    landmarks = _by_table(params.get("landmarks", np.zeros((1, 2 * classes))))
    centre = landmarks.mean(axis=0).astype(dtype)  # products of centred features lose far less to rounding
    kernel_of = _rbf_kernel((landmarks - centre).astype(dtype))
    linear: Floats = np.empty((0, 0))
    intercepts = params["intercepts"]
    if "linear" in params:
        linear = _by_table(params["linear"].T).T
        intercepts = intercepts + (centre @ linear).reshape(members, outputs)
    linear_products = _products(linear, members, outputs, dtype)
    kernel_products = _products(params.get("kernel", np.empty((0, 0))), members, outputs, dtype)
    first_slopes, second_slopes, intercepts, shares = (
        array[:, None].astype(dtype)
        for array in (params["slopes"][..., 0], params["slopes"][..., 1], intercepts, params["shares"][:, None])
    )

    def blend(gaps: Floats) -> Floats:
        values = tables(gaps)
        # Each class has slopes on its own pair of φ, and the unknown class on the pairs' mean.
        own = values if outputs == classes else np.concatenate([values, row_sums(values) / classes], axis=2)
        logits = own[0] * first_slopes  # (members, n, outputs)
        logits += own[1] * second_slopes
        logits += intercepts
        if linear_products or kernel_products:
            features = np.concatenate(values, axis=1)
            features -= centre
            for member, times in linear_products:
                logits[member] += times(features)
            kernel = kernel_of(features) if kernel_products else features
            for member, times in kernel_products:
                logits[member] += times(kernel)
        logits -= row_maxima(logits.reshape(-1, outputs)).reshape(members, -1, 1)
        masses = normalise(np.exp(logits, out=logits), shares)
        blended: Floats = functools.reduce(np.add, masses).astype(np.float64)
        blended += _LEAST_PROBABILITY
        return normalise(blended)

    return blend


def load_blend(params: Params, score_type: ScoreType) -> Map:
    """With an unknown class, the probabilities assume that the class is a known one, and the confidence does not."""
    blend, classes, floor = blend_function(params), params["classes"], params["floor"]

    def answer(scores: Floats) -> Calibrated:
        blended = blend(gaps_of(scores, score_type, floor, -params["gaps"].item(0)))
        if blended.shape[1] == classes:
            return predict_argmax(blended)
        known = np.ascontiguousarray(blended[:, :classes])
        predicted = known.argmax(1)
        confidence = take_per_row(known, predicted)
        return Calibrated(normalise(known), predicted, confidence)

    return in_blocks(answer)
