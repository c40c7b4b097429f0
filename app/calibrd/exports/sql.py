"""A table as one SQL expression, in the dialect that SQLite and PostgreSQL share."""

from itertools import pairwise

import numpy as np
import orjson

from calibrd.data.sample import Floats, Ints
from calibrd.errors import BadData
from calibrd.exports.table import Table

LONGEST_COLUMN = 128
# SQLite, and PostgreSQL's JIT, take long to compile an expression of many terms. Beyond so many lines, the search ends
# in a few lists of VALUES, which are scanned and not compiled. Half of them serve the probabilities that are common.
MOST_BRANCHES, MOST_LISTS, LEAST_COMMON = 1_000, 64, 1e-4
# PostgreSQL fails a query in which a product underflows to 0, so a line that rises by less is taken as level.
LEAST_RISE = 1e-305


def to_sql(table: Table, column: str) -> str:
    """A binary search by nested CASE. A score that is NULL, or not a number, gives NULL."""
    if not 0 < len(column) <= LONGEST_COLUMN or not column.isprintable():
        raise BadData("bad_value", f"column must be a name of 1 to {LONGEST_COLUMN} printable characters.", "column")
    name = '"' + column.replace('"', '""') + '"'
    points, (anchors, heights, rises) = _scores(table.scores), _lines(table)
    anchored = [points[anchor] for anchor in anchors.tolist()]
    if len(rises) <= MOST_BRANCHES:
        bounds = points
        lines = zip(_numbers(heights), _numbers(rises), anchored, _scores(np.diff(table.scores)), strict=True)
        leaves = [_formula(name, *line) for line in lines]
    else:
        if column.lower() in (f"column{number}" for number in range(1, 6)):
            raise BadData("bad_value", f"SQL calls the columns of VALUES {column}. Rename that column.", "column")
        rows = list(map(",".join, zip(points, points[1:], anchored, _numbers(heights), _numbers(rises), strict=False)))
        ends = _list_ends(heights)
        bounds = [points[end] for end in ends]
        leaves = [_look_up(name, rows[first:end]) for first, end in pairwise(ends)]
    lowest, highest = _numbers(table.probabilities[[0, -1]])
    search = _search(name, bounds, [lowest, *leaves, highest])
    # SQLite reads the quoted name of a column that does not exist as text, which would compare above every number.
    return f"CAST(CASE WHEN {name} + 0 = +{name} THEN {search} END AS DOUBLE PRECISION)"


def _lines(table: Table) -> tuple[Ints, Floats, Floats]:
    """The point at which each line is anchored, its height there, and its rise from start to stop.

    The anchor is the end further from 0, since a tiny score's distance from a nearer one could underflow. A line that
    spans many powers of ten is anchored at its lower end instead, to keep the digits of that end.
    """
    (starts, stops), (lefts, rights) = ((column[:-1], column[1:]) for column in table)
    is_wide = np.minimum(lefts, rights) < 1e-7 * np.maximum(lefts, rights)
    rises = rights - lefts
    is_level = (np.abs(rises) < LEAST_RISE) | (np.nextafter(starts, stops) == stops)
    at_left = is_level | np.where(is_wide, lefts < rights, np.abs(starts) > np.abs(stops))
    anchors = np.arange(len(rises)) + ~at_left
    return anchors, table.probabilities[anchors], np.where(is_level, 0, rises)


def _list_ends(heights: Floats) -> list[int]:
    """The line with which each list begins, and the number of lines."""
    is_common = heights >= LEAST_COMMON
    shares = np.cumsum(1 / np.bincount(is_common)[is_common.astype(np.intp)])
    firsts = np.unique(np.searchsorted(shares, np.arange(MOST_LISTS) * shares[-1] / MOST_LISTS))
    return [*firsts.tolist(), len(heights)]


def _search(name: str, bounds: list[str], leaves: list[str]) -> str:
    """Leaf i serves the scores that have i `bounds` at or below them. SQLite's parser allows little nesting."""
    if not bounds:
        return leaves[0]
    cuts = sorted({len(leaves) * part // 8 for part in range(9)})
    *lower, top = (_search(name, bounds[first : end - 1], leaves[first:end]) for first, end in pairwise(cuts))
    cases = (f"WHEN {name} < {bounds[cut - 1]} THEN {part}" for cut, part in zip(cuts[1:], lower, strict=False))
    return "CASE " + "\n".join(cases) + f"\nELSE {top} END"


def _formula(name: str, height: str, rise: str, anchor: str, run: str) -> str:
    return height if rise == "0.0" else f"{height} + {rise} * (({name} - {anchor}) / {run})"


def _look_up(name: str, rows: list[str]) -> str:
    """A row is a line's start, stop, anchor, height and rise."""
    typed = ",".join(f"CAST({value} AS DOUBLE PRECISION)" for value in rows[0].split(","))
    values = "),\n(".join([typed, *rows[1:]])
    formula = f"column4 + column5 * (({name} - column3) / (column2 - column1))"
    return (
        f"(SELECT CASE WHEN column5 = 0 THEN column4 ELSE {formula} END "
        f"FROM (VALUES ({values})) AS lines WHERE {name} >= column1 AND {name} < column2 LIMIT 1)"
    )


def _numbers(values: Floats) -> list[str]:
    """In their shortest form, which orjson finds many times as fast as `repr` does."""
    return orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY).decode()[1:-1].split(",") if len(values) else []


def _scores(values: Floats) -> list[str]:
    """With digits to spare: SQLite can read the shortest form as the next float, which would move a step."""
    return [f"{value:.18e}" for value in values.tolist()]
