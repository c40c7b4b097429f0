"""What scores mean: telling their type, and bringing them to the form that maps take."""

import numpy as np

from calibrd.data.class_names import class_columns
from calibrd.data.kind import TRAITS, kind_of, positive_scores
from calibrd.data.sample import Floats
from calibrd.data.signature import SentScoreType, Signature
from calibrd.data.spelling import MULTI_LABEL_ADVICE
from calibrd.data.validate import LARGEST_NUMBER, extremes, first_outside, first_row
from calibrd.errors import BadData

_RANGE_TOLERANCE = 1e-3  # a step of float16 at 1, and far more than printing or float32 adds
_SUM_TOLERANCE = 0.02 + 1e-7  # a row that sums to exactly 0.98 passes in float32 too
_WIDEST_SUM_TOLERANCE = 0.5
_MASKED_LOGIT_GAP = 37.0  # so far below the largest logit, a class adds nothing to a float64 sum
_ROWS_TO_TELL_TYPE = 10_000


def infer_score_type(scores: Floats, extent: tuple[float, float]) -> SentScoreType:
    """What scores of shape (n,) or (n, K) are, if nobody says. `extent` is their least and greatest."""
    low, high = extent
    if low >= -_RANGE_TOLERANCE and high <= 1 + _RANGE_TOLERANCE:
        return "probability"
    if low == -np.inf and high <= _RANGE_TOLERANCE:
        return "log_probability"
    if scores.ndim == 2:
        # Most rows decide, so that a stray one is refused by its number and does not turn the rest into logits.
        rows = scores[:: 1 + len(scores) // _ROWS_TO_TELL_TYPE]
        sums = np.where(rows.min(axis=1) >= -_RANGE_TOLERANCE, rows.sum(axis=1, dtype=np.float64), 0)
        if np.mean(abs(sums - 1) <= _SUM_TOLERANCE) > 0.5:
            return "probability"
        if np.mean(abs(sums / 100 - 1) <= _SUM_TOLERANCE + _rounding_error(rows / 100)) > 0.5:
            return "percent"
    return TRAITS[kind_of(scores)].unbounded_score_type


def conform(
    scores: Floats,
    signature: Signature,
    field: str,
    extent: tuple[float, float] | None = None,
    names: tuple[str, ...] | None = None,
    from_percent: bool = False,
) -> Floats:
    """Scores as the calibrator's maps take them: finite, of shape (n,) if binary and (n, K) in class order if not."""
    columns = scores.shape[1] if scores.ndim == 2 else None
    # A binary model's one score says all that its two columns do, and it is what stored rows hold.
    if columns != signature.class_count and columns != signature.sent_columns:
        raise _wrong_shape(columns, signature, field)
    if names is not None and columns is not None and (order := class_columns(names, signature, field)):
        scores = np.ascontiguousarray(scores[:, order])
    low, high = extent or extremes(scores)
    if from_percent and signature.sent_score_type not in ("probability", "percent"):
        detail = f"`{field}` holds percentages, but this calibrator's `score_type` is {signature.sent_score_type}."
        raise BadData("bad_value", detail, field)
    if signature.score_type == "probability":
        if columns is not None or signature.scale is not None or low < 0 or high > 1:
            scores = _probabilities(
                scores, "probability" if from_percent else signature.sent_score_type, field, low, high
            )
    elif low == -np.inf:
        scores = _unmasked(scores, signature, field)
    if columns is not None and signature.two_columns:
        return positive_scores(scores, signature.score_type, signature.positive_column)
    return scores


def column_count(scores: Floats) -> int | None:
    return scores.shape[1] if scores.ndim == 2 else None


def shape_in_words(columns: int | None) -> str:
    return "one number for each row" if columns is None else f"rows of {columns} numbers"


def _wrong_shape(columns: int | None, signature: Signature, field: str) -> BadData:
    found, wanted = shape_in_words(columns), shape_in_words(signature.sent_columns)
    advice = " Send the positive class's column alone." if columns == 2 and signature.traits.has_event else ""
    return BadData("bad_shape", f"`{field}` holds {found}, but this calibrator takes {wanted}.{advice}", field)


def _probabilities(scores: Floats, sent_as: SentScoreType, field: str, low: float, high: float) -> Floats:
    """Fractions in [0, 1], whose rows sum to 1."""
    if sent_as == "log_probability":
        return _from_logarithms(scores, field, high)
    whole = 100 if sent_as == "percent" else 1
    if low < 0 or high > whole:
        lowest, highest = -_RANGE_TOLERANCE * whole, (1 + _RANGE_TOLERANCE) * whole
        if low < lowest or high > highest:
            row, value = first_outside(scores, lowest, highest)
            detail = (
                f"`{field}` holds {value}, but its `score_type` is {sent_as}, which lies in [0, {whole}]. For other "
                "scores, a first fit or an evaluation takes `score_type` logit, log_probability or percent."
            )
            raise BadData("out_of_range", detail, field, row)
        scores = scores.clip(0, whole)
    if whole != 1:
        scores = scores / whole
    return scores if scores.ndim == 1 else _renormalised(scores, field, whole)


def _renormalised(probabilities: Floats, field: str, whole: int) -> Floats:
    sums: Floats = np.einsum("nk->n", probabilities, dtype=np.float64)[:, None]  # `sum` is slow on short rows
    low, high = extremes(sums)
    if low < 1 - _SUM_TOLERANCE or high > 1 + _SUM_TOLERANCE:
        errors = abs(sums[:, 0] - 1)
        doubtful = np.flatnonzero(errors > _SUM_TOLERANCE)
        if (wrong := errors[doubtful] > _rounding_error(probabilities[doubtful])).any():
            row = int(doubtful[first_row(wrong)])
            detail = (
                f"Row {row} of `{field}` sums to {sums.item(row) * whole:.6g}, which is further from {whole} than "
                f"rounding explains. For logits, send `score_type` logit. {MULTI_LABEL_ADVICE}"
            )
            raise BadData("bad_sum", detail, field, row)
    return probabilities / sums.astype(probabilities.dtype, copy=False)


def _rounding_error(probabilities: Floats) -> Floats:
    """The most that rounding can have moved each row's sum: half of its last decimal place for each class."""
    error = np.zeros(len(probabilities))
    for decimals in (5, 4, 3, 2):
        rounded = (abs(probabilities - probabilities.round(decimals)) < 1e-7).all(axis=1)
        error[rounded] = min(probabilities.shape[1] * 0.5 * 10.0**-decimals, _WIDEST_SUM_TOLERANCE)
    return error


def _from_logarithms(scores: Floats, field: str, high: float) -> Floats:
    """Rows are renormalised whatever their sum, as a language model spends some of its mass on other answers."""
    if high > _RANGE_TOLERANCE:
        row, value = first_outside(scores, -np.inf, _RANGE_TOLERANCE)
        detail = f"`{field}` holds {value}, but its `score_type` is log_probability, which is at most 0."
        raise BadData("out_of_range", detail, field, row)
    if scores.ndim == 1:
        return np.exp(np.minimum(scores, 0))
    masses: Floats = np.exp(scores - _row_maxima(scores, field), dtype=np.float64)
    masses /= masses.sum(axis=1, keepdims=True)
    return masses


def _unmasked(scores: Floats, signature: Signature, field: str) -> Floats:
    """A logit of minus infinity rules its class out. It becomes a finite one that does so too."""
    if scores.ndim == 1 or signature.score_type != "logit":
        row, value = first_outside(scores, -LARGEST_NUMBER, LARGEST_NUMBER)
        detail = f"`{field}` holds {value}; send finite numbers, or fit with `score_type` log_probability."
        raise BadData("bad_number", detail, field, row)
    masked = np.isneginf(scores)
    least = scores.min(axis=1, keepdims=True, where=~masked, initial=np.inf)
    return np.where(masked, np.minimum(least, _row_maxima(scores, field) - _MASKED_LOGIT_GAP), scores)


def _row_maxima(scores: Floats, field: str) -> Floats:
    maxima: Floats = scores.max(axis=1, keepdims=True)
    if (empty := np.isneginf(maxima)).any():
        row = first_row(empty)
        raise BadData("bad_number", f"Row {row} of `{field}` is -inf for every class.", field, row)
    return maxima
