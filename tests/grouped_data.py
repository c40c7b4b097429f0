"""Simulated scores with groups, whose true probabilities are known."""

import numpy as np
from scipy.special import expit

from calibrd.data.sample import Attribute, Sample
from calibrd.fitting.pipeline import fit_params, parse_options
from calibrd.maps import load_map
from calibrd.methods.table import find_method

TEST_ROWS = 10_000


def attribute(codes):
    return Attribute(tuple(f"v{code}" for code in range(codes.max() + 1)), codes)


def simulate(rows, effect=lambda log_odds, a, b: 0, *, sizes=(4, 3), centre=-1.0, seed=0):
    """A sample to fit on, one to test on, and the latter's truth. The scores are blind to `effect`."""
    rng = np.random.default_rng(seed)
    total = rows + TEST_ROWS
    log_odds = rng.normal(centre, 1.3, total)
    a, b = (rng.integers(size, size=total) for size in sizes)
    truth = expit(log_odds + effect(log_odds, a, b))
    labels = (rng.random(total) < truth).astype(np.int8)
    sample = Sample(expit(log_odds), labels, "probability", groups={"a": attribute(a), "b": attribute(b)})
    return sample.take(slice(rows)), sample.take(slice(rows, None)), truth[rows:]


def intercepts(log_odds, a, b):
    return np.array([-1.0, 0, 0.3, 0.9])[a] + 0.3 * (b == 1)


def fit(sample, name, **options):
    method = find_method(name, "binary")
    return fit_params(sample, method, parse_options(method, options))


def apply(fitted, sample):
    return load_map(fitted.params)(sample.scores, sample.groups).probabilities


def regret(probabilities, truth):
    """The expected log-loss above that of the truth, in thousandths."""
    return 1000 * np.mean(
        truth * np.log(truth / probabilities) + (1 - truth) * np.log((1 - truth) / (1 - probabilities))
    )
