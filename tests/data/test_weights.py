import numpy as np
import pytest

from calibrd.data.weights import as_counts, effective_count
from tests.binary_data import sample_of


def counted(positives, negatives, positive_weight, negative_weight):
    labels = np.repeat([1, 0], [positives, negatives])
    weights = np.where(labels, positive_weight, negative_weight)
    return as_counts(sample_of(labels, labels, weights=weights)).weights[[0, -1]]


@pytest.mark.parametrize("scale", [1e-300, 1.0, 1e300])
def test_rare_positives_keep_their_count_when_negatives_are_undersampled(scale):
    assert counted(300, 1_000, scale, 100 * scale) == pytest.approx([1, 100])


def test_weights_that_balance_the_classes_do_not_invent_positives():
    positive, _ = counted(10, 1_000, 100.1, 1.0)
    assert 1 < positive < 4


def test_effective_count():
    assert effective_count(np.array([1e200, 3e200])) == pytest.approx(1.6)
