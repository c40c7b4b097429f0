"""Whether labelled rows are those that a version was fitted on, which are no evidence for it.

A version keeps a sketch of its rows: a hash of the score picks about a hundred distinct scores (Broder 1997), and the
sketch holds each one's number of rows and the sum of their labels. New rows seldom have those scores, and if scores
are so coarse that they do, their counts and labels differ.
"""

import numpy as np

from calibrd.data.sample import Floats, Ints, Sample

SKETCH_SIZE = 128
OWN_SHARE = 0.5  # of a set of rows, from which it counts as the fit's own

Sketch = dict[str, list[int] | int]  # JSON: the `hashes` below `limit`, and their `rows` and `labels`

_SPARE = 8  # hashes looked at for each one kept, since scores may be tied
_MULTIPLIER = np.uint32(2654435761)  # 2³² over the golden ratio (Knuth)
_LEAST_MATCHES = 8
_MOST_CONFLICTS = 0.02  # of the matches; rounding to float32 ties a few scores by chance


def sketch_of(sample: Sample) -> Sketch:
    hashes, limit = _hashes(sample), min(2**32, 2**32 * _SPARE * SKETCH_SIZE // len(sample))
    picked = np.flatnonzero(hashes < limit)
    distinct, rows, labels, _ = _by_hash(hashes[picked], sample.labels[picked])
    columns = {"hashes": distinct, "rows": rows, "labels": labels}
    limit = int(distinct[SKETCH_SIZE]) if len(distinct) > SKETCH_SIZE else limit
    return {"limit": limit, **{name: column[:SKETCH_SIZE].tolist() for name, column in columns.items()}}


def own_shares(sketch: Sketch | None, sample: Sample, subsets: Ints | None = None, count: int = 1) -> Floats:
    """The estimated share of the fit's own rows in each of `count` subsets. Versions of 0.1.0 have no sketch.

    A subset in which the hash picks no row is given the share among all rows.
    """
    if not sketch or not sketch["hashes"] or not len(sample):
        return np.zeros(count)
    known, known_rows, known_labels, limit = (np.array(sketch[name]) for name in ("hashes", "rows", "labels", "limit"))
    hashes = _hashes(sample)
    picked = np.flatnonzero(hashes < limit)
    distinct, rows, labels, of_row = _by_hash(hashes[picked], sample.labels[picked])
    places = np.searchsorted(known, distinct).clip(max=len(known) - 1)
    is_known = known[places] == distinct
    copies, rest = np.divmod(rows, known_rows[places])
    matches = is_known & (rest == 0) & (labels == copies * known_labels[places])
    if matches.sum() < min(_LEAST_MATCHES, len(known)) or (is_known & ~matches).sum() > _MOST_CONFLICTS * matches.sum():
        return np.zeros(count)
    is_own, subsets = matches[of_row], np.zeros(len(picked), np.intp) if subsets is None else subsets[picked]
    sizes = np.bincount(subsets, minlength=count)
    shares: Floats = np.where(sizes > 0, np.bincount(subsets, is_own, count) / sizes.clip(1), is_own.mean())
    return shares


def _hashes(sample: Sample) -> Ints:
    """Of each row's score, or of its largest. Sketches are stored, so the hash may never change."""
    with np.errstate(over="ignore"):  # float32, so that the format in which the rows were sent does not matter
        bits = sample.scores.reshape(len(sample), -1).max(axis=1).astype(np.float32).view(np.uint32)
    bits *= _MULTIPLIER
    bits ^= bits >> 15
    bits += _MULTIPLIER
    bits *= _MULTIPLIER
    hashes: Ints = bits.astype(np.int64)
    return hashes


def _by_hash(hashes: Ints, labels: Ints) -> tuple[Ints, Ints, Ints, Ints]:
    """The distinct hashes in order, their rows, the sums of their labels, and each row's place among them."""
    distinct, of_row, rows = np.unique(hashes, return_inverse=True, return_counts=True)
    return distinct, rows, np.bincount(of_row, labels, len(distinct)).astype(np.int64), of_row
