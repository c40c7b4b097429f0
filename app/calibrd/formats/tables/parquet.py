"""Parquet files. Only the wanted columns are unpacked, and only if the footer says that they fit the limits.

A footer can lie, so the server reads Parquet in a process whose memory is capped: see `decode.memory_needed`.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate, chain, pairwise
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from calibrd.data.validate import check_size, check_unpacked
from calibrd.errors import BadData
from calibrd.formats.tables.columns import read_column
from calibrd.formats.tables.headers import Source, Wanted
from calibrd.formats.tables.record_batches import check_pieces, collect, first_values, may_hold_times, typed_sources
from calibrd.formats.tables.table import Table
from calibrd.formats.tables.times import SAMPLED_ROWS
from calibrd.limits import Limits

_WIDTHS = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4, "BYTE_ARRAY": 4, "INT64": 8, "DOUBLE": 8, "INT96": 12}
_NOT_AS_DICTIONARY = frozenset(("DELTA_LENGTH_BYTE_ARRAY", "DELTA_BYTE_ARRAY"))  # pyarrow cannot read these so
_VALUES_AT_ONCE = 2**22
_DELTA_ROWS_AT_ONCE = 2**10  # each row may repeat the whole of a long value before it


def open_parquet(body: bytes | bytearray, wanted: Wanted, limits: Limits) -> Table:
    with _explained():
        file = _open(body, pre_buffer=True)
        schema, metadata = file.schema_arrow, file.metadata
        sources = typed_sources(wanted, schema)
        leaves = [range(*ends) for ends in pairwise(accumulate(map(_leaf_count, schema.types), initial=0))]
        places = sorted({place for source in sources for place in source.all_places})
        check_pieces(metadata.num_row_groups * len(places))
        # pyarrow aborts the process if Python asks about a column chunk that is damaged. Planning to read no rows looks
        # at every chunk too, and raises.
        next(_batches(file, [leaves[place] for place in places], 0), None)
        dictionaries, batch_rows = _plan(metadata, sources, leaves, limits)
        file = _open(
            body,
            metadata=metadata,
            read_dictionary=dictionaries,
            coerce_int96_timestamp_unit="ms",
            page_checksum_verification=True,
            pre_buffer=False,
        )
        batches = _batches(file, [leaves[place] for place in places], batch_rows)
        values = collect(batches, {place: position for position, place in enumerate(places)}, sources, limits)
        if (rows := sum(map(len, values[places[0]]))) != metadata.num_rows:
            raise ValueError(f"it holds {rows} rows, but its footer says {metadata.num_rows}")

    def sample(place: int) -> Sequence[object]:
        with _explained():
            first = (
                next(_batches(file, [leaves[place]], SAMPLED_ROWS), None)
                if may_hold_times(schema.field(place).type)
                else None
            )
            return () if first is None else first_values(first, 0)

    return Table(schema.names, sources, values, read_column, sample)


def _open(body: bytes | bytearray, **options: Any) -> pq.ParquetReader:
    """`ParquetFile` wraps this reader, and spends longer on an index of the columns' names than on the footer."""
    reader = pq.ParquetReader()
    reader.open(pa.BufferReader(body), arrow_extensions_enabled=True, **options)
    return reader


def _batches(file: pq.ParquetReader, columns: list[range], rows: int) -> Iterator[pa.RecordBatch]:
    yield from file.iter_batches(rows, range(file.num_row_groups), list(chain(*columns)), use_threads=False)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (BadData, MemoryError):
        raise
    except (pa.ArrowException, OSError, ValueError, LookupError, TypeError, RecursionError) as error:
        raise BadData("bad_table", f"The body is not a valid Parquet file: {str(error)[:200]!r}.") from None


def _leaf_count(kind: pa.DataType) -> int:
    """Parquet numbers the leaves of nested columns, where Arrow numbers the columns."""
    kind = kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind
    return sum(_leaf_count(kind.field(child).type) for child in range(kind.num_fields)) or 1


def _plan(
    metadata: pq.FileMetaData, sources: Sequence[Source], leaves: list[range], limits: Limits
) -> tuple[list[int], int]:
    """Checks the footer's sizes. Gives the leaves to read as dictionaries, and the rows to read at a time.

    Text that is stored as a dictionary stays one, as every row may repeat a long value. Ids seldom repeat, and are
    slow to hash, so they are spelt out at once if they would fit the limit even then.
    """
    row_groups = [metadata.row_group(group) for group in range(metadata.num_row_groups)]
    dictionaries = []
    most_rows = _VALUES_AT_ONCE
    decompressed = decoded = all_values = 0
    for source in sources:
        values = 0
        for place in source.all_places:
            counts = []
            for leaf in leaves[place]:
                column, chunks = metadata.schema.column(leaf), [group.column(leaf) for group in row_groups]
                counts.append(sum(chunk.num_values for chunk in chunks))
                decompressed += sum(chunk.total_uncompressed_size for chunk in chunks)
                decoded += counts[-1] * _WIDTHS.get(column.physical_type, column.length)
                if column.physical_type != "BYTE_ARRAY":
                    continue
                if any(_NOT_AS_DICTIONARY.intersection(chunk.encodings) for chunk in chunks):
                    most_rows = _DELTA_ROWS_AT_ONCE
                elif len(leaves[place]) == 1 and any(chunk.has_dictionary_page for chunk in chunks):
                    longest = max(chunk.total_uncompressed_size for chunk in chunks)
                    if source.column != "ids" or counts[-1] * longest > limits.max_body_bytes:
                        dictionaries.append(leaf)
            values += max(counts) if place in source.places else 0
        check_size(values, 0, source.field, limits)
        check_unpacked(max(decompressed, decoded), limits)
        all_values += values
    return dictionaries, max(1, min(most_rows, _VALUES_AT_ONCE * metadata.num_rows // (all_values or 1)))
