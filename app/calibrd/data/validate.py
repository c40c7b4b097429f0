"""The checks that every batch passes, whatever format it came in."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import orjson

from calibrd.data.batch import Batch, Categories, Labels, LineFinder
from calibrd.data.forms import EvaluateForm, FitForm, Form
from calibrd.data.sample import Attribute, Bools, Floats, Groups, Ints, code_type
from calibrd.data.spelling import label_key, show
from calibrd.errors import BadData, TooLarge
from calibrd.limits import Limits

# A column of the batch by its name: an array of numbers or times, `Categories`, a list of ids, or a dict of groups.
Columns = dict[str, Any]

LARGEST_NUMBER = 1e100  # sums of squares stay finite
_YEAR_2200 = 7_258_118_400_000


def build_batch(form: Form, columns: Columns, limits: Limits, find_line: LineFinder | None = None) -> Batch:
    for name in form.required_columns:
        if name not in columns:
            raise BadData("missing_field", f"`{name}` is missing.", name)
    if isinstance(form, EvaluateForm):
        _check_evaluation(form, columns, limits)
    batch = Batch(0, find_line=find_line)
    for name, column in columns.items():
        if name == "scores":
            batch.scores, batch.extent = column, _checked_extent(column, name, limits)
        elif name == "probabilities":
            batch.probabilities, batch.extent = column, _checked_extent(column, name, limits)
        elif name == "labels":
            batch.labels = Labels(column, form.labels_may_be_missing, find_line)
        elif name == "weights":
            batch.weights = _checked_weights(column)
        elif name == "ids":
            batch.ids = _checked_ids(column, limits)
        elif name == "timestamps":
            batch.timestamps = _checked_times(column)
        else:
            batch.groups = _checked_groups(column, limits)
    batch.rows = _common_length(columns)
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
        for field in ("positive_label", "classes", "options"):
            try:
                orjson.dumps(getattr(form, field))
            except TypeError as error:
                raise BadData("bad_field", f"`{field}` cannot be stored: {error}.", field) from None


def check_size(values: int, classes: int, field: str, limits: Limits) -> None:
    """Readers also call this, as soon as they know a size and before they spend the memory."""
    if classes > limits.max_classes:
        detail = f"`{field}` has {classes:,} classes; the limit is {limits.max_classes:,} (CALIBRD_MAX_CLASSES)."
        raise TooLarge("too_many_classes", detail, field)
    if values > limits.max_score_values:
        detail = f"`{field}` has more than {limits.max_score_values:,} values (CALIBRD_MAX_SCORE_VALUES). Send fewer."
        raise TooLarge("too_many_values", detail, field)


def check_bins(bins: int, limits: Limits) -> None:
    if bins > limits.max_bins:
        raise TooLarge("too_many_bins", f"`bins` may be at most {limits.max_bins:,} (CALIBRD_MAX_BINS).", "bins")


def check_text(text: str, field: str, longest: int, row: int | None = None) -> None:
    if not text:
        raise BadData("empty_text", f"`{field}` has an empty value.", field, row)
    if len(text) > longest:
        detail = f"{show(text)} in `{field}` has {len(text):,} characters; the limit is {longest}."
        raise (TooLarge if field == "ids" else BadData)("text_too_long", detail, field, row)
    if "\0" in text:
        raise BadData("bad_text", f"{show(text)} in `{field}` holds a NUL, which cannot be stored.", field, row)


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
    return 4 * (limits.max_classes if field == "labels" else limits.max_groups) + 16


def extremes(numbers: Floats) -> tuple[float, float]:
    """The least and the greatest; NaN if any is."""
    if numbers.size == 1:
        return (only := numbers.item()), only
    if numbers.size < 2_000:  # these start sooner than `min` and `max`, but copy a read-only array
        return numbers.item(numbers.argmin()), numbers.item(numbers.argmax())
    return float(numbers.min()), float(numbers.max())


def first_outside(numbers: Floats | Ints, low: float, high: float) -> tuple[int, Any]:
    """The row and the value of the first number that is not within the bounds."""
    place = int(((numbers >= np.float64(low)) & (numbers <= np.float64(high))).argmin())
    return place // (numbers.size // len(numbers)), numbers.item(place)


def first_row(holds: Bools) -> int:
    return int(holds.argmax())


def _check_evaluation(form: EvaluateForm, columns: Columns, limits: Limits) -> None:
    check_bins(form.bins, limits)
    advice = "Send either `probabilities`, or the `name` of a calibrator and `scores`."
    wanted, unwanted = ("scores", "probabilities") if form.name else ("probabilities", "scores")
    if unwanted in columns:
        detail = f"`{unwanted}` came {'with' if form.name else 'without'} `name`. {advice}"
        raise BadData("conflicting_fields", detail, unwanted if form.name or wanted in columns else "name")
    if wanted not in columns:
        raise BadData("missing_field", f"`{wanted}` is missing. {advice}", wanted)
    if form.version is not None and not form.name:
        raise BadData("conflicting_fields", f"`version` came without `name`. {advice}", "version")


def _checked_extent(numbers: Floats, field: str, limits: Limits) -> tuple[float, float]:
    classes = numbers.shape[1] if numbers.ndim == 2 else 0
    check_size(numbers.size, classes, field, limits)
    if numbers.ndim == 2 and classes < 2:
        detail = f"Rows of `{field}` need two or more numbers, not {classes}. For a binary model send plain numbers."
        raise BadData("bad_shape", detail, field, 0)
    low, high = extremes(numbers) if numbers.size else (0, 0)
    if not (low >= -LARGEST_NUMBER and high <= LARGEST_NUMBER):
        row, value = first_outside(numbers, -LARGEST_NUMBER, LARGEST_NUMBER)
        raise BadData("bad_number", f"`{field}` holds {value}; send finite numbers within ±1e100.", field, row)
    return low, high


def _checked_weights(weights: Floats) -> Floats:
    if weights.ndim != 1:
        raise BadData("bad_shape", "`weights` takes one number for each row.", "weights", 0)
    if weights.size:
        low, high = extremes(weights)
        if not (low >= 0 and high <= LARGEST_NUMBER):
            row, value = first_outside(weights, 0, LARGEST_NUMBER)
            raise BadData("bad_weight", f"`weights` holds {value}; send numbers from 0 to 1e100.", "weights", row)
    return weights


def _checked_ids(ids: list[str], limits: Limits) -> list[str]:
    for start in range(0, len(ids), 50_000):
        piece = ids[start : start + 50_000]
        if not all(piece) or max(map(len, piece)) > limits.max_id_length or "\0" in "".join(piece):
            for row, text in enumerate(piece, start):
                check_text(text, "ids", limits.max_id_length, row)
    return ids


def _checked_times(times: Ints) -> Ints:
    if times.size and (times.min() < 0 or times.max() >= _YEAR_2200):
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
        if len(value) > limits.max_id_length or "\0" in value:
            row = first_row(column.codes == column.values.index(value))
            check_text(value, f"groups.{name}", limits.max_id_length, row)
    if values == column.values:
        return Attribute(values, column.codes)
    places: dict[str | None, int] = {value: place for place, value in enumerate(values)}
    recode = np.array([places.get(value, -1) for value in column.values], code_type(len(values)))
    return Attribute(values, recode[column.codes])


def _common_length(columns: Columns) -> int:
    rows = -1
    first = ""
    for name, column in columns.items():
        lengths: Sequence[tuple[str, int]]
        if name == "groups":
            lengths = [(f"groups.{attribute}", len(values.codes)) for attribute, values in column.items()]
        else:
            lengths = ((name, len(column.codes if name == "labels" else column)),)
        for field, length in lengths:
            if rows < 0:
                first, rows = field, length
            elif length != rows:
                detail = f"`{field}` has {length:,} rows, but `{first}` has {rows:,}. Columns must be equally long."
                raise BadData("unequal_lengths", detail, field)
    if rows <= 0:
        raise BadData("empty_batch", "The batch has no rows.", first)
    return rows


def check_unpacked(size: int, limits: Limits) -> None:
    if size > limits.max_body_bytes:
        detail = f"The body unpacks to more than {limits.max_body_bytes:,} bytes (CALIBRD_MAX_BODY_BYTES)."
        raise TooLarge("body_too_large", detail)
