"""The checks that every batch passes, whatever format it came in."""

import json
import re
from collections.abc import Mapping
from typing import Any, cast

import numpy as np
import orjson

from calibrd.clock import DAY, iso
from calibrd.data.batch import Batch, Categories, Labels, LineFinder, Numbers, locate
from calibrd.data.clusters import cluster_keys
from calibrd.data.forms import EvaluateForm, FitForm, Form
from calibrd.data.sample import Attribute, Bools, Floats, Groups, Ints, code_type
from calibrd.data.spelling import BINARY_PAIRS, MISSING_WORDS, MULTI_LABEL_ADVICE, label_key, show, spell
from calibrd.errors import BadData, TooLarge
from calibrd.limits import Limits

# The columns of a batch by name. Scores and probabilities are a float array or `Numbers`; weights a float array; ids
# a list of text; timestamps an int64 array; clusters and excluded `Categories`; groups a dict of `Categories`; and
# labels `Categories` or, if one-hot, like scores.
Columns = dict[str, Any]

LARGEST_NUMBER = 1e100  # sums of squares stay finite
_SURROGATE = re.compile("[\\ud800-\\udfff]")
_YEAR_2200 = 7_258_118_400_000


def build_batch(
    form: Form, columns: Columns, limits: Limits, find_line: LineFinder | None = None, *, blank_ids: bool = False
) -> Batch:
    """Checks each column, and that the form has those it needs, in one length."""
    if not columns and form.rows_may_be_absent:
        return Batch(0)
    for name in form.required_columns:
        if name not in columns and not (name == "labels" and "excluded" in columns):
            raise BadData("missing_field", f"`{name}` is missing.", name)
    if isinstance(form, EvaluateForm):
        _check_evaluation(form, columns, limits)
    batch = Batch(0, find_line=find_line)
    for name, column in columns.items():
        if name in ("scores", "probabilities"):
            _add_numbers(batch, name, column, limits)
        elif name == "weights":
            batch.weights = _checked_weights(column)
        elif name == "ids":
            _check_ids([text or "-" for text in column] if blank_ids else column, limits)
            batch.ids = column
        elif name == "timestamps":
            batch.timestamps = checked_times(column)
        elif name == "groups":
            batch.groups = _checked_groups(column, limits)
        elif name == "clusters":
            batch.clusters = cluster_keys(column)
        elif name == "excluded":
            batch.excluded = read_truths(column, name)
    batch.rows = batch.rows if batch.rows and len(columns) == 1 else _common_length(columns)
    if "labels" in columns or "labels" in form.required_columns:
        batch.labels = _labels(columns.get("labels"), form, batch)
    return batch


def check_form(form: Form, limits: Limits) -> None:
    if form.model is not None:
        check_text(form.model, "model", limits.max_name_length)
    if form.positive_label is not None:
        check_text(str(form.positive_label).strip(), "positive_label", limits.max_id_length)
    if form.classes is not None:
        check_size(0, len(form.classes), "classes", limits)
        seen = set()
        for name in form.classes:
            check_text(str(name).strip(), "classes", limits.max_id_length)
            if (key := label_key(name)) in seen:
                raise BadData("repeated_class", f"`classes` lists {show(name)} twice.", "classes")
            seen.add(key)
    if isinstance(form, FitForm):  # these are stored, and come back in answers
        for field in ("positive_label", "classes", "options", "decision", "prevalence", "reason"):
            try:
                if (value := getattr(form, field)) is not None:
                    orjson.dumps(value)
                    json.dumps(value, allow_nan=False)
            except (TypeError, ValueError) as error:
                raise BadData("bad_field", f"`{field}` cannot be stored: {error}.", field) from None


