"""One spelling for a label or a group, whether it came as a JSON value, a typed column or text."""

import re
import reprlib
import unicodedata
from collections.abc import Iterable
from itertools import islice

from calibrd.data.signature import Label

# With a point and no leading zero, so that codes such as 007 and 1e5 stay as they are.
_DECIMAL = re.compile(r"-?(0|[1-9][0-9]*)\.[0-9]+([eE][+-]?[0-9]+)?")
_TRUTHS = {"true": "1", "false": "0"}
# The negative and the positive label of each pair that needs no `positive_label`, as keys in lower case.
BINARY_PAIRS = (("0", "1"), ("-1", "1"), ("no", "yes"), ("n", "y"), ("f", "t"))
# How R, pandas, databases and spreadsheets write a missing value. A class may still have one of these names.
MISSING_WORDS = frozenset(("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None", "\\N"))
MULTI_LABEL_ADVICE = (
    "If an item can have several labels, send a row for each item and label, with the label as a group "
    "(`group_column`) and the item as a cluster (`cluster_column`), and fit `multicalibrate`."
)
_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 60


def spell(value: Label) -> str:
    """1, 1.0 and "1.0" are all "1"; true and "TRUE" are "true"; other text only loses the spaces around it."""
    text = unicodedata.normalize("NFC", str(value).strip())
    if "." in text and _DECIMAL.fullmatch(text):
        number = float(text)
        return str(int(number)) if number.is_integer() and abs(number) < 2**53 else text
    return lowered if (lowered := text.lower()) in _TRUTHS else text


def label_key(label: Label) -> str:
    """Equal for labels that mean the same. Unlike groups, true and false are also 1 and 0."""
    text = spell(label)
    return _TRUTHS.get(text, text)


def show(value: object) -> str:
    """A user's value for an error message: short, with control characters escaped."""
    return "null" if value is None else _SHORT.repr(value)


def show_some(values: Iterable[object], most: int = 12) -> str:
    shown = [show(value) for value in islice(values, most + 1)]
    return ", ".join(shown if len(shown) <= most else [*shown[:most], "…"])
