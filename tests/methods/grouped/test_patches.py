"""HKRR and HJZ."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit, logit, softmax

from calibrd.data.sample import Attribute
from calibrd.errors import BadData
from calibrd.methods.grouped.hjz import GRID
from calibrd.methods.grouped.patches import Bins
from calibrd.metrics.smooth import max_group_smece
from tests.grouped_data import apply, fit, intercepts, simulate
from tests.reference_data import ROW, overconfident_binary

MEMBERS = np.array([ROW % 2 == 0, ROW % 3 == 0, ROW >= 0])
SAMPLE = replace(
    overconfident_binary(),
    groups={"even": Attribute(("yes",), MEMBERS[0] - 1), "third": Attribute(("yes",), MEMBERS[1] - 1)},
)
PROBES = [20, 60, 101, 150, 183]


def brier(probabilities):
    return np.mean((probabilities - SAMPLE.labels) ** 2)


def without_floors(fitted):
    return replace(fitted, params=fitted.params | {"patches.input_floor": 0.0, "patches.output_floor": 0.0})


def test_hkrr_matches_the_multicalibration_package():
    """Its values with alpha 0.02, lambda 0.1, and neither noise nor shuffling."""
    fitted = fit(SAMPLE, "hkrr", alpha=0.02, min_cell=0)
    probabilities = apply(without_floors(fitted), SAMPLE)
    assert fitted.details["patches"] == 124
    assert brier(probabilities) == pytest.approx(0.16043157227468, abs=1e-12)
    expected = [0.1760647735281828, 0.030563364082678564, 0.3443991602265614, 0.9952075337071459, 0.3443991602265614]
    assert probabilities[PROBES] == pytest.approx(expected, abs=1e-12)


def test_hkrr_with_a_wider_tolerance():
    fitted = fit(SAMPLE, "hkrr", alpha=0.1, min_cell=0)
    assert fitted.details["patches"] == 31
    assert brier(apply(without_floors(fitted), SAMPLE)) == pytest.approx(0.189900, abs=1e-6)


def test_hkrr_leaves_every_large_cell_calibrated():
    seen = simulate(20_000, intercepts)[0]
    probabilities = apply(fit(seen, "hkrr", alpha=0.02, round_to_bins=False), seen)
    for _, codes in seen.groups.values():
        cells = codes * 10 + np.ceil(probabilities * 10).astype(int) - 1
        counts, errors = np.bincount(cells), np.bincount(cells, seen.labels - probabilities)
        assert (np.abs(errors) < 0.0101 * counts)[counts >= 30].all()


def test_hkrr_says_when_it_was_cut_short():
    fitted = fit(SAMPLE, "hkrr", alpha=0.02, min_cell=0, max_sweeps=2)
    assert [notice.code for notice in fitted.warnings] == ["not_converged"]


@pytest.mark.parametrize(
    ("learner", "score", "expected"),
    [
        ("hedge", 0.20211314158922375, [0.07884682631717074, 0.2271755067204741, 0.40731151049268255]),
        ("optimistic_hedge", 0.19746504735061626, [0.13263835715603403, 0.21825579125578976, 0.36128373038220873]),
    ],
)
def test_hjz_matches_the_multicalibration_package(learner, score, expected):
    """Its values against the best response, with lr 0.9, 10 bins and 30 iterations."""
    probabilities = apply(without_floors(fit(SAMPLE, "hjz", learner=learner)), SAMPLE)
    assert brier(probabilities) == pytest.approx(score, abs=1e-12)
    assert probabilities[PROBES[:3]] == pytest.approx(expected, abs=1e-12)


def play_by_the_book(learner, adversary, decay, adversary_decay=None):
    """The game as it is defined, with every error summed afresh in each round."""
    probabilities, last_signs = SAMPLE.scores.clip(1e-3, 1 - 1e-3), np.zeros(len(ROW))
    random, log_weights, last_payoffs = np.random.default_rng(0), 0, 0
    for round_ in range(1, 31):
        bins = np.digitize(probabilities, np.arange(1, 10) / 10)
        cells = np.array([members & (bins == bin_) for members in MEMBERS for bin_ in range(10)])
        errors = cells @ (SAMPLE.labels - probabilities) / len(ROW)
        payoffs = np.concatenate([errors, -errors])
        choice = payoffs.argmax()
        if adversary != "best_response":
            guess = 2 * payoffs - last_payoffs if adversary == "optimistic_hedge" else payoffs
            log_weights, last_payoffs = log_weights + 100 * adversary_decay**round_ * guess / 2, payoffs
            choice = random.choice(60, p=softmax(log_weights))
        cell, sign, rate = cells[choice % 30], 1 if choice < 30 else -1, decay**round_
        log_odds = logit(probabilities)
        moved = {
            "hedge": expit(log_odds + sign * rate / 2),
            "optimistic_hedge": expit(log_odds + (2 * sign - last_signs) * rate / 2),
            "prod": expit(log_odds - sign * np.log(1 - rate / 2)),
            "gradient_descent": (probabilities + sign * rate / 4).clip(0, 1),
        }[learner]
        probabilities, last_signs = np.where(cell, moved, probabilities), np.where(cell, sign, last_signs)
    return probabilities.clip(1e-3, 1 - 1e-3)


@pytest.mark.parametrize(
    "setting", [*GRID, {"learner": "prod", "adversary": "hedge", "decay": 0.8, "adversary_decay": 1.0}], ids=str
)
def test_hjz_plays_every_setting_as_defined(setting):
    assert apply(fit(SAMPLE, "hjz", **setting), SAMPLE) == pytest.approx(play_by_the_book(**setting), abs=1e-12)


def test_hjz_does_not_lift_rare_events_to_its_floor():
    seen, held, truth = simulate(200_000, centre=-9)
    assert apply(fit(seen, "hjz", learner="hedge"), held).mean() == pytest.approx(truth.mean(), rel=0.4)


def test_an_option_that_would_do_nothing_is_refused():
    with pytest.raises(BadData) as refusal:
        fit(SAMPLE, "hjz", adversary_decay=0.9)
    assert refusal.value.field == "options.adversary_decay"


@pytest.mark.parametrize("name", ["hkrr", "hjz"])
def test_the_search_sees_past_tiny_groups(name):
    """Forty groups of 100 rows have a larger smECE by chance than the large group that is truly off."""
    seen, held, _ = simulate(40_000, lambda z, a, b: 0.6 * (b == 0), sizes=(400, 3))
    values, codes = seen.groups["a"]
    fitted = fit(replace(seen, groups={**seen.groups, "a": Attribute(values, np.where(codes < 40, codes, -1))}), name)
    assert [notice.code for notice in fitted.warnings] == ["setting_chosen"]
    assert fitted.details["held_out_worst_group"]["plain"]["group"] == "b=v0"
    mended, plain = (
        max_group_smece(apply(each, held), held.labels, None, {"b": held.groups["b"]})
        for each in (fitted, fit(seen, "auto"))
    )
    assert mended < 0.6 * plain


@pytest.mark.parametrize("name", ["hkrr", "hjz"])
def test_the_search_falls_back_where_groups_are_idle(name):
    fits = [fit(simulate(rows, seed=seed)[0], name) for rows in (500, 5000) for seed in range(20)]
    assert sum(fitted.details["fallback"] is None for fitted in fits) <= 2


@pytest.mark.parametrize("count", [1, 7, 10, 100])
@pytest.mark.parametrize("side", ["left", "right"])
def test_bins_agree_with_a_search_of_the_edges(count, side):
    edges = np.arange(count + 1) / count
    probabilities = np.concatenate([edges, np.nextafter(edges, 0), np.nextafter(edges, 1)])
    expected = np.searchsorted(edges[1:-1], probabilities, side)
    assert np.array_equal(Bins(count, closed_right=side == "left").of(probabilities), expected)
