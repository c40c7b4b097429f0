"""A map's answer in the user's terms, which is the same from /calibrate and from the library."""

from collections.abc import Callable
from typing import Any

import numpy as np

from calibrd.data.sample import Bools, Calibrated
from calibrd.data.signature import Label, Signature


def _listed(sets: Bools, names: tuple[Label, ...]) -> list[list[Label]]:
    listed: list[list[Label]] = [[] for _ in range(len(sets))]
    rows, columns = np.divmod(sets.ravel().nonzero()[0], sets.shape[1])  # many times as fast as in two dimensions
    for row, column in zip(rows.tolist(), columns.tolist(), strict=True):
        listed[row].append(names[column])
    return listed


def answer_fields(
    calibrated: Calibrated, signature: Signature, write_sets: Callable[[Bools, tuple[Label, ...]], Any] = _listed
) -> dict[str, Any]:
    """`probabilities`, and whichever of the other fields apply. Numbers are arrays; classes with names are lists."""
    if signature.two_columns:
        calibrated = signature.as_answered(calibrated)
    probabilities, predicted, confidence, lower, upper, decisions, sets = calibrated
    fields: dict[str, Any] = {"probabilities": probabilities}
    if predicted is not None:
        classes = signature.classes
        fields["predicted"] = predicted if classes is None else [classes[column] for column in predicted.tolist()]
        fields["confidence"] = confidence
    if lower is not None:
        fields["lower"], fields["upper"] = lower, upper
    if decisions is not None:
        # `NO_DECISION` is -1, so it picks the None at the end.
        choices = np.array([*class_names(signature), None], object) if signature.traits.picks_class else None
        fields["decisions"] = decisions if choices is None else choices[decisions].tolist()
    if sets is not None:
        fields["sets"] = write_sets(sets, class_names(signature))
    return fields


def class_names(signature: Signature) -> tuple[Label, ...]:
    """What the class of each column is called in an answer."""
    return signature.classes or tuple(range(signature.sent_columns or 0))