def check_size(values: int, classes: int, field: str, limits: Limits) -> None:
    """Readers also call this, as soon as they know a size and before they spend the memory."""
    if classes > limits.max_classes:
        detail = f"`{field}` has {classes:,} classes; the limit is {limits.max_classes:,} (CALIBRD_MAX_CLASSES)."
        raise TooLarge("too_many_classes", detail, field)
    if values > limits.max_score_values:
        detail = f"`{field}` has more than {limits.max_score_values:,} values (CALIBRD_MAX_SCORE_VALUES). Send fewer."
        raise TooLarge("too_many_values", detail, field)


def check_not_ahead(batch: Batch, now: int) -> None:
    """Refuses times that would be stored over a day ahead of `now`, where they would hide every later row or label."""
    if batch.timestamps is not None and extremes(batch.timestamps)[1] > now + DAY:
        row, value = first_outside(batch.timestamps, 0, now + DAY)
        detail = f"`timestamps` holds {iso(value)}, which is more than a day ahead: it is now {iso(now)}."
        raise locate(BadData("bad_time", detail, "timestamps", row), batch.find_line)


def check_bins(bins: int, limits: Limits) -> None:
    if bins > limits.max_bins:
        raise TooLarge("too_many_bins", f"`bins` may be at most {limits.max_bins:,} (CALIBRD_MAX_BINS).", "bins")


def check_text(text: str, field: str, longest: int, row: int | None = None) -> None:
    if not text:
        raise BadData("empty_text", f"`{field}` has an empty value.", field, row)
    if len(text) > longest:
        detail = f"{show(text)} in `{field}` has {len(text):,} characters; the limit is {longest}."
        raise (TooLarge if field == "ids" else BadData)("text_too_long", detail, field, row)
    if not _is_storable(text):
        detail = f"{show(text)} in `{field}` holds a NUL or half of a surrogate pair, which cannot be stored."
        raise BadData("bad_text", detail, field, row)


def _is_storable(text: str) -> bool:
    return "\0" not in text and (text.isascii() or not _SURROGATE.search(text))


def too_many_values(field: str, limits: Limits) -> TooLarge | BadData:
    """The problem with labels or an attribute that has more distinct values than `most_categories` allows."""
    if field == "labels":
        return BadData("bad_label", "`labels` has more distinct values than there can be classes.", field)
    detail = (
        f"{show(field.removeprefix('groups.'))} takes the batch past the limit of {limits.max_groups:,} groups "
        "(CALIBRD_MAX_GROUPS). Each of its distinct values is a group: leave it out, or put its values into bands."
    )
    return TooLarge("too_many_groups", detail, field)


def most_categories(field: str, limits: Limits) -> int:
    """Lets readers give up early. It leaves room for several spellings of each value."""
    if field == "clusters":
        return limits.max_score_values
    return 4 * (limits.max_classes if field == "labels" else limits.max_groups) + 16


def extremes(numbers: Floats | Ints) -> tuple[float, float]:
    """The least and the greatest; NaN if any is."""
    if numbers.size == 1:
        return (only := numbers.item()), only
    if numbers.size < 2_000:  # these start sooner than `min` and `max`, but copy a read-only array
        return numbers.item(numbers.argmin()), numbers.item(numbers.argmax())
    return float(np.minimum.reduce(numbers, None)), float(np.maximum.reduce(numbers, None))


def first_outside(numbers: Floats | Ints, low: float, high: float) -> tuple[int, Any]:
    """The row and the value of the first number that is not within the bounds."""
    place = int(((numbers >= np.float64(low)) & (numbers <= np.float64(high))).argmin())
    return place // (numbers.size // len(numbers)), numbers.item(place)


def first_row(holds: Bools) -> int:
    return int(holds.argmax())


def _check_evaluation(form: EvaluateForm, columns: Columns, limits: Limits) -> None:
    check_bins(form.bins, limits)
    advice = "Send either `probabilities`, or the `name` of a calibrator and `scores`."
    if "probabilities" in columns and (form.name or "scores" in columns):
        other = "name" if form.name else "scores"
        detail = f"`probabilities` came with `{other}`. {advice}"
        raise BadData("conflicting_fields", detail, "probabilities" if form.name else "scores")
    if "probabilities" not in columns and "scores" not in columns:
        wanted = "scores" if form.name else "probabilities"
        raise BadData("missing_field", f"`{wanted}` is missing. {advice}", wanted)
    if form.version is not None and not form.name:
        raise BadData("conflicting_fields", f"`version` came without `name`. {advice}", "version")


