"""The second step, once the calibrator is known: what a batch's scores and labels mean to it."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from calibrd.data.batch import Batch, Labels, locate
from calibrd.data.class_names import class_columns, require_known_order
from calibrd.data.clusters import separate_unclustered
from calibrd.data.forms import EvaluateForm, FitForm, Form
from calibrd.data.labels import classes_in_headers, encode_labels, means_true, negative_label
from calibrd.data.sample import Calibrated, Floats, Kind, Sample
from calibrd.data.scores import column_count, conform, infer_score_type, shape_in_words
from calibrd.data.signature import Label, SentScoreType, Signature
from calibrd.data.spelling import label_key, show, show_some
from calibrd.data.validate import extremes
from calibrd.errors import BadData, Conflict

__all__ = [
    "conform_scores",
    "encode_labels",
    "infer_signature",
    "reading_warnings",
    "served_probabilities",
    "to_sample",
]

_SIGNIFICANT_ERRORS = 4.0  # standard errors of a correlation; chance reaches it once in 30,000 samples


def infer_signature(
    form: Form, batch: Batch, existing: Signature | None, kinds: Collection[Kind] = ("binary", "multiclass")
) -> Signature:
    """The signature of a new calibrator or of bare scores, or else `existing` if the form agrees with it.

    Two columns are a binary model's, unless `kinds`, those that the method can fit, leaves only multiclass, or some
    labels are of an unknown class.
    """
    if existing is not None:
        if form.score_type or form.positive_label is not None or form.classes is not None or isinstance(form, FitForm):
            _check_agreement(form, batch, existing)
        return existing
    scores, field = _judged(batch)
    sent_type = _sent_type(form, batch, scores, field)
    if sent_type in ("log_probability", "percent"):
        signature = Signature("probability", scale=sent_type)
    else:
        signature = Signature(sent_type)
    columns = column_count(scores)
    if columns is None:
        return _with_binary_labels(signature, form, batch)
    classes = form.classes
    if classes is not None and len(classes) != columns:
        detail = f"`classes` lists {len(classes)} names, but the rows have {columns} columns."
        raise BadData("bad_shape", detail, "classes")
    headers = batch.score_names
    if classes is None and headers is not None and batch.labels is not None:
        classes = classes_in_headers(batch.labels, headers)
    signature = replace(signature, classes=classes)
    if headers is not None:
        if not batch.ordered:
            require_known_order(headers, signature, field)
        order = class_columns(headers, signature, field) or range(columns)
        signature = replace(signature, score_names=tuple(headers[position] for position in order))
    if columns == 2 and "binary" in kinds and not _has_unknown_class(batch.labels, classes):
        return _with_two_columns(signature, form.positive_label)
    if form.positive_label is not None:
        detail = (
            f"`positive_label` is for binary scores, but these are rows of {columns}. "
            "Send the positive class's column alone, or name the columns with `classes`."
        )
        raise BadData("conflicting_fields", detail, "positive_label")
    return replace(signature, kind="multiclass", class_count=columns)


def conform_scores(batch: Batch, signature: Signature) -> Floats:
    """The batch's scores, or else its probabilities, as the calibrator's maps take them."""
    scores, field = _judged(batch) if batch.scores is None else (batch.scores, "scores")
    try:
        if not batch.ordered and batch.score_names:
            require_known_order(batch.score_names, signature, field)
        return conform(scores, signature, field, batch.extent, batch.score_names, batch.from_percent)
    except BadData as problem:
        raise locate(problem, batch.find_line) from None


def served_probabilities(batch: Batch, signature: Signature) -> Calibrated | None:
    """The probabilities that observations say were served beside their scores, in the shape of a map's answer."""
    if batch.probabilities is None:
        return None
    as_fractions = replace(signature, score_type="probability", scale=None)
    try:
        served = conform(batch.probabilities, as_fractions, "probabilities", names=batch.probability_names)
    except BadData as problem:
        raise locate(problem, batch.find_line) from None
    served = np.ascontiguousarray(served, np.float64)
    return Calibrated(served) if served.ndim == 1 else Calibrated(served, served.argmax(axis=1), served.max(axis=1))


def to_sample(form: Form, batch: Batch, signature: Signature) -> Sample:
    """The labelled rows of a fit or an evaluation."""
    scores = conform_scores(batch, signature)
    assert batch.labels is not None
    labels = encode_labels(batch.labels, signature)
    if batch.weights is not None and not batch.weights.any():
        raise BadData("bad_weight", "Every weight is 0, which leaves no rows.", "weights")
    clusters = None if batch.clusters is None else separate_unclustered(batch.clusters)
    return Sample(
        scores, labels, signature.score_type, batch.weights, form.weight_type, batch.groups, clusters, batch.timestamps
    )


def reading_warnings(batch: Batch, sample: Sample) -> list[tuple[str, str]]:
    """The code and the detail of each doubt about how a batch was read, which its sample no longer shows."""
    scores, _ = _judged(batch)
    if column_count(scores) != 2 or sample.score_type == "probability" or not _sum_predicts(scores, sample):
        return list(batch.warnings)
    detail = (
        "The sum of the two columns predicts the labels better than their difference, as if they were two models' "
        "scores for one class. They were read as one model's scores for two classes. Send one model's column alone."
    )
    return [*batch.warnings, ("two_models", detail)]


