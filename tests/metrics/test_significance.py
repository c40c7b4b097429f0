import numpy as np
import pytest
from scipy.stats import binom

from benchmarks.significance import DESIGNS, FORECASTS, flagged_groups, rejection_rate
from calibrd.metrics.binned import DEFAULT_BINNING, Diagram, expected_calibration_error
from calibrd.metrics.cells import Cells, cells_of
from calibrd.metrics.design_effect import class_weight_ratio
from calibrd.metrics.significance import flagged, p_values, strata_of


@pytest.mark.parametrize(("rows", "chance", "events"), [(100, 0.5, 65), (1000, 0.003, 12), (10**6, 0.2, 198_000)])
def test_one_probability_gives_twice_the_binomial_tail(rows, chance, events):
    tail = min(binom.sf(events - 1, rows, chance), binom.cdf(events, rows, chance))
    cells = Cells(np.array([chance]), np.array([float(rows)]), np.array([float(events)]))
    assert p_values(cells, None)[0] == pytest.approx(2 * tail, rel=0.1)


@pytest.mark.parametrize("rows", [10, 200])
@pytest.mark.parametrize("forecast", FORECASTS)
def test_right_probabilities_are_rejected_at_most_once_in_twenty(forecast, rows):
    assert rejection_rate(forecast, rows) <= 0.05


@pytest.mark.parametrize("design", list(DESIGNS)[1:])
def test_the_level_holds_with_sampling_weights(design):
    assert rejection_rate("5% events", 1500, design=design) <= 0.05


@pytest.mark.parametrize(
    ("forecast", "rows", "truth", "design"),
    [
        ("uniform", 1000, "odds ×1.5", "none"),
        ("uniform", 1000, "slope 0.7", "none"),
        ("uniform", 15_000, "odds ×3 in one 20th", "none"),
        ("0.3% events", 50_000, "odds ×1.5", "negatives 1 in 20"),
    ],
)
def test_wrong_probabilities_are_found(forecast, rows, truth, design):
    assert rejection_rate(forecast, rows, truth, design, draws=40) >= 0.9


@pytest.mark.parametrize(
    ("forecast", "rows", "design"),
    [
        ("uniform", 200, "none"),
        ("uniform", 10, "none"),
        ("0.3% events", 1000, "none"),
        ("ties, 0 and 1", 100, "none"),
        ("5% events", 8000, "negatives 1 in 20"),
        ("uniform", 3000, "lognormal"),
    ],
)
def test_the_noise_floor_is_the_mean_ece_and_intervals_cover_when_probabilities_are_right(forecast, rows, design):
    random = np.random.default_rng(0)
    eces, floors, covered = [], [], []
    for _ in range(300):
        p = FORECASTS[forecast](random, rows)
        y = random.random(rows) < p
        w = None if design == "none" else DESIGNS[design](random, p, y)
        kept = slice(None) if w is None else random.random(rows) * w < 1
        cells = cells_of(p[kept], y[kept], None if w is None else w[kept], "sampling")
        diagram = Diagram.of(cells, DEFAULT_BINNING.starts(cells), class_weight_ratio(strata_of(cells)))
        eces.append(expected_calibration_error(diagram.bins))
        floors.append(diagram.noise_floor())
        low, high = diagram.intervals()
        covered += ((low <= diagram.bins.probabilities) & (diagram.bins.probabilities <= high)).tolist()
    assert np.mean(floors) == pytest.approx(np.mean(eces), rel=0.1)
    assert np.mean(covered) > 0.9


def test_flags_follow_holms_steps():
    assert flagged(np.array([0.04, 0.012, 0.016, 0.03])).tolist() == [False, True, True, False]


@pytest.mark.parametrize("negatives_weight", [None, 20])
def test_small_groups_do_not_cry_wolf(negatives_weight):
    random = np.random.default_rng(0)
    assert sum(bool(flagged_groups(random, negatives_weight=negatives_weight)) for _ in range(40)) <= 2


def test_a_group_with_its_odds_off_by_half_is_found():
    random = np.random.default_rng(0)
    assert all("g=0" in flagged_groups(random, odds=1.5) for _ in range(10))
