"""The best shares for an average of several maps' probabilities."""

import numpy as np
import scipy

from calibrd.data.sample import Floats

_MOST_STEPS = 100
_MOST_FALL = 0.1  # no step takes a row's likelihood below this share of what it was


def shares_by_squared_error(error_products: Floats) -> Floats:
    """The a ≥ 0 with Σa = 1 that minimises aᵀGa, for G of shape (M, M) the mean products of the members' errors.

    The non-negative least-squares solution of aᵀGa + (Σa − 1)² is a multiple of it.
    """
    values, vectors = np.linalg.eigh(error_products)
    root = np.sqrt(np.maximum(values, 0))[:, None] * vectors.T
    shares: Floats = scipy.optimize.nnls(np.vstack([root, np.ones(len(root))]), np.append(np.zeros(len(root)), 1))[0]
    shares /= shares.sum()
    return shares


def shares_by_log_loss(likelihoods: Floats, counts: Floats) -> Floats:
    """The a ≥ 0 with Σa = 1 that maximises Σ counts·ln(a @ likelihoods), by constrained Newton steps (Wang 2007).

    Parameters
    ----------
    likelihoods : (M, n)
        The positive probability that each member gave to each row's label.
    counts : (n,)
    """
    weights = counts / counts.sum()
    shares: Floats = np.full(len(likelihoods), 1 / len(likelihoods))
    mixed = shares @ likelihoods
    loss = -weights @ np.log(mixed)
    for _ in range(_MOST_STEPS):
        errors = likelihoods / mixed - 2  # the second-order expansion of the loss is a squared error in these
        target = shares_by_squared_error((errors * weights) @ errors.T)
        target_mixed = target @ likelihoods
        step = 1.0
        # A full step can drop the one member that allows for some row's label, and Newton returns from there slowly.
        if (target_mixed < _MOST_FALL * mixed).any():
            step = 1 - _MOST_FALL
        while (new_loss := -weights @ np.log(mixed + step * (target_mixed - mixed))) > loss and step > 1e-6:
            step /= 2
        if new_loss > loss:
            break
        shares, mixed = shares + step * (target - shares), mixed + step * (target_mixed - mixed)
        if loss - new_loss < 1e-9:
            break
        loss = new_loss
    return shares
