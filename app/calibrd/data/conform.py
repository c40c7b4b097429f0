"""The second step, once the calibrator is known: what a batch's scores and labels mean to it."""

from dataclasses import replace

import numpy as np

from calibrd.data.batch import Batch, Labels, locate
from calibrd.data.forms import FitForm, Form
from calibrd.data.labels import encode_labels, negative_label
from calibrd.data.sample import Floats, Sample
from calibrd.data.signature import Signature
from calibrd.data.spelling import label_key, show, show_some
from calibrd.data.validate import extremes, first_outside
from calibrd.errors import BadData, Conflict, Problem

__all__ = ["conform_scores", "encode_labels", "infer_signature", "to_sample"]

_SUM_TOLERANCE = 0.02


def infer_signature(form: Form, batch: Batch, existing: Signature | None) -> Signature:
    """The signature of a new calibrator or of bare probabilities, or else `existing` if the form agrees with it."""
    if existing is not None:
        _check_agreement(form, batch, existing)
        return existing
    scores, field = _judged(batch)
    class_count = _class_count(scores)
    score_type = form.score_type
    if field == "probabilities":
        if score_type not in (None, "probability"):
            detail = f"`score_type` is {score_type}, but without `name` only probabilities can be evaluated."
            raise BadData("conflicting_fields", detail, "score_type")
        score_type = "probability"
    elif score_type is None:
        low, high = extremes(scores)
        score_type = "probability" if low >= 0 and high <= 1 else "margin" if class_count is None else "logit"
    if class_count is None and form.classes is not None:
        detail = "`classes` names the columns of multiclass scores. For binary scores send `positive_label`."
        raise BadData("conflicting_fields", detail, "classes")
    if class_count is not None and form.positive_label is not None:
        detail = (
            f"`positive_label` is for binary scores, but these are rows of {class_count}. "
            "Send the positive class's column alone, or name the columns with `classes`."
        )
        raise BadData("conflicting_fields", detail, "positive_label")
    if form.classes is not None and len(form.classes) != class_count:
        detail = f"`classes` lists {len(form.classes)} names, but the rows have {class_count} columns."
        raise BadData("bad_shape", detail, "classes")
    signature = Signature(score_type, class_count, form.classes, form.positive_label)
    if form.positive_label is None:
        return signature
    return replace(signature, negative_label=negative_label(_labels(batch), form.positive_label))


def conform_scores(
    scores: Floats, signature: Signature, field: str = "scores", extent: tuple[float, float] | None = None
) -> Floats:
    """Checks the shape and the range, and renormalises rows of probabilities."""
    class_count = _class_count(scores)
    if class_count != signature.class_count:
        detail = f"`{field}` holds {_shape(class_count)}, but this calibrator takes {_shape(signature.class_count)}."
        if class_count == 2 and signature.class_count is None:
            detail += " Send the positive class's column alone."
        raise BadData("bad_shape", detail, field)
    if signature.score_type != "probability":
        return scores
    low, high = extent or extremes(scores)
    if low < 0 or high > 1:
        row, value = first_outside(scores, 0, 1)
        detail = f"`{field}` holds {value}, but probabilities lie in [0, 1]."
        raise BadData(
            "out_of_range", detail + " This calibrator's `score_type` is probability." * (field == "scores"), field, row
        )
    if class_count is None:
        return scores
    sums: Floats = np.add.reduce(scores, axis=1, dtype=np.float64, keepdims=True)
    low, high = extremes(sums)
    slack = _SUM_TOLERANCE + 1e-7  # a row that sums to exactly 0.98 passes in float32 too
    if low < 1 - slack or high > 1 + slack:
        row, value = first_outside(sums, 1 - slack, 1 + slack)
        detail = f"Row {row} of `{field}` sums to {value:.6g}, but probabilities sum to within {_SUM_TOLERANCE} of 1."
        raise BadData("bad_sum", detail + " For logits, fit with `score_type` logit." * (field == "scores"), field, row)
    return scores / sums.astype(scores.dtype, copy=False)


def to_sample(form: Form, batch: Batch, signature: Signature) -> Sample:
    """The labelled rows of a fit or an evaluation."""
    scores, field = _judged(batch)
    try:
        scores = conform_scores(scores, signature, field, batch.extent)
    except Problem as problem:
        raise locate(problem, batch.find_line) from None
    labels = encode_labels(_labels(batch), signature)
    if batch.weights is not None and not batch.weights.any():
        raise BadData("bad_weight", "Every weight is 0, which leaves no rows.", "weights")
    return Sample(scores, labels, signature.score_type, batch.weights, form.weight_type, batch.groups)


def _check_agreement(form: Form, batch: Batch, existing: Signature) -> None:
    if form.score_type is not None and form.score_type != existing.score_type:
        raise _differs("score_type", form.score_type, existing.score_type)
    if form.positive_label is not None:
        positive = 1 if existing.positive_label is None and existing.kind == "binary" else existing.positive_label
        if positive is None or label_key(form.positive_label) != label_key(positive):
            raise _differs("positive_label", show(form.positive_label), show(positive))
    if form.classes is not None:
        classes = existing.classes or range(existing.class_count or 0)
        if list(map(label_key, form.classes)) != list(map(label_key, classes)):
            raise _differs("classes", show_some(form.classes), show_some(classes) or "none")
    if isinstance(form, FitForm) and (class_count := _class_count(_judged(batch)[0])) != existing.class_count:
        raise _differs("scores", _shape(class_count), _shape(existing.class_count))


def _differs(field: str, sent: str, fixed: str) -> Conflict:
    detail = f"`{field}`: got {sent}, but this calibrator's first fit fixed {fixed}. To change it, fit a new name."
    return Conflict("signature_mismatch", detail, field)


def _judged(batch: Batch) -> tuple[Floats, str]:
    if batch.probabilities is not None:
        return batch.probabilities, "probabilities"
    assert batch.scores is not None
    return batch.scores, "scores"


def _labels(batch: Batch) -> Labels:
    assert batch.labels is not None
    return batch.labels


def _class_count(scores: Floats) -> int | None:
    return scores.shape[1] if scores.ndim == 2 else None


def _shape(class_count: int | None) -> str:
    return "one number for each row" if class_count is None else f"rows of {class_count} numbers"