def _sum_predicts(scores: Floats, sample: Sample) -> bool:
    """What two logits have in common cancels in the softmax, so it should say little about the label."""
    with np.errstate(all="ignore"):
        first, second = scores.T.astype(np.float64)
        of_sum, of_difference = np.corrcoef([sample.labels == 1, first + second, second - first])[0, 1:]
    return bool(abs(of_sum) > max(abs(of_difference), _SIGNIFICANT_ERRORS / np.sqrt(len(sample))))


def _sent_type(form: Form, batch: Batch, scores: Floats, field: str) -> SentScoreType:
    if form.score_type is not None:
        sent_type = form.score_type
    elif batch.from_percent:
        sent_type = "probability"
    else:
        sent_type = infer_score_type(scores, batch.extent or extremes(scores))
        if field == "probabilities" and sent_type in ("logit", "margin"):  # they are refused, with the row at fault
            sent_type = "probability"
    if sent_type == "margin" and isinstance(form, EvaluateForm):
        low, high = batch.extent or extremes(scores)
        detail = (
            f"`{field}` runs from {low:.6g} to {high:.6g}, and margins claim no probability that could be judged. Set "
            "`score_type` to logit, log_probability or percent if they are such, or give the `name` of a calibrator."
        )
        raise BadData("out_of_range", detail, "score_type")
    return sent_type


def _with_binary_labels(signature: Signature, form: Form, batch: Batch) -> Signature:
    if form.classes is not None:
        detail = "`classes` names the columns of multiclass scores. For binary scores send `positive_label`."
        raise BadData("conflicting_fields", detail, "classes")
    if form.positive_label is None or batch.labels is None:
        return signature
    if batch.labels.one_hot_names is not None:
        detail = "`positive_label` cannot name one of the one-hot columns. Send that column alone as the labels."
        raise BadData("conflicting_fields", detail, "positive_label")
    negative = negative_label(batch.labels, form.positive_label)
    return replace(signature, positive_label=form.positive_label, negative_label=negative)


def _with_two_columns(signature: Signature, positive_label: Label | None) -> Signature:
    """The positive class is the one named, else the one called 1, true or yes, else the second."""
    signature = replace(signature, two_columns=True)
    if signature.classes is None and (positive_label is None or means_true(positive_label)):
        return signature
    classes = signature.classes or (0, 1)
    keys = [label_key(name) for name in classes]
    if positive_label is None:
        column = 0 if means_true(classes[0]) and keys[1] != "2" else 1  # in 1 and 2, 1 is only a number
    elif label_key(positive_label) in keys:
        column = keys.index(label_key(positive_label))
    else:
        detail = (
            f"Nothing says which of the two columns is that of `positive_label` {show(positive_label)}. "
            "Name the columns, in their order, with `classes`, or send the positive class's column alone."
        )
        raise BadData("conflicting_fields", detail, "positive_label")
    return replace(signature, classes=classes, positive_label=classes[column], negative_label=classes[1 - column])


def _has_unknown_class(labels: Labels | None, classes: tuple[Label, ...] | None) -> bool:
    """Whether -1 is a third label, and not the negative one of -1 and 1."""
    keys = {label_key(value) for value in labels.column.values if value} if labels else set()
    if classes is None:
        return {"-1", "0", "1"} <= keys
    return "-1" in keys and "-1" not in map(label_key, classes)


def _check_agreement(form: Form, batch: Batch, existing: Signature) -> None:
    if form.score_type is not None and form.score_type != existing.sent_score_type:
        raise _differs("score_type", form.score_type, existing.sent_score_type)
    if form.positive_label is not None:
        if existing.positive_label is None:
            agrees = existing.traits.has_event and means_true(form.positive_label)
        else:
            agrees = label_key(form.positive_label) == label_key(existing.positive_label)
        if not agrees:
            fixed = 1 if existing.positive_label is None and existing.traits.has_event else existing.positive_label
            raise _differs("positive_label", show(form.positive_label), show(fixed))
    if form.classes is not None:
        classes = existing.classes or range(existing.sent_columns or 0)
        if list(map(label_key, form.classes)) != list(map(label_key, classes)):
            raise _differs("classes", show_some(form.classes), show_some(classes) or "none")
    if isinstance(form, FitForm) and (columns := column_count(_judged(batch)[0])) != existing.sent_columns:
        raise _differs("scores", shape_in_words(columns), shape_in_words(existing.sent_columns))


def _differs(field: str, sent: str, fixed: str) -> Conflict:
    detail = f"`{field}`: got {sent}, but this calibrator's first fit fixed {fixed}. To change it, fit a new name."
    return Conflict("signature_mismatch", detail, field)


def _judged(batch: Batch) -> tuple[Floats, str]:
    if batch.scores is not None:
        return batch.scores, "scores"
    assert batch.probabilities is not None
    return batch.probabilities, "probabilities"
