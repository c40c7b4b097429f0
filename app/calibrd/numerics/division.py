"""Division for sums that may be empty."""

import numpy as np
from numpy.typing import ArrayLike

from calibrd.data.sample import Floats


def quotient(above: ArrayLike, below: ArrayLike) -> Floats:
    """0 where `below` is not positive."""
    result: Floats = np.divide(above, np.where(np.greater(below, 0), below, np.inf))
    return result
