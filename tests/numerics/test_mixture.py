from itertools import product

import numpy as np
import pytest

from calibrd.numerics.mixture import shares_by_log_loss, shares_by_squared_error

SIMPLEX = np.array([(a, b, 100 - a - b) for a, b in product(range(101), repeat=2) if a + b <= 100]) / 100


def assert_best(shares, loss):
    assert (shares >= 0).all()
    assert shares.sum() == pytest.approx(1)
    assert loss(shares[None])[0] <= loss(SIMPLEX).min() + 1e-9


@pytest.mark.parametrize("seed", range(8))
def test_no_shares_on_a_grid_have_a_lower_log_loss(seed):
    random = np.random.default_rng(seed)
    likelihoods = random.random((3, 40)) ** random.choice([0.3, 1, 20], (3, 1)) + 1e-15
    counts = random.uniform(0.01, 3, 40)
    assert_best(shares_by_log_loss(likelihoods, counts), lambda shares: -np.log(shares @ likelihoods) @ counts / 40)


@pytest.mark.parametrize("seed", range(8))
def test_no_shares_on_a_grid_have_a_lower_squared_error(seed):
    random = np.random.default_rng(seed)
    errors = random.normal(size=(3, 6))[random.integers(3, size=3)] + random.normal(size=6)  # some members are the same
    assert_best(shares_by_squared_error(errors @ errors.T), lambda shares: ((shares @ errors) ** 2).sum(axis=1))


def test_the_only_member_that_allows_for_one_row_keeps_that_rows_share():
    likelihoods = np.tile([[0.9], [1e-15]], 10_000)
    likelihoods[:, 0] = 1e-15, 0.9
    assert shares_by_log_loss(likelihoods, np.ones(10_000))[1] == pytest.approx(1e-4, rel=1e-3)
