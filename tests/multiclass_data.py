"""Simulated multiclass scores whose true probabilities are known, and short ways to fit and judge a method."""

from dataclasses import replace

import numpy as np
from scipy.special import softmax

from calibrd.blob import checksum, read_blob, write_blob
from calibrd.data.sample import Sample
from calibrd.fitting.pipeline import fit_params, parse_options
from calibrd.maps import load_map
from calibrd.methods.table import find_method


def calibrated(rows, classes, seed=0):
    """Logits whose softmax is the truth. Each is a normal measurement that is higher for the label."""
    random = np.random.default_rng(seed)
    separation = 1 + np.log(classes) / 2
    labels = random.integers(classes, size=rows)
    measurements = random.standard_normal((rows, classes))
    measurements[np.arange(rows), labels] += separation
    return Sample(separation * measurements, labels, "logit")


def distorted(rows, classes, seed=0):
    """Overconfident, and biased towards some classes."""
    sample = calibrated(rows, classes, seed)
    return replace(sample, scores=2 * sample.scores + np.linspace(-2, 2, classes))


def as_probabilities(sample):
    return replace(sample, scores=softmax(sample.scores, axis=1), score_type="probability")


def shifted(rows, seed=0, *, share=0.3, unknown=False):
    """Five classes. In a `share` of the rows the model is sure of class 0, while the label is anything."""
    random = np.random.default_rng(seed)
    logits = random.normal(0, 2, (rows, 5))
    labels = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    foreign = random.random(rows) < share
    logits[foreign, 0] += 9
    labels[foreign] = -1 if unknown else random.integers(5, size=foreign.sum())
    return Sample(1.5 * logits, labels, "logit")


def fitted(name, sample, source=None, **options):
    method = find_method(name, sample.kind)
    return fit_params(sample, method, parse_options(method, options), source)


def served(fit):
    """The map as a server has it: read back from a blob."""
    data = write_blob(fit.params)
    calibrate = load_map(read_blob(data, checksum(data)))
    return lambda scores: calibrate(scores, {})


def answer(name, sample, scores=None, **options):
    return served(fitted(name, sample, **options))(sample.scores if scores is None else scores)


def log_loss(probabilities, labels):
    return -np.log(probabilities[np.arange(len(labels)), labels]).mean()


def held_out_loss(name, sample, test, **options):
    return log_loss(answer(name, sample, test.scores, **options).probabilities, test.labels)


def brier(probabilities, labels):
    return ((probabilities - np.eye(probabilities.shape[1])[labels]) ** 2).sum(axis=1).mean()


def confidence_brier(calibrated_rows, labels):
    return ((calibrated_rows.confidence - (calibrated_rows.predicted == labels)) ** 2).mean()


def top_label_ece(calibrated_rows, labels):
    errors = calibrated_rows.confidence - (calibrated_rows.predicted == labels)
    return sum(abs(part.sum()) for part in np.array_split(errors[np.argsort(calibrated_rows.confidence)], 10)) / len(
        labels
    )
