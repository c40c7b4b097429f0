"""Small samples made without a random generator, for which reference values are known."""

import numpy as np
from scipy.special import expit, logit, softmax

from calibrd.data.sample import Sample

ROW = np.arange(200)
UNIFORM = (ROW + 1) * 0.6180339887498949 % 1
QUERY = np.array([0.1, 0.5, 0.9])


def overconfident_binary():
    scores = ((ROW + 0.5) / 200) ** 1.3
    return Sample(scores, (expit(0.5 * logit(scores) - 0.2) > UNIFORM).astype(np.int64), "probability")


def _three_classes(truth):
    classes = np.arange(3)
    logits = 3 * np.sin(1.7 * np.outer(ROW + 1, classes + 1) + classes)
    return Sample(logits, (truth(logits).cumsum(axis=1) <= UNIFORM[:, None]).sum(axis=1), "logit")


def overconfident_multiclass():
    return _three_classes(lambda logits: softmax(logits / 2, axis=1))


def noisy_multiclass():
    return _three_classes(lambda logits: 0.7 * softmax(2 * logits, axis=1) + 0.1)
