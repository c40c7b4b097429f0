"""Matching headers to classes, so that columns in another order are never read as other classes."""

# ruff: noqa: RUF071 (headers are text, not paths)
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from os.path import commonprefix

from calibrd.data.signature import Label, Signature
from calibrd.data.spelling import label_key, show_some
from calibrd.errors import BadData

_UP_TO_SEPARATOR = re.compile(r".*[\W_]", re.DOTALL)
_SORTED_PAIRS = (("negative", "positive"), ("neg", "pos"), ("no", "yes"))  # whose alphabetical order is 0 and 1


def readings(headers: Sequence[str]) -> Iterator[list[str]]:
    """The classes that headers may name: themselves, or what is left of `p_cat`, `cat_prob`, `P(cat)` or `p0`."""
    yield list(headers)
    prefix = commonprefix(headers)
    suffix = _shared_word(commonprefix([header[::-1] for header in headers]))
    # `prob_class_1` may name the class `class_1` or the class `1`.
    starts = [0, *(separator.end() for separator in re.finditer(r"[\W_]", prefix)), len(prefix.rstrip("0123456789"))]
    for start in dict.fromkeys(starts):
        yield [header[start : len(header) - len(suffix)] for header in headers]


def name_key(name: Label) -> str:
    """Equal for a class and a header that names it. Tools write `New York` as `new_york` or `New.York`."""
    return re.sub(r"(?<=\w)[\s_.-]+", "_", label_key(name).casefold())


@lru_cache(maxsize=64)
def class_columns(headers: tuple[str, ...], signature: Signature, field: str) -> list[int] | None:
    """For each class in order, the position of its header. None if the headers are in order or name no classes."""
    positions = list(range(len(headers)))
    if headers == signature.score_names or headers == tuple(map(str, positions)):  # pandas numbers unnamed columns
        return None
    if (order := _find_order(headers, signature)) is None:
        _refuse_misplaced(headers, signature.classes or (), field)
    return None if order == positions else order


@lru_cache(maxsize=64)
def require_known_order(names: tuple[str, ...], signature: Signature, field: str) -> None:
    """Rows such as `{"joy": 0.9, …}` have no order of their own, so their names must say which class each is."""
    if _find_order(names, signature) is not None:
        return
    if signature.classes is None and signature.score_names is None and tuple(map(name_key, names)) in _SORTED_PAIRS:
        return
    if signature.classes is None and signature.score_names is None:
        advice = "List them in `classes`, in the order in which the labels number them."
    else:
        advice = f"This calibrator's are {show_some(signature.classes or signature.score_names or ())}."
    raise BadData("unknown_classes", f"`{field}` names the classes {show_some(names)}. {advice}", field)


def _find_order(headers: tuple[str, ...], signature: Signature) -> list[int] | None:
    first_fit = readings(signature.score_names) if signature.score_names else ()
    for names in (signature.classes or (), *first_fit, () if signature.classes else range(len(headers))):
        for reading in readings(headers):
            if (order := _order(reading, names)) is not None:
                return order
    return None


def _shared_word(text: str) -> str:
    found = _UP_TO_SEPARATOR.match(text)
    return found[0] if found else ""


def _order(headers: list[str], names: Sequence[Label]) -> list[int] | None:
    for key in (label_key, name_key):
        position_of = {key(header): position for position, header in enumerate(headers)}
        if len(position_of) == len(names) and position_of.keys() == set(map(key, names)):
            return [position_of[key(name)] for name in names]
    return None


def _refuse_misplaced(headers: tuple[str, ...], classes: Sequence[Label], field: str) -> None:
    """Where only some headers name classes, those must stand in their own places."""
    position_of = {name_key(name): position for position, name in enumerate(classes) if not label_key(name).isdecimal()}
    for reading in readings(headers):
        if any(position_of.get(name_key(header), position) != position for position, header in enumerate(reading)):
            detail = (
                f"The columns of `{field}` ({show_some(headers)}) name only some of the classes "
                f"({show_some(classes)}), in another order. Name each column as its class."
            )
            raise BadData("ambiguous_column", detail, field)
