"""Collects the wanted columns of Arrow or Parquet record batches, counting what they will unpack to."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from calibrd.data.validate import check_size, check_unpacked
from calibrd.errors import TooLarge
from calibrd.formats.tables.chunks import Chunks, check_type, is_number, is_rows, is_text
from calibrd.formats.tables.headers import Source, Wanted, find_sources
from calibrd.formats.tables.times import SAMPLED_ROWS
from calibrd.limits import Limits

_MOST_PIECES = 500_000
_CODED = ("labels", "groups", "clusters", "excluded")  # other dictionaries are spelt out, a copy for each row


def typed_sources(wanted: Wanted, schema: pa.Schema) -> list[Source]:
    names, kinds = schema.names, schema.types
    sources = []
    for source in find_sources(wanted, names):
        if source.dispensable and not may_hold_times(kinds[source.places[0]]):
            continue
        for place in source.all_places:
            check_type(source, names[place], kinds[place])
        sources.append(source)
    return sources


def may_hold_times(kind: pa.DataType) -> bool:
    kind = kind.value_type if types.is_dictionary(kind) else kind
    return bool(types.is_timestamp(kind) or types.is_date(kind)) or is_text(kind) or is_number(kind)


def first_values(batch: pa.RecordBatch, position: int) -> Sequence[object]:
    """The start of a column that is not read, if it could hold times. For typed times, any one time stands in."""
    values = batch.column(position)[:SAMPLED_ROWS]
    if not may_hold_times(values.type):
        return ()
    if types.is_temporal(values.type):
        return (date.min,)
    try:
        values.validate(full=True)
        return list(values.to_pylist())
    except (pa.ArrowException, ValueError, OverflowError):
        return ()


def collect(
    batches: Iterable[pa.RecordBatch], positions: Mapping[int, int], sources: Sequence[Source], limits: Limits
) -> dict[int, Chunks]:
    """`positions` says where in each batch a column of the table is."""
    table: dict[int, list[pa.Array]] = {place: [] for place in positions}
    spelt_out = {place for source in sources if source.column not in _CODED for place in source.places}
    rows = size = pieces = 0
    for batch in batches:
        pieces += len(positions)
        rows += batch.num_rows
        check_pieces(pieces)
        check_size(rows, 0, sources[0].field, limits)
        for place, position in positions.items() if batch.num_rows else ():
            values = batch.column(position)
            values.validate(full=True)  # a reader trusts the offsets that it is given
            size += _size(values, table[place], place in spelt_out)
            check_unpacked(size, limits)
            table[place].append(values)
    return dict(table)


def check_pieces(count: int) -> None:
    if count > _MOST_PIECES:
        detail = f"The table is cut into more than {_MOST_PIECES:,} pieces. Write it in larger batches or row groups."
        raise TooLarge("too_many_pieces", detail)


def _size(values: pa.Array, earlier: Chunks, spelt_out: bool) -> int:
    if isinstance(values, pa.DoubleArray):  # the usual case, for which `nbytes` is slow
        return 8 * len(values)
    if isinstance(values, pa.ExtensionArray):
        values = values.storage
    if isinstance(values, pa.StringViewArray | pa.BinaryViewArray):  # any number of rows may view the same bytes
        return int(_view_lengths(values).sum()) + 4 * len(values)
    if isinstance(values, pa.StructArray):
        return sum(_size(member, (), spelt_out) for member in values.flatten()) + len(values)
    if not isinstance(values, pa.DictionaryArray):
        entries = _size(values.values, (), spelt_out) if is_rows(values.type) else 0
        return max(int(values.nbytes), entries, len(values) // 8)
    dictionary = values.dictionary
    shared = earlier and isinstance(earlier[-1], pa.DictionaryArray) and earlier[-1].dictionary.equals(dictionary)
    size = 0 if shared else _size(dictionary, (), spelt_out)
    if not spelt_out:
        return size + len(values)
    if not is_text(dictionary.type):
        return size + 8 * len(values)
    viewed = isinstance(dictionary, pa.StringViewArray | pa.BinaryViewArray)
    lengths = pa.array(_view_lengths(dictionary)) if viewed else pc.binary_length(dictionary)
    return size + (pc.sum(lengths.take(values.indices)).as_py() or 0) + 4 * len(values)


def _view_lengths(values: pa.Array) -> np.ndarray:
    """A view is four 32-bit words, of which the first is its length."""
    if not len(values):
        return np.zeros(0, np.uint32)
    return np.frombuffer(values.buffers()[1], np.uint32, 4 * len(values), 16 * values.offset)[::4]
