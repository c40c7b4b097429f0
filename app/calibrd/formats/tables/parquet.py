"""Parquet files. Only the wanted columns are unpacked, and only once their pages are known to fit the limits."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from calibrd.data.validate import Columns, check_size, check_unpacked
from calibrd.errors import BadData
from calibrd.formats.tables.columns import read_columns
from calibrd.formats.tables.headers import Source, Wanted
from calibrd.formats.tables.parquet_pages import LONGEST_LIST, footer_size, read_pages, read_row_groups
from calibrd.formats.tables.record_batches import check_pieces, collect, typed_sources
from calibrd.limits import Limits

_WIDTHS = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4, "BYTE_ARRAY": 4, "INT64": 8, "DOUBLE": 8, "INT96": 12}
_DELTA_LENGTH, _DELTA_PREFIX = 6, 7  # encodings of text that pyarrow cannot read as a dictionary
_VALUES_AT_ONCE = 2**22
_FOOTER_GROWTH = 32  # from its bytes to the objects that it is parsed into


@dataclass(slots=True)
class _Plan:
    dictionaries: list[int]  # text that is read as codes, as it may repeat a long value in every row
    batch_rows: int


def read_parquet(body: bytes | bytearray, wanted: Wanted, limits: Limits) -> Columns:
    try:
        check_unpacked(footer_size(body) * _FOOTER_GROWTH, limits)
        file = pq.ParquetFile(pa.BufferReader(body), thrift_container_size_limit=LONGEST_LIST)
        sources = typed_sources(wanted, file.schema_arrow)
        leaves = _first_leaves(file.schema_arrow)
        places = sorted({place for source in sources for place in source.places})
        plan = _plan(body, file.metadata, sources, leaves, limits)
        file = pq.ParquetFile(
            pa.BufferReader(body),
            metadata=file.metadata,
            read_dictionary=plan.dictionaries,
            coerce_int96_timestamp_unit="ms",
            page_checksum_verification=True,
            pre_buffer=False,
        )
        groups, columns = range(file.num_row_groups), [leaves[place] for place in places]
        batches = file.reader.iter_batches(plan.batch_rows, groups, columns, use_threads=False)
        table = collect(batches, {place: position for position, place in enumerate(places)}, sources, limits)
        if (rows := sum(map(len, table[places[0]]))) != file.metadata.num_rows:
            raise ValueError(f"it holds {rows} rows, but its footer says {file.metadata.num_rows}")
        return read_columns(sources, table, limits)
    except BadData:
        raise
    except (pa.ArrowException, OSError, ValueError, LookupError, TypeError, RecursionError) as error:
        raise BadData("bad_table", f"The body is not a valid Parquet file: {str(error)[:200]!r}.") from None


def _first_leaves(schema: pa.Schema) -> list[int]:
    """Parquet numbers the leaves of nested columns, where Arrow numbers the columns."""

    def count(kind: pa.DataType) -> int:
        kind = kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind
        return sum(count(kind.field(child).type) for child in range(kind.num_fields)) or 1

    leaves = [0]
    for kind in schema.types:
        leaves.append(leaves[-1] + count(kind))
    return leaves


def _plan(
    body: bytes | bytearray, metadata: pq.FileMetaData, sources: Sequence[Source], leaves: list[int], limits: Limits
) -> _Plan:
    plan = _Plan([], _VALUES_AT_ONCE)
    row_groups = read_row_groups(body)
    decompressed = decoded = pieces = prefixed = all_values = 0
    for source in sources:
        values = 0
        for leaf in (leaves[place] for place in source.places):
            column = metadata.schema.column(leaf)
            is_text = column.physical_type == "BYTE_ARRAY"
            width = _WIDTHS.get(column.physical_type, column.length)
            encodings = set()
            longest = 0
            for page in (page for group in row_groups for page in read_pages(body, group, leaf)):
                pieces += 1
                decompressed += page.size
                if page.encoding is not None:
                    values += page.values
                    decoded += page.values * width
                check_pieces(pieces)
                check_size(values, 0, source.field, limits)
                check_unpacked(max(decompressed, decoded, page.values * width), limits)
                encodings.add(page.encoding)
                longest = max(longest, page.size)
            if is_text and encodings & {_DELTA_LENGTH, _DELTA_PREFIX}:
                prefixed += longest if encodings & {_DELTA_PREFIX, None} else 0
            elif is_text and None in encodings:
                plan.dictionaries.append(leaf)
        all_values += values
    # Lists are read a few million values at a time. Where each row may repeat a whole page, fewer still.
    plan.batch_rows = max(1, min(_VALUES_AT_ONCE, _VALUES_AT_ONCE * metadata.num_rows // (all_values or 1)))
    if prefixed:
        plan.batch_rows = max(1, min(plan.batch_rows, limits.max_body_bytes // prefixed))
    return plan
