"""A batch as a request, in each format."""

from typing import Any
from urllib.parse import urlencode

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from benchmarks.speed.wire import Request
from calibrd.data.forms import TABLE_NAMES
from calibrd.data.sample import Groups, Sample
from calibrd.formats.media import ARROW, CSV, JSON, PARQUET

FORMATS = {"JSON": JSON, "Arrow": ARROW, "CSV": CSV, "Parquet": PARQUET}

Columns = dict[str, Any]  # by their names in JSON


def post(path: str, format_name: str, columns: Columns, **fields: Any) -> Request:
    """A table's fields go in the query string, and its answer is asked for in the same format."""
    if format_name == "JSON":
        return Request("POST", path, orjson.dumps(columns | fields, option=orjson.OPT_SERIALIZE_NUMPY))
    media_type = FORMATS[format_name]
    query = urlencode({key: str(value).lower() if value is True else value for key, value in fields.items()})
    accept = media_type if path == "/calibrate" else JSON
    return Request("POST", f"{path}?{query}", table_file(format_name, columns), media_type, accept)


def labelled(sample: Sample) -> Columns:
    return {"scores": sample.scores, "labels": sample.labels} | group_columns(sample.groups)


def group_columns(groups: Groups) -> Columns:
    columns = {name: np.array(values)[codes].tolist() for name, (values, codes) in groups.items()}
    return {"groups": columns} if columns else {}


def table_file(format_name: str, columns: Columns) -> bytes:
    table = pa.table({TABLE_NAMES[name]: _array(values) for name, values in columns.items()})
    sink = pa.BufferOutputStream()
    if format_name == "Arrow":
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
    elif format_name == "CSV":
        pyarrow.csv.write_csv(table, sink)
    else:
        pyarrow.parquet.write_table(table, sink)
    return sink.getvalue().to_pybytes()


def _array(values: Any) -> pa.Array:
    if isinstance(values, np.ndarray) and values.ndim == 2:
        return pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
    return pa.array(values)
