"""A version's parameters as a joblib file of plain numbers.

`joblib.load` opens it anywhere, without this package. We never call that: it would run whatever a file asks for.
"""

import hashlib
import io
import pickle
import pickletools
import re
from typing import Any

import numpy as np

from calibrd.errors import Problem
from calibrd.methods.method import Params

ARRAY_TYPES = frozenset({"<f8", "<f4", "<i8", "<i4", "<i2", "|i1", "<u8", "<u4", "<u2", "|u1", "|b1"})

# What plain values pickle to. Others can set attributes, or make a file of a few bytes claim gigabytes.
OPCODES = re.compile(
    "PROTO|FRAME|STOP|MARK|MEMOIZE|(LONG_)?BINGET|STACK_GLOBAL|REDUCE|EMPTY_(DICT|LIST|TUPLE)|SETITEMS?|APPENDS?|"
    "TUPLE[123]?|(SHORT_)?BIN(UNICODE|BYTES)|BININT[12]?|LONG1|BINFLOAT|NEWTRUE|NEWFALSE|NONE"
)
_ALLOWED = frozenset(opcode.name for opcode in pickletools.opcodes if OPCODES.fullmatch(opcode.name))


def checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def write_blob(params: Params) -> bytes:
    """Raises ValueError for anything that `read_blob` would refuse, so that no unreadable version is stored."""
    file = io.BytesIO()
    pickler = pickle.Pickler(file, protocol=4)  # joblib reads a plain pickle, and is slow to import and to write one
    pickler.fast = True  # no memo, so the bytes depend on the values alone, and not on which of them are one object
    pickler.dump({key: _portable(value) for key, value in params.items()})
    _parse(file.getvalue())
    return file.getvalue()


def read_blob(data: bytes, stored_checksum: str) -> Params:
    """The arrays are read-only."""
    if checksum(data) != stored_checksum:
        raise Problem("damaged_blob", "The stored version does not match its checksum. Restore it, or fit again.")
    try:
        return _parse(data)
    except Exception as error:  # a malformed pickle can raise nearly anything
        raise Problem("damaged_blob", "The stored version is not a file of plain numbers. Fit again.") from error


class _PortableArray:
    """Pickles as a call of `numpy.ndarray`, a name that every numpy release has."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = array.astype(array.dtype.newbyteorder("<"), copy=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return np.ndarray, (self.array.shape, self.array.dtype.str, self.array.tobytes())


def _portable(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return _PortableArray(value)
    if isinstance(value, list | tuple):
        return [_portable(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) != ("numpy", "ndarray"):
            raise ValueError(f"{module}.{name} is not allowed")
        return lambda *arguments: arguments  # fresh each time, so that a file has nothing lasting to alter


def _parse(data: bytes) -> Params:
    for opcode, argument, _ in pickletools.genops(data):
        if opcode.name not in _ALLOWED or (opcode.name == "FRAME" and argument not in range(len(data))):
            raise ValueError(f"the opcode {opcode.name} is not allowed here")
    stored = _PlainUnpickler(io.BytesIO(data)).load()
    if not all(isinstance(key, str) for key in stored):
        raise ValueError("keys must be strings")
    return {key: _plain(key, value) for key, value in stored.items()}


def _plain(key: str, value: Any) -> Any:
    if isinstance(value, tuple):
        shape, array_type, content = value
        if array_type not in ARRAY_TYPES:
            raise ValueError(f"{key} is not an array of numbers")
        value = np.frombuffer(content, array_type).reshape(shape)
    if isinstance(value, np.ndarray | float):
        if not np.isfinite(value).all():
            raise ValueError(f"{key} is not finite")
    elif not all(isinstance(item, str | int) for item in (value if isinstance(value, list) else [value])):
        raise ValueError(f"{key} is not an array, a number, a string or a list of strings")
    return value