def _add_numbers(batch: Batch, field: str, column: Floats | Numbers, limits: Limits) -> None:
    numbers = column.values if isinstance(column, Numbers) else column
    if numbers.ndim != 1 or numbers.size > limits.max_score_values:
        numbers = _flattened(numbers)
        classes = numbers.shape[1] if numbers.ndim == 2 else 0
        check_size(numbers.size, classes, field, limits)
        if numbers.ndim != 1 and not classes:
            raise BadData("bad_shape", f"Each row of `{field}` needs a number, or one for each class.", field, 0)
    low, high = extremes(numbers) if numbers.size else (0, 0)
    if not (low >= -LARGEST_NUMBER and high <= LARGEST_NUMBER):
        # Minus infinity is the logarithm of 0, so whether it is allowed depends on the score type.
        others = np.where(np.isneginf(numbers), 0, numbers)
        row, value = first_outside(others, -LARGEST_NUMBER, LARGEST_NUMBER)
        if not abs(value) <= LARGEST_NUMBER:
            raise BadData("bad_number", f"`{field}` holds {value}; send finite numbers within ±1e100.", field, row)
    setattr(batch, field, numbers)
    batch.rows = len(numbers)
    if field == "probabilities" and isinstance(column, Numbers):
        batch.probability_names = column.names
    if field == "scores" or batch.scores is None:
        batch.extent = low, high
        if isinstance(column, Numbers):
            _, batch.score_names, batch.from_percent, batch.ordered = column
        elif batch.probabilities is not None:  # what was said of those does not hold for the scores
            batch.score_names, batch.from_percent, batch.ordered = None, False, True


def _flattened(numbers: Floats) -> Floats:
    """Rows of one number, as a network with one output gives them, are plain numbers."""
    return numbers[:, 0].astype(np.float64, copy=False) if numbers.shape[1:] == (1,) else numbers


def _labels(column: Categories | Numbers | Floats | None, form: Form, batch: Batch) -> Labels:
    names = None
    if column is None:  # the batch only excludes rows
        column = Categories(("",), np.zeros(batch.rows, np.int8))
    elif not isinstance(column, Categories):
        matrix, names, *_ = column if isinstance(column, Numbers) else Numbers(column)
        if matrix.shape[1] == 1:  # each label in a list of its own
            distinct, codes = np.unique(matrix[:, 0], return_inverse=True)
            column, names = Categories(tuple(map(spell, distinct.tolist())), codes), None
        else:
            column, names = _one_hot_positions(matrix), names or tuple(map(str, range(matrix.shape[1])))
    return Labels(column, form.labels_may_be_missing, batch.find_line, batch.excluded, names)


def _one_hot_positions(matrix: Floats) -> Categories:
    ones = np.count_nonzero(matrix == 1, axis=1)
    if (odd := np.count_nonzero(matrix, axis=1) != ones).any():
        row = first_row(odd)
        raise BadData("bad_label", f"Row {row} of `labels` is not one-hot: it has more than 0s and 1s.", "labels", row)
    if (ones != 1).any():
        row = first_row(ones != 1)
        detail = f"Row {row} of `labels` marks {ones[row]} classes, but one-hot labels mark one. {MULTI_LABEL_ADVICE}"
        raise BadData("multi_label", detail, "labels", row)
    positions, codes = np.unique(matrix.argmax(axis=1), return_inverse=True)
    return Categories(tuple(map(str, positions)), codes)


