"""Classes that a sample holds far less often than the model predicts them, and too seldom to tell why.

Such a class was more likely missed when the rows were gathered than made up by the model. Learning its rarity would
all but stop it from being predicted.
"""

import numpy as np

from calibrd.data.sample import Bools, Floats, Sample
from calibrd.data.weights import class_counts, class_totals, row_weights

# All are set by judgement.
FEW_ROWS, ENOUGH_ROWS = 10, 30  # between these, a class's share of the labels is trusted more and more
MOST_OF_AN_EVEN_SHARE = 0.25
LEAST_EXCESS = 1.5  # predictions for each label
_MOST_ROUNDS = 20


def scarce_classes(sample: Sample) -> Bools:
    """Which of the K classes are scarce."""
    totals = class_totals(sample.labels, sample.weights, sample.class_count)
    is_rare: Bools = (class_counts(sample) < ENOUGH_ROWS) & (totals < MOST_OF_AN_EVEN_SHARE * totals.mean())
    if not is_rare.any():
        return is_rare
    predicted = class_totals(sample.scores.argmax(axis=1), sample.weights, sample.class_count)
    return is_rare & (predicted > LEAST_EXCESS * totals + 2 * min(row_weights(sample).mean(), 1))


def sampling_offsets(sample: Sample, logits: Floats) -> Floats:
    """What the gathering of the rows took from each class's logit (K,), which is 0 unless the class is scarce.

    A fit that adds these to `logits` (K, n), and a map that does not, make the prior correction for rows that were
    sampled by label (King and Zeng 2001).
    """
    offsets, scarce = np.zeros(len(logits)), scarce_classes(sample)
    if not scarce.any():
        return offsets
    weights = row_weights(sample) * (sample.labels >= 0)
    observed = class_totals(sample.labels, weights, len(logits))[scarce] + 0.5
    masses = np.exp(logits - logits.max(axis=0))
    for _ in range(_MOST_ROUNDS):  # iterative scaling, until each scarce class is expected as often as it is seen
        factors = np.exp(offsets)
        expected = (masses[scarce] @ (weights / (factors @ masses))) * factors[scarce]
        offsets[scarce] = np.minimum(offsets[scarce] + np.log(observed / expected), 0)
    doubt: Floats = np.interp(class_counts(sample), [FEW_ROWS, ENOUGH_ROWS], [1, 0])
    return offsets * doubt
