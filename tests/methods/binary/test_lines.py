import numpy as np
import pytest
from scipy.special import expit

from calibrd.methods.binary.lines import lines_params, load_lines
from calibrd.methods.binary.locator import Locator

KNOTS = {
    "even": (lambda normal: expit(normal), True),
    "piled": (lambda normal: expit(30 * normal**3), True),
    "narrow": (lambda normal: 0.5 + 1e-14 * normal, True),
    "margins": (lambda normal: normal, False),
    "offset": (lambda normal: 1e15 + normal, False),
    "wild": (lambda normal: np.sinh(200 * normal.clip(-3, 3)), False),
}


@pytest.mark.parametrize("shape", KNOTS)
@pytest.mark.parametrize("count", [1, 2, 126, 127, 128, 1_000, 40_000])
def test_locating_and_interpolating_agree_with_numpy(shape, count):
    spread, are_probabilities = KNOTS[shape]
    random = np.random.default_rng(count)
    knots = np.unique(spread(random.normal(size=count)))
    ends = [0, -0.0, 1] if are_probabilities else [-np.finfo(float).max, -0.0, np.finfo(float).max]
    scores = np.concatenate([spread(random.normal(size=20_000)), knots, np.nextafter(knots, 0.5), ends * 500])
    params = lines_params(knots, np.sort(random.random(len(knots))), knots)

    positions = Locator(knots, params["busy"], are_probabilities)(scores)
    assert np.array_equal(positions, np.searchsorted(knots, scores, side="right"))
    probabilities = load_lines(params, "probability" if are_probabilities else "margin")(scores, {}).probabilities
    np.testing.assert_allclose(probabilities, np.interp(scores, knots, params["values"]), rtol=1e-14)
