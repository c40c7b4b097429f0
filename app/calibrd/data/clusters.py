"""Keys for clusters: sets of rows that are not independent, such as one user's."""

import re
from hashlib import blake2b

import numpy as np

from calibrd.data.batch import Categories
from calibrd.data.sample import Ints

NO_CLUSTER = 0

# As a file of stored rows has a key. It stands for itself, so that moved rows meet later ones of the same cluster.
_SPELT_KEY = re.compile(r"blake2b:([0-9a-f]{16})")


def cluster_keys(column: Categories) -> Ints:
    """An int64 hash of each row's value, or `NO_CLUSTER` for a blank. Keys are stored, so the hash may never change."""
    keys: Ints = np.frombuffer(b"".join(map(_digest, column.values)), "<i8")[column.codes]
    return keys


def _digest(value: str | None) -> bytes:
    if not value:
        return bytes(8)
    if found := _SPELT_KEY.fullmatch(value):
        return bytes.fromhex(found[1])
    return blake2b(value.encode(errors="surrogatepass"), digest_size=8).digest()


def separate_unclustered(keys: Ints) -> Ints | None:
    """The keys with a new one for each row of `NO_CLUSTER`, which is independent of all others; None if all are."""
    alone = keys == NO_CLUSTER
    if alone.all():
        return None
    return np.where(alone, np.arange(1, len(keys) + 1), keys) if alone.any() else keys
