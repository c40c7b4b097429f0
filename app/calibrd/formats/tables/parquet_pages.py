"""The headers of a Parquet file's pages, which say how much memory it will take.

pyarrow allocates whatever a page's header asks for, and does not expose these headers. Its accessor for a column
chunk aborts the process on a damaged footer, so the chunks are found here too. Both are Thrift structs in the compact
protocol, whose field numbers parquet.thrift gives. Damage raises ValueError, LookupError, TypeError or
RecursionError.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

Fields = dict[tuple[int, int], Any]  # by number and type, as Thrift skips a field of another type than it expects

_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _STRUCT = 1, 2, 3, 4, 5, 6, 7, 8, 9, 12
_DATA_HEADERS = {0: (5, 2), 3: (8, 4)}  # by page type: the field of its own header, and that header's encoding
_DICTIONARY_HEADER = 7
LONGEST_LIST = 100_000


class Page(NamedTuple):
    size: int  # once decompressed
    values: int
    encoding: int | None  # None unless it is a page of data


def footer_size(body: bytes | bytearray) -> int:
    size = int.from_bytes(body[-8:-4], "little")
    if not body.endswith(b"PAR1") or size > len(body) - 12:
        raise ValueError("it does not end as one does")
    return size


def read_row_groups(body: bytes | bytearray) -> list[Fields]:
    groups: list[Fields] = _Thrift(body, len(body) - 8 - footer_size(body)).struct()[4, _LIST]
    return groups


def read_pages(body: bytes | bytearray, row_group: Fields, leaf: int) -> Iterator[Page]:
    """The pages of a column chunk, up to the one that completes its values."""
    chunk = row_group[1, _LIST][leaf][3, _STRUCT]
    values, start, dictionary = chunk[5, _I64], chunk[9, _I64], chunk.get((11, _I64), 0)
    reader = _Thrift(body, dictionary if 0 < dictionary < start else start)
    while values > 0:
        header = reader.struct()
        kind, size, stored = (header[number, _I32] for number in (1, 2, 3))
        if kind in _DATA_HEADERS:
            own, encoding = _DATA_HEADERS[kind]
            page = Page(size, header[own, _STRUCT][1, _I32], header[own, _STRUCT][encoding, _I32])
            values -= page.values
        else:
            page = Page(size, header.get((_DICTIONARY_HEADER, _STRUCT), {}).get((1, _I32), 0), None)
        if min(size, stored, page.values, start, kind) < 0:
            raise ValueError("a page has a negative size")
        reader.position += stored
        yield page


class _Thrift:
    def __init__(self, body: bytes | bytearray, position: int) -> None:
        self.body = body
        self.position = position

    def struct(self) -> Fields:
        fields: Fields = {}
        number = 0
        while tag := self._byte():
            number, kind = number + (tag >> 4) if tag >> 4 else self._signed(), tag & 15
            if (number, kind) in fields or abs(number) >= 2**15:
                raise ValueError("a header repeats a field")
            fields[number, kind] = None if kind in (_TRUE, _FALSE) else self._value(kind)
        return fields

    def _value(self, kind: int) -> Any:
        if kind in (_I16, _I32, _I64):
            return self._signed()
        if kind == _STRUCT:
            return self.struct()
        if kind == _LIST:
            tag = self._byte()
            length = tag >> 4 if tag < 0xF0 else self._unsigned()
            if length > LONGEST_LIST:
                raise ValueError("a header has too long a list")
            return [self._value(tag & 15) for _ in range(length)]
        if kind not in (_TRUE, _FALSE, _BYTE, _DOUBLE, _BINARY):
            raise ValueError("a header has a field of an unknown type")
        skipped = self._unsigned() if kind == _BINARY else 8 if kind == _DOUBLE else 1
        self.position += skipped - 1
        self._byte()  # which must be there
        return None

    def _byte(self) -> int:
        self.position += 1
        return self.body[self.position - 1]

    def _unsigned(self) -> int:
        number = 0
        for shift in range(0, 70, 7):
            byte = self._byte()
            number |= (byte & 127) << shift
            if byte < 128:
                return number
        raise ValueError("a header has too long a number")

    def _signed(self) -> int:
        number = self._unsigned()
        return (number >> 1) ^ -(number & 1)
