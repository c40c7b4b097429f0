"""The answer of /calibrate as a table."""

import csv
import io
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from calibrd.data.sample import Calibrated, Floats, Ints
from calibrd.data.signature import Label, Signature

# What a spreadsheet would run as a formula. A sign before a plain word or number, as in many ids, can call nothing.
_FORMULA = r"^(\s*[=@]|[\t\r]|\s*[-+][\w.-]*[^\w.-])"
_ROWS_AT_ONCE = 2**15
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"
_OPTIONS = pa.ipc.IpcWriteOptions(use_threads=False)


def answer_columns(
    calibrated: Calibrated, signature: Signature, ids: list[str] | None, versions: Ints | None
) -> dict[str, Any]:
    columns = {} if ids is None else {"id": _texts(ids)}
    probabilities = calibrated.probabilities
    flat = pa.Array.from_buffers(pa.float64(), probabilities.size, [None, pa.py_buffer(probabilities)])
    columns["probability"] = (
        flat if probabilities.ndim == 1 else pa.FixedSizeListArray.from_arrays(flat, probabilities.shape[1])
    )
    if calibrated.predicted is not None:
        predicted = pa.array(calibrated.predicted).cast(pa.int64())
        columns["predicted"] = predicted if signature.classes is None else _names(signature.classes).take(predicted)
    others = {
        "confidence": calibrated.confidence,
        "lower": calibrated.lower,
        "upper": calibrated.upper,
        "version": versions,
    }
    return columns | {name: pa.array(column) for name, column in others.items() if column is not None}


def write_arrow(columns: dict[str, Any], name: str, version: int) -> bytes:
    batch = pa.RecordBatch.from_arrays(
        list(columns.values()), list(columns), metadata={"name": name, "version": str(version)}
    )
    parts = _Parts()
    with pa.ipc.RecordBatchStreamWriter(pa.PythonFile(parts, "w"), batch.schema, options=_OPTIONS) as writer:
        writer.write_batch(batch)
    return b"".join(parts)


def write_plain_arrow(probabilities: Floats, name: str, version: int) -> bytes:
    """As `write_arrow`, for binary probabilities with no other column."""
    head = _plain_head(len(probabilities), name, version)
    return b"".join((head, probabilities.data, _END_OF_STREAM))


@lru_cache(maxsize=256)
def _plain_head(rows: int, name: str, version: int) -> bytes:
    """All that comes before the numbers, which is the same for every answer of that length."""
    return write_arrow({"probability": pa.array(np.empty(rows))}, name, version)[: -8 * rows - len(_END_OF_STREAM)]


def write_csv(columns: dict[str, Any], calibrated: Calibrated, signature: Signature) -> bytes:
    """Multiclass probabilities get a column for each class."""
    flat: dict[str, Any] = {}
    for name, column in columns.items():
        if isinstance(column, pa.FixedSizeListArray):
            classes = signature.classes or range(column.type.list_size)
            flat |= {f"{name}_{label}": cells for label, cells in zip(classes, calibrated.probabilities.T, strict=True)}
        elif isinstance(column, pa.StringArray):
            flat[name] = pc.replace_substring_regex(column, _FORMULA, r"'\1")
        else:
            flat[name] = column
    header = io.StringIO()
    csv.writer(header).writerow(flat)
    options = pyarrow.csv.WriteOptions(include_header=False, batch_size=max(16, _ROWS_AT_ONCE // len(flat)))
    sink = pa.BufferOutputStream()
    pyarrow.csv.write_csv(pa.table(flat), sink, options)
    return b"".join([header.getvalue().removesuffix("\r\n").encode(), b"\n", sink.getvalue()])


class _Parts(list[Any]):
    """A file that keeps the buffers written to it, so that each is copied only once, into the answer."""

    closed = False
    write = list.append


def _texts(texts: list[str]) -> pa.Array:
    starts = range(0, len(texts), _ROWS_AT_ONCE)
    return pa.concat_arrays([pa.array(texts[start : start + _ROWS_AT_ONCE], pa.string()) for start in starts])


def _names(classes: tuple[Label, ...]) -> pa.Array:
    """A column has one type, so classes are text unless all are small integers."""
    if all(type(name) is int and abs(name) < 2**63 for name in classes):
        return pa.array(classes, pa.int64())
    return pa.array(map(str, classes), pa.string())
