"""Fitted calibrators to export, and the scores on which to try their tables."""

from functools import cache

import numpy as np
from scipy.special import expit, softmax

from calibrd.data.sample import Attribute, Sample
from calibrd.data.signature import Signature
from calibrd.decisions.rules import Rule
from calibrd.exports.document import Contents
from calibrd.fits import fit_sample

LARGEST = np.finfo(float).max


@cache
def binary(method, score_type="probability", scale=None, **rule):
    """Probabilities are as sure as naive Bayes's: many are exactly 1, and others reach 1e-40."""
    random = np.random.default_rng(0)
    log_odds = random.normal(0, 1.5, 400)
    labels = (random.random(400) < expit(log_odds)).astype(np.int8)
    scores = {"probability": expit(25 * log_odds), "logit": 2 * log_odds, "margin": 1e4 + log_odds / 50}[score_type]
    grouped = method in ("multicalibrate", "hkrr")
    groups = {"site": Attribute(("a", "b"), np.arange(400) % 2)} if grouped else {}
    options = {"methods": ["histogram", "platt"]} if method in ("ensemble", "compose") else {}
    sample, signature = Sample(scores, labels, score_type, groups=groups), Signature(score_type, scale=scale)
    return fit_sample(sample, signature, method, options, rule=Rule(**rule) if rule else None).calibrator


@cache
def multiclass(method, **rule):
    random = np.random.default_rng(0)
    logits = random.normal(0, 3, (300, 3))
    labels = (softmax(logits / 2, axis=1).cumsum(axis=1) < random.random((300, 1))).sum(axis=1)
    signature = Signature("logit", 3, ("cat", "dog", "owl"))
    return fit_sample(
        Sample(logits, labels, "logit"), signature, method, rule=Rule(**rule) if rule else None
    ).calibrator


def contents(calibrator):
    return Contents(calibrator.params, calibrator.signature, calibrator.findings)


def trying_scores(table, score_type, count=3000):
    """Scores of every size, on the table's points, next to them and between them."""
    random = np.random.default_rng(1)
    sizes = 10 ** random.uniform(-323, 308, count)
    lines = random.integers(len(table.scores), size=count)
    points, following = table.scores[lines], table.scores[np.minimum(lines + 1, len(table.scores) - 1)]
    between = points + random.random(count) * (following - points)
    near = [points, np.nextafter(points, -LARGEST), np.nextafter(points, LARGEST), between]
    ends = [0, 1, 5e-324, -5e-324, LARGEST, -LARGEST]
    scores = np.concatenate([sizes, -sizes, 1 - sizes, expit(random.normal(0, 15, count)), *near, ends])
    return np.unique(scores.clip(0, 1) if score_type == "probability" else scores)
