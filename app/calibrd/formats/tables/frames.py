"""The bytes around the numbers of an Arrow stream that holds nothing else.

A client that scores in batches of one size sends, and gets, the same frame every time. Parsing or writing it again
would cost as much as calibrating ten thousand scores.
"""

from typing import NamedTuple, Self

import numpy as np

from calibrd.data.sample import Floats

_LARGEST_FRAME_BYTES = 2**12


class Frame(NamedTuple):
    head: bytes
    tail: bytes
    dtype: np.dtype[np.floating]
    shape: tuple[int, ...]

    @classmethod
    def around(cls, numbers: Floats, stream: bytes | bytearray) -> Self | None:
        """None unless `numbers`, as pyarrow read them, are a view of nearly all of `stream`."""
        start = numbers.ctypes.data - np.frombuffer(stream, np.uint8).ctypes.data
        rest = len(stream) - numbers.nbytes
        if not (numbers.flags.c_contiguous and 0 <= start <= rest <= _LARGEST_FRAME_BYTES):
            return None
        return cls(bytes(stream[:start]), bytes(stream[start + numbers.nbytes :]), numbers.dtype, numbers.shape)

    def numbers_in(self, stream: bytes | bytearray) -> Floats | None:
        """For a stream of the original's length. With the same frame, pyarrow could only read it the same way."""
        if not (stream.startswith(self.head) and stream.endswith(self.tail)):
            return None
        numbers = np.ndarray(self.shape, self.dtype, stream, len(self.head))
        return numbers if numbers.flags.aligned else numbers.copy()
