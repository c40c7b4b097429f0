"""Rows of scores that say which class each number is for.

A row is `{"cat": 0.9, …}`, `[{"label": "cat", "score": 0.9}, …]`, or one of Spark's vectors, whose classes are numbers.
"""

from collections.abc import Sequence
from operator import itemgetter
from typing import Any

from calibrd.data.spelling import show, show_some, spell
from calibrd.errors import BadData

_NAME_KEYS = ("label", "class", "name", "token", "key")
_MOST_VALUES_PER_NUMBER = 100  # of a sparse vector, so that a small body cannot unpack to a large one
_MISSHAPEN = (TypeError, ValueError, LookupError, AttributeError, StopIteration)


def names_classes(row: Any) -> bool:
    return isinstance(row, dict) or (isinstance(row, list | tuple) and len(row) > 0 and isinstance(row[0], dict))


class ClassRows:
    """Reads rows that are written as the first is. `names` are their classes, sorted; None for Spark's vectors."""

    def __init__(self, first: Any, field: str) -> None:
        self._field = field
        self._pair: itemgetter[Any] | None = None
        self.names: tuple[str, ...] | None = None
        if isinstance(first, dict) and {"type", "values"} <= first.keys():
            return
        try:
            if not isinstance(first, dict):
                name_key = next(key for key in _NAME_KEYS if key in first[0])
                (number_key,) = first[0].keys() - {name_key}
                self._pair = itemgetter(name_key, number_key)
                first = dict(map(self._pair, first))
            keys = sorted(first, key=lambda key: (len(name) if (name := spell(key)).isdecimal() else 0, name))
            self._in_order = itemgetter(keys[0], keys[1], *keys[2:])
        except _MISSHAPEN:
            raise self._refusal(first, 0) from None
        self.names = tuple(map(spell, keys))

    def numbers(self, rows: list[Any], start: int) -> list[Sequence[Any]]:
        """Each row's numbers, in the order of `names`. `start` is the number of the first of these rows."""
        found = []
        for number, row in enumerate(rows, start):
            try:
                if self.names is None:
                    found.append(self._spark_vector(row))
                elif len(row) == len(self.names):
                    found.append(self._in_order(dict(map(self._pair, row)) if self._pair else row))
                else:
                    raise KeyError
            except _MISSHAPEN:
                raise self._refusal(row, number) from None
        return found

    def _spark_vector(self, vector: dict[str, Any]) -> Sequence[Any]:
        if vector["type"] == 1:  # dense
            return list(vector["values"])
        if vector["size"] > _MOST_VALUES_PER_NUMBER * len(vector["values"]):
            raise ValueError
        numbers = [0.0] * vector["size"]
        for index, number in zip(vector["indices"], vector["values"], strict=True):
            numbers[index] = number
        return numbers

    def _refusal(self, row: Any, number: int) -> BadData:
        known = f" The first row has {show_some(self.names)}." if self.names else ""
        detail = (
            f"Row {number} of `{self._field}` is {show(row)}, but every row needs a number for each of the model's "
            f"classes, or a label and a probability for each.{known}"
        )
        return BadData("ragged_rows" if self.names else "bad_value", detail, self._field, number)
