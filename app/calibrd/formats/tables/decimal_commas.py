"""Whether a text file writes a half as 0.5 or as 0,5. It is decided for the whole file, and never by guessing."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from calibrd.data.spelling import show
from calibrd.errors import BadData
from calibrd.formats.tables.chunks import NUMBER_COLUMNS, Chunks
from calibrd.formats.tables.headers import Source

_FIRST_ROWS = 64
_WITH_COMMA = r"^\s*[-+]?[0-9]*,[0-9]+([eE][-+]?[0-9]+|[^0-9]{0,3}%)?\s*$"
_THOUSANDS = r"^\s*[-+]?[1-9][0-9]{0,2},[0-9]{3}\s*$"


def with_decimal_points(sources: Sequence[Source], table: dict[int, Chunks], semicolons: bool) -> dict[int, Chunks]:
    """`semicolons` says that they separate the columns, as they do where a comma is the decimal mark."""
    fields = {
        place: source.field for source in sources if source.column in NUMBER_COLUMNS for place in source.all_places
    }
    commas = [place for place in fields if _holds(table[place], b",") and _any_match(table[place], _WITH_COMMA)]
    if not commas:
        return table
    unclear = [place for place in commas if not _any_match(table[place], _WITH_COMMA, but=_THOUSANDS)]
    if points := [place for place in fields if _holds(table[place], b".")]:
        place, pattern = (unclear[0], _WITH_COMMA) if unclear else (points[0], r"\.")
        reason = "the file's numbers have both points and commas, so one of them may mark thousands"
        raise _ambiguous(table[place], pattern, fields[place], reason)
    if unclear == commas and not semicolons:
        raise _ambiguous(table[commas[0]], _WITH_COMMA, fields[commas[0]], "its comma may mark decimals or thousands")
    return with_points_in_text(sources, table | {place: list(map(_commas_to_points, table[place])) for place in commas})


def with_points_in_text(sources: Sequence[Source], table: dict[int, Chunks]) -> dict[int, Chunks]:
    """Where the scores have decimal commas, so do the numbers among labels, groups and ids."""
    changed = dict(table)
    for source in sources:
        pattern = r"^([0-9]+),(0)$" if source.column == "ids" else r"^(\s*-?[0-9]+),([0-9]+\s*)$"
        for place in source.all_places if source.column not in (*NUMBER_COLUMNS, "timestamps") else ():
            if _holds(table[place], b","):
                changed[place] = [pc.replace_substring_regex(values, pattern, r"\1.\2") for values in table[place]]
    return changed


def _holds(chunks: Chunks, character: bytes) -> bool:
    return any(character in values.buffers()[2].to_pybytes() for values in chunks)


def _any_match(chunks: Chunks, pattern: str, but: str | None = None) -> bool:
    for values in (chunks[0][:_FIRST_ROWS], *chunks):  # the first rows nearly always settle it
        matches = values.filter(pc.match_substring_regex(values, pattern))
        if len(matches) > (pc.match_substring_regex(matches, but).true_count if but else 0):
            return True
    return False


def _commas_to_points(values: pa.Array) -> pa.Array:
    """Lengths stay the same, so the column's bytes are changed all at once."""
    validity, offsets, data = values.buffers()
    buffers = [validity, offsets, pa.py_buffer(data.to_pybytes().replace(b",", b"."))]
    return pa.Array.from_buffers(values.type, len(values), buffers, offset=values.offset)


def _ambiguous(chunks: Chunks, pattern: str, field: str, reason: str) -> BadData:
    values = pa.chunked_array(chunks)
    row = pc.index(pc.match_substring_regex(values, pattern), True).as_py()
    value = show(values[row].as_py().decode(errors="replace"))
    detail = f"{value} in `{field}` is ambiguous: {reason}. Write numbers without thousands separators."
    return BadData("ambiguous_number", detail, field, row)
