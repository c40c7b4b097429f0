"""Sets of classes as JSON text, without the Python list for each row that would cost more than finding them does."""

from functools import lru_cache

import numpy as np
import orjson
from numpy.typing import NDArray

from calibrd.data.sample import Bools
from calibrd.data.signature import Label


def sets_as_json(sets: Bools, names: tuple[Label, ...]) -> bytes:
    """A JSON list for each row of `sets` (n, K), with commas between them."""
    rows, classes = sets.shape
    marked = np.empty((rows, classes + 1), np.bool_)
    marked[:, :classes], marked[:, classes] = sets, True  # one more column marks each row's end
    columns = marked.ravel().nonzero()[0] % (classes + 1)
    columns[1:] += (columns[:-1] < classes) * (classes + 1)  # these follow a member
    return b"[%b]" % b"".join(_tokens(orjson.dumps(names)).take(columns[:-1]).tolist())


@lru_cache(maxsize=256)
def _tokens(names: bytes) -> NDArray[np.object_]:
    """The text of each class and of a row's end: first in a set, and then after a member.

    The names come as JSON, since 1, 1.0 and True would be one key.
    """
    members, end = [orjson.dumps(name) for name in orjson.loads(names)], b"],["
    return np.array([*members, end, *(b"," + member for member in members), end], object)
