"""Binary samples, and a short way to fit them."""

import numpy as np
from scipy.special import expit

from calibrd.data.sample import Sample
from calibrd.fitting.pipeline import fit_params, parse_options
from calibrd.maps import load_map
from calibrd.methods.table import find_method


def sample_of(scores, labels, score_type="probability", **others):
    return Sample(np.array(scores, dtype=float), np.array(labels), score_type, **others)


def simulated(rows, *, seed=0, slope=1.0, shift=0.0, centre=0.0):
    """Probabilities whose true log-odds are `slope` times their own, plus `shift` (a number, or one per row)."""
    random = np.random.default_rng(seed)
    log_odds = centre + 1.5 * random.normal(size=rows)
    labels = random.random(rows) < expit(slope * log_odds + shift)
    return Sample(expit(log_odds), labels.astype(np.int64), "probability")


def tied_and_weighted(rows=300, seed=0):
    sample = simulated(rows, seed=seed, slope=0.6, shift=-0.3)
    counts = np.random.default_rng(seed).integers(1, 5, rows).astype(float)
    return Sample(sample.scores.round(2).clip(0.01, 0.99), sample.labels, "probability", counts, "count")


def fitted(name, sample, **options):
    method = find_method(name, sample.kind)
    return fit_params(sample, method, parse_options(method, options))


def fitted_map(name, sample, **options):
    return load_map(fitted(name, sample, **options).params)


def answers(name, sample, scores, **options):
    return fitted_map(name, sample, **options)(np.array(scores, dtype=float), {}).probabilities
