"""CSV and its kin: which columns are numbers, and how the file writes them."""

import re
from collections.abc import Sequence

import pyarrow.compute as pc

from calibrd.data.batch import Batch, locate
from calibrd.data.validate import check_size
from calibrd.errors import BadData
from calibrd.formats.tables.chunks import NUMBER_COLUMNS, Chunks
from calibrd.formats.tables.columns import read_column
from calibrd.formats.tables.decimal_commas import with_decimal_points, with_points_in_text
from calibrd.formats.tables.headers import Source, Wanted
from calibrd.formats.tables.layout import Layout, find_layout
from calibrd.formats.tables.row_reader import BLOCK_BYTES, RowReader
from calibrd.formats.tables.table import Table
from calibrd.limits import Limits

_FLOAT_ID = re.compile(r"(-?(?:0|[1-9][0-9]{0,15}))\.0+")
_EXPONENT_ID = re.compile(r"[1-9]\.[0-9]+[eE]\+[0-9]{2}")  # as `savetxt` writes 101, and a spreadsheet a long id


def open_delimited(body: bytes | bytearray, wanted: Wanted, limits: Limits) -> Table:
    layout, sources = find_layout(body, wanted)
    widest = max(sources, key=lambda source: len(source.places))
    if len(layout.body) > 2 * limits.max_score_values:  # no smaller file has room for too many
        starts = range(layout.start, len(layout.body), BLOCK_BYTES)
        lines = sum(layout.body.count(b"\n", start, start + BLOCK_BYTES) for start in starts)
        check_size(lines * len(widest.places), 0, widest.field, limits)
    table = _read_columns(layout, sources)
    check_size(sum(map(len, table[widest.places[0]])) * len(widest.places), 0, widest.field, limits)
    return Table(layout.names, sources, table, read_column, layout.sample, layout.find_line)


def _read_columns(layout: Layout, sources: Sequence[Source]) -> dict[int, Chunks]:
    """Plain numbers are parsed as the rows are split. If any is not plain, all are read as text, to be made out."""
    reader = RowReader(layout)
    numbers = {place for source in sources if source.column in NUMBER_COLUMNS for place in source.all_places}
    texts = {place for source in sources if source.column not in NUMBER_COLUMNS for place in source.all_places}
    places = sorted(numbers | texts)
    semicolons = layout.delimiter == ";" and len(layout.names) > 1
    first = "".join(value for place, value in enumerate(layout.first_row) if place in numbers)
    mark = "," if semicolons and "," in first else "."
    looks_plain = first and not first.strip(f"0123456789+-eE {mark}") and numbers.isdisjoint(texts)
    if looks_plain and (table := reader.with_numbers(places, numbers, mark)):
        table = _unpadded(table, texts, layout)
        return with_points_in_text(sources, table) if mark == "," else table
    table = _unpadded(reader.as_bytes(places), numbers | texts, layout)
    try:
        return with_decimal_points(sources, table, semicolons)
    except BadData as problem:
        raise locate(problem, layout.find_line) from None


def _unpadded(table: dict[int, Chunks], texts: set[int], layout: Layout) -> dict[int, Chunks]:
    """Where the header has spaces after its delimiters, so do the rows."""
    for place in texts if any(name.startswith(" ") for name in layout.names[1:]) else ():
        table[place] = [
            pc.replace_substring_regex(values, r'^ *(?:"(.*)"|(.*?)) *$', r"\1\2") for values in table[place]
        ]
    return table


def with_whole_ids(batch: Batch) -> Batch:
    """A data frame writes integer ids as 101.0 once its column has had a gap. They are the ids 101 all the same."""
    if batch.ids is not None and "." in batch.ids[0]:
        whole = [_whole_id(text) for text in batch.ids]
        if None not in whole:  # beside other text, such as 1.10, they are not numbers
            batch.whole_ids = list(map(str, whole))
    return batch


def _whole_id(text: str) -> str | None:
    if found := _FLOAT_ID.fullmatch(text):
        return found[1]
    if _EXPONENT_ID.fullmatch(text):
        mantissa, _, exponent = text.lower().partition("e")
        if (number := float(text)).is_integer() and number < 2**53 and len(mantissa) - 2 >= int(exponent):
            return str(int(number))
    return None
