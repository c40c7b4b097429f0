"""Whether a text file writes a half as 0.5 or as 0,5. It is decided for the whole file, and never by guessing."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from calibrd.data.spelling import show
from calibrd.errors import BadData
from calibrd.formats.tables.cells import NUMBER_COLUMNS, Chunks
from calibrd.formats.tables.headers import Source

_WITH_COMMA = r"^\s*[-+]?[0-9]*,[0-9]+([eE][-+]?[0-9]+)?\s*$"
_THOUSANDS = r"^\s*[-+]?[1-9][0-9]{0,2},[0-9]{3}\s*$"


def with_decimal_points(sources: Sequence[Source], table: dict[int, Chunks], delimiter: str) -> dict[int, Chunks]:
    fields = {place: source.field for source in sources if source.column in NUMBER_COLUMNS for place in source.places}
    commas = [place for place in fields if _holds(table[place], b",") and _count(table[place], _WITH_COMMA)]
    if not commas:
        return table
    unclear = [place for place in commas if _count(table[place], _THOUSANDS) == _count(table[place], _WITH_COMMA)]
    if points := [place for place in fields if _holds(table[place], b".")]:
        place, pattern = (unclear[0], _WITH_COMMA) if unclear else (points[0], r"\.")
        reason = "the file's numbers have both points and commas, so one of them may mark thousands"
        raise _ambiguous(table[place], pattern, fields[place], reason)
    if unclear == commas and delimiter != ";":
        raise _ambiguous(table[commas[0]], _WITH_COMMA, fields[commas[0]], "its comma may mark decimals or thousands")
    changed = dict(table)
    for place in commas:
        changed[place] = [pc.replace_substring(cells, ",", ".") for cells in table[place]]
    for source in sources:
        if source.column in ("labels", "groups") and _holds(chunks := table[source.places[0]], b","):
            number = r"^(\s*-?[0-9]+),([0-9]+\s*)$"
            changed[source.places[0]] = [pc.replace_substring_regex(cells, number, r"\1.\2") for cells in chunks]
    return changed


def _holds(chunks: Chunks, character: bytes) -> bool:
    return any(character in cells.buffers()[2].to_pybytes() for cells in chunks)


def _count(chunks: Chunks, pattern: str) -> int:
    return sum(pc.match_substring_regex(cells, pattern).true_count for cells in chunks)


def _ambiguous(chunks: Chunks, pattern: str, field: str, reason: str) -> BadData:
    cells = pa.chunked_array(chunks)
    row = pc.index(pc.match_substring_regex(cells, pattern), True).as_py()
    value = show(cells[row].as_py().decode(errors="replace"))
    detail = f"{value} in `{field}` is ambiguous: {reason}. Write numbers without thousands separators."
    return BadData("ambiguous_number", detail, field, row)
