"""A matrix from typed rows that name their classes: structs, maps, and lists of labels with their probabilities.

No row becomes a Python object. What is irregular is left to `ClassRows`, which reads it or names its fault.
"""

import numpy as np
import pyarrow as pa
from pyarrow import types

from calibrd.data.sample import Floats, Ints
from calibrd.data.spelling import spell
from calibrd.formats.tables.chunks import Chunks, as_numpy, is_text


def class_matrix(chunks: Chunks, classes: tuple[str, ...]) -> Floats | None:
    """Shape (n, K), in the order of `classes`. None unless every row has exactly one float for each of them."""
    column_of = {name: column for column, name in enumerate(classes)}
    parts = []
    for chunk in chunks:
        if chunk.null_count or (entries := _entries(chunk, len(classes))) is None:
            return None
        names, codes, numbers = entries
        if len(names) != len(classes) or set(names) != column_of.keys():
            return None
        columns = np.array([column_of[name] for name in names]).take(codes)
        parts.append(np.full(numbers.shape, np.nan))
        np.put_along_axis(parts[-1], columns, numbers, axis=1)
    matrix = parts[0] if len(parts) == 1 else np.concatenate(parts)
    return None if np.isnan(matrix).any() else matrix  # a row that repeats a class leaves a gap


def _entries(chunk: pa.Array, width: int) -> tuple[list[str], Ints, Floats] | None:
    """The distinct names, and in rows of that width, each entry's position among them and its number."""
    if isinstance(chunk, pa.StructArray):
        if not all(map(_are_floats, members := chunk.flatten())):
            return None
        return list(map(spell, chunk.type.names)), np.arange(width)[None], np.column_stack(list(map(as_numpy, members)))
    if isinstance(chunk, pa.FixedSizeListArray) or (np.diff(offsets := as_numpy(chunk.offsets)) != width).any():
        return None
    pairs = chunk.values[offsets[0] : offsets[-1]]
    if not isinstance(pairs, pa.StructArray):
        return None
    labels, *_, scores = sorted(pairs.flatten(), key=_are_floats)
    if labels.null_count or not (is_text(labels.type) or types.is_integer(labels.type)) or not _are_floats(scores):
        return None
    labels = labels.dictionary_encode()
    names = list(map(spell, labels.dictionary[: width + 1].to_pylist()))
    return names, as_numpy(labels.indices).reshape(-1, width), as_numpy(scores).reshape(-1, width)


def _are_floats(values: pa.Array) -> bool:
    return bool(types.is_floating(values.type)) and not values.null_count
