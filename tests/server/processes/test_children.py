import io
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from calibrd.data.batch import Upload
from calibrd.data.forms import EvaluateForm
from calibrd.errors import TooLarge
from calibrd.formats.media import PARQUET
from calibrd.server.services.children import ChildContext, Children
from calibrd.server.settings import Settings


def parquet(table, **options):
    file = io.BytesIO()
    pq.write_table(table, file, **options)
    return file.getvalue()


def varint(number):
    """As Thrift's compact protocol writes a size."""
    number <<= 1
    return bytes([number >> shift & 127 | 128 * (number >> shift > 127) for shift in range(0, number.bit_length(), 7)])


def with_a_footer_that_lies():
    """Its one value unpacks to 400 MB, and the footer says 0 bytes."""
    table = pa.table({"probability": [0.5], "label": ["1" * 400_000_000]})
    file = parquet(table, compression="zstd", use_dictionary=False, write_statistics=False)
    metadata = pq.read_metadata(io.BytesIO(file))
    pages, footer = file[: -8 - metadata.serialized_size], file[-8 - metadata.serialized_size :]
    group = metadata.row_group(0)
    for size in map(varint, (group.total_byte_size, group.column(1).total_uncompressed_size, 400_000_000)):
        footer = footer.replace(size, b"\x80" * (len(size) - 1) + b"\0")
    assert pq.read_metadata(io.BytesIO(pages + footer)).row_group(0).total_byte_size == 0
    return pages + footer


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can cap a process's memory")
def test_a_parquet_footer_that_lies_meets_the_childs_memory_cap(sqlite_url):
    children = Children(Settings(database_url=sqlite_url, max_body_bytes=2**22), versions=None)
    honest = parquet(pa.table({"probability": np.linspace(0, 1, 100_000), "label": [0, 1] * 50_000}))
    try:
        with pytest.raises(TooLarge, match="more than its footer says"):
            children.run(ChildContext.decode, Upload(with_a_footer_that_lies(), PARQUET), EvaluateForm)
        assert children.run(ChildContext.decode, Upload(honest, PARQUET), EvaluateForm)[1].rows == 100_000
    finally:
        children.close()
