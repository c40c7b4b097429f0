"""Writing the answer of /calibrate, beside the libraries with which one would write the same arrays."""

import json
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import orjson
import pandas as pd
import pyarrow as pa
from scipy.special import softmax

from benchmarks.speed.inputs import Shape
from benchmarks.speed.plan import Plan
from benchmarks.speed.results import Result
from benchmarks.speed.timing import race
from calibrd.data.sample import Calibrated
from calibrd.data.signature import Signature
from calibrd.formats.encode import encode_calibrated
from calibrd.formats.media import ARROW, CSV, JSON

LARGEST_ROWS = 10**6
CLASSES = tuple("abcdefghij")


def measure(plan: Plan) -> Iterator[Result]:
    """JSON and Arrow are written by orjson and pyarrow, so those two show the limit, and there is no target."""
    for rows in (1, *(rows for rows in plan.sizes if rows <= LARGEST_ROWS)):
        for case, (answer, signature, ids) in _answers(rows).items():
            fields = partial(_fields, answer, ids)
            writers = {
                "JSON": (JSON, {"json": _json, "orjson": _orjson}),
                "CSV": (CSV, {"pandas": _csv}),
                "Arrow": (ARROW, {"pyarrow": _arrow}),
            }
            for name, (media_type, libraries) in writers.items():
                if plan.wants(name.lower()):
                    ours = partial(encode_calibrated, "a", 1, answer, signature, media_type, ids)
                    rivals = {library: lambda w=write, f=fields: w(f()) for library, write in libraries.items()}
                    speedup = 2 if media_type == CSV else None
                    yield Result(f"Answers as {name}", case, f"{rows:,}", *race(ours, rivals), speedup=speedup)


def _answers(rows: int) -> dict[str, tuple[Calibrated, Signature, list[str] | None]]:
    binary, ids = (
        Calibrated(Shape(rows).sample().scores),
        np.random.default_rng(0).bytes(16 * rows).hex(" ", 16).split(),
    )
    answers = {"binary": (binary, Signature("probability"), None), "with ids": (binary, Signature("probability"), ids)}
    if rows * len(CLASSES) <= LARGEST_ROWS:
        shares = softmax(Shape(rows, len(CLASSES)).sample().scores.astype(np.float64) / 2, axis=1)
        sets = Calibrated(shares, shares.argmax(axis=1), shares.max(axis=1), sets=shares > 0.1)
        answers["10 classes, with sets"] = sets, Signature("logit", len(CLASSES), CLASSES), None
    return answers


def _fields(answer: Calibrated, ids: list[str] | None) -> dict[str, Any]:
    fields: dict[str, Any] = {"probability": answer.probabilities} | ({} if ids is None else {"id": ids})
    if answer.sets is not None:
        fields |= {
            "predicted": [CLASSES[column] for column in answer.predicted.tolist()],
            "confidence": answer.confidence,
        }
        fields["set"] = [
            [name for name, is_in in zip(CLASSES, row, strict=True) if is_in] for row in answer.sets.tolist()
        ]
    return fields


def _json(fields: dict[str, Any]) -> bytes:
    return json.dumps({"name": "a", "version": 1, **fields}, default=np.ndarray.tolist).encode()


def _orjson(fields: dict[str, Any]) -> bytes:
    return orjson.dumps({"name": "a", "version": 1, **fields}, option=orjson.OPT_SERIALIZE_NUMPY)


def _csv(fields: dict[str, Any]) -> bytes:
    if fields["probability"].ndim == 2:
        fields |= dict(zip(CLASSES, fields.pop("probability").T, strict=True))
    return pd.DataFrame(fields).to_csv(index=False).encode()


def _arrow(fields: dict[str, Any]) -> bytes:
    if fields["probability"].ndim == 2:
        fields["probability"] = pa.FixedSizeListArray.from_arrays(fields["probability"].ravel(), len(CLASSES))
    table, sink = pa.table(fields, metadata={"name": "a", "version": "1"}), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()
