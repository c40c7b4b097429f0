"""Whether a text file writes a half as 0.5 or as 0,5. It is decided for the whole file, and never by guessing."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from calibrd.data.spelling import show
from calibrd.errors import BadData
from calibrd.formats.tables.chunks import NUMBER_COLUMNS, Chunks
from calibrd.formats.tables.headers import Source

_WITH_COMMA = r"^\s*[-+]?[0-9]*,[0-9]+([eE][-+]?[0-9]+|[^0-9]{0,3}%)?\s*$"
_THOUSANDS = r"^\s*[-+]?[1-9][0-9]{0,2},[0-9]{3}\s*$"


def with_decimal_points(sources: Sequence[Source], table: dict[int, Chunks], semicolons: bool) -> dict[int, Chunks]:
    """`semicolons` says that they separate the columns, as they do where a comma is the decimal mark."""
    fields = {
        place: source.field for source in sources if source.column in NUMBER_COLUMNS for place in source.all_places
    }
    commas = [place for place in fields if _holds(table[place], b",") and _count(table[place], _WITH_COMMA)]
    if not commas:
        return table
    unclear = [place for place in commas if _count(table[place], _THOUSANDS) == _count(table[place], _WITH_COMMA)]
    if points := [place for place in fields if _holds(table[place], b".")]:
        place, pattern = (unclear[0], _WITH_COMMA) if unclear else (points[0], r"\.")
        reason = "the file's numbers have both points and commas, so one of them may mark thousands"
        raise _ambiguous(table[place], pattern, fields[place], reason)
    if unclear == commas and not semicolons:
        raise _ambiguous(table[commas[0]], _WITH_COMMA, fields[commas[0]], "its comma may mark decimals or thousands")
    changed = dict(table)
    for place in commas:
        changed[place] = [pc.replace_substring(values, ",", ".") for values in table[place]]
    for source in sources:
        pattern = r"^([0-9]+),(0)$" if source.column == "ids" else r"^(\s*-?[0-9]+),([0-9]+\s*)$"
        for place in source.all_places if source.column not in (*NUMBER_COLUMNS, "timestamps") else ():
            if _holds(table[place], b","):
                changed[place] = [pc.replace_substring_regex(values, pattern, r"\1.\2") for values in table[place]]
    return changed


def _holds(chunks: Chunks, character: bytes) -> bool:
    return any(character in values.buffers()[2].to_pybytes() for values in chunks)


def _count(chunks: Chunks, pattern: str) -> int:
    return sum(pc.match_substring_regex(values, pattern).true_count for values in chunks)


def _ambiguous(chunks: Chunks, pattern: str, field: str, reason: str) -> BadData:
    values = pa.chunked_array(chunks)
    row = pc.index(pc.match_substring_regex(values, pattern), True).as_py()
    value = show(values[row].as_py().decode(errors="replace"))
    detail = f"{value} in `{field}` is ambiguous: {reason}. Write numbers without thousands separators."
    return BadData("ambiguous_number", detail, field, row)
