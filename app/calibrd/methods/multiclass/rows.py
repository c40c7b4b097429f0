"""What every multiclass map does to a block of rows: read the scores, normalise, and name the predicted class.

All of it works along the last axis of C-contiguous float64 arrays, so a row's answer does not depend on its batch.
A single row takes cheaper calls to the same arithmetic, and constants are 0-d arrays, which numpy need not convert.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from calibrd.data.sample import Calibrated, Floats, Groups, Ints, Sample, ScoreType
from calibrd.errors import TooLarge
from calibrd.methods.method import Map

KEEPS_CLASS = "keeps the predicted class"

BLOCK_VALUES = 2**16  # a block and its temporaries stay in the processor's cache
LEAST_PROBABILITY = 1e-15  # the others' share must be large enough for float64 to tell the top class from 1
WIDEST_GAP = 1e12  # squares and sums of gaps stay finite in float32
OUTLYING_GAP = 30  # in typical gaps
MOST_MATRIX_CLASSES = 1_500  # a fit holds some 35 matrices of K² numbers
_LOWEST_LOGIT = -1e290  # can be taken from the largest float64 without overflow
_TINY = float(np.finfo(np.float64).tiny)
_LARGEST_ROW_BY_ROW_MATRIX = 2**18
_MOST_FLOAT64_VALUES = 2**13
_LEAST_MASS, _LOWEST_GAP = np.array(LEAST_PROBABILITY), np.array(-WIDEST_GAP)


def row_blocks(array: Floats, least_rows: int = 64) -> Iterator[slice]:
    step = max(BLOCK_VALUES // array.shape[1], least_rows)
    return (slice(start, start + step) for start in range(0, len(array), step))


def in_blocks(answer: Callable[[Floats], Calibrated]) -> Map:
    """Turns a function of a block of scores into a map whose working memory does not grow with the batch."""

    def apply(scores: Floats, groups: Groups) -> Calibrated:
        if scores.size <= BLOCK_VALUES:
            return answer(scores)
        columns: list[Any] = [np.empty(scores.shape), np.empty(len(scores), np.intp), np.empty(len(scores))]
        for rows in row_blocks(scores):
            for column, block in zip(columns, answer(scores[rows]), strict=False):
                column[rows] = block
        return Calibrated(*columns)

    return apply


def score_floor(sample: Sample) -> float:
    """The least score that a map will tell apart, which gives a probability of exactly 0 a logarithm.

    A zero says "less than this model can express", which is 0.01 for a forest of 100 trees and 1e-308 for naive Bayes.
    So all of a row's zeros together get less than the least positive probability in the sample.
    """
    if sample.score_type != "probability":
        return _LOWEST_LOGIT
    scores = sample.scores
    if scores.min() > 0:
        return _TINY
    least = min(float((scores[rows] + (scores[rows] == 0)).min()) for rows in row_blocks(scores))
    return max(least / scores.shape[1], _TINY)


def take_per_row(values: Floats, places: Ints) -> Floats:
    """One value of each row."""
    return values.ravel()[places if len(places) == 1 else places + np.arange(0, values.size, values.shape[1])]


def row_maxima(values: Floats) -> Floats:
    """Each row's largest value, of shape (n, 1), or a scalar for one row. Either takes a third of `max`'s time."""
    return values[0, values.argmax()] if len(values) == 1 else take_per_row(values, values.argmax(1))[:, None]


def row_totals(values: Floats) -> Floats:
    """Sums along the last axis, shaped as `row_maxima`."""
    length = values.shape[-1]
    return values.ravel().dot(_ones(length)) if values.size == length else row_sums(values)[..., None]


def row_sums(values: Floats) -> Floats:
    """Sums along the last axis, in half of `sum`'s time."""
    sums: Floats = np.vecdot(values, _ones(values.shape[-1]))
    return sums


@lru_cache(maxsize=64)
def _ones(length: int) -> Floats:
    return np.ones(length)


def at_least(values: Floats, floor: Floats | float) -> Floats:
    """`clip` is three times as fast on a block, and `maximum` twice as fast on a row."""
    raised: Floats = np.maximum(values, floor) if len(values) == 1 else values.clip(floor, np.inf)
    return raised


def logits_of(scores: Floats, score_type: ScoreType, floor: Floats | float = _LOWEST_LOGIT) -> Floats:
    logits: Floats = at_least(np.ascontiguousarray(scores, np.float64), floor)
    return np.log(logits, logits) if score_type == "probability" else logits


