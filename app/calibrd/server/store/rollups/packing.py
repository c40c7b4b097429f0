"""Tallies as stored bytes: a header, then fixed-size entries in order of key."""

import struct
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from calibrd.data.sample import Ints
from calibrd.server.store.rollups.tally import PART_SHIFT, SLOT_SHIFT, STATE_SHIFT, WITHIN_SLOT, Part, Tally, joined

FORMAT = 1

_HEADER = struct.Struct("<B?6xq")  # the format, whether the entries are weighted, and the rows in the slot
_PLAIN = np.dtype([("key", "<u4"), ("rows", "<u4"), ("moment", "<f8")])  # every weight is 1
_WEIGHTED = np.dtype([("key", "<i8"), ("sums", "<f8", 4)])


def pack(tally: Tally, slot_rows: Sequence[int]) -> Iterator[tuple[int, Part, bytes]]:
    """A blob for each slot and part of a pooled tally."""
    if not len(tally.keys):
        return
    blobs = tally.keys >> PART_SHIFT
    starts = np.flatnonzero(np.concatenate([[True], blobs[1:] != blobs[:-1]]))
    keys, (rows, weights, squares, moments) = tally.keys & WITHIN_SLOT, tally.sums
    unusual = (weights != rows) | (squares != rows) | (keys.astype(np.uint8) != 0) | (rows >= 2**32)
    is_weighted = np.logical_or.reduceat(unusual, starts)
    plain = np.empty(len(keys), _PLAIN)
    plain["key"], plain["rows"], plain["moment"] = keys >> STATE_SHIFT, np.minimum(rows, 2**32 - 1), moments
    weighted = np.empty(len(keys) * bool(is_weighted.any()), _WEIGHTED)
    if len(weighted):
        weighted["key"], weighted["sums"] = keys, tally.sums.T
    parts = list(Part)
    places = zip(blobs[starts].tolist(), is_weighted.tolist(), pairwise([*starts.tolist(), len(keys)]), strict=True)
    for blob, has_weights, (start, end) in places:
        slot, part = divmod(blob, 1 << (SLOT_SHIFT - PART_SHIFT))
        entries = (weighted if has_weights else plain)[start:end]
        yield slot, parts[part], _HEADER.pack(FORMAT, has_weights, slot_rows[slot]) + entries.tobytes()


def unpack(blobs: Sequence[tuple[int, bytes]]) -> Tally:
    """Takes each blob with the slot that it is to go in."""
    by_layout: tuple[list[tuple[int, bytes]], ...] = ([], [])
    for slot, blob in blobs:
        by_layout[_header(blob)[0]].append((slot, blob))
    tallies = []
    if by_layout[0]:
        slots, plain = _entries(by_layout[0], _PLAIN)
        sums = np.empty((4, len(plain)))
        sums[:3], sums[3] = plain["rows"], plain["moment"]
        tallies.append(Tally(slots | plain["key"].astype(np.int64) << STATE_SHIFT, sums))
    if by_layout[1]:
        slots, weighted = _entries(by_layout[1], _WEIGHTED)
        tallies.append(Tally(slots | weighted["key"], weighted["sums"].T))
    return tallies[0] if len(tallies) == 1 else joined(tallies)


def rows_in(blob: bytes) -> int:
    """The slot's rows when the blob was written. A write of rows without groups leaves the groups' blob alone."""
    return _header(blob)[1]


def _header(blob: bytes) -> tuple[bool, int]:
    format_number, is_weighted, rows = _HEADER.unpack_from(blob)
    if format_number != FORMAT:
        raise ValueError(f"A roll-up has format {format_number}, and this release reads only {FORMAT}.")
    return is_weighted, rows


def _entries(blobs: Sequence[tuple[int, bytes]], layout: np.dtype[np.void]) -> tuple[Ints, NDArray[np.void]]:
    entries = np.frombuffer(b"".join(memoryview(blob)[_HEADER.size :] for _, blob in blobs), layout)
    lengths = [(len(blob) - _HEADER.size) // layout.itemsize for _, blob in blobs]
    return np.repeat([slot << SLOT_SHIFT for slot, _ in blobs], lengths), entries
