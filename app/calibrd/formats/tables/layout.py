"""How a text file is laid out: its delimiter, its header, and what stands above that."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

import numpy as np

from calibrd.data.spelling import show_some
from calibrd.errors import BadData
from calibrd.formats.tables.chunks import NUMBER_COLUMNS
from calibrd.formats.tables.headers import Source, Wanted, find_sources, fold
from calibrd.formats.tables.times import SAMPLED_ROWS

_DELIMITERS = ",;\t| "
_MOST_ROWS_ABOVE_HEADER = 50
_HEAD_BYTES = 2**20
_NUMBER = re.compile(r"\s*[-+]?[0-9]*[.,]?[0-9]+([eE][-+]?[0-9]+)?%?\s*")
_QUOTED_AFTER_SPACES = re.compile(r'^( +)"(.*)"$')
_COMMENT_MARK = re.compile(r"^#+ *(?=[^\s#])")  # `savetxt` writes its header as a comment


@dataclass(frozen=True)
class Layout:
    body: bytes | bytearray
    delimiter: str
    names: list[str]
    header_line: int  # the last line above the data
    start: int  # the first byte of the data

    def records(self, *, strict: bool = False, most_bytes: int | None = None) -> Iterator[tuple[int, list[str]]]:
        """Each row with its first line. Far slower than pyarrow, so only for the first rows, or to explain a fault."""
        file = io.TextIOWrapper(
            io.BytesIO(memoryview(self.body)[self.start :][:most_bytes]), "utf-8", "replace", newline=""
        )
        reader = csv.reader(file, delimiter=self.delimiter, strict=strict)
        line = self.header_line + 1
        try:
            for values in reader:
                if "".join(values).strip() or (values == [""] and len(self.names) == 1):
                    yield line, values
                line = self.header_line + reader.line_num + 1
        except csv.Error as error:
            detail = f"Line {line}: a quoted value is not closed where it should be ({error})."
            raise BadData("bad_table", detail) from None

    @cached_property
    def first_row(self) -> list[str]:
        return next(self._head(), [])

    @cached_property
    def first_rows(self) -> list[list[str]]:
        return list(islice(self._head(), SAMPLED_ROWS))

    def _head(self) -> Iterator[list[str]]:
        with suppress(BadData):
            for _, values in self.records(most_bytes=_HEAD_BYTES):  # a stream over them is a copy
                yield values

    def sample(self, place: int) -> list[str]:
        return [values[place] for values in self.first_rows if place < len(values)]

    def find_line(self, row: int) -> int:
        with suppress(BadData):
            for line, _ in islice(self.records(), row, None):
                return line
        return self.header_line + 1 + row


def find_layout(body: bytes | bytearray, wanted: Wanted) -> tuple[Layout, list[Source]]:
    """The layout, and which of its columns to read."""
    bare = _without_header(body, wanted) if wanted.numbered() else None
    layout, above = (bare, []) if bare else _find_header(body, wanted)
    aligned = layout.delimiter == " " and any(len(values) != len(layout.names) for values in layout.first_rows)
    if aligned and len(unpadded := _without_padding(body)) < len(body):
        return find_layout(unpadded, wanted)
    if _has_row_names(layout):
        layout = replace(layout, names=["", *layout.names])
    try:
        sources = find_sources(wanted, layout.names)
    except BadData as problem:
        detail = problem.detail
        if problem.code == "missing_column" and not wanted.numbered() and _is_data(layout.names):
            detail = (
                f"The file seems to have no header row: it starts with {show_some(layout.names)}. Add one, or give "
                "each column's number, from 0, as in `score_column` 0 and `label_column` 1."
            )
        raise BadData(problem.code, f"Line {layout.header_line or 1}: {detail}", problem.field) from None
    _check_above_header(above, layout, sources)
    return layout, sources


def _without_padding(body: bytes | bytearray) -> bytes:
    """Aligned columns with one space between them, and none at the ends of lines. Quoted text keeps its spaces."""
    text = np.frombuffer(b"".join((b"\n", body, b"\n")), np.uint8)
    spaces = text == ord(" ")
    if b'"' in body:
        spaces &= ~np.logical_xor.accumulate(text == ord('"'))
    text = text[1:][~(spaces[1:] & (spaces[:-1] | (text[:-1] == ord("\n"))))]
    trailing = (text[:-1] == ord(" ")) & ((text[1:] == ord("\n")) | (text[1:] == ord("\r")))
    single: bytes = (text[:-1][~trailing] if trailing.any() else text[:-1]).tobytes()
    return single


def _lines(body: bytes | bytearray) -> list[bytes]:
    """The first lines, with their ends: enough for a header and for quoted line breaks above it."""
    for size in (2**12, 2**16, _HEAD_BYTES):
        lines = bytes(body[:size]).splitlines(keepends=True)
        if len(lines) > 2 * _MOST_ROWS_ABOVE_HEADER:
            break
    return lines[: 2 * _MOST_ROWS_ABOVE_HEADER]


def _layout(body: bytes | bytearray, delimiter: str, names: list[str], lines_above: list[bytes]) -> Layout:
    # A lone column has no delimiters, so a comma in it is part of a number.
    return Layout(body, delimiter if len(names) > 1 else ";", names, len(lines_above), sum(map(len, lines_above)))


def _find_header(body: bytes | bytearray, wanted: Wanted) -> tuple[Layout, list[list[str]]]:
    """The row and the delimiter that show most of the wanted columns, and the rows above it."""
    lines = _lines(body)
    required = wanted.required_headers
    best = None
    for delimiter in _delimiters(lines, len(required)):
        # Titles and headers have spaces too, so a space is the delimiter only if it alone shows what is wanted.
        if best and (best[0][:3] == (len(required), 2, -1) or (delimiter == " " and best[0][0] == len(required))):
            break
        reader = csv.reader((line.decode(errors="replace") for line in lines), delimiter=delimiter)
        rows: list[list[str]] = []
        with suppress(csv.Error):
            for values in islice(reader, _MOST_ROWS_ABOVE_HEADER + 1):
                names = _names(values, delimiter)
                folded = set(map(fold, names))
                found = sum(not folded.isdisjoint(headers) for headers in required)
                if found and wanted.numbered() and _is_data(names):  # its 0 or 1 is a label, not a column's number
                    found = 0
                # A title has one value, and may say "Scores".
                rank = (found, min(len(names), 2), -reader.line_num, -_DELIMITERS.index(delimiter))
                fits = delimiter != " " or (
                    found == len(required) and _has_spaced_rows(names, lines[reader.line_num :])
                )
                if fits and (best is None or rank > best[0]):
                    best = rank, delimiter, names, reader.line_num, rows.copy()
                if fits and found == len(required) and len(names) > 1:
                    break
                rows.append(values)
    if best is None or not "".join(best[2]).strip():
        raise BadData("bad_table", "The file has no header row, which must name its columns.")
    _, delimiter, names, line, above = best
    return _layout(body, delimiter, names, lines[:line]), above


def _delimiters(lines: list[bytes], columns_needed: int) -> list[str]:
    """The candidates, likeliest first, as one that shows a whole header in the first line ends the search."""
    head, first = b"".join(lines), b"".join(lines[:1])
    marks = [mark for mark in _DELIMITERS if mark.encode() in head]
    marks.sort(key=lambda mark: (mark == " ", mark.encode() not in first))
    if "," in marks:
        return marks
    return [*marks, ","] if columns_needed > 1 else [",", *marks]  # with no comma, each line is a lone column


def _names(values: list[str], delimiter: str) -> list[str]:
    names = [
        _QUOTED_AFTER_SPACES.sub(r"\1\2", value) if '"' in value else value
        for value in values
        if delimiter != " " or value.strip("#")
    ]
    return [_COMMENT_MARK.sub("", names[0]), *names[1:]] if names else []


def _has_spaced_rows(names: list[str], lines: list[bytes]) -> bool:
    first = next((line for line in lines if line.strip()), b"")
    return len(first.split()) >= len(names) > 1


def _without_header(body: bytes | bytearray, wanted: Wanted) -> Layout | None:
    """The layout if the first row is data, with its columns called by their numbers."""
    lines = _lines(body)
    line = next((at for at, text in enumerate(lines) if text.strip() and not text.startswith(b"#")), None)
    if line is None:
        return None
    text = lines[line].decode(errors="replace").strip()
    delimiter = next((mark for mark in ";\t|, " if mark in re.sub(r'"[^"]*"', "", text)), ";")
    values = Layout(body, delimiter, [], line, sum(map(len, lines[:line]))).first_row
    if not values:
        return None
    numbers = list(map(str, range(len(_names(values, delimiter)))))
    # pandas writes the numbers of unnamed columns as their header.
    folded = set(map(fold, values))
    is_header = all(headers & folded for headers in wanted.required_headers) and not _is_data(values)
    if is_header or not any(_NUMBER.fullmatch(value) or value.startswith("[") for value in values):
        return None
    return _layout(body, delimiter, numbers, lines[:line])


def _is_data(values: Sequence[str]) -> bool:
    """Whether a row holds a fraction, as scores do and headers do not."""
    return any(_NUMBER.fullmatch(word) and not word.isdecimal() for value in values for word in value.split())


def _has_row_names(layout: Layout) -> bool:
    """R's `write.table` and pandas' `to_string` start each row with its name, and give that column no header."""
    if len(layout.first_row) != len(layout.names) + 1:
        return False
    rows = layout.first_rows
    if any(len(values) != len(layout.names) + 1 for values in rows):
        return False
    row_names = [values[0] for values in rows]
    if len(set(row_names)) < len(rows) or _is_data(row_names) or not any(values[-1] for values in rows):
        return False
    # Between commas, one value too many may be half of a number with a decimal comma.
    quoted = layout.body.startswith(b'"', layout.start)
    return quoted or (layout.delimiter != "," and (layout.delimiter != " " or row_names[0] in ("0", "1")))


def _check_above_header(above: list[list[str]], layout: Layout, sources: Sequence[Source]) -> None:
    places = [source.places[0] for source in sources if source.column in (*NUMBER_COLUMNS, "labels")]
    for values in above:
        if len(values) == len(layout.names) and any(_NUMBER.fullmatch(values[place]) for place in places):
            detail = f"Line {layout.header_line}: the header comes after a row of data ({show_some(values)})."
            raise BadData("bad_table", detail)
