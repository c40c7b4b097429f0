"""Collects the wanted columns of Arrow or Parquet record batches, counting what they will unpack to."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calibrd.data.validate import check_size, check_unpacked
from calibrd.errors import TooLarge
from calibrd.formats.tables.cells import Chunks, check_type, is_text
from calibrd.formats.tables.headers import Source, Wanted, find_sources
from calibrd.limits import Limits

_MOST_PIECES = 500_000


def typed_sources(wanted: Wanted, schema: pa.Schema) -> list[Source]:
    names, kinds = schema.names, schema.types
    sources = find_sources(wanted, names)
    for source in sources:
        for place in source.places:
            check_type(source, names[place], kinds[place])
    return sources


def collect(
    batches: Iterable[pa.RecordBatch], positions: Mapping[int, int], sources: Sequence[Source], limits: Limits
) -> dict[int, Chunks]:
    """`positions` says where in each batch a column of the table is."""
    table: dict[int, list[pa.Array]] = {place: [] for place in positions}
    # Labels and groups stay as codes. Other dictionaries are spelt out, a copy for each row.
    spelt_out = {place for source in sources if source.column not in ("labels", "groups") for place in source.places}
    rows = size = pieces = 0
    for batch in batches:
        pieces += len(positions)
        rows += batch.num_rows
        check_pieces(pieces)
        check_size(rows, 0, sources[0].field, limits)
        for place, position in positions.items() if batch.num_rows else ():
            cells = batch.column(position)
            cells.validate(full=True)  # a reader trusts the offsets that it is given
            size += _size(cells, table[place], place in spelt_out)
            check_unpacked(size, limits)
            table[place].append(cells)
    return dict(table)


def check_pieces(count: int) -> None:
    if count > _MOST_PIECES:
        detail = f"The table is cut into more than {_MOST_PIECES:,} pieces. Write it in larger batches or row groups."
        raise TooLarge("too_many_pieces", detail)


def _size(cells: pa.Array, earlier: Chunks, spelt_out: bool) -> int:
    if isinstance(cells, pa.ExtensionArray):
        cells = cells.storage
    if isinstance(cells, pa.StringViewArray | pa.BinaryViewArray):  # any number of rows may view the same bytes
        return int(_view_lengths(cells).sum()) + 4 * len(cells)
    if not isinstance(cells, pa.DictionaryArray):
        return max(int(cells.nbytes), len(cells) // 8)
    values = cells.dictionary
    shared = earlier and isinstance(earlier[-1], pa.DictionaryArray) and earlier[-1].dictionary.equals(values)
    size = 0 if shared else _size(values, (), spelt_out)
    if not spelt_out:
        return size + len(cells)
    if not is_text(values.type):
        return size + 8 * len(cells)
    viewed = isinstance(values, pa.StringViewArray | pa.BinaryViewArray)
    lengths = pa.array(_view_lengths(values)) if viewed else pc.binary_length(values)
    return size + (pc.sum(lengths.take(cells.indices)).as_py() or 0) + 4 * len(cells)


def _view_lengths(cells: pa.Array) -> np.ndarray:
    """A view is four 32-bit words, of which the first is its length."""
    if not len(cells):
        return np.zeros(0, np.uint32)
    return np.frombuffer(cells.buffers()[1], np.uint32, 4 * len(cells), 16 * cells.offset)[::4]
