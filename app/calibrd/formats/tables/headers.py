"""Which of a table's columns hold the columns of a batch."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from calibrd.data.class_names import name_key
from calibrd.data.forms import TABLE_NAMES, CalibrateForm, EvaluateForm, FitForm, Form, LabelsForm
from calibrd.data.spelling import show, show_some
from calibrd.errors import BadData

# Headers that say nothing about what else a table holds: ours, and those of a data frame's index.
_FAMILIAR = frozenset((*TABLE_NAMES, *TABLE_NAMES.values(), "version", "model", "predicted", "confidence"))
_GAP = re.compile(r"[\s_]+")
_INDEX = re.compile(r"|index|unnamed:_\d+|_index_level_\d+_|\.\.\.1")
STORED_ROWS = frozenset(("score", "probability", "version", "timestamp"))  # what `calibrd rows` always writes


class Source(NamedTuple):
    """A column of the batch, and the table's columns that it comes from: several if there is one for each class."""

    column: str
    places: tuple[int, ...]
    attribute: str = ""  # for groups
    copies: tuple[tuple[int, int], ...] = ()  # a place, and another with the same header that must hold the same
    dispensable: bool = False  # if it cannot be read, the batch does without it and warns
    may_be_blank: bool = False  # ids only: a null is read as the empty text

    @property
    def field(self) -> str:
        return f"groups.{self.attribute}" if self.column == "groups" else self.column

    @property
    def all_places(self) -> tuple[int, ...]:
        return (*self.places, *(copy for _, copy in self.copies)) if self.copies else self.places


class Sought(NamedTuple):
    """A column that is looked for under its usual headers. Each of `choices` is a header and what it is read as."""

    choices: tuple[tuple[str, str], ...]
    required: bool = False
    dispensable: bool = False


@dataclass(frozen=True, eq=False)
class Wanted:
    """What a request asks of a table."""

    named: Mapping[str, tuple[str, ...]]  # columns of the batch, with the headers that the query gave
    sought: tuple[Sought, ...]
    ignored: frozenset[str]  # folded headers that the query gave for columns that this route does not read
    classes: frozenset[str]  # the keys of the classes whose columns are the scores, if nothing else is
    assumes_now: bool  # rows without times are taken to be of now, and nobody has said that this is right
    needs_times: bool  # it stores the rows; otherwise times that cannot be read are a warning

    @cached_property
    def required_headers(self) -> list[set[str]]:
        """For each column that must be there, the folded headers that would do."""
        named = [{fold(header)} for headers in self.named.values() for header in headers]
        usual = [{header for header, _ in sought.choices} for sought in self.sought if sought.required]
        return named + [headers | self.classes if "score" in headers else headers for headers in usual]

    @cached_property
    def width(self) -> int:
        """The most columns of the table that one column of the batch was named for."""
        return max((len(headers) for column, headers in self.named.items() if column != "groups"), default=1)

    @cached_property
    def _column_of(self) -> dict[str, str]:
        usual = {header: column for sought in self.sought for header, column in sought.choices}
        return usual | {fold(header): column for column, headers in self.named.items() for header in headers}

    def numbered(self) -> bool:
        """Whether the query names columns, and only by their numbers."""
        return bool(self.named) and all(_is_number(header) for headers in self.named.values() for header in headers)

    def may_read(self, header: str, column: str | None = None) -> bool:
        """Whether a header could be read, as any column or as that one, whatever the table's other headers are."""
        if column is not None:
            return self._column_of.get(fold(header)) == column
        return fold(header) in self._column_of or name_key(header) in self.classes


def wanted_by(form: Form, headers: Mapping[str, tuple[str, ...]]) -> Wanted:
    """What a form needs of a table, given the headers that its query names for each column."""
    required = list(form.required_columns)
    optional = [column for column in form.optional_columns if column != "groups"]
    if isinstance(form, CalibrateForm):
        # Logging a table has to be asked for, and then needs ids. Times choose a seasonal map; the rest is only logged.
        required += ["ids"] if form.log else []
        optional = optional if form.log else ["ids", "timestamps"]
    if isinstance(form, LabelsForm):
        optional.remove("timestamps")  # a column that is merely called `timestamp` is the prediction's
    declined = {column for column, names in headers.items() if names == ("none",) and column not in required}
    named = {column: names for column, names in headers.items() if column not in (*declined, *form.unused_columns)}
    needs_times = "timestamps" in required or (
        bool(form.log) if isinstance(form, CalibrateForm) else not isinstance(form, FitForm)
    )
    sought = []
    if isinstance(form, EvaluateForm):
        judged = ("scores",) if form.name else ("probabilities", "scores")  # the file of a fit can be judged as it is
        optional = [column for column in optional if column not in ("scores", "probabilities")]
        if named.keys().isdisjoint(judged):
            sought.append(Sought(sum(map(_usual_headers, judged), ()), required=True))
    for column in dict.fromkeys(required + optional):
        if column not in headers:
            dispensable = column == "timestamps" and not needs_times
            choices = _usual_headers(column)
            if column == "labels" and "excluded" in optional:  # a table may do nothing but exclude rows
                choices += () if "excluded" in headers else _usual_headers("excluded")
            needed = column in required and not (column == "labels" and "excluded" in named)
            sought.append(Sought(choices, needed, dispensable))
    return Wanted(
        named,
        tuple(sought),
        frozenset(fold(header) for column in form.unused_columns for header in headers.get(column, ())),
        frozenset(map(name_key, form.classes or ())),
        assumes_now="timestamps" in optional and "timestamps" not in headers and not isinstance(form, FitForm),
        needs_times=needs_times,
    )


