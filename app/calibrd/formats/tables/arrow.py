"""Arrow IPC streams and files."""

import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

import pyarrow as pa

from calibrd.data.validate import check_unpacked
from calibrd.errors import BadData, Problem
from calibrd.formats.tables.chunks import is_rows, is_text
from calibrd.formats.tables.columns import read_column
from calibrd.formats.tables.headers import Source, Wanted
from calibrd.formats.tables.record_batches import check_pieces, collect, first_values, typed_sources
from calibrd.formats.tables.table import Table
from calibrd.limits import Limits

END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"

_MARKER = END_OF_STREAM[:4]
_BODY_LENGTH = 3  # its number among a message's fields
_UINT16, _INT32, _UINT32, _UINT64 = (struct.Struct(f"<{code}").unpack_from for code in "HiIQ")
_FILE_MAGIC = b"ARROW1\0\0"
_OPTIONS = pa.ipc.IpcReadOptions(use_threads=False)
_DICTIONARY_BATCH, _RECORD_BATCH = 2, 3
_UNREADABLE = (pa.ArrowException, OSError, EOFError, UnicodeError, struct.error, OverflowError, IndexError)
_LARGEST_KEPT_SCHEMA_BYTES = 2**12


@dataclass(frozen=True, eq=False)
class _Layout:
    schema: pa.Schema
    names: list[str]
    # Its record batches need no dictionary or change of byte order, and hold each of their values themselves.
    self_contained: bool


class Stream(NamedTuple):
    """A stream cut into its messages, with nothing unpacked yet."""

    layout: _Layout
    messages: list[memoryview]  # after the schema
    compressed_size: int  # what its compressed buffers unpack to


def open_arrow(body: bytes | bytearray, wanted: Wanted, limits: Limits, stream: Stream | None = None) -> Table:
    """`stream` is what `bounded_stream` gave for this body, if it has been asked."""
    batches: Iterable[pa.RecordBatch]
    try:
        if body.startswith(_FILE_MAGIC):
            check_unpacked(_compressed_size(_file_messages(memoryview(body), limits)), limits)
            file = pa.ipc.RecordBatchFileReader(pa.BufferReader(body), options=_OPTIONS)
            names, sources = file.schema.names, typed_sources(wanted, file.schema)
            batches = map(file.get_batch, range(file.num_record_batches))
        else:
            layout, messages, compressed_size = stream or _split_stream(body)
            check_unpacked(compressed_size, limits)
            names, sources = layout.names, _sources(wanted, layout)
            if (
                layout.self_contained and not compressed_size
            ):  # a stream reader takes longer to start than a batch to read
                batches = (pa.ipc.read_record_batch(pa.py_buffer(message), layout.schema) for message in messages)
            else:
                batches = pa.ipc.RecordBatchStreamReader(pa.BufferReader(body), options=_OPTIONS)
        if (first := next(batches := filter(len, batches), None)) is None:
            raise BadData("empty_batch", "The table has no rows.", sources[0].field)
        positions = {place: place for source in sources for place in source.all_places}
        values = collect(chain((first,), batches), positions, sources, limits)
    except MemoryError:
        raise
    except _UNREADABLE as error:
        raise BadData("bad_table", f"The body is not valid Arrow IPC: {str(error)[:200]!r}.") from None
    return Table(names, sources, values, read_column, lambda place: first_values(first, place))


def bounded_stream(body: bytes | bytearray) -> Stream | None:
    """The stream, if its values take no more than the body's length and its `compressed_size` together."""
    try:
        stream = _split_stream(body)
    except (Problem, *_UNREADABLE):
        return None
    return stream if stream.layout.self_contained else None


def _split_stream(body: bytes | bytearray) -> Stream:
    """Each message is a marker, its metadata's length, the metadata, and a body of the length that it gives."""
    view = memoryview(body)
    heads, messages, bodies = [], [], []
    end = 0
    while (start := end) < len(body):
        at = start + 8 if body.startswith(_MARKER, start) else start + 4  # there was no marker before Arrow 0.15
        if not (length := _UINT32(body, at - 4)[0]):
            end = at
            break
        head = bytes(view[at : at + length])
        field = _field(head, _follow(head, 0), _BODY_LENGTH)
        end = at + length + (_UINT64(head, field)[0] if field else 0)
        heads.append(head)
        messages.append(view[start:end])
        bodies.append(view[at + length : end])
        check_pieces(len(heads))
    if end > len(body) or not heads:
        raise EOFError("it is cut short")
    if end < len(body):
        raise BadData("bad_table", "The body goes on after the end of its Arrow stream. Send one stream.")
    layout = _kept_layout(heads[0]) if len(heads[0]) < _LARGEST_KEPT_SCHEMA_BYTES else _layout(heads[0])
    return Stream(layout, messages[1:], _compressed_size(zip(heads[1:], bodies[1:], strict=True)))


