"""What every multiclass map does to a block of rows: read the scores, normalise, and name the predicted class.

A score's *gap* is its logit less the largest in its row. A block has shape (n, K), and the `layout` in memory that is
quickest for that shape. Every sum has a fixed order, so a row's answer does not depend on its batch.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, Literal

import numpy as np

from calibrd.data.sample import Calibrated, Floats, Groups, Ints, Sample, ScoreType
from calibrd.errors import TooLarge
from calibrd.methods.method import Map

KEEPS_CLASS = "keeps the predicted class"

BLOCK_VALUES = 2**16  # a block and its temporaries stay in the processor's cache
_LEAST_ROW_VALUES = 4  # a shorter row counts as this long, since a kernel takes as much room for it
LEAST_PROBABILITY = 1e-15  # the others' share must be large enough for float64 to tell the top class from 1
WIDEST_GAP = 1e12  # squares and sums of gaps stay finite in float32
MOST_MATRIX_CLASSES = 1_500  # a fit holds some 35 matrices of K² numbers
_LOWEST_LOGIT = -1e290  # can be taken from the largest float64 without overflow
_TINY = float(np.finfo(np.float64).tiny)
_MOST_FLOAT64_VALUES = 2**13
FEW_CLASSES, _MANY_ROWS = 20, 200  # about where the two layouts take equally long
_COLUMN_OF_COUNTDOWN = np.arange(FEW_CLASSES, -1, -1)
_COUNTDOWN = _COLUMN_OF_COUNTDOWN.astype(np.uint8)
_TILE_ROWS = 16  # a whole number of every BLAS kernel's rows, and enough to pay for reading the matrix
_PROBES = 16  # rows on which a BLAS is tried
_WIDEST_TILED_MATRIX = 512  # a larger one would not stay in the cache from one tile to the next

Transform = Callable[[Floats], Floats]  # of a block of rows
Layout = Literal["C", "F"]


def layout(block: Floats) -> Layout:
    """numpy pays for each run of memory that it loops over, so many short rows are stored a class at a time."""
    rows, classes = block.shape
    return "F" if classes <= FEW_CLASSES and rows >= _MANY_ROWS else "C"


def _block_rows(classes: int, least_rows: int = 64) -> int:
    return max(BLOCK_VALUES // max(classes, _LEAST_ROW_VALUES), least_rows) // _TILE_ROWS * _TILE_ROWS


def row_blocks(array: Floats, least_rows: int = 64) -> Iterator[slice]:
    """Slices of the rows of `array` (n, K) that each fit the processor's cache."""
    step = _block_rows(array.shape[1], least_rows)
    return (slice(start, start + step) for start in range(0, len(array), step))


def in_blocks(answer: Callable[[Floats], Calibrated]) -> Map:
    """Turns a function of a block of scores into a map whose working memory does not grow with the batch."""

    def apply(scores: Floats, groups: Groups) -> Calibrated:
        if len(scores) <= _block_rows(scores.shape[1]):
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


def take_per_row(values: Floats, columns: Ints) -> Floats:
    """From each row of `values` (n, K), the entry in its one of `columns` (n,)."""
    return values.take(columns + np.arange(0, values.size, values.shape[1]))


def row_maxima(values: Floats) -> Floats:
    """Each row's largest value, of shape (n, 1)."""
    if values.flags.c_contiguous:
        return take_per_row(values, values.argmax(1))[:, None]  # in a third of `max`'s time
    maxima: Floats = values.max(axis=1, keepdims=True)
    return maxima


def row_argmax(values: Floats) -> Ints:
    """The first column that holds each row's largest value."""
    if values.flags.c_contiguous or values.shape[1] > FEW_CLASSES:
        return np.asarray(values.argmax(1))
    # `argmax` would copy the block row by row, and then spend most of its time on mispredicted branches.
    countdowns = (values == row_maxima(values)) * _COUNTDOWN[: values.shape[1]]
    return np.asarray(_COLUMN_OF_COUNTDOWN.take(countdowns.max(axis=1)))


def row_sums(values: Floats) -> Floats:
    """Each row's sum, of shape (..., 1), which is rounded alike in either layout."""
    if values.shape[-1] <= FEW_CLASSES and values.ndim == 2:
        return class_sums(np.ascontiguousarray(values.T)).T
    sums: Floats = np.vecdot(np.ascontiguousarray(values), _ones(values.shape[-1], values.dtype))[..., None]
    return sums


def class_sums(columns: Floats) -> Floats:
    """The sums (..., 1, n) of C-contiguous `columns` (..., K, n), added in the order of the classes."""
    if columns.shape[-1] == 1:  # `reduce` would add a lone column in pairs, and so round it differently
        return np.add.accumulate(columns, -2)[..., -1:, :]
    sums: Floats = np.add.reduce(columns, -2, keepdims=True)
    return sums


@lru_cache(maxsize=64)
def _ones(length: int, dtype: Any) -> Floats:
    return np.ones(length, dtype)


def logits_of(scores: Floats, score_type: ScoreType, floor: float, ceiling: float = np.inf) -> Floats:
    """A new float64 array (n, K) of the logits, or the logarithms of the probabilities, with the scores in bounds."""
    logits: Floats = scores.clip(floor, ceiling, dtype=np.float64, order=layout(scores))
    return np.log(logits, logits) if score_type == "probability" else logits


