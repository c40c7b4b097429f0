from dataclasses import replace

import numpy as np
import pytest

from benchmarks.refits import Traffic, promotion_rate
from calibrd.drift.gate import judge_refit
from calibrd.errors import BadData
from calibrd.fitting.pipeline import fit_params
from calibrd.maps import load_map
from calibrd.methods.table import find_method
from tests.binary_data import simulated


def fitter(name):
    method = find_method(name, "binary")
    return lambda sample: load_map(fit_params(sample, method, method.options()).params)


AUTO = fitter("auto")
DOUBLED = np.log(2)


def judge(sample, *, times=None, unseen=None, fit=AUTO):
    """The live version leaves the scores as they are, and by default the rows are in time order and all unseen."""
    times = np.arange(len(sample)) if times is None else times
    unseen = np.ones(len(sample), dtype=bool) if unseen is None else unseen
    return judge_refit(replace(sample, times=times), unseen, fitter("identity")(sample), fit)


@pytest.mark.parametrize("traffic", [Traffic(5_000), Traffic(5_000, 0.05, "undersampled")], ids=str)
def test_promotes_rarely_without_a_change_and_nearly_always_once_the_odds_double(traffic):
    assert promotion_rate(traffic, 20, method="platt") <= 0.1
    assert promotion_rate(traffic, 20, shifted=1, method="platt") >= 0.9


@pytest.mark.parametrize(("kind", "method"), [("multiclass", "vector"), ("groups", "hkrr"), ("varied weights", "beta")])
def test_finds_a_shift_with_classes_groups_and_weights(kind, method):
    assert promotion_rate(Traffic(10_000, kind=kind), 1, method=method) == 0
    assert promotion_rate(Traffic(10_000, kind=kind), 1, shifted=1, method=method) == 1


def test_refits_on_the_span_that_shifted_whatever_the_order_of_the_rows():
    times = np.random.default_rng(0).permutation(100_000)
    verdict = judge(simulated(100_000, shift=DOUBLED * (times >= 87_500)), times=times)
    assert verdict.outcome == "better"
    assert verdict.rows.tolist() == np.flatnonzero(times >= 100_000 - len(verdict.rows)).tolist()
    assert len(verdict.rows) <= 25_000
    assert f"{len(verdict.rows):,} rows gained" in verdict.reason


def test_an_episode_that_has_ended_is_not_promoted():
    verdict = judge(simulated(100_000, shift=DOUBLED * (np.arange(100_000) < 90_000)))
    assert (verdict.outcome, len(verdict.rows)) == ("kept", 0)
    assert "behind on the newest" in verdict.reason


def test_only_unseen_rows_test_a_candidate_and_it_is_not_fitted_on_them():
    sample, unseen = simulated(4_000, shift=DOUBLED), np.arange(4_000) % 2 == 1
    fitted_on = []
    verdict = judge(sample, unseen=unseen, fit=lambda rows: fitted_on.append(rows.scores) or AUTO(rows))
    assert "on 1,000 rows that neither had seen" in verdict.reason
    assert sorted(fitted_on[0]) == sorted(sample.scores[~unseen | (np.arange(4_000) < 2_000)])
    assert judge(sample, unseen=np.arange(4_000) < 2_000).outcome == "skipped"


def test_an_upload_sorted_by_label_with_one_time_is_judged_fairly():
    sample = simulated(5_000, shift=DOUBLED)
    assert judge(sample.take(np.argsort(sample.labels)), times=np.zeros(5_000, dtype=int)).outcome == "better"


def test_the_scale_of_weights_changes_nothing_and_rows_of_no_weight_are_absent():
    sample, weights = simulated(5_000, shift=DOUBLED), np.arange(5_000.0) % 4
    small, large = (judge(replace(sample, weights=weights * scale)) for scale in (1e-9, 1e9))
    assert (small.outcome, small.reason) == ("better", large.reason)
    assert weights[small.rows].min() > 0


def test_too_few_rows_or_a_method_that_refuses_them_is_skipped_with_the_reason():
    def refuse(sample):
        raise BadData("too_few_rows", "It needs more.")

    assert "10 each" in judge(simulated(15)).reason
    assert judge(simulated(500), fit=refuse)[:2] == ("skipped", "No candidate could be fitted. It needs more.")
