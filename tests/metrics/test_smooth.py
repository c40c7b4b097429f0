import numpy as np
import pytest
from scipy.optimize import brentq

from benchmarks.kde_ece import mean_errors, true_ece
from calibrd.data.sample import Attribute
from calibrd.metrics.smooth import kde_ece, max_group_smece, smooth_ece

GRID = (np.arange(4000)[:, None] + 0.5) / 4000


def rows(seed, count=60):
    random = np.random.default_rng(seed)
    p = random.beta(0.4, 0.8, count).round(2)
    return p, (random.random(count) < p**0.7).astype(int), random.lognormal(size=count)


@pytest.mark.parametrize("seed", range(3))
def test_smece_equals_a_direct_sum_of_reflected_kernels(seed):
    p, y, w = rows(seed)

    def mass(h):
        kernel = sum(np.exp(-(((GRID - centre) / h) ** 2) / 2) for centre in (p, -p, 2 - p)) / (h * np.sqrt(2 * np.pi))
        return np.abs(kernel @ (w * (y - p))).mean() / w.sum()

    assert smooth_ece(p, y, w) == pytest.approx(brentq(lambda h: mass(h) - h, 0.005, 0.4, xtol=1e-7), abs=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_kde_ece_equals_a_direct_sum_of_mirrored_kernels(seed):
    p, y, w = rows(seed)
    radius = 1.06 * np.sqrt(np.cov(p, aweights=w, ddof=0)) * 60**-0.2
    kernel = sum(np.maximum(1 - ((GRID - centre) / radius) ** 2, 0) ** 3 for centre in (p, -p, 2 - p))
    direct = np.abs(GRID[:, 0] * (kernel @ w) - kernel @ (w * y)).sum() / (kernel @ w).sum()
    assert kde_ece(p, w, w * y, 60) == pytest.approx(direct, abs=1e-4)


def test_the_worst_group_is_found_without_solving_for_every_one():
    p, y, w = rows(0, 600)
    codes = np.random.default_rng(0).integers(-1, 9, 600)
    each = [smooth_ece(p[codes == code], y[codes == code], w[codes == code]) for code in range(9)]
    groups = {"a": Attribute(tuple("abcdefghij"), codes)}
    assert max_group_smece(p, y, w, groups) == pytest.approx(max(each))
    assert max_group_smece(p, y, w, {"a": Attribute(("a",), np.full(600, -1))}) is None


@pytest.mark.parametrize(("model", "truth"), [((0.5, -1.5), 0.074443), ((0.2, -1.9), 0.023459)])
def test_kde_ece_is_nearer_the_truth_than_a_histogram_on_few_rows(model, truth):
    assert true_ece(*model) == pytest.approx(truth, abs=1e-6)
    kde_error, histogram_error = mean_errors(*model, rows=64, draws=100)
    assert kde_error < 0.7 * histogram_error