def read_truths(column: Categories, field: str) -> Bools:
    """A blank is false."""
    meanings = {word: bool(truth) for pair in BINARY_PAIRS for truth, word in enumerate(pair) if word != "-1"}
    truths = []
    for code, value in enumerate(column.values):
        truth = meanings.get(label_key(value).lower()) if value and value not in MISSING_WORDS else False
        if truth is None:
            detail = f"`{field}` holds {show(value)}; send true or false."
            raise BadData("bad_value", detail, field, first_row(column.codes == code))
        truths.append(truth)
    rows: Bools = np.array(truths, np.bool_)[column.codes]
    return rows


def _checked_weights(weights: Floats) -> Floats:
    weights = _flattened(weights)
    if weights.ndim != 1:
        raise BadData("bad_shape", "`weights` takes one number for each row.", "weights", 0)
    if weights.size:
        low, high = extremes(weights)
        if not (low >= 0 and high <= LARGEST_NUMBER):
            row, value = first_outside(weights, 0, LARGEST_NUMBER)
            raise BadData("bad_weight", f"`weights` holds {value}; send numbers from 0 to 1e100.", "weights", row)
    return weights


def _check_ids(ids: list[str], limits: Limits) -> None:
    for start in range(0, len(ids), 50_000):
        piece = ids[start : start + 50_000]
        lengths = set(map(len, piece))
        if 0 in lengths or max(lengths) > limits.max_id_length or not _is_storable("".join(piece)):
            for row, text in enumerate(piece, start):
                check_text(text, "ids", limits.max_id_length, row)


def checked_times(times: Ints) -> Ints:
    low, high = extremes(times) if times.size else (0, 0)
    if low < 0 or high >= _YEAR_2200:
        row, value = first_outside(times, 0, _YEAR_2200 - 1)
        detail = f"`timestamps` holds {np.datetime64(value, 'ms')}, which is not between the years 1970 and 2200."
        raise BadData("bad_time", detail, "timestamps", row)
    return times


def _checked_groups(columns: Mapping[str, Categories], limits: Limits) -> Groups:
    groups = {}
    count = 0
    for name, column in columns.items():
        check_text(name, "groups", limits.max_name_length)
        groups[name] = attribute = _attribute(column, name, limits)
        count += len(attribute.values) or 1
    if count > limits.max_groups:
        raise too_many_values(f"groups.{max(groups, key=lambda name: len(groups[name].values))}", limits)
    return groups


def _attribute(column: Categories, name: str, limits: Limits) -> Attribute:
    """Sorts the values, so that the order of the rows and the format change nothing."""
    values = tuple(sorted({value for value in column.values if value}))
    for value in values:
        if len(value) > limits.max_id_length or not _is_storable(value):
            row = first_row(column.codes == column.values.index(value))
            check_text(value, f"groups.{name}", limits.max_id_length, row)
    if values == column.values:
        return Attribute(values, column.codes)
    places: dict[str | None, int] = {value: place for place, value in enumerate(values)}
    recode = np.array([places.get(value, -1) for value in column.values], code_type(len(values)))
    return Attribute(values, recode.take(column.codes))


def _common_length(columns: Columns) -> int:
    rows = -1
    first = ""
    for field, column in columns.items():
        for name, values in column.items() if field == "groups" else ((None, column),):
            if isinstance(values, tuple):
                values = values.codes if isinstance(values, Categories) else cast(Numbers, values).values
            if rows < 0:
                first, rows = field, len(values)
            elif len(values) != rows:
                label = field if name is None else f"groups.{name}"
                detail = (
                    f"`{label}` has {len(values):,} rows, but `{first}` has {rows:,}. Columns must be equally long."
                )
                raise BadData("unequal_lengths", detail, label)
    if rows <= 0:
        raise BadData("empty_batch", "The batch has no rows.", first)
    return rows


def check_unpacked(size: int, limits: Limits) -> None:
    if size > limits.max_body_bytes:
        detail = f"The body unpacks to more than {limits.max_body_bytes:,} bytes (CALIBRD_MAX_BODY_BYTES)."
        raise TooLarge("body_too_large", detail)
