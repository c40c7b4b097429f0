"""The rows of a text file. pyarrow splits them; this makes sure that none is lost or misread."""

import re
from collections.abc import Callable, Collection, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from calibrd.data.spelling import show, show_some
from calibrd.errors import BadData
from calibrd.formats.tables.chunks import ENCODING_ADVICE, Chunks
from calibrd.formats.tables.layout import Layout

BLOCK_BYTES = 2**21
_TAIL_BYTES = 2**16  # searched for empty rows at the end


class RowReader:
    """Gives the columns at some places, less the rows that are empty in every column."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._has_quotes = layout.body.find(b'"', layout.start) >= 0
        if self._has_quotes:
            _check_quotes(layout)
        self._data = _data(layout)

    def with_numbers(self, places: list[int], numbers: Collection[int], decimal_mark: str) -> dict[int, Chunks] | None:
        """`numbers` as floats and the rest as bytes. None unless every row has a plain number in each of those."""
        try:
            return _by_place(self._read(places, numbers, decimal_mark), places)
        except pa.ArrowInvalid:
            return None

    def as_bytes(self, places: list[int]) -> dict[int, Chunks]:
        layout, width = self._layout, len(self._layout.names)
        blank = rf"[\s{layout.delimiter}]*"
        if re.compile(blank.encode()).fullmatch(layout.body, layout.start):
            return dict.fromkeys(places, ())
        # pyarrow cannot hand a row that is not UTF-8 to a handler.
        handler = (lambda row: "skip" if re.fullmatch(blank, row.text) else "error") if _is_utf8(layout.body) else None
        try:
            empty = _empty_rows(rows := self._read(places, handler=handler), width)
            if empty is not None and len(places) < width:  # only the others can tell an empty row from one with gaps
                empty = _empty_rows(self._read(range(width), handler=handler), width)
        except pa.ArrowInvalid as error:
            raise _explain(layout, str(error)) from None
        return _by_place(rows if empty is None else rows.filter(pc.invert(empty)), places)

    def _read(
        self,
        places: Sequence[int],
        numbers: Collection[int] = (),
        decimal_mark: str = ".",
        handler: Callable[[pyarrow.csv.InvalidRow], str] | None = None,
    ) -> pa.Table:
        names = list(map(str, range(len(self._layout.names))))
        return pyarrow.csv.read_csv(
            self._data,
            pyarrow.csv.ReadOptions(use_threads=False, block_size=BLOCK_BYTES, column_names=names),
            pyarrow.csv.ParseOptions(
                delimiter=self._layout.delimiter, newlines_in_values=self._has_quotes, invalid_row_handler=handler
            ),
            pyarrow.csv.ConvertOptions(
                include_columns=list(map(str, places)),
                column_types=dict.fromkeys(map(str, numbers), pa.float64()),
                default_column_type=pa.binary(),
                decimal_point=decimal_mark,
                null_values=[],
            ),
        )


def _check_quotes(layout: Layout) -> None:
    """pyarrow lets a stray quote swallow the rows after it."""
    ends = rf"\{layout.delimiter}\r\n".replace("\\\t", r"\t")
    value = rf'(?:"(?:[^"]|"")*" *|[^"{ends}][^{ends}]*|)'
    whole = _as_one_value(pa.py_buffer(layout.body)[layout.start :], pa.large_binary())
    if not pc.match_substring_regex(whole, rf"\A(?:{value}[{ends}])*{value}\z")[0].as_py():
        raise _explain(layout, "a quoted value is not closed")


def _data(layout: Layout) -> pa.Buffer:
    """What is below the header, less the empty rows that a spreadsheet leaves at the end."""
    body = layout.body
    tail = max(layout.start, len(body) - _TAIL_BYTES)
    last = tail + len(body[tail:].rstrip(b" \t\r\n" + layout.delimiter.encode()))
    end = last if last == layout.start else body.find(b"\n", last) + 1 or len(body)
    # pyarrow reads ahead on a thread of its own, which aborts an exiting process if it is left holding a Python object.
    data = pa.allocate_buffer(end - layout.start)
    pa.FixedSizeBufferWriter(data).write(memoryview(body)[layout.start : end])
    return data


def _by_place(rows: pa.Table, places: list[int]) -> dict[int, Chunks]:
    return {place: list(filter(len, column.chunks)) for place, column in zip(places, rows.columns, strict=True)}


def _is_utf8(body: bytes | bytearray) -> bool:
    try:
        _as_one_value(pa.py_buffer(body), pa.large_string()).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def _as_one_value(data: pa.Buffer, kind: pa.DataType) -> pa.Array:
    """Lets pyarrow scan a whole file, with no copy and without the GIL."""
    return pa.Array.from_buffers(kind, 1, [None, pa.py_buffer(np.array([0, len(data)], np.int64)), data])


def _empty_rows(rows: pa.Table, width: int) -> pa.ChunkedArray | None:
    empty = None
    for column in rows.itercolumns():
        text = pa.chunked_array([values.view(pa.string()) for values in column.chunks], pa.string())
        blank = pc.ascii_is_space(text)
        if width > 1:  # in a lone column, "" is how a missing value is written
            blank = pc.or_(blank, pc.invert(pc.binary_length(text).cast(pa.bool_())))
        empty = blank if empty is None else pc.and_(empty, blank)
        if not any(values.true_count for values in empty.chunks):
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
