"""One table in every format, and short forms for decoding it."""

import json

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from calibrd.data.batch import Upload
from calibrd.data.conform import infer_signature, to_sample
from calibrd.data.forms import FitForm, ObservationsForm
from calibrd.errors import Problem
from calibrd.formats.decode import decode
from calibrd.formats.media import ARROW, CSV, JSON, JSON_LINES, PARQUET
from calibrd.limits import Limits


def as_arrow(columns, rows=None, new=pa.ipc.new_stream, **options):
    table, sink = pa.table(columns), pa.BufferOutputStream()
    with new(sink, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, rows)
    return sink.getvalue().to_pybytes()


def as_parquet(columns, **options):
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(columns), sink, **options)
    return sink.getvalue().to_pybytes()


def as_csv(columns):
    sink = pa.BufferOutputStream()
    pyarrow.csv.write_csv(pa.table(columns), sink)
    return sink.getvalue().to_pybytes()


def as_json_lines(columns):
    return "".join(json.dumps(row) + "\n" for row in pa.table(columns).to_pylist()).encode()


WRITERS = {CSV: as_csv, JSON_LINES: as_json_lines, PARQUET: as_parquet, ARROW: as_arrow}


def read(body, media_type=JSON, query="", form=ObservationsForm, encoding="", **limits):
    body = json.dumps(body) if isinstance(body, dict) else body
    upload = Upload(body.encode() if isinstance(body, str) else body, media_type, encoding, query)
    return decode(upload, form, Limits(**limits))


def sample_of(body, media_type=JSON, query="", form=FitForm, existing=None, **options):
    fields, batch = read(body, media_type, query, form, **options)
    return to_sample(fields, batch, infer_signature(fields, batch, existing))


def refusal(*arguments, **options):
    with pytest.raises(Problem) as raised:
        sample_of(*arguments, **options)
    return raised.value


def contents(body, media_type=JSON, query="", **options):
    """All that a batch holds, as plain lists."""
    form, batch = read(body, media_type, query, **options)
    sample = to_sample(form, batch, infer_signature(form, batch, None))
    arrays = {"scores": batch.scores, "labels": sample.labels, "weights": batch.weights, "timestamps": batch.timestamps}
    groups = {name: [(*values, None)[code] for code in codes] for name, (values, codes) in batch.groups.items()}
    found = {name: array.tolist() for name, array in arrays.items() if array is not None}
    return found | ({"ids": batch.ids} if batch.ids else {}) | ({"groups": groups} if groups else {})