def find_sources(wanted: Wanted, names: Sequence[str]) -> list[Source]:
    """Letter case, and spaces for underscores, matter only where they tell two columns apart."""
    places: dict[str, list[int]] = {}
    for place, name in enumerate(names):
        places.setdefault(fold(name), []).append(place)
    sources = []
    for column, headers in wanted.named.items():
        found = [_named_places(header, column, names, places) for header in headers]
        if len({same[0] for same in found}) < len(found):
            raise BadData("repeated_field", f"`{TABLE_NAMES[column]}_column` names a column twice.", column)
        if column == "groups":
            sources += [
                _source(column, [same])._replace(attribute=name) for same, name in zip(found, headers, strict=True)
            ]
        else:
            sources.append(_source(column, found))
    taken = {place for source in sources if source.column != "groups" for place in source.places}
    for sought in wanted.sought:
        for header, column in sought.choices:
            if (same := _places(header, names, places)) and (sought.required or same[0] not in taken):
                sources.append(_source(column, [same])._replace(dispensable=sought.dispensable))
                break
        else:
            if sought.required:
                sources.append(_by_class(sought, wanted, names))
    if "weights" not in wanted.named:
        _refuse_doubtful_weights(sources, wanted, names)
    return sources


def fold(header: str) -> str:
    return _GAP.sub("_", unicodedata.normalize("NFKC", header).strip().casefold())


def list_headers(names: Sequence[str]) -> str:
    return f"The columns are: {show_some(names, 40) or 'none'}."


def _usual_headers(column: str) -> tuple[tuple[str, str], ...]:
    return (TABLE_NAMES[column], column), (column, column)


def _is_number(header: str) -> bool:
    return header.isascii() and header.isdecimal() and len(header) < 10


def _places(header: str, names: Sequence[str], places: Mapping[str, list[int]]) -> list[int]:
    similar = places.get(fold(header), [])
    return [place for place in similar if names[place] == header] or similar


def _named_places(header: str, column: str, names: Sequence[str], places: Mapping[str, list[int]]) -> list[int]:
    if same := _places(header, names, places):
        return same
    advice = " Columns are numbered from 0." if _is_number(header) else ""
    if advice and int(header) < len(names) and not any(map(_is_number, names)):
        return [int(header)]
    detail = f"There is no column {show(header)}.{advice} {list_headers(names)}"
    raise BadData("missing_column", detail, f"{TABLE_NAMES[column]}_column")


def _source(column: str, found: list[list[int]]) -> Source:
    copies = tuple((same[0], copy) for same in found for copy in same[1:])
    return Source(column, tuple(same[0] for same in found), copies=copies)


def _by_class(sought: Sought, wanted: Wanted, names: Sequence[str]) -> Source:
    """The columns that are called as the request's `classes` are, or else the refusal for a missing column."""
    header, column = sought.choices[0]
    if wanted.classes and column in ("scores", "probabilities"):
        places = [place for place, name in enumerate(names) if name_key(name) in wanted.classes]
        if len(places) == len(wanted.classes):
            return Source(sought.choices[-1][1], tuple(places))
    repeat = ", once for each class if there are several" if column in ("scores", "probabilities") else ""
    detail = f"There is no column {show(header)}. Name it with `{header}_column`{repeat}. {list_headers(names)}"
    raise BadData("missing_column", detail, column)


def _refuse_doubtful_weights(sources: list[Source], wanted: Wanted, names: Sequence[str]) -> None:
    """Among a table's other measurements, `weight` is as likely a patient's or a parcel's as the row's."""
    weights = next((source for source in sources if source.column == "weights"), None)
    if weights is None or STORED_ROWS.issubset(names):
        return
    read = {place for source in sources for place in source.all_places}
    unread = [name for place, name in enumerate(names) if place not in read and not _INDEX.fullmatch(fold(name))]
    if others := [name for name in unread if fold(name) not in _FAMILIAR and fold(name) not in wanted.ignored]:
        header = show(names[weights.places[0]])
        detail = (
            f"Column {header} is ambiguous beside columns that are not read ({show_some(others, 5)}). If it says how "
            f"much each row counts, name it with `weight_column`. If it is a measurement, set `weight_column` to none."
        )
        raise BadData("ambiguous_column", detail, "weight_column")
