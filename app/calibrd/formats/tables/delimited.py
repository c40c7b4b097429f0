"""CSV and its kin. pyarrow splits the rows; this makes sure that no row is lost or misread."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from calibrd.data.batch import Batch, locate
from calibrd.data.spelling import show, show_some
from calibrd.data.validate import check_size
from calibrd.errors import BadData
from calibrd.formats.tables.chunks import ENCODING_ADVICE, Chunks
from calibrd.formats.tables.columns import read_column
from calibrd.formats.tables.decimal_commas import with_decimal_points
from calibrd.formats.tables.headers import Source, Wanted
from calibrd.formats.tables.layout import Layout, find_layout
from calibrd.formats.tables.table import Table
from calibrd.limits import Limits

_BLOCK_BYTES = 2**21
_FLOAT_ID = re.compile(r"(-?(?:0|[1-9][0-9]{0,15}))\.0+")
_EXPONENT_ID = re.compile(r"[1-9]\.[0-9]+[eE]\+[0-9]{2}")  # as `savetxt` writes 101, and a spreadsheet a long id


def open_delimited(body: bytes | bytearray, wanted: Wanted, limits: Limits) -> Table:
    layout, sources = find_layout(body, wanted)
    has_quotes = layout.body.find(b'"', layout.start) >= 0
    if has_quotes:
        _check_quotes(layout)
    places = sorted({place for source in sources for place in source.all_places})
    table = _read_values(layout, places, sources, has_quotes, limits)
    if any(name.startswith(" ") for name in layout.names[1:]):  # the file has spaces after its delimiters
        for place in places:
            table[place] = [
                pc.replace_substring_regex(values, r'^ *(?:"(.*)"|(.*?)) *$', r"\1\2") for values in table[place]
            ]
    try:
        table = with_decimal_points(sources, table, semicolons=layout.delimiter == ";" and len(layout.names) > 1)
    except BadData as problem:
        raise locate(problem, layout.find_line) from None
    return Table(layout.names, sources, table, read_column, layout.sample, layout.find_line)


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


def _check_quotes(layout: Layout) -> None:
    """pyarrow lets a stray quote swallow the rows after it."""
    ends = rf"\{layout.delimiter}\r\n".replace("\\\t", r"\t")
    value = rf'(?:"(?:[^"]|"")*" *|[^"{ends}][^{ends}]*|)'
    whole = _as_one_value(pa.py_buffer(layout.body)[layout.start :], pa.large_binary())
    if not pc.match_substring_regex(whole, rf"\A(?:{value}[{ends}])*{value}\z")[0].as_py():
        raise _explain(layout, "a quoted value is not closed")


def _read_values(
    layout: Layout, places: list[int], sources: Sequence[Source], has_quotes: bool, limits: Limits
) -> dict[int, Chunks]:
    """The wanted columns as bytes, less the rows that are empty in every column."""
    widest = max(sources, key=lambda source: len(source.places))
    if len(layout.body) > 2 * limits.max_score_values:  # no smaller file has room for too many
        starts = range(layout.start, len(layout.body), _BLOCK_BYTES)
        lines = sum(layout.body.count(b"\n", start, start + _BLOCK_BYTES) for start in starts)
        check_size(lines * len(widest.places), 0, widest.field, limits)
    for included in (places, range(len(layout.names))):
        table: dict[int, list[pa.Array]] = {place: [] for place in places}
        rows = 0
        for block in _blocks(layout, included, has_quotes):
            if (empty := _empty_rows(block, len(layout.names))) is not None:
                if len(included) < len(layout.names):
                    break  # only the other columns can tell an empty row from one with gaps
                block = block.filter(pc.invert(empty))
            rows += len(block)
            check_size(rows * len(widest.places), 0, widest.field, limits)
            for place in places if len(block) else ():
                table[place].append(block.column(str(place)))
        else:
            break
    return dict(table)


def _blocks(layout: Layout, places: Sequence[int], has_quotes: bool) -> list[pa.RecordBatch]:
    if not re.compile(rb"[^\r\n]").search(layout.body, layout.start):
        return []
    blank = re.compile(rf"[\s{layout.delimiter}]*")
    # pyarrow cannot hand a row that is not UTF-8 to a handler.
    handler = (lambda row: "skip" if blank.fullmatch(row.text) else "error") if _is_utf8(layout.body) else None
    # pyarrow reads ahead on a thread of its own, which aborts an exiting process if it is left holding a Python object.
    data = pa.allocate_buffer(len(layout.body) - layout.start)
    pa.FixedSizeBufferWriter(data).write(memoryview(layout.body)[layout.start :])
    try:
        table = pyarrow.csv.read_csv(
            data,
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=_BLOCK_BYTES, column_names=list(map(str, range(len(layout.names))))
            ),
            pyarrow.csv.ParseOptions(
                delimiter=layout.delimiter, newlines_in_values=has_quotes, invalid_row_handler=handler
            ),
            pyarrow.csv.ConvertOptions(include_columns=list(map(str, places)), default_column_type=pa.binary()),
        )
    except pa.ArrowInvalid as error:
        raise _explain(layout, str(error)) from None
    return list(table.to_batches())


def _is_utf8(body: bytes | bytearray) -> bool:
    try:
        _as_one_value(pa.py_buffer(body), pa.large_string()).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def _as_one_value(data: pa.Buffer, kind: pa.DataType) -> pa.Array:
    """Lets pyarrow scan a whole file, with no copy and without the GIL."""
    return pa.Array.from_buffers(kind, 1, [None, pa.py_buffer(np.array([0, len(data)], np.int64)), data])


def _empty_rows(block: pa.RecordBatch, width: int) -> pa.Array | None:
    empty = None
    for values in block.columns:
        text = values.view(pa.string())
        blank = pc.ascii_is_space(text)
        if width > 1:  # in a lone column, "" is how a missing value is written
            blank = pc.or_(blank, pc.equal(pc.binary_length(text), pa.scalar(0, pa.int32())))
        empty = blank if empty is None else pc.and_(empty, blank)
        if not empty.true_count:
            return None
    return empty


def _explain(layout: Layout, reason: str) -> BadData:
    for row, (line, values) in enumerate(layout.records(strict=True)):
        if len(values) != len(layout.names):
            detail = (
                f"Line {line} has {len(values)} values ({show_some(values)}), but the header has {len(layout.names)} "
                f"({show_some(layout.names, 40)}), with {show(layout.delimiter)} between them."
            )
            return BadData("bad_table", detail, row=row)
    if not _is_utf8(layout.body):
        return BadData("bad_text", f"The file is not UTF-8. {ENCODING_ADVICE}")
    return BadData("bad_table", f"The file cannot be read as a table: {show(reason)}.")
