"""Files as the commands take them: archives, spreadsheets, numpy's files and folders become a body that is sent.

The service never unpacks these. Libraries are imported as a file needs them, so that a plain file costs no time.
"""

import bz2
import csv
import gzip
import io
import lzma
import os
import re
import shutil
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePath
from typing import IO, Any, NamedTuple

from calibrd.errors import BadData
from calibrd.formats.media import CSV, FILE_FORMATS, JSON, JSON_LINES, recognise

_START_BYTES = 512
_MEMORY_BYTES = 2**25  # what unpacks to more goes to disk
_SHEET_HEAD_ROWS = 100
_MOST_LAYERS = 4  # an archive can hold itself


class Body(NamedTuple):
    """A seekable file, and the HTTP headers that describe it."""

    file: IO[bytes]
    headers: dict[str, str]


@contextmanager
def open_body(
    path: str | os.PathLike[str], file_format: str | None = None, encoding: str | None = None
) -> Iterator[Body]:
    """Opens a file, a folder of Parquet files, or `-` for standard input. Raises `OSError` or `BadData`.

    The format is what the first bytes show, or else `file_format` (a key of `media.FILE_FORMATS`) or the extension.
    """
    name = os.fspath(path)
    with ExitStack() as stack:
        file: IO[bytes]
        if os.path.isdir(name):
            _join_parquet(Path(name), file := stack.enter_context(tempfile.TemporaryFile()))
        else:
            file = sys.stdin.buffer if name == "-" else stack.enter_context(open(name, "rb"))
            if not file.seekable() or file.tell():  # it is measured before it is sent, and may be sent twice
                shutil.copyfileobj(file, file := stack.enter_context(tempfile.TemporaryFile()))
        layers = 0
        while (kind := recognise(start := _start(file))) in _UNPACKERS and layers < _MOST_LAYERS:
            if kind == "gzip" and _holds_table(file):  # the service takes gzip, so it travels small
                kind = recognise(start := _start(gzip.GzipFile(fileobj=file)))
                name, coding = name.removesuffix(".gz"), {"content-encoding": "gzip"}
                break
            name = _unpack(kind, name, file, file := stack.enter_context(tempfile.SpooledTemporaryFile(_MEMORY_BYTES)))
            layers += 1
        else:
            coding = {}
        if name == _SHEET:
            file_format = encoding = None
        by_start = JSON if start.lstrip().startswith((b'{"', b"[{")) else CSV
        media_type = FILE_FORMATS.get(kind or file_format or PurePath(name.lower()).suffix[1:], by_start)
        if media_type == JSON_LINES and start.lstrip().startswith(b"["):  # one array, whatever its extension says
            media_type = JSON
        headers = {
            "content-type": f"{media_type}; charset={encoding}" if encoding else media_type,
            "content-length": str(file.seek(0, os.SEEK_END)),
        }
        file.seek(0)
        yield Body(file, headers | coding)


def _start(file: IO[bytes] | gzip.GzipFile) -> bytes:
    file.seek(0)
    start = file.read(_START_BYTES)
    file.seek(0)
    return start


def _holds_table(file: IO[bytes]) -> bool:
    try:
        return recognise(_start(gzip.GzipFile(fileobj=file))) not in _UNPACKERS
    except (OSError, EOFError, zlib.error):
        file.seek(0)
        return False


