"""CSV and its kin. pyarrow splits the rows; this finds the header, and makes sure that no row is lost or misread."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from calibrd.data.batch import LineFinder, locate
from calibrd.data.spelling import show, show_some
from calibrd.data.validate import Columns, check_size
from calibrd.errors import BadData, Problem
from calibrd.formats.tables.cells import ENCODING_ADVICE, NUMBER_COLUMNS, Chunks
from calibrd.formats.tables.columns import read_columns
from calibrd.formats.tables.decimal_commas import with_decimal_points
from calibrd.formats.tables.headers import Source, Wanted, find_sources, fold
from calibrd.limits import Limits

_DELIMITERS = ",;\t|"
_MOST_ROWS_ABOVE_HEADER = 50
_HEAD_BYTES = 2**20
_BLOCK_BYTES = 2**21


@dataclass(frozen=True, slots=True)
class _Layout:
    body: bytes | bytearray
    delimiter: str
    names: list[str]
    header_line: int
    start: int  # the first byte below the header

    def records(self, *, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
        """Each row with its first line. Far slower than pyarrow, so only for explaining a fault."""
        file = io.TextIOWrapper(io.BytesIO(memoryview(self.body)[self.start :]), "utf-8", "replace", newline="")
        reader = csv.reader(file, delimiter=self.delimiter, strict=strict)
        line = self.header_line + 1
        try:
            for cells in reader:
                if "".join(cells).strip() or (cells == [""] and len(self.names) == 1):
                    yield line, cells
                line = self.header_line + reader.line_num + 1
        except csv.Error as error:
            detail = f"Line {line}: a quoted cell is not closed where it should be ({error})."
            raise BadData("bad_table", detail) from None

    def find_line(self, row: int) -> int:
        with suppress(BadData):
            for line, _ in islice(self.records(), row, None):
                return line
        return self.header_line + 1 + row


def read_delimited(body: bytes | bytearray, wanted: Wanted, limits: Limits) -> tuple[Columns, LineFinder]:
    layout, above = _find_header(body, wanted)
    try:
        sources = find_sources(wanted, layout.names)
    except BadData as problem:
        raise BadData(problem.code, f"Line {layout.header_line}: {problem.detail}", problem.field) from None
    _check_above_header(above, layout, sources)
    has_quotes = body.find(b'"', layout.start) >= 0
    if has_quotes:
        _check_quotes(layout)
    places = sorted({place for source in sources for place in source.places})
    table = _read_cells(layout, places, sources, has_quotes, limits)
    if any(name.startswith(" ") for name in layout.names[1:]):  # the file has spaces after its delimiters
        for place in places:
            table[place] = [
                pc.replace_substring_regex(cells, r'^ *(?:"(.*)"|(.*?)) *$', r"\1\2") for cells in table[place]
            ]
    try:
        return read_columns(sources, with_decimal_points(sources, table, layout.delimiter), limits), layout.find_line
    except Problem as problem:
        if problem.code in ("bad_value", "bad_time", "ambiguous_time", "ambiguous_number"):
            detail = f"{problem.detail} The columns are: {show_some(layout.names, 40)}."
            problem = BadData(problem.code, detail, problem.field, problem.row)
        raise locate(problem, layout.find_line) from None


def _find_header(body: bytes | bytearray, wanted: Wanted) -> tuple[_Layout, list[list[str]]]:
    """The row and the delimiter that show most of the wanted columns, and the rows above it."""
    lines = [line[0] for line in islice(re.finditer(rb"[^\r\n]*(?:\r\n?|\n|\Z)", body[:_HEAD_BYTES]), 200)]
    keys = wanted.keys()
    best = None
    for delimiter in _DELIMITERS:
        reader = csv.reader((line.decode(errors="replace") for line in lines), delimiter=delimiter)
        rows: list[list[str]] = []
        with suppress(csv.Error):
            for cells in islice(reader, _MOST_ROWS_ABOVE_HEADER + 1):
                names = [re.sub(r'^( +)"(.*)"$', r"\1\2", cell) for cell in cells]
                folded = set(map(fold, names))
                found = sum(not folded.isdisjoint(headers) for headers in keys)
                rank = (found, min(len(names), 2), -reader.line_num)  # a title has one cell, and may say "Scores"
                if best is None or rank > best[0]:
                    best = rank, delimiter, names, reader.line_num, rows.copy()
                if found == len(keys) and len(names) > 1:
                    break
                rows.append(cells)
        if best and best[0] == (len(keys), 2, -1):
            break
    if best is None or not "".join(best[2]).strip():
        raise BadData("bad_table", "The file has no header row, which must name its columns.")
    _, delimiter, names, line, above = best
    # A lone column has no delimiters, so a comma in it is a decimal one.
    return _Layout(body, delimiter if len(names) > 1 else ";", names, line, sum(map(len, lines[:line]))), above


def _check_above_header(above: list[list[str]], layout: _Layout, sources: Sequence[Source]) -> None:
    for cells in above:
        if len(cells) == len(layout.names):
            data = [cells[source.places[0]] for source in sources if source.column in (*NUMBER_COLUMNS, "labels")]
            if any(re.fullmatch(r"\s*[-+]?[0-9]*[.,]?[0-9]+([eE][-+]?[0-9]+)?\s*", cell) for cell in data):
                detail = f"Line {layout.header_line}: the header comes after a row of data ({show_some(cells)})."
                raise BadData("bad_table", detail)


def _check_quotes(layout: _Layout) -> None:
    """pyarrow lets a stray quote swallow the rows after it."""
    ends = rf"\{layout.delimiter}\r\n".replace("\\\t", r"\t")
    cell = rf'(?:"(?:[^"]|"")*" *|[^"{ends}][^{ends}]*|)'
    whole = _as_one_cell(pa.py_buffer(layout.body)[layout.start :], pa.large_binary())
    if not pc.match_substring_regex(whole, rf"\A(?:{cell}[{ends}])*{cell}\z")[0].as_py():
        raise _explain(layout, "a quoted cell is not closed")


def _read_cells(
    layout: _Layout, places: list[int], sources: Sequence[Source], has_quotes: bool, limits: Limits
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


def _blocks(layout: _Layout, places: Sequence[int], has_quotes: bool) -> list[pa.RecordBatch]:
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
        _as_one_cell(pa.py_buffer(body), pa.large_string()).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def _as_one_cell(data: pa.Buffer, kind: pa.DataType) -> pa.Array:
    """Lets pyarrow scan a whole file, with no copy and without the GIL."""
    return pa.Array.from_buffers(kind, 1, [None, pa.py_buffer(np.array([0, len(data)], np.int64)), data])


def _empty_rows(block: pa.RecordBatch, width: int) -> pa.Array | None:
    empty = None
    for cells in block.columns:
        text = cells.view(pa.string())
        blank = pc.ascii_is_space(text)
        if width > 1:  # in a lone column, "" is how a missing value is written
            blank = pc.or_(blank, pc.equal(pc.binary_length(text), pa.scalar(0, pa.int32())))
        empty = blank if empty is None else pc.and_(empty, blank)
        if not empty.true_count:
            return None
    return empty


def _explain(layout: _Layout, reason: str) -> BadData:
    for row, (line, cells) in enumerate(layout.records(strict=True)):
        if len(cells) != len(layout.names):
            detail = (
                f"Line {line} has {len(cells)} cells ({show_some(cells)}), but the header has {len(layout.names)} "
                f"({show_some(layout.names, 40)}), with {show(layout.delimiter)} between them."
            )
            return BadData("bad_table", detail, row=row)
    if not _is_utf8(layout.body):
        return BadData("bad_text", f"The file is not UTF-8. {ENCODING_ADVICE}")
    return BadData("bad_table", f"The file cannot be read as a table: {show(reason)}.")
