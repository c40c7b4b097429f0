"""What arrives, and the columns that it becomes whatever its format."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from calibrd.data.sample import Floats, Groups, Ints
from calibrd.errors import Problem

LineFinder = Callable[[int], int]  # from a row, counted from 0, to its line in a text file, counted from 1


class Upload(NamedTuple):
    """A request's body, with the headers and the query string that say how to read it. Absent ones are empty."""

    body: bytes | bytearray
    content_type: str = ""
    content_encoding: str = ""
    query: str = ""


class Categories(NamedTuple):
    """A column with few distinct values: row i holds `values[codes[i]]`, and each value is in some row.

    Values are spelt by `spelling.spell`. None is a null, and the empty string a blank cell.
    """

    values: tuple[str | None, ...]
    codes: Ints


class Labels(NamedTuple):
    """Labels as they were sent. Only a calibrator's signature says what they mean: see `conform.encode_labels`."""

    column: Categories
    may_be_missing: bool
    find_line: LineFinder | None = None


@dataclass(slots=True)
class Batch:
    """Validated columns of one length, at least 1. The arrays may be read-only views of the request body.

    `scores` and `probabilities` are finite: float64 of shape (n,), or float32 or float64 of shape (n, K).
    """

    rows: int
    scores: Floats | None = None
    probabilities: Floats | None = None
    labels: Labels | None = None
    weights: Floats | None = None
    groups: Groups = field(default_factory=dict)
    ids: list[str] | None = None
    timestamps: Ints | None = None  # epoch milliseconds
    find_line: LineFinder | None = None
    extent: tuple[float, float] | None = None  # the least and the greatest score or probability, where known

    def __len__(self) -> int:
        return self.rows


def locate(problem: Problem, find_line: LineFinder | None) -> Problem:
    """The problem, led by its line if it is about a row of a text file."""
    if find_line is None or problem.row is None:
        return problem
    return type(problem)(problem.code, f"Line {find_line(problem.row)}: {problem.detail}", problem.field, problem.row)
