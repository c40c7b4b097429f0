"""What arrives, and the columns that it becomes whatever its format."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from calibrd.data.sample import Bools, Floats, Groups, Ints
from calibrd.errors import BadData, Problem

LineFinder = Callable[[int], int]  # from a row, counted from 0, to its line in a text file, counted from 1
Headers = dict[str, str | list[str]]  # from a column of the batch to the header or headers that it was read from

UNREAD_TIMES = "unread_timestamps"  # the code of a warning


class Upload(NamedTuple):
    """A request's body, with the headers and the query string that say how to read it. Absent ones are empty."""

    body: bytes | bytearray
    content_type: str = ""
    content_encoding: str = ""
    query: str = ""


class Categories(NamedTuple):
    """A column of values that repeat: row i holds `values[codes[i]]`, and each value is in some row.

    Values are spelt by `spelling.spell`. None is a null, and the empty string a blank.
    """

    values: tuple[str | None, ...]
    codes: Ints


class Numbers(NamedTuple):
    """Scores, probabilities or one-hot labels, with what their source says about them."""

    values: Floats
    names: tuple[str, ...] | None = None  # of the columns, if each has one
    from_percent: bool = False  # they were written with percent signs, and are now fractions
    ordered: bool = True  # False if only their names say which class each column is


class Labels(NamedTuple):
    """Labels as they were sent. Only a calibrator's signature says what they mean: see `labels.encode_labels`."""

    column: Categories
    may_be_missing: bool
    find_line: LineFinder | None = None
    excluded: Bools | None = None
    one_hot_names: tuple[str, ...] | None = None  # if the labels are the positions of one-hot columns with headers


@dataclass(slots=True)
class Batch:
    """Validated columns of one length, at least 1. The arrays may be read-only views of the request body.

    `scores` and `probabilities` are as they were sent: float64 of shape (n,), or float32 or float64 of shape (n, K).
    They are finite or minus infinity, and only `conform` says what they mean to a calibrator.
    """

    rows: int
    scores: Floats | None = None
    probabilities: Floats | None = None
    labels: Labels | None = None
    weights: Floats | None = None
    groups: Groups = field(default_factory=dict)
    ids: list[str] | None = None  # as they were written
    timestamps: Ints | None = None  # epoch milliseconds
    clusters: Ints | None = None  # int64 hashes that are equal across batches; `NO_CLUSTER` for a blank
    excluded: Bools | None = None
    # Where a table wrote ids as floats (101.0): every id, with those as integers. They are the ones to store and to
    # join, except where the written one is stored already.
    whole_ids: list[str] | None = None
    columns: Headers | None = None  # tables only
    warnings: tuple[tuple[str, str], ...] = ()  # the code and the detail of each doubt that reading raised
    find_line: LineFinder | None = None
    probability_names: tuple[str, ...] | None = None
    # The rest describe `scores` or, in a batch without them, `probabilities`.
    extent: tuple[float, float] | None = None  # the least and the greatest, where known
    score_names: tuple[str, ...] | None = None
    from_percent: bool = False
    ordered: bool = True

    def __len__(self) -> int:
        return self.rows

    def certain_timestamps(self) -> Ints | None:
        """`timestamps`, for a map that depends on them: a table whose times were not read is refused."""
        for code, detail in self.warnings:
            if code == UNREAD_TIMES:
                raise BadData("ambiguous_column", detail, "timestamp_column")
        return self.timestamps


def locate(problem: Problem, find_line: LineFinder | None) -> Problem:
    """The problem, led by its line if it is about a row of a text file."""
    if find_line is None or problem.row is None:
        return problem
    return type(problem)(problem.code, f"Line {find_line(problem.row)}: {problem.detail}", problem.field, problem.row)
