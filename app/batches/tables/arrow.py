"""Arrow IPC streams, and the files that hold one."""

import struct
from functools import lru_cache

import pyarrow as pa

from app.batches.tables.cells import read_columns
from app.batches.tables.headers import Source, Wanted
from app.batches.tables.record_batches import check_pieces, collect, typed_sources
from app.batches.validate import Columns, check_unpacked
from app.errors import BadData
from app.limits import Limits

_FILE_MAGIC = b"ARROW1\0\0"
_OPTIONS = pa.ipc.IpcReadOptions(use_threads=False)
_DICTIONARY_BATCH, _RECORD_BATCH = 2, 3
_UNREADABLE = (pa.ArrowException, OSError, EOFError, UnicodeError, struct.error, OverflowError)


def read_arrow(body: bytes | bytearray, wanted: Wanted, limits: Limits) -> Columns:
    try:
        stream = _stream(body)
        layout = _check_messages(stream, limits, is_file=len(stream) < len(body))
        reader = pa.ipc.RecordBatchStreamReader(pa.BufferReader(stream), options=_OPTIONS)
        sources = _known_sources(wanted, layout) if len(layout) < 2**12 else typed_sources(wanted, reader.schema)
        positions = {place: place for source in sources for place in source.places}
        return read_columns(sources, collect(reader, positions, sources, limits), limits)
    except _UNREADABLE as error:
        raise BadData("bad_table", f"The body is not a valid Arrow IPC stream: {str(error)[:200]!r}.") from None


def _stream(body: bytes | bytearray) -> pa.Buffer:
    return pa.py_buffer(body)[len(_FILE_MAGIC) :] if body.startswith(_FILE_MAGIC) else pa.py_buffer(body)


@lru_cache(maxsize=256)
def _known_sources(wanted: Wanted, layout: bytes) -> list[Source]:
    """A client sends the same schema again and again."""
    framed = struct.pack("<ii", -1, len(layout)) + layout
    return typed_sources(wanted, pa.ipc.read_schema(pa.py_buffer(framed)))


def _check_messages(stream: pa.Buffer, limits: Limits, *, is_file: bool) -> bytes:
    """Adds up what compressed buffers say that they unpack to, as pyarrow would allocate it. Returns the schema."""
    source = pa.BufferReader(stream)
    size = 0
    layout = b""
    for count, message in enumerate(pa.ipc.MessageReader.open_stream(source)):
        check_pieces(count)
        metadata = message.metadata.to_pybytes()
        if not count:
            layout = metadata
            continue
        for offset, length in _compressed_buffers(metadata):
            if length:
                size += max(0, struct.unpack_from("<q", message.body or b"", offset)[0])
    if not is_file and source.tell() < len(stream):
        raise BadData("bad_table", "The body goes on after the end of its Arrow stream. Send one stream.")
    check_unpacked(size, limits)
    return layout


def _compressed_buffers(metadata: bytes) -> list[tuple[int, int]]:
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
    if not _field(metadata, batch, 3) or not (buffers := _field(metadata, batch, 2)):
        return []
    start = _follow(metadata, buffers) + 4
    (count,) = struct.unpack_from("<I", metadata, start - 4)
    return list(struct.iter_unpack("<qq", metadata[start : start + 16 * count]))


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
