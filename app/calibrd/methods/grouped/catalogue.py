"""The groups that a map was fitted on, numbered so that the order of a request's attributes and values is lost."""

from collections.abc import Callable, Mapping, Sequence
from itertools import count, islice
from typing import Self

import numpy as np

from calibrd.data.sample import Bools, Groups, Ints
from calibrd.errors import BadData
from calibrd.methods.method import Params

LISTED_UNSEEN_VALUES = 10


class Catalogue:
    """Groups are numbered by attribute and then by value. The last number, `everyone`, holds every row."""

    def __init__(self, values: Mapping[str, Sequence[str]]) -> None:
        numbers = count()
        self._numbers = {name: {value: next(numbers) for value in values[name]} for name in values}
        self.everyone = next(numbers)
        self.sizes = [*map(len, values.values()), 1]
        self.attribute_of = np.repeat(np.arange(len(self.sizes)), self.sizes)  # for each group
        self._code_type = np.min_scalar_type(max(self.sizes))
        self._code_of = np.concatenate([np.arange(1, size + 1, dtype=self._code_type) for size in self.sizes])[:, None]

    @classmethod
    def of(cls, groups: Groups) -> Self:
        """Values that no row has are left out."""
        if not groups:
            detail = "This method needs groups, and none were sent. Send `groups`, or use the method auto."
            raise BadData("groups_required", detail, "groups")
        present = {}
        for name, (values, codes) in sorted(groups.items()):
            present[name] = sorted(values[code] for code in _codes_in_use(codes))
        return cls(present)

    @classmethod
    def load(cls, params: Params) -> Self:
        values = iter(params["values"])
        sizes = params["value_counts"].tolist()
        return cls({name: list(islice(values, size)) for name, size in zip(params["attributes"], sizes, strict=True)})

    def params(self) -> Params:
        return {
            "attributes": list(self._numbers),
            "value_counts": np.array(self.sizes[:-1], dtype=np.int64),
            "values": [value for numbers in self._numbers.values() for value in numbers],
        }

    def names(self) -> list[str]:
        """Each group as `attribute=value`, by number."""
        return [*(f"{name}={value}" for name, numbers in self._numbers.items() for value in numbers), "everyone"]

    def require(self, groups: Groups) -> None:
        """Refuses groups that lack one of the fitted attributes."""
        for name in self._numbers:
            if name not in groups:
                raise BadData(
                    "missing_attribute",
                    f"This version was fitted with the group attribute {name!r}, which was not sent. Send it, with "
                    "null for the rows that are in none of its groups.",
                    f"groups.{name}",
                )

    def unseen(self, groups: Groups) -> dict[str, list[str]]:
        """For each fitted attribute, the first few values that some row has and the fit did not meet."""
        found = {}
        for name, numbers in self._numbers.items():
            values, codes = groups.get(name) or ((), None)
            if codes is not None and not all(map(numbers.__contains__, values)):
                new = sorted(values[code] for code in _codes_in_use(codes) if values[code] not in numbers)
                if new:
                    found[name] = new[:LISTED_UNSEEN_VALUES]
        return found

    def groups_of_row(self, groups: Groups, row: int) -> list[int]:
        """The numbers of one row's groups, in increasing order."""
        found = []
        for name, numbers in self._numbers.items():
            values, codes = groups[name]
            code = codes.item(row)
            if code >= 0 and (number := numbers.get(values[code])) is not None:
                found.append(number)
        found.append(self.everyone)
        return found

    def columns(self, groups: Groups, rows: int) -> Ints:
        """(attributes + 1, rows): which of each attribute's groups a row is in, counting from 1; 0 is none."""
        columns, first = np.ones((len(self.sizes), rows), self._code_type), 0
        for column, (name, numbers) in enumerate(self._numbers.items()):
            values, codes = groups[name]
            positions = [numbers.get(value, first - 1) - first + 1 for value in values]
            columns[column] = np.array([*positions, 0], self._code_type).take(codes)
            first += len(numbers)
        return columns

    def members(self, columns: Ints, groups: Ints) -> Bools:
        """Whether each of the n rows of `columns` is in each of `groups` (...), as (..., n)."""
        members: Bools = columns[self.attribute_of[groups]] == self._code_of[groups]
        return members

    def rows_of_groups(self, groups: Groups, rows: int) -> list[Ints]:
        """The rows of each group, in increasing order."""
        lists = []
        for size, column in zip(self.sizes, self.columns(groups, rows), strict=True):
            members = np.flatnonzero(column != 0).astype(np.int32)
            if size == 1:
                lists.append(members)
            else:
                positions = column.take(members)
                ends = np.bincount(positions, minlength=size + 1)[1:].cumsum()
                lists += np.split(members[np.argsort(positions, kind="stable")], ends)[:-1]
        return lists


def _codes_in_use(codes: Ints) -> Ints:
    return np.flatnonzero(np.bincount(np.add(codes, 1, dtype=np.intp))[1:])


def unseen_finder(params: Params) -> Callable[[Groups], dict[str, list[str]]] | None:
    """The `Catalogue.unseen` of a stored map, or None if the map uses no groups."""
    return Catalogue.load(params).unseen if "attributes" in params else None