def _unpack(kind: str | None, name: str, file: IO[bytes], sink: IO[bytes]) -> str:
    """Writes what a container holds, and gives its name."""
    try:
        return _UNPACKERS[kind](file, sink) or PurePath(name).stem
    except BadData:
        raise
    # An encrypted archive raises RuntimeError.
    except (OSError, EOFError, ValueError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise BadData("bad_file", f"The file is {kind}, but cannot be read as such: {error}.") from None


def _unzstd(file: IO[bytes], sink: IO[bytes]) -> None:
    import pyarrow as pa

    shutil.copyfileobj(pa.input_stream(io.BytesIO(file.read()), "zstd"), sink)


def _unzip(file: IO[bytes], sink: IO[bytes]) -> str | None:
    """Spreadsheets and numpy's `.npz` are zip archives too."""
    with zipfile.ZipFile(file) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/") and _is_data(PurePath(name))]
        if "[Content_Types].xml" in names or "mimetype" in names:
            return _from_spreadsheet(file, sink)
        if names and all(name.endswith(".npy") for name in names):
            _from_numpy(file, sink)
            return None
        if len(names) != 1:
            detail = (
                f"The archive holds {len(names)} files ({', '.join(map(repr, names[:5]))}). Unpack it, and give one."
            )
            raise BadData("bad_file", detail)
        shutil.copyfileobj(archive.open(names[0]), sink)
        return names[0]


def _is_data(path: PurePath) -> bool:
    """False for what tools leave beside data: `_SUCCESS`, `.part-0.crc`, `__MACOSX/…`."""
    return not any(part.startswith(("_", ".")) for part in path.parts)


def _from_spreadsheet(file: IO[bytes], sink: IO[bytes]) -> str:
    """As CSV, so that a title, empty rows and line numbers are dealt with as they are there."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    file.seek(0)
    try:
        with CalamineWorkbook.from_filelike(file) as book:
            visible = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
            sheets = [book.get_sheet_by_name(name, load_merged_cells=False) for name in visible]
            sheets = [sheet for sheet in sheets if sheet.start is not None]
            sheets = [sheet for sheet in sheets if _has_numbers(sheet.to_python(nrows=_SHEET_HEAD_ROWS))] or sheets
    except CalamineError as error:
        raise ValueError(error) from None
    if len(sheets) != 1:
        names = ", ".join(repr(sheet.name) for sheet in sheets)
        detail = f"The workbook has {len(sheets)} sheets with data ({names}). Hide the others, or save one as CSV."
        raise BadData("bad_file", detail)
    text = io.TextIOWrapper(sink, "utf-8", newline="")
    csv.writer(text).writerows(map(_as_shown, row) for row in sheets[0].to_python(skip_empty_area=False))
    text.detach()
    return _SHEET


def _has_numbers(rows: list[list[Any]]) -> bool:
    """Tells a sheet of data from one of notes. A number may be stored as text."""
    return sum(any(re.fullmatch(r"[-+\d.,eE% ]*\d%?", str(value)) for value in row) for row in rows) > 1


def _as_shown(value: object) -> object:
    """A spreadsheet keeps every number as a float, of which it shows 15 digits."""
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 1e15 else value


def _from_numpy(file: IO[bytes], sink: IO[bytes]) -> None:
    """Named arrays and fields are columns. A lone array is `score`, and a matrix's columns have their numbers too."""
    import numpy as np
    import pyarrow as pa

    file.seek(0)
    loaded = np.load(file, allow_pickle=False)
    if not isinstance(loaded, np.ndarray):
        arrays = dict(loaded)
    elif loaded.dtype.names:
        arrays = {name: loaded[name] for name in loaded.dtype.names}
    else:
        numbered = loaded.T if loaded.ndim == 2 else ()
        arrays = {str(number): column for number, column in enumerate(numbered)} | {"score": loaded}
    columns = {}
    for name, array in arrays.items():
        if array.ndim not in (1, 2) or array.dtype.kind not in "biufUSM":
            raise ValueError(f"{name!r} has the shape {array.shape} and the type {array.dtype}, which no column has")
        flat = pa.array(array.astype(array.dtype.newbyteorder("="), copy=False).ravel())
        columns[name] = flat if array.ndim == 1 else pa.FixedSizeListArray.from_arrays(flat, array.shape[1])
    table = pa.table(columns)
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)


def _join_parquet(folder: Path, sink: IO[bytes]) -> None:
    """A table as Spark, Dask or pyarrow writes it in parts. Subfolders such as `country=DE` give columns."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        table = pq.read_table(folder)
    except pa.ArrowException as error:
        raise BadData("bad_file", f"The folder is not one table in Parquet files: {error}") from None
    if not table.num_columns:
        raise BadData("bad_file", "The folder holds no Parquet files.")
    pq.write_table(table, sink)


_SHEET = "\0sheet.csv"  # no file has this name
# Each writes what the file holds, and gives its name if it has one.
_UNPACKERS: dict[str | None, Callable[[IO[bytes], IO[bytes]], str | None]] = {
    "gzip": lambda file, sink: shutil.copyfileobj(gzip.GzipFile(fileobj=file), sink),
    "bzip2": lambda file, sink: shutil.copyfileobj(bz2.BZ2File(file), sink),
    "xz": lambda file, sink: shutil.copyfileobj(lzma.LZMAFile(file), sink),  # noqa: SIM115
    "zstd": _unzstd,
    "zip": _unzip,
    "an Excel workbook": _from_spreadsheet,
    "a numpy array": _from_numpy,
}
