"""What labels mean to a calibrator."""

from functools import lru_cache

import numpy as np

from calibrd.data.batch import Labels, locate
from calibrd.data.class_names import class_columns, name_key, readings
from calibrd.data.sample import EXCLUDED, UNKNOWN_CLASS, UNLABELLED, Ints, code_type
from calibrd.data.signature import Label, Signature
from calibrd.data.spelling import BINARY_PAIRS, MISSING_WORDS, label_key, show, show_some, spell
from calibrd.data.validate import check_text, first_row
from calibrd.errors import BadData, Problem

_LONGEST_LABEL = 256


class _UnknownLabel(Exception):
    """Its argument is the label's position among the distinct ones."""


def encode_labels(labels: Labels, signature: Signature) -> Ints:
    """0 and 1, or 0..K-1 and `UNKNOWN_CLASS`.

    In observations and late labels a null, or a row marked as excluded, is `EXCLUDED`, and a blank or `NA` is
    `UNLABELLED`. Elsewhere they are refused.
    """
    values, codes = labels.column
    try:
        rows: Ints = _encoded_values(values, labels.one_hot_names, labels.may_be_missing, signature).take(codes)
    except _UnknownLabel as unknown:
        raise locate(_refusal(labels, unknown.args[0], signature), labels.find_line) from None
    if labels.excluded is not None:
        rows[labels.excluded] = EXCLUDED
    return rows


def negative_label(labels: Labels, positive_label: Label) -> str | None:
    """The commonest other label, so that it is a stray third one that gets refused."""
    values, codes = labels.column
    counts = np.bincount(codes)
    others = {value: counts[code] for code, value in enumerate(values) if value}
    others = {value: count for value, count in others.items() if label_key(value) != label_key(positive_label)}
    label = max(others, key=lambda value: (value not in MISSING_WORDS, others[value]), default=None)
    if label is not None:
        check_text(label, "labels", _LONGEST_LABEL)
    return label


def classes_in_headers(labels: Labels, headers: tuple[str, ...]) -> tuple[Label, ...] | None:
    """The classes that the scores' headers name, if the labels are those names and not the columns' numbers."""
    present = [value for value in labels.column.values if value and value not in MISSING_WORDS and value != "-1"]
    if {label_key(value) for value in present} <= set(map(str, range(len(headers)))):
        return None
    spelt = {name_key(value): value for value in present}
    for reading in readings(headers):
        keys = set(map(name_key, reading))
        if all(reading) and len(keys) == len(headers) and len(spelt) == len(present) and spelt.keys() <= keys:
            names = [spelt.get(name_key(header), spell(header)) for header in reading]
            for name in names:
                check_text(name, "classes", _LONGEST_LABEL)
            return tuple(names)
    return None


def means_true(label: Label) -> bool:
    """Whether a label is the event by its own meaning, as 1, true and yes are."""
    return any(label_key(label).lower() == positive for _, positive in BINARY_PAIRS)


def _is_missing(value: str | None) -> bool:
    return not value or value in MISSING_WORDS


@lru_cache(maxsize=128)  # a feed of labels sends the same few values in request after request
def _encoded_values(
    values: tuple[str | None, ...], one_hot_names: tuple[str, ...] | None, may_be_missing: bool, signature: Signature
) -> Ints:
    meanings = _meanings(values, signature) if one_hot_names is None else _one_hot_meanings(one_hot_names, signature)
    encoded = []
    for code, value in enumerate(values):
        meaning = meanings.get(label_key(value)) if value else None
        if meaning is None and may_be_missing and _is_missing(value):
            meaning = EXCLUDED if value is None else UNLABELLED
        if meaning is None:
            raise _UnknownLabel(code)
        encoded.append(meaning)
    return np.array(encoded, code_type(signature.class_count or 2))


def _meanings(values: tuple[str | None, ...], signature: Signature) -> dict[str, int]:
    """From each label's key to its code."""
    if signature.classes is not None or signature.traits.picks_class:
        return _class_meanings(signature)
    if signature.positive_label is not None:
        pair = (signature.negative_label, signature.positive_label)
        return {label_key(label): code for code, label in enumerate(pair) if label is not None}
    # One pair must cover the column: beside 0, -1 would be a third label, and most likely stands for "unknown".
    keys = [label_key(value) for value in values if value]
    words = max(BINARY_PAIRS, key=lambda pair: len({key.lower() for key in keys}.intersection(pair)))
    return {key: words.index(key.lower()) for key in keys if key.lower() in words}


@lru_cache(maxsize=64)
def _class_meanings(signature: Signature) -> dict[str, int]:
    codes = _column_codes(signature)
    names = {label_key(name): code for name, code in zip(signature.classes or (), codes, strict=False)}
    # Where a class is named by a number, a label that is a number can only be a name.
    numbered = any(name.removeprefix("-").isdecimal() for name in names)
    columns = {} if numbered else {str(column): code for column, code in enumerate(codes)}
    return ({"-1": UNKNOWN_CLASS} if signature.traits.picks_class else {}) | columns | names


def _one_hot_meanings(headers: tuple[str, ...], signature: Signature) -> dict[str, int]:
    codes = _column_codes(signature)
    if len(headers) != len(codes):
        detail = f"`labels` has {len(headers)} one-hot columns, but there are {len(codes)} classes."
        raise BadData("bad_shape", detail, "labels")
    order = class_columns(headers, signature, "labels") or range(len(codes))
    return dict(zip(map(str, order), codes, strict=True))


def _column_codes(signature: Signature) -> list[int]:
    """The code of the class of each column of scores."""
    if signature.class_count is not None:
        return list(range(signature.class_count))
    return [0, 1] if signature.positive_column else [1, 0]


def _refusal(labels: Labels, code: int, signature: Signature) -> Problem:
    values, codes = labels.column
    value = values[code]
    row = first_row(codes == code)
    if _is_missing(value):
        found = "blank" if value == "" else show(value)
        detail = f"Row {row} of `labels` is {found}. Every row needs a label here: leave out the rows that have none."
        return BadData("missing_label", detail, "labels", row)
    detail = f"Row {row} of `labels` is {show(value)} (found: {show_some(filter(None, values))})."
    return BadData("bad_label", f"{detail} {_advice(str(value), values, signature)}", "labels", row)


def _advice(value: str, values: tuple[str | None, ...], signature: Signature) -> str:
    present = {label for label in values if not _is_missing(label)}
    if value.startswith("0.") and value[2:3].isdecimal():
        return (
            "A label is an outcome, not a probability or a tie. Leave such rows out, or send each twice, once for "
            "each outcome, with weights that sum to 1."
        )
    if signature.classes is not None:
        return f"Send one of the classes ({show_some(signature.classes)})."
    if (count := signature.class_count) is not None:
        if value == str(count) and "0" not in present:
            return f"These labels seem to count from 1. List 1 to {count} in `classes`, or send 0 to {count - 1}."
        return f"Send 0 to {count - 1}, -1 for an unknown class, or names listed in `classes`."
    if signature.positive_label is not None:
        positive, negative = show(signature.positive_label), show(signature.negative_label)
        return f"`positive_label` is {positive}, and there can be only one other label: {negative}."
    if len(present) > 2:
        return "These scores are binary, so there can be only two labels. For more classes, send a score for each."
    if signature.two_columns:
        return "Send 0 and 1, or name the two columns, in their order, with `classes`."
    return "Send 0/1, false/true, no/yes or -1/1; any other pair needs `positive_label`."
