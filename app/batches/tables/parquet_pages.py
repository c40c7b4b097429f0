"""The headers of a Parquet file's pages.

pyarrow allocates whatever a page's header asks for, whatever the footer says, and does not expose these headers.
They are Thrift structs in the compact protocol; parquet.thrift gives the field numbers.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

_DATA_HEADERS = {0: (5, 2), 3: (8, 4)}  # by page type: the field of its own header, and that header's encoding
_DICTIONARY_HEADER = 7


class Page(NamedTuple):
    size: int  # once decompressed
    values: int
    encoding: int | None  # None unless it is a page of data


def read_pages(body: bytes | bytearray, start: int, values: int) -> Iterator[Page]:
    """The pages of the column chunk at `start`, up to the one that completes its values. Raises ValueError."""
    reader = _Thrift(body, start)
    while values > 0:
        try:
            header = reader.struct()
            if header[1] in _DATA_HEADERS:
                own, encoding = _DATA_HEADERS[header[1]]
                page = Page(header[2], header[own][1], header[own][encoding])
                values -= page.values
            else:
                page = Page(header[2], header.get(_DICTIONARY_HEADER, {1: 0})[1], None)
            if min(page.size, page.values, header[3], start) < 0:
                raise ValueError("a page has a negative size")
        except (LookupError, TypeError, RecursionError):
            raise ValueError("a page's header is damaged") from None
        reader.position += header[3]
        yield page


class _Thrift:
    def __init__(self, body: bytes | bytearray, position: int) -> None:
        self.body = body
        self.position = position

    def struct(self) -> dict[int, Any]:
        fields: dict[int, Any] = {}
        number = 0
        while tag := self._byte():
            number = number + (tag >> 4) if tag >> 4 else self._signed()
            if number in fields or not 0 < number < 64:
                raise ValueError("a page's header is damaged")
            fields[number] = self._value(tag & 15)
        return fields

    def _value(self, kind: int) -> Any:
        if kind == 12:
            return self.struct()
        if kind == 5:
            return self._signed()
        if kind in (4, 6):  # other integers: pyarrow would skip one that stood in for a size
            self._unsigned()
        elif kind == 8:
            length = self._unsigned()
            self.position += length
        elif kind not in (1, 2):  # a boolean is all in its tag
            raise ValueError("a page's header is damaged")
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
        raise ValueError("a page's header is damaged")

    def _signed(self) -> int:
        number = self._unsigned()
        return (number >> 1) ^ -(number & 1)