def gaps_of(scores: Floats, score_type: ScoreType, floor: float = _LOWEST_LOGIT, widest: float = WIDEST_GAP) -> Floats:
    """Gaps (n, K) from −`widest` to 0. They are the same whether logits or their softmax were sent."""
    gaps = logits_of(scores, score_type, floor)
    gaps -= row_maxima(gaps)
    return gaps.clip(-widest, 0.0, out=gaps)


def typical_gap(gaps: Floats) -> float:
    """How far a class that is not on top usually lies below it."""
    return max(-float(np.median(gaps[gaps < 0])), 1e-12) if gaps.any() else 1.0


def probabilities_of(scores: Floats, score_type: ScoreType) -> Floats:
    """The probabilities (n, K) that the scores claim."""
    if score_type == "probability":
        return normalise(np.array(scores, dtype=np.float64, order=layout(scores)))
    return normalise(np.exp(gaps_of(scores, score_type)))


def normalise(masses: Floats, total: Floats | float = 1.0) -> Floats:
    """Scales each row to sum to its `total`, in place."""
    masses *= total / row_sums(masses)
    return masses


def softmax_of_gaps(gaps: Floats, total: Floats | float = 1.0) -> Floats:
    """Probabilities strictly inside (0, 1) from logits whose largest in each row is 0, in place."""
    np.exp(gaps, gaps)
    gaps += LEAST_PROBABILITY
    return normalise(gaps, total)


def softmax(logits: Floats, total: Floats | float = 1.0) -> Floats:
    """Probabilities strictly inside (0, 1), in place."""
    logits -= row_maxima(logits)
    return softmax_of_gaps(logits, total)


def whole_tiles(rows: int) -> int:
    """The least number of rows, from `rows` up, that a `product_with` need not pad."""
    return rows + -rows % _TILE_ROWS


def product_with(matrix: Floats, order: Layout = "C") -> Transform:
    """The function that multiplies rows (n, D) by `matrix` (D, M), and rounds a row alike in every batch.

    BLAS chooses its order of summing by the shapes, so it is only ever given tiles of one shape and `order`: the
    largest in which this BLAS treats all rows alike. A very large matrix takes the batch at once, and its answers
    agree between batches to rounding only.
    """
    matrix = np.require(matrix, requirements=[order, "A"])
    if min(matrix.shape) > _WIDEST_TILED_MATRIX:
        return lambda rows: rows @ matrix
    inputs, outputs = matrix.shape

    def multiply(rows: Floats) -> Floats:
        count = len(rows)
        if count % tile:
            rows, given = np.zeros((count + -count % tile, inputs), rows.dtype, order), rows
            rows[:count] = given
        product = np.empty((len(rows), outputs), rows.dtype, order)
        np.matmul(np.asarray(rows, order=order).reshape(-1, tile, inputs), matrix, product.reshape(-1, tile, outputs))
        return product[:count]

    probes = np.cos(np.arange(_PROBES * inputs, dtype=matrix.dtype)).reshape(_PROBES, inputs)
    for tile in (_TILE_ROWS, _TILE_ROWS // 2, 1):
        products = multiply(probes.repeat(tile, 0)).reshape(_PROBES, tile, outputs)
        if (products == products[:, :1]).all():
            break
    return multiply


def predict_argmax(probabilities: Floats) -> Calibrated:
    """The answer that predicts each row's most probable class."""
    served, predicted = np.ascontiguousarray(probabilities), row_argmax(probabilities)
    return Calibrated(served, predicted, take_per_row(served, predicted))


def class_keeping_map(transform: Transform) -> Map:
    """The map whose probabilities are a `transform` of the scores that keeps the classes' order."""

    def answer(scores: Floats) -> Calibrated:
        scores = np.asarray(scores, order=layout(scores))
        return preserve_argmax(row_argmax(scores), transform(scores))

    return in_blocks(answer)


def preserve_argmax(predicted: Ints, probabilities: Floats) -> Calibrated:
    """The answer of a map that keeps the classes' order, in which rounding may have tied `predicted` with another."""
    served, largest = np.ascontiguousarray(probabilities), row_argmax(probabilities)
    confidence = take_per_row(served, largest)
    if len(overtaken := (largest != predicted).nonzero()[0]):
        confidence[overtaken] = np.nextafter(confidence[overtaken], 1)
        served[overtaken, predicted[overtaken]] = confidence[overtaken]
    return Calibrated(served, predicted, confidence)


def require_room_for_matrix(sample: Sample) -> None:
    """Refuses more classes than a method with K² coefficients can fit."""
    if sample.class_count > MOST_MATRIX_CLASSES:
        detail = (
            f"This method fits a full matrix, which is possible for at most {MOST_MATRIX_CLASSES} classes, "
            f"but got {sample.class_count}. Use auto, vector or temperature."
        )
        raise TooLarge("too_many_classes", detail, "method")


def working_type(scores: Floats) -> type[np.floating[Any]]:
    """A large sample is fitted in float32, whose rounding is far below its sampling error."""
    return np.float64 if scores.size <= _MOST_FLOAT64_VALUES else np.float32


def class_major(scores: Floats, transform: Transform) -> Floats:
    """`transform` of the rows (n, K), transposed to (K, n) in the `working_type`, for a fit to pass over many times.

    Sums over classes then run along memory, which is several times faster when classes are few.
    """
    columns: Floats = np.empty(scores.shape[::-1], working_type(scores))
    for rows in row_blocks(scores):
        columns[:, rows] = transform(scores[rows]).T
    return columns
