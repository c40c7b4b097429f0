"""The answer of /calibrate as bytes."""

import re
from functools import lru_cache
from typing import Any

import numpy as np
import orjson

from calibrd.data.answers import answer_fields
from calibrd.data.sample import Bools, Calibrated, Ints
from calibrd.data.signature import Label, Signature
from calibrd.formats.media import ARROW, CSV, JSON
from calibrd.formats.sets import sets_as_json
from calibrd.formats.tables.answers import answer_columns, write_arrow, write_csv

_JSON, _ARROW = JSON.encode(), ARROW.encode()
_NUMPY = orjson.OPT_SERIALIZE_NUMPY
_PIECE_VALUES = 2**15  # about a millisecond with the GIL held


def encode_calibrated(
    name: str,
    version: int,
    calibrated: Calibrated,
    signature: Signature,
    accept: str = "",
    ids: list[str] | None = None,
    versions: Ints | None = None,
    extra: dict[str, Any] | None = None,
) -> tuple[bytes, bytes]:
    """The body and its content type. `versions` gives each row's own, where they are not all `version`.

    `extra` is what is said of the whole batch, such as `columns`, `logged` and `unseen_groups`. CSV has no
    place for it, so there the server sends it in headers.
    """
    media_type = _preferred(accept)
    if media_type != JSON:
        columns = answer_columns(calibrated, signature, ids, versions)
        if media_type == ARROW:
            return write_arrow(columns, name, version, extra), _ARROW
        return write_csv(columns, signature), b"text/csv; charset=utf-8"
    answer = {"name": name, "version": version, **answer_fields(calibrated, signature, _written_sets)}
    if ids is not None:
        answer["ids"] = ids
    if versions is not None:
        answer["versions"] = np.ascontiguousarray(versions)
    if extra:
        answer |= extra
    if calibrated.probabilities.size <= _PIECE_VALUES:
        return orjson.dumps(answer, None, _NUMPY), _JSON
    return _dump_in_pieces(answer, max(1, _PIECE_VALUES // calibrated.probabilities[0].size)), _JSON


@lru_cache(maxsize=64)
def _preferred(accept: str) -> str:
    """JSON, unless the header asks for CSV or Arrow above it."""
    qualities = {}
    for choice in accept.lower().split(","):
        media_type = choice.partition(";")[0].strip()
        quality = re.search(r";\s*q=([01](\.[0-9]*)?)", choice)
        if media_type in (JSON, CSV, ARROW):
            qualities[media_type] = float(quality[1]) if quality else 1.0
    return max(qualities, key=qualities.__getitem__) if any(qualities.values()) else JSON


def _written_sets(sets: Bools, names: tuple[Label, ...]) -> list[orjson.Fragment]:
    """Each item is the text of many rows."""
    rows = max(1, _PIECE_VALUES // sets.shape[1])
    return [orjson.Fragment(sets_as_json(sets[first : first + rows], names)) for first in range(0, len(sets), rows)]


def _dump_in_pieces(answer: dict[str, Any], rows: int) -> bytes:
    parts: list[bytes | memoryview] = []
    for key, value in answer.items():
        parts += (b"," if parts else b"{", orjson.dumps(key), b":")
        if isinstance(value, str | int | dict):
            parts.append(orjson.dumps(value))
            continue
        for start in range(0, len(value), rows):
            parts += (
                b"," if start else b"[",
                memoryview(orjson.dumps(value[start : start + rows], None, _NUMPY))[1:-1],
            )
        parts.append(b"]")
    return b"".join([*parts, b"}"])
