"""Keys for clusters: sets of rows that are not independent, such as one user's."""

from hashlib import blake2b

import numpy as np

from calibrd.data.batch import Categories
from calibrd.data.sample import Ints

NO_CLUSTER = 0


def cluster_keys(column: Categories) -> Ints:
    """An int64 hash of each row's value, or `NO_CLUSTER` for a blank. Keys are stored, so the hash may never change."""
    digests = [
        blake2b(value.encode(errors="surrogatepass"), digest_size=8).digest() if value else bytes(8)
        for value in column.values
    ]
    keys: Ints = np.frombuffer(b"".join(digests), "<i8")[column.codes]
    return keys


def separate_unclustered(keys: Ints) -> Ints | None:
    """The keys with a new one for each row of `NO_CLUSTER`, which is independent of all others; None if all are."""
    alone = keys == NO_CLUSTER
    if alone.all():
        return None
    return np.where(alone, np.arange(1, len(keys) + 1), keys) if alone.any() else keys
