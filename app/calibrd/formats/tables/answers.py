"""The answer of /calibrate as a table."""

import csv
import io
from functools import lru_cache
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from calibrd.data.answers import class_names
from calibrd.data.sample import NO_DECISION, Calibrated, Floats, Ints
from calibrd.data.signature import Signature
from calibrd.formats.tables.arrow import END_OF_STREAM

# What a spreadsheet would run as a formula. A sign before a plain word or number, as in many ids, can call nothing.
_FORMULA = r"^(\s*[=@]|[\t\r]|\s*[-+][\w.-]*[^\w.-])"
_ROWS_AT_ONCE = 2**15
_LARGEST_COPIED_BYTES = 2**18
_OPTIONS = pa.ipc.IpcWriteOptions(use_threads=False)


def answer_columns(
    calibrated: Calibrated, signature: Signature, ids: list[str] | None, versions: Ints | None
) -> dict[str, pa.Array]:
    probabilities, predicted, confidence, lower, upper, decisions, sets = signature.as_answered(calibrated)
    columns = {} if ids is None else {"id": _texts(ids)}
    columns["probability"] = _floats(probabilities)
    names: Any = None if predicted is None else _names(signature)
    if predicted is not None:
        columns["predicted"] = names.take(as_column(predicted))
    for name, column in (("confidence", confidence), ("lower", lower), ("upper", upper)):
        if column is not None:
            columns[name] = _floats(column)
    if decisions is not None:
        chosen = pa.array(decisions, mask=decisions == NO_DECISION)
        columns["decision"] = names.take(chosen) if signature.traits.picks_class else chosen
    if sets is not None:
        members = sets.ravel().nonzero()[0]
        offsets = members.searchsorted(np.arange(0, sets.size + 1, sets.shape[1])).astype(np.int32)
        columns["set"] = pa.ListArray.from_arrays(as_column(offsets), names.take(as_column(members % sets.shape[1])))
    if versions is not None:
        columns["version"] = as_column(versions)
    return columns


def write_arrow(columns: dict[str, pa.Array], name: str, version: int, extra: dict[str, Any] | None) -> bytes:
    """The schema's metadata has `name`, `version`, and each key of `extra` with its value as JSON."""
    notes = [(key, orjson.dumps(value)) for key, value in extra.items()] if extra else []
    fields = [(header, column.type) for header, column in columns.items()]
    schema, head = _schema(tuple(fields), (("name", name.encode()), ("version", b"%d" % version), *notes))
    batch = pa.RecordBatch.from_arrays(list(columns.values()), schema=schema)
    if batch.get_total_buffer_size() <= _LARGEST_COPIED_BYTES:  # a second copy costs less than starting a writer
        return b"".join((head, batch.serialize(), END_OF_STREAM))
    parts = _Parts()
    with pa.ipc.RecordBatchStreamWriter(pa.PythonFile(parts, "w"), schema, options=_OPTIONS) as writer:
        writer.write_batch(batch)
    return b"".join(parts)


@lru_cache(maxsize=256)
def _schema(
    fields: tuple[tuple[str, pa.DataType], ...], metadata: tuple[tuple[str, bytes], ...]
) -> tuple[pa.Schema, bytes]:
    """The schema and its message, which a version's answers share whatever their lengths."""
    schema = pa.schema(fields, dict(metadata))
    return schema, schema.serialize().to_pybytes()


def write_csv(columns: dict[str, pa.Array], signature: Signature) -> bytes:
    """Multiclass probabilities get a column for each class, and a set is a JSON list."""
    flat: dict[str, Any] = {}
    for name, column in columns.items():
        if isinstance(column, pa.FixedSizeListArray):
            by_class = column.values.to_numpy().reshape(len(column), -1).T
            flat |= {f"{name}_{label}": each for label, each in zip(class_names(signature), by_class, strict=True)}
        elif isinstance(column, pa.ListArray):
            flat[name] = _texts([orjson.dumps(members).decode() for members in column.to_pylist()])
        elif isinstance(column, pa.StringArray):
            flat[name] = _without_formulas(column)
        else:
            flat[name] = column
    header = io.StringIO()
    csv.writer(header).writerow(flat)
    options = pyarrow.csv.WriteOptions(include_header=False, batch_size=max(16, _ROWS_AT_ONCE // len(flat)))
    sink = pa.BufferOutputStream()
    pyarrow.csv.write_csv(pa.table(flat), sink, options)
    return b"".join([header.getvalue().removesuffix("\r\n").encode(), b"\n", sink.getvalue()])


def _without_formulas(texts: pa.StringArray) -> pa.StringArray:
    """No formula begins with a letter or a digit, and that is several times as quick to test as the pattern."""
    if pc.all(pc.ascii_is_alnum(pc.utf8_slice_codeunits(texts, 0, 1))).as_py():
        return texts
    return pc.replace_substring_regex(texts, _FORMULA, r"'\1")


class _Parts(list[Any]):
    """A file that keeps the buffers written to it, so that each is copied only once, into the answer."""

    closed = False
    write = list.append


def as_column(numbers: Floats | Ints) -> pa.Array:
    """Shares the array's memory and, unlike `pyarrow.array`, imports no pandas. Shape (n, K) gives a list a row."""
    memory = pa.py_buffer(np.ascontiguousarray(numbers))
    flat = pa.Array.from_buffers(pa.from_numpy_dtype(numbers.dtype), numbers.size, [None, memory])
    return flat if numbers.ndim == 1 else pa.FixedSizeListArray.from_arrays(flat, numbers.shape[1])


def _floats(numbers: Floats) -> pa.Array:
    return as_column(numbers.astype(np.float64, copy=False))


def _texts(texts: list[str]) -> pa.Array:
    """In pieces, so that the GIL is never held for long."""
    starts = range(0, len(texts), _ROWS_AT_ONCE)
    pieces = [pa.array(texts[start : start + _ROWS_AT_ONCE], pa.string()) for start in starts]
    return pieces[0] if len(pieces) == 1 else pa.concat_arrays(pieces)


def _names(signature: Signature) -> pa.Array:
    """A column has one type, so classes are text unless all are small integers."""
    classes = class_names(signature)
    if all(type(name) is int and abs(name) < 2**63 for name in classes):
        return pa.array(classes, pa.int64())
    return pa.array([str(name) for name in classes], pa.string())