def unbounded_gaps_of(scores: Floats, score_type: ScoreType, floor: Floats | float) -> Floats:
    """`gaps_of`, one call sooner, for a map that bounds the gaps itself."""
    gaps = logits_of(scores, score_type, floor)
    gaps -= row_maxima(gaps)
    return gaps


def gaps_of(scores: Floats, score_type: ScoreType, floor: Floats | float = _LOWEST_LOGIT) -> Floats:
    """Logits less their row's largest, so at most 0: the same whether logits or their softmax were sent."""
    gaps = unbounded_gaps_of(scores, score_type, floor)
    return gaps if score_type == "probability" else at_least(gaps, _LOWEST_GAP)


def typical_gap(gaps: Floats) -> float:
    """How far a class that is not on top usually lies below it."""
    return max(-float(np.median(gaps[gaps < 0])), 1e-12) if gaps.any() else 1.0


def probabilities_of(scores: Floats, score_type: ScoreType) -> Floats:
    if score_type == "probability":
        return normalise(np.array(scores, dtype=np.float64, order="C"))
    return normalise(np.exp(gaps_of(scores, score_type)))


def normalise(masses: Floats, total: Floats | None = None) -> Floats:
    """Scales each row to sum to 1, or to its `total`, in place."""
    sums = row_totals(masses)
    masses /= sums if total is None else sums / total
    return masses


def softmax_of_gaps(gaps: Floats, total: Floats | None = None) -> Floats:
    """Probabilities strictly inside (0, 1) from logits whose largest in each row is 0, in place."""
    np.exp(gaps, gaps)
    gaps += _LEAST_MASS
    return normalise(gaps, total)


def softmax(logits: Floats, total: Floats | None = None) -> Floats:
    """Probabilities strictly inside (0, 1), in place."""
    logits -= row_maxima(logits)
    return softmax_of_gaps(logits, total)


def product_with(matrix: Floats) -> Callable[[Floats], Floats]:
    """The function that multiplies rows by `matrix`. BLAS rounds a row differently in different batches.

    So it is given one row at a time, which costs a pass over the matrix for each. A matrix too large for the cache
    takes the batch at once, and its answers agree between batches to rounding only.
    """
    if matrix.size > _LARGEST_ROW_BY_ROW_MATRIX:
        return lambda rows: rows @ matrix
    matrix = np.require(matrix, requirements=["C", "A"])
    return lambda rows: rows.dot(matrix) if len(rows) == 1 else np.vecmat(rows, matrix)


def predict_argmax(probabilities: Floats) -> Calibrated:
    predicted = probabilities.argmax(1)
    return Calibrated(probabilities, predicted, take_per_row(probabilities, predicted))


def preserve_argmax(predicted: Ints, probabilities: Floats) -> Calibrated:
    """The answer of a map that keeps the classes' order, in which rounding may have tied `predicted` with another."""
    places = probabilities.argmax(1)
    confidence = take_per_row(probabilities, places)
    if places.tobytes() != predicted.tobytes():
        overtaken = np.flatnonzero(places != predicted)
        confidence[overtaken] = np.nextafter(confidence[overtaken], 1)
        probabilities[overtaken, predicted[overtaken]] = confidence[overtaken]
    return Calibrated(probabilities, predicted, confidence)


def require_room_for_matrix(sample: Sample) -> None:
    if (classes := sample.scores.shape[1]) > MOST_MATRIX_CLASSES:
        detail = (
            f"This method fits a full matrix, which is possible for at most {MOST_MATRIX_CLASSES} classes, "
            f"but got {classes}. Use auto, vector or temperature."
        )
        raise TooLarge("too_many_classes", detail, "method")


def class_major(scores: Floats, transform: Callable[[Floats], Floats]) -> Floats:
    """`transform` of the rows, transposed to (columns, rows) for a fit to pass over many times.

    Sums over classes then run along memory, which is several times faster when classes are few. Large samples are
    held in float32: its rounding is far below their sampling error.
    """
    dtype: Any = np.float64 if scores.size <= _MOST_FLOAT64_VALUES else np.float32
    columns: Floats = np.empty((transform(scores[:1]).shape[1], len(scores)), dtype)
    for rows in row_blocks(scores):
        columns[:, rows] = transform(scores[rows]).T
    return columns
