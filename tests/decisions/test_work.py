"""Work that decisions leave undone, with the same results."""

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import calibrd
from calibrd.data.sample import Calibrated, Sample
from calibrd.decisions import reference, thresholds, versions
from calibrd.decisions.rates import Weights, leading_rates, trailing_rates
from calibrd.decisions.rules import Rule

RANDOM = np.random.default_rng(0)
VALUES = RANDOM.beta(0.3, 0.5, 20_000).round(5)
IS_HIT = RANDOM.random(len(VALUES)) < VALUES


def test_counts_share_one_array_and_give_the_rates_that_two_would():
    counts, ends = RANDOM.integers(4, size=500).astype(float), np.arange(1, 500, 7)
    shared, apart = Weights(counts, counts), Weights(counts, counts.copy())
    assert shared.take(slice(9)).only(IS_HIT[:9]).are_counts
    for rates in (lambda weights: leading_rates(IS_HIT[:500], weights, ends), lambda each: trailing_rates(each, ends)):
        assert_allclose(rates(shared).p_values(0.4), rates(apart).p_values(0.4))


def test_a_walk_tests_little_beyond_its_end_and_ends_where_a_full_one_would(monkeypatch):
    tested, betainc = [], scipy.special.betainc
    monkeypatch.setattr(scipy.special, "betainc", lambda *given: tested.append(len(given[0])) or betainc(*given))
    arguments = VALUES, IS_HIT, Weights.equal(len(VALUES)), 0.8, 0.9
    found = thresholds.precision_threshold(*arguments)
    assert 0 < sum(tested) < 400
    for block in (1, 10**6):
        monkeypatch.setattr(thresholds, "WALK_BLOCK", block)
        assert thresholds.precision_threshold(*arguments) == found


def test_many_rows_find_their_cells_and_bands_without_a_search(monkeypatch):
    built, locator = [], reference.Locator
    monkeypatch.setattr(reference, "Locator", lambda *given, **more: built.append(1) or locator(*given, **more))
    kept = reference.Reference.of(VALUES, Calibrated(VALUES), IS_HIT.astype(int), Weights.equal(len(VALUES)))
    probes = np.concatenate([VALUES, kept.edges, np.nextafter(kept.edges, 0), kept.band_edges, [0, 1]])
    assert_array_equal(kept.cells_of(Calibrated(probes)), kept.edges.searchsorted(probes, "right"))
    assert_array_equal(reference.bands_of(kept.band_edges, probes), kept.band_edges.searchsorted(probes))
    assert len(built) == 2


def test_a_multiclass_map_is_not_applied_to_rows_that_held_out_ones_replace(monkeypatch):
    sample = Sample(RANDOM.dirichlet(np.ones(3), 300), RANDOM.integers(3, size=300), "probability")
    calibrator = calibrd.fit(sample.scores, sample.labels, "temperature")
    held_out = sample, calibrator.apply(sample.scores, {})
    monkeypatch.setattr(versions, "load_map", pytest.fail)
    completed = versions.complete_fit(calibrator.params, sample, Rule(coverage=0.9), held_out=lambda: held_out)
    assert completed.decision["expected"]["coverage"] == pytest.approx(0.9, abs=0.01)
