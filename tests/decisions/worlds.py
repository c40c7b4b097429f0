"""Rows whose classes' shares can be chosen, and fits on them."""

import numpy as np

from calibrd.data.sample import Sample
from calibrd.data.signature import Signature
from calibrd.decisions.rules import parse_rule
from calibrd.fits import fit_sample


def rows_at(shares, rows, seed=0):
    """Overconfident logits. `shares` is an event rate, or each class's share."""
    random = np.random.default_rng(seed)
    if np.ndim(shares) == 0:
        labels = (random.random(rows) < shares).astype(np.int8)
        return Sample(4 * random.normal(2.0 * labels - 1), labels, "logit")
    labels = random.choice(len(shares), rows, p=shares)
    return Sample(4 * random.normal(2 * np.eye(len(shares))[labels]), labels, "logit")


def fitted(sample, decision=None, method="auto", prevalence=None):
    signature = Signature("logit", None if sample.kind == "binary" else sample.class_count)
    shares = None if prevalence is None else np.array(prevalence)
    return fit_sample(sample, signature, method, rule=parse_rule(decision, sample.kind), prevalence=shares).calibrator


def answers(calibrator, sample):
    return calibrator.apply(sample.scores, sample.groups)
