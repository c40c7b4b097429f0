from dataclasses import replace

import numpy as np
import pytest

from benchmarks.gate import Traffic, break_feed, fitter, promotion_rate
from calibrd.drift.gate import judge_refit
from calibrd.errors import BadData
from tests.binary_data import simulated

AUTO = fitter("auto")
DOUBLED = np.log(2)


def judge(sample, *, times=None, unseen=None, fit=AUTO):
    """The live version leaves the scores as they are, and by default the rows are in time order and all unseen."""
    times = np.arange(len(sample)) if times is None else times
    unseen = np.ones(len(sample), dtype=bool) if unseen is None else unseen
    return judge_refit(sample, times, unseen, fitter("identity")(sample), fit)


@pytest.mark.parametrize("traffic", [Traffic(5_000), Traffic(5_000, 0.05, "undersampled")], ids=str)
def test_promotes_rarely_without_a_change_and_nearly_always_once_the_odds_double(traffic):
    assert promotion_rate(traffic, 40) <= 0.05
    assert promotion_rate(traffic, 40, shifted=1) >= 0.95


@pytest.mark.parametrize("kind", ["multiclass", "unknown classes", "groups", "varied weights"])
def test_finds_a_shift_with_classes_groups_and_weights(kind):
    assert promotion_rate(Traffic(10_000, kind=kind), 1) == 0
    assert promotion_rate(Traffic(10_000, kind=kind), 1, shifted=1) == 1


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


@pytest.mark.parametrize("slope", [0.4, 2])
def test_a_change_of_slope_is_not_taken_for_a_broken_feed(slope):
    assert judge(simulated(20_000, slope=np.where(np.arange(20_000) < 10_000, 1, slope))).outcome == "better"


def test_a_weak_and_overconfident_model_is_mended():
    assert judge(simulated(20_000, slope=0.15)).outcome == "better"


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


@pytest.mark.parametrize("fault", ["swapped", "shuffled", "stuck"])
@pytest.mark.parametrize("share", [1, 0.6, 0.2, 0.03])
@pytest.mark.parametrize("kind", ["plain", "multiclass"])
def test_a_broken_feed_is_never_promoted_even_on_top_of_a_real_shift(fault, share, kind):
    random = np.random.default_rng(0)
    sample = break_feed(Traffic(20_000, kind=kind).draw(random, 1), fault, share, random)
    assert judge(sample, fit=AUTO if kind == "plain" else fitter("vector")).outcome == "skipped"


def test_two_swapped_classes_are_not_promoted_by_way_of_a_span_too_small_to_show_it():
    for seed in range(20):
        random = np.random.default_rng(seed)
        sample = break_feed(Traffic(2_000, kind="multiclass").draw(random), "swapped", 1, random)
        assert judge(sample, fit=fitter("matrix")).outcome == "skipped"


def test_too_few_rows_or_a_method_that_refuses_them_is_skipped_with_the_reason():
    def refuse(sample):
        raise BadData("too_few_rows", "It needs more.")

    assert "10 each" in judge(simulated(15)).reason
    assert "10 each" in judge(simulated(0)).reason
    assert judge(simulated(500), fit=refuse)[:2] == ("skipped", "No candidate could be fitted. It needs more.")
