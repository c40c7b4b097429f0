import numpy as np
import pytest

from calibrd.data.sample import Sample
from calibrd.metrics.own_rows import own_shares, sketch_of


def rows(count, seed, decimals=12):
    random = np.random.default_rng(seed)
    scores = random.random(count).round(decimals)
    return Sample(scores, (random.random(count) < scores).astype(np.int8), "probability")


@pytest.mark.parametrize("decimals", [12, 2])
@pytest.mark.parametrize("count", [60, 3000])
def test_the_fits_rows_are_known_in_any_order_and_new_ones_are_not(count, decimals):
    fitted = rows(count, 0, decimals)
    sketch = sketch_of(fitted)
    assert own_shares(sketch, fitted.take(slice(None, None, -1))) == 1
    assert own_shares(sketch, fitted.take(np.tile(np.arange(count), 2))) == 1
    assert [own_shares(sketch, rows(count, seed, decimals)) for seed in range(1, 20)] == [0] * 19


def test_a_part_of_them_is_found_among_new_rows():
    fitted, new = rows(20_000, 0), rows(10_000, 1)
    mixed = Sample(
        np.append(fitted.scores[:10_000], new.scores), np.append(fitted.labels[:10_000], new.labels), "logit"
    )
    assert own_shares(sketch_of(fitted), mixed, np.arange(20_000) // 10_000, 2).tolist() == [1, 0]


def test_the_same_scores_with_new_labels_are_new_rows():
    fitted = rows(3000, 0)
    relabelled = Sample(
        fitted.scores, (np.random.default_rng(1).random(3000) < fitted.scores).astype(int), "probability"
    )
    assert own_shares(sketch_of(fitted), relabelled) == 0


def test_the_stored_hash_never_changes():
    assert sketch_of(Sample(np.array([0.25, -3.0]), np.array([1, 0]), "logit"))["hashes"] == [95976673, 3337103713]
