"""Which of a table's columns hold the columns of a batch."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from calibrd.data.forms import TABLE_NAMES, CalibrateForm, EvaluateForm, FitForm, Form, LabelsForm
from calibrd.data.spelling import show, show_some
from calibrd.errors import BadData


class Source(NamedTuple):
    """A column of the batch, and the table's columns that it comes from: several if there is one for each class."""

    column: str
    places: tuple[int, ...]
    attribute: str = ""  # for groups

    @property
    def field(self) -> str:
        return f"groups.{self.attribute}" if self.column == "groups" else self.column


class Wanted(NamedTuple):
    """What a request asks of a table."""

    named: tuple[tuple[str, tuple[str, ...]], ...]  # columns of the batch, with the headers that the query gave
    sought: tuple[tuple[str, tuple[str, ...], bool], ...]  # the others, their usual headers, and whether required

    def keys(self) -> list[set[str]]:
        """For each column that must be there, the folded headers that would do."""
        named = [{fold(header)} for _, headers in self.named for header in headers]
        return named + [set(headers) for _, headers, required in self.sought if required]


def wanted_by(form: Form, headers: Mapping[str, tuple[str, ...]]) -> Wanted:
    named = {column: names for column, names in headers.items() if column not in form.unused_columns}
    required = list(form.required_columns)
    optional = [column for column in form.optional_columns if column not in ("groups", "scores", "probabilities")]
    usual: dict[str, tuple[str, ...]] = {column: (name, column) for column, name in TABLE_NAMES.items()}
    if isinstance(form, EvaluateForm):
        required.insert(0, "scores" if form.name else "probabilities")
        if not form.name:  # the file of a fit can be judged as it is
            usual["probabilities"] += usual["scores"]
            if "scores" in named and "probabilities" not in named:
                named["probabilities"] = named.pop("scores")
    if isinstance(form, CalibrateForm):
        if form.log:  # for a table this was asked for, and without ids nothing would be stored
            required.append(optional.pop(optional.index("ids")))
        else:
            optional = ["ids"]  # weights and times are only ever logged
    if isinstance(form, FitForm):
        optional.remove("timestamps")
    if isinstance(form, LabelsForm):
        optional = [
            "weights",
            "excluded",
        ]  # a column merely called `timestamp` is the prediction's
    sought = [(column, usual[column], column in required) for column in required + optional if column not in named]
    return Wanted(tuple(named.items()), tuple(sought))


def find_sources(wanted: Wanted, names: Sequence[str]) -> list[Source]:
    """Letter case, and spaces for underscores, matter only where they tell two columns apart."""
    places: dict[str, list[int]] = {}
    for place, name in enumerate(names):
        places.setdefault(fold(name), []).append(place)

    def find(header: str, column: str) -> int | None:
        found = places.get(fold(header), [])
        exact = [place for place in found if names[place] == header]
        if len(found) > 1 and len(exact) != 1:
            detail = f"{len(found)} columns are called {show(header)}. Rename or remove the others. {_found(names)}"
            raise BadData("ambiguous_column", detail, column)
        return next(iter(exact or found), None)

    sources = []
    for column, headers in wanted.named:
        chosen = []
        for header in headers:
            if (named := find(header, column)) is None:
                option = f"{TABLE_NAMES[column]}_column"
                raise BadData("missing_column", f"There is no column {show(header)}. {_found(names)}", option)
            chosen.append(named)
        if len(set(chosen)) < len(chosen):
            raise BadData("repeated_field", f"`{TABLE_NAMES[column]}_column` names a column twice.", column)
        if column != "groups":
            sources.append(Source(column, tuple(chosen)))
        else:
            sources += [Source(column, (place,), header) for place, header in zip(chosen, headers, strict=True)]
    for column, headers, required in wanted.sought:
        usual = next((found for header in headers if (found := find(header, column)) is not None), None)
        if usual is not None:
            sources.append(Source(column, (usual,)))
        elif required:
            detail = f"There is no column {show(headers[0])}. Name it with `{headers[0]}_column`. {_found(names)}"
            raise BadData("missing_column", detail, column)
    return sources


def fold(header: str) -> str:
    return re.sub(r"[\s_]+", "_", unicodedata.normalize("NFKC", header).strip().casefold())


def _found(names: Sequence[str]) -> str:
    return f"The columns are: {show_some(names, 40) or 'none'}."