def _layout(head: bytes) -> _Layout:
    schema = pa.ipc.read_schema(pa.py_buffer(struct.pack("<ii", -1, len(head)) + head))
    native = schema.equals(pa.schema(list(schema)))
    return _Layout(schema, schema.names, native and all(map(_holds_own_values, schema.types)))


_kept_layout = lru_cache(maxsize=256)(_layout)  # a client sends one schema again and again, whatever its batches' sizes


@lru_cache(maxsize=64)
def _sources(wanted: Wanted, layout: _Layout) -> list[Source]:
    return typed_sources(wanted, layout.schema)


def _holds_own_values(kind: pa.DataType) -> bool:
    if is_rows(kind):
        return _holds_own_values(kind.value_type)
    if is_text(kind):
        return kind not in (pa.string_view(), pa.binary_view())
    return bool(pa.types.is_primitive(kind)) and not pa.types.is_null(kind)


def _file_messages(file: memoryview, limits: Limits) -> Iterator[tuple[bytes, memoryview]]:
    """The dictionaries and record batches that the footer lists; see Arrow's File.fbs."""
    footer = bytes(file[-10 - int.from_bytes(file[-10:-6], "little") : -10])
    size = 0
    for number in (2, 3):
        for start, head, length in _structs(footer, _follow(footer, 0), number, "<QI4xQ"):
            size += head + length  # blocks may overlap
            check_unpacked(size, limits)
            prefix = 8 if bytes(file[start : start + 4]) == _MARKER else 4
            yield bytes(file[start + prefix : start + head]), file[start + head :]


def _compressed_size(messages: Iterable[tuple[bytes, memoryview]]) -> int:
    """Adds up what compressed buffers say that they unpack to, which is what pyarrow would allocate."""
    size = 0
    for count, (metadata, data) in enumerate(messages):
        check_pieces(count)
        for offset, length in _compressed_buffers(metadata):
            if length:
                size += max(0, struct.unpack_from("<q", data, offset)[0])
    return size


def _compressed_buffers(metadata: bytes) -> list[tuple[int, ...]]:
    """The offset and length of each, from the flatbuffer that Arrow's Message.fbs defines. pyarrow hides them."""
    if b"ARROW:experimental_compression" in metadata:
        raise BadData("bad_table", "The Arrow stream is compressed in a way that predates Arrow 1.0.")
    message = _follow(metadata, 0)
    kind, header = _field(metadata, message, 1), _field(metadata, message, 2)
    if not kind or not header or metadata[kind] not in (_DICTIONARY_BATCH, _RECORD_BATCH):
        return []
    batch = _follow(metadata, header)
    if metadata[kind] == _DICTIONARY_BATCH:
        if not (data := _field(metadata, batch, 1)):
            return []
        batch = _follow(metadata, data)
    return _structs(metadata, batch, 2, "<Qq") if _field(metadata, batch, 3) else []


def _structs(buffer: bytes, table: int, number: int, layout: str) -> list[tuple[int, ...]]:
    """A flatbuffer table's vector of structs."""
    if not (field := _field(buffer, table, number)):
        return []
    start = _follow(buffer, field) + 4
    (count,) = _UINT32(buffer, start - 4)
    check_pieces(count)
    return list(struct.iter_unpack(layout, buffer[start : start + struct.calcsize(layout) * count]))


def _follow(buffer: bytes, position: int) -> int:
    offset: int = _UINT32(buffer, position)[0]
    return position + offset


def _field(buffer: bytes, table: int, number: int) -> int:
    """Where a flatbuffer table keeps a field, or 0 if it is absent."""
    directory = table - _INT32(buffer, table)[0]
    if 4 + 2 * number >= _UINT16(buffer, directory)[0]:
        return 0
    offset: int = _UINT16(buffer, directory + 4 + 2 * number)[0]
    return offset and table + offset
