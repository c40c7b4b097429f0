"""What labels mean to a calibrator."""

from functools import lru_cache

import numpy as np

from calibrd.data.batch import Labels, locate
from calibrd.data.sample import EXCLUDED, UNKNOWN_CLASS, UNLABELLED, Ints, code_type
from calibrd.data.signature import Label, Signature
from calibrd.data.spelling import label_key, show, show_some
from calibrd.data.validate import check_text, first_row
from calibrd.errors import BadData, Problem

_LONGEST_LABEL = 256


def encode_labels(labels: Labels, signature: Signature) -> Ints:
    """0 and 1, or 0..K-1 and `UNKNOWN_CLASS`.

    In observations and late labels a null is `EXCLUDED` and a blank cell `UNLABELLED`. Elsewhere both are refused.
    """
    values, codes = labels.column
    meanings = _binary_meanings(labels, signature) if signature.class_count is None else _class_meanings(signature)
    encoded = []
    for code, value in enumerate(values):
        if value:
            meaning = meanings.get(label_key(value))
        else:
            meaning = (EXCLUDED if value is None else UNLABELLED) if labels.may_be_missing else None
        if meaning is None:
            raise _refusal(labels, code, signature)
        encoded.append(meaning)
    return np.array(encoded, code_type(signature.class_count or 2))[codes]


def negative_label(labels: Labels, positive_label: Label) -> str | None:
    """The commonest other label, so that it is a stray third one that gets refused."""
    values, codes = labels.column
    others = [code for code, value in enumerate(values) if value and label_key(value) != label_key(positive_label)]
    if not others:
        return None
    code = others[0] if len(others) == 1 else others[int(np.bincount(codes)[others].argmax())]
    label = values[code]
    assert label is not None
    check_text(label, "labels", _LONGEST_LABEL)
    return label


def _binary_meanings(labels: Labels, signature: Signature) -> dict[str, int]:
    if signature.positive_label is None:
        # Beside 0, -1 would be a third label, and most likely stands for "unknown".
        has_zero = any(value in ("0", "false") for value in labels.column.values)
        return {"1": 1, "0" if has_zero else "-1": 0}
    meanings = {label_key(signature.positive_label): 1}
    if signature.negative_label is not None:
        meanings[label_key(signature.negative_label)] = 0
    return meanings


@lru_cache(maxsize=64)
def _class_meanings(signature: Signature) -> dict[str, int]:
    names = {label_key(name): column for column, name in enumerate(signature.classes or ())}
    # Where a class is named by a number, a label that is a number can only be a name.
    numbered = any(name.removeprefix("-").isdecimal() for name in names)
    columns = {} if numbered else {str(column): column for column in range(signature.class_count or 0)}
    return {"-1": UNKNOWN_CLASS} | columns | names


def _refusal(labels: Labels, code: int, signature: Signature) -> Problem:
    values, codes = labels.column
    value = values[code]
    row = first_row(codes == code)
    if not value:
        found = "null" if value is None else "blank"
        detail = f"Row {row} of `labels` is {found}. Every row needs a label here: leave out the rows that have none."
        return locate(BadData("missing_label", detail, "labels", row), labels.find_line)
    if signature.classes is not None:
        wanted = f"Send one of the classes ({show_some(signature.classes)}), or -1 for an unknown class."
    elif signature.class_count is not None:
        wanted = f"Send 0 to {signature.class_count - 1}, -1 for an unknown class, or names listed in `classes`."
    elif signature.positive_label is not None:
        positive, negative = show(signature.positive_label), show(signature.negative_label)
        wanted = f"`positive_label` is {positive}, and there can be only one other label: {negative}."
    else:
        wanted = "Send 0/1, false/true or -1/1; any other pair needs `positive_label`."
    detail = f"Row {row} of `labels` is {show(value)} (found: {show_some(filter(None, values))}). {wanted}"
    return locate(BadData("bad_label", detail, "labels", row), labels.find_line)
