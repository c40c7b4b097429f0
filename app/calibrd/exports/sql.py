"""A table as one SQL expression, in the dialect that SQLite and PostgreSQL share."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from calibrd.errors import BadData
from calibrd.exports.table import Table

LONGEST_COLUMN = 128
# SQLite, and PostgreSQL's JIT, take long to compile an expression of many terms. Beyond so many lines, the search ends
# in a few lists of VALUES, which are scanned and not compiled. Half of them serve the probabilities that are common.
MOST_BRANCHES, MOST_LISTS, LEAST_COMMON = 1_000, 64, 1e-4
# PostgreSQL fails a query in which a product underflows to 0, so a line that rises by less is taken as level.
LEAST_RISE = 1e-305


class _Line(NamedTuple):
    """From `start` up to `stop`, the probability is height + rise · (score − anchor) / (stop − start)."""

    start: float
    stop: float
    anchor: float
    height: float
    rise: float


def to_sql(table: Table, column: str) -> str:
    """A binary search by nested CASE. A score that is NULL, or not a number, gives NULL."""
    if not 0 < len(column) <= LONGEST_COLUMN or not column.isprintable():
        raise BadData("bad_value", f"column must be a name of 1 to {LONGEST_COLUMN} printable characters.", "column")
    name = '"' + column.replace('"', '""') + '"'
    lines = _lines(table)
    is_short = len(lines) <= MOST_BRANCHES
    blocks = [[line] for line in lines] if is_short else _in_lists(lines)
    if not is_short and column.lower() in (f"column{number}" for number in range(1, 6)):
        raise BadData("bad_value", f"SQL calls the columns of VALUES {column}. Rename that column.", "column")

    def leaf(place: int) -> str:
        if place in (0, len(blocks) + 1):
            return _number(table.probabilities[0 if place == 0 else -1])
        return _formula(name, blocks[place - 1][0]) if is_short else _look_up(name, blocks[place - 1])

    search = _search(name, [*(block[0].start for block in blocks), table.scores[-1]], leaf, 0, len(blocks) + 1)
    # SQLite reads the quoted name of a column that does not exist as text, which would compare above every number.
    return f"CAST(CASE WHEN {name} + 0 = +{name} THEN {search} END AS DOUBLE PRECISION)"


def _lines(table: Table) -> list[_Line]:
    """Each is anchored at its end further from 0, since a tiny score's distance from a nearer one could underflow.

    A line that spans many powers of ten is anchored at its lower end instead, to keep the digits of that end.
    """
    (starts, stops), (lefts, rights) = ((column[:-1], column[1:]) for column in table)
    is_wide = np.minimum(lefts, rights) < 1e-7 * np.maximum(lefts, rights)
    rises = rights - lefts
    is_level = (np.abs(rises) < LEAST_RISE) | (np.nextafter(starts, stops) == stops)
    at_left = is_level | np.where(is_wide, lefts < rights, np.abs(starts) > np.abs(stops))
    anchors, heights = np.where(at_left, starts, stops), np.where(at_left, lefts, rights)
    columns = starts, stops, anchors, heights, np.where(is_level, 0, rises)
    return list(map(_Line._make, np.column_stack(columns).tolist()))


def _in_lists(lines: list[_Line]) -> list[list[_Line]]:
    is_common = np.array([line.height >= LEAST_COMMON for line in lines])
    shares = np.cumsum(1 / np.bincount(is_common)[is_common.astype(np.intp)])
    firsts = np.unique(np.searchsorted(shares, np.arange(MOST_LISTS) * shares[-1] / MOST_LISTS))
    return [lines[first:end] for first, end in zip(firsts, [*firsts[1:], len(lines)], strict=True)]


def _search(name: str, bounds: list[float], leaf: Callable[[int], str], first: int, last: int) -> str:
    """Leaf i serves the scores that have i `bounds` at or below them. SQLite's parser allows little nesting."""
    if first == last:
        return leaf(first)
    ends = sorted({first + (last + 1 - first) * part // 8 for part in range(1, 9)} - {first})
    *lower, top = (
        _search(name, bounds, leaf, start, end - 1) for start, end in zip([first, *ends[:-1]], ends, strict=True)
    )
    cases = (f"WHEN {name} < {_score(bounds[end - 1])} THEN {part}" for end, part in zip(ends, lower, strict=False))
    return "CASE " + "\n".join(cases) + f"\nELSE {top} END"


def _formula(name: str, line: _Line) -> str:
    if line.rise == 0:
        return _number(line.height)
    share = f"({name} - {_score(line.anchor)}) / {_score(line.stop - line.start)}"
    return f"{_number(line.height)} + {_number(line.rise)} * ({share})"


def _look_up(name: str, lines: list[_Line]) -> str:
    first, *rest = ((*map(_score, line[:3]), *map(_number, line[3:])) for line in lines)
    rows = [[f"CAST({value} AS DOUBLE PRECISION)" for value in first], *rest]
    values = ",\n".join(f"({','.join(row)})" for row in rows)
    formula = f"column4 + column5 * (({name} - column3) / (column2 - column1))"
    return (
        f"(SELECT CASE WHEN column5 = 0 THEN column4 ELSE {formula} END "
        f"FROM (VALUES {values}) AS lines WHERE {name} >= column1 AND {name} < column2 LIMIT 1)"
    )


def _number(value: float) -> str:
    return repr(float(value))


def _score(value: float) -> str:
    """With digits to spare: SQLite can read the shortest form as the next float, which would move a step."""
    return f"{value:.18e}"
