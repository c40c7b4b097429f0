"""Whether what looks like drift is a feed that loses the labels of one class more than those of the other."""

import math

import numpy as np

from calibrd.data.sample import Floats, Ints
from calibrd.numerics.links import clip_to_open_interval

EVIDENCE = 4.0  # in nats; labels that are lost at random reach it with a chance under 2%
CLEAR_EXCESS = 2.0  # in standard errors
EXPLAINED_SHARE = 0.5  # of the excess; the live version's own error may be the rest


def lost_class(labelled: Floats, labels: Ints, unlabelled: Floats) -> int | None:
    """The binary label that goes missing, if that accounts for the labelled rows' excess of the other.

    `labelled` and `unlabelled` are the live version's probabilities. If those are right, the counts say what shares
    m₁ and m₀ of the two classes were lost, and a row of probability p then lacks its label with chance
    m₁·p + m₀·(1 − p). Which rows do lack it tests that against one chance for all, as it is after a real drift.
    """
    excess = float(labels.sum() - labelled.sum())
    if not len(unlabelled) or abs(excess) <= CLEAR_EXCESS * math.sqrt(labelled @ (1 - labelled)):
        return None
    lost_positives = float(np.clip(unlabelled.sum() - excess, 0, len(unlabelled)))
    if (unlabelled.sum() - lost_positives) / excess < EXPLAINED_SHARE:
        return None
    rows, positives = len(labelled) + len(unlabelled), float(labelled.sum() + unlabelled.sum())
    share = len(unlabelled) / rows
    of_positives = min(lost_positives / max(positives, 1), 1)
    of_negatives = min((len(unlabelled) - lost_positives) / max(rows - positives, 1), 1)

    def chances(probabilities: Floats) -> Floats:
        return clip_to_open_interval(of_positives * probabilities + of_negatives * (1 - probabilities))

    by_class = np.log(chances(unlabelled)).sum() + np.log1p(-chances(labelled)).sum()
    at_random = len(unlabelled) * math.log(share) + len(labelled) * math.log1p(-share)
    return int(excess < 0) if by_class - at_random > EVIDENCE else None
