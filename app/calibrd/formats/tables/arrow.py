"""Arrow IPC streams and files."""

import struct
from collections.abc import Iterable, Iterator
from functools import lru_cache

import pyarrow as pa

from calibrd.data.validate import Columns, check_unpacked
from calibrd.errors import BadData
from calibrd.formats.tables.columns import read_columns
from calibrd.formats.tables.frames import Frame
from calibrd.formats.tables.headers import Source, Wanted
from calibrd.formats.tables.record_batches import check_pieces, collect, typed_sources
from calibrd.limits import Limits

Opened = tuple[list[Source], Iterable[pa.RecordBatch]]

_FILE_MAGIC = b"ARROW1\0\0"
_OPTIONS = pa.ipc.IpcReadOptions(use_threads=False)
_DICTIONARY_BATCH, _RECORD_BATCH = 2, 3
_UNREADABLE = (pa.ArrowException, OSError, EOFError, UnicodeError, struct.error, OverflowError, IndexError)


@lru_cache(maxsize=256)
def _last_frame(_wanted: Wanted, _length: int) -> list[Frame | None]:
    """A place to keep it."""
    return [None]


def read_arrow(body: bytes | bytearray, wanted: Wanted, limits: Limits) -> Columns:
    place = _last_frame(wanted, len(body))
    if (frame := place[0]) and (scores := frame.numbers_in(body)) is not None:
        return {"scores": scores}
    columns = _parse(body, wanted, limits)
    if columns.keys() == {"scores"}:
        place[0] = Frame.around(columns["scores"], body)
    return columns


def _parse(body: bytes | bytearray, wanted: Wanted, limits: Limits) -> Columns:
    try:
        sources, batches = (_open_file if body.startswith(_FILE_MAGIC) else _open_stream)(body, wanted, limits)
        positions = {place: place for source in sources for place in source.places}
        return read_columns(sources, collect(batches, positions, sources, limits), limits)
    except _UNREADABLE as error:
        raise BadData("bad_table", f"The body is not valid Arrow IPC: {str(error)[:200]!r}.") from None


def _open_stream(body: bytes | bytearray, wanted: Wanted, limits: Limits) -> Opened:
    source = pa.BufferReader(body)
    messages = pa.ipc.MessageReader.open_stream(source)
    if (first := next(messages, None)) is None:
        raise EOFError("it is empty")
    _check_compression(((message.metadata.to_pybytes(), message.body or b"") for message in messages), limits)
    if source.tell() < len(body):
        raise BadData("bad_table", "The body goes on after the end of its Arrow stream. Send one stream.")
    source.seek(0)
    reader = pa.ipc.RecordBatchStreamReader(source, options=_OPTIONS)
    layout = first.metadata.to_pybytes()
    return _known_sources(wanted, layout) if len(layout) < 2**12 else typed_sources(wanted, reader.schema), reader


@lru_cache(maxsize=256)
def _known_sources(wanted: Wanted, layout: bytes) -> list[Source]:
    """A client sends the same schema again and again."""
    framed = struct.pack("<ii", -1, len(layout)) + layout
    return typed_sources(wanted, pa.ipc.read_schema(pa.py_buffer(framed)))


def _open_file(body: bytes | bytearray, wanted: Wanted, limits: Limits) -> Opened:
    _check_compression(_file_messages(memoryview(body), limits), limits)
    reader = pa.ipc.RecordBatchFileReader(pa.BufferReader(body), options=_OPTIONS)
    return typed_sources(wanted, reader.schema), map(reader.get_batch, range(reader.num_record_batches))


def _file_messages(file: memoryview, limits: Limits) -> Iterator[tuple[bytes, memoryview]]:
    """The dictionaries and record batches that the footer lists; see Arrow's File.fbs."""
    footer = bytes(file[-10 - int.from_bytes(file[-10:-6], "little") : -10])
    size = 0
    for number in (2, 3):
        for start, head, length in _structs(footer, _follow(footer, 0), number, "<QI4xQ"):
            size += head + length  # blocks may overlap
            check_unpacked(size, limits)
            prefix = 8 if bytes(file[start : start + 4]) == b"\xff" * 4 else 4
            yield bytes(file[start + prefix : start + head]), file[start + head :]


def _check_compression(messages: Iterable[tuple[bytes, memoryview | bytes]], limits: Limits) -> None:
    """Adds up what compressed buffers say that they unpack to, which is what pyarrow would allocate."""
    size = 0
    for count, (metadata, data) in enumerate(messages):
        check_pieces(count)
        for offset, length in _compressed_buffers(metadata):
            if length:
                size += max(0, struct.unpack_from("<q", data, offset)[0])
    check_unpacked(size, limits)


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
    (count,) = struct.unpack_from("<I", buffer, start - 4)
    check_pieces(count)
    return list(struct.iter_unpack(layout, buffer[start : start + struct.calcsize(layout) * count]))


def _follow(buffer: bytes, position: int) -> int:
    offset: int = struct.unpack_from("<I", buffer, position)[0]
    return position + offset


def _field(buffer: bytes, table: int, number: int) -> int:
    """Where a flatbuffer table keeps a field, or 0 if it is absent."""
    directory = table - struct.unpack_from("<i", buffer, table)[0]
    if 4 + 2 * number >= struct.unpack_from("<H", buffer, directory)[0]:
        return 0
    offset: int = struct.unpack_from("<H", buffer, directory + 4 + 2 * number)[0]
    return offset and table + offset
