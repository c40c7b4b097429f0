"""A fit's decision, its stated prevalence, and the figures that it expects."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

from calibrd.data.sample import NO_DECISION, Calibrated
from calibrd.decisions.decision import Decision
from calibrd.decisions.expected import expected_figures
from calibrd.decisions.rates import Weights
from calibrd.decisions.reference import Reference
from calibrd.decisions.rules import parse_rule
from calibrd.decisions.versions import REFERENCE_ROWS, complete_fit
from calibrd.errors import BadData
from calibrd.maps import load_map, shifted
from tests.decisions.worlds import answers, fitted, rows_at

EVEN = [0.25] * 4


@pytest.mark.parametrize(
    ("decision", "kind", "cause"),
    [
        ({}, "binary", "no target"),
        ({"precision": 0.9, "recall": 0.9}, "binary", "precision and recall"),
        ({"precision": 95}, "binary", "decision.precision"),
        ({"precision": True}, "binary", "decision.precision"),
        ({"precison": 0.9}, "binary", "decision.precison is not a field"),
        ({"precision": 0.9, "confidence": 0.1}, "binary", "decision.confidence"),
        ({"top_share": 0.1, "confidence": 0.9}, "binary", "confidence has no meaning"),
        ({"costs": {"false_positive": 1}}, "binary", "false_negative"),
        ({"coverage": 0.9}, "binary", "For binary scores"),
        ({"precision": 0.9}, "multiclass", "error_rate, coverage"),
    ],
)
def test_a_bad_rule_is_refused_with_its_cause(decision, kind, cause):
    with pytest.raises(BadData, match=cause):
        parse_rule(decision, kind)


def test_costs_select_where_acting_is_cheaper():
    calibrator = fitted(rows_at(0.3, 500), {"costs": {"false_positive": 1, "false_negative": 20}})
    answer = answers(calibrator, rows_at(0.3, 500, 1))
    assert calibrator.decision.threshold == 1 / 21
    assert_array_equal(answer.decisions, 20 * answer.probabilities >= 1 - answer.probabilities)


def test_a_map_with_steps_selects_no_more_than_the_scores_own_order_supports():
    sample = rows_at(0.3, 2000)
    smooth, steps = (answers(fitted(sample, {"precision": 0.9}, name), sample) for name in ("platt", "isotonic"))
    assert 0 < steps.decisions.sum() <= smooth.decisions.sum()


def test_an_unreachable_target_selects_nothing_and_warns():
    calibrator = fitted(rows_at(0.3, 200), {"precision": 0.999})
    assert "target_unreachable" in [warning.code for warning in calibrator.warnings]
    assert calibrator.decision.threshold is None
    assert not calibrator.apply(np.array([1e300]), {}).decisions.any()


def test_classes_are_acted_on_within_the_error_rate():
    calibrator, new = fitted(rows_at(EVEN, 3000), {"error_rate": 0.05}, "temperature"), rows_at(EVEN, 50_000, 1)
    decisions = answers(calibrator, new).decisions
    acted = decisions != NO_DECISION
    assert 0.03 < (decisions != new.labels)[acted].mean() < 0.055
    assert calibrator.decision.expected.selected == pytest.approx(acted.mean(), abs=0.03)


def test_sets_rest_on_held_out_rows_where_the_map_overfits():
    shares = [1 / 12] * 12
    covered = []
    for seed in range(4):
        calibrator, new = fitted(rows_at(shares, 400, seed), {"coverage": 0.8}, "irova"), rows_at(shares, 4000, 9)
        covered.append(answers(calibrator, new).sets[np.arange(4000), new.labels].mean())
    assert np.mean(covered) == pytest.approx(0.8, abs=0.03)


def test_sets_per_class_cover_a_rare_class_and_always_hold_a_scarce_one():
    shares = [0.7, 0.23, 0.069, 0.001]
    calibrator = fitted(rows_at(shares, 5000), {"coverage": 0.9, "per_class": True}, "temperature")
    new = rows_at(EVEN, 20_000, 1)
    sets = answers(calibrator, new).sets
    assert_allclose([sets[new.labels == label, label].mean() for label in range(4)], [0.9, 0.9, 0.9, 1], atol=0.035)
    assert "target_unreachable" in [warning.code for warning in calibrator.warnings]


def test_a_stated_prevalence_gives_productions_probabilities_and_precision():
    calibrator = fitted(rows_at(0.5, 20_000), {"precision": 0.4}, prevalence=[0.98, 0.02])
    scores = np.linspace(-4, 8, 7)
    assert_allclose(calibrator.apply(scores, {}).probabilities, expit(scores / 2 + np.log(0.02 / 0.98)), rtol=0.15)
    new = rows_at(0.02, 400_000, 1)
    assert 0.38 < new.labels[answers(calibrator, new).decisions == 1].mean() < 0.5


def test_a_stated_prevalence_is_not_counted_twice_by_a_map_that_never_learnt_the_samples():
    sample = rows_at(0.5, 20_000)
    right_in_production = replace(sample, scores=sample.scores / 2 + np.log(0.02 / 0.98))
    calibrator = fitted(right_in_production, method="identity", prevalence=[0.98, 0.02])
    assert calibrator.apply(np.array([0.0]), {}).probabilities[0] == pytest.approx(0.5, abs=0.02)


def test_a_large_fits_reference_keeps_its_rare_class_whole():
    sample = rows_at(0.001, 4 * REFERENCE_ROWS)
    reference = Reference.load(complete_fit(fitted(rows_at(0.3, 300)).params, sample).params)
    assert_allclose(reference.sizes.sum(axis=0), np.bincount(sample.labels))
    assert reference.class_rows[1] == pytest.approx(sample.labels.sum())


def test_expected_figures_are_the_means_over_the_labels_chances():
    figures = expected_figures(Calibrated(np.array([0.1, 0.4, 0.7, 0.9])), decision=Decision(0.3))
    wanted = {"accuracy": 3.1 / 4, "event_rate": 2.1 / 4, "precision": 2 / 3, "recall": 2 / 2.1, "selected": 0.75}
    assert {name: figures[name] for name in wanted} == pytest.approx(wanted)
    assert expected_figures(Calibrated(np.array([0.1])))["precision"] is None


def test_expected_intervals_hold_only_because_they_include_the_maps_error():
    names, held = ("accuracy", "event_rate", "precision", "recall"), []
    for seed in range(60):
        calibrator, new = fitted(rows_at(0.3, 400, seed), method="platt"), rows_at(0.3, 5000, 100 + seed)
        answer = answers(calibrator, new)
        truth = Decision(0.5).figures(answer, new.labels, Weights.equal(5000))
        truth |= {"accuracy": ((answer.probabilities >= 0.5) == new.labels).mean(), "event_rate": new.labels.mean()}
        both = [expected_figures(answer, reference=known) for known in (Reference.load(calibrator.params), None)]
        held.append([[own[f"{name}_low"] <= truth[name] <= own[f"{name}_high"] for name in names] for own in both])
    with_map_error, without = np.mean(held, axis=0)
    assert with_map_error.min() > 0.87
    assert without.max() < 0.7


@pytest.mark.parametrize("odds", [0.3, 3])
def test_a_forecasts_threshold_holds_for_the_forecast_and_for_the_past(odds):
    past, rule = rows_at(0.3, 20_000), parse_rule({"precision": 0.8}, "binary")
    params = shifted(fitted(past, method="platt").params, np.log(odds))
    forecast, plain = (complete_fit(params, past, rule, is_forecast=flag).decision for flag in (True, False))
    coming = load_map(params)(rows_at(0.3, 100_000, 1).scores, {}).probabilities
    assert coming[coming >= forecast["threshold"]].mean() > 0.795
    if odds < 1:
        assert coming[coming >= plain["threshold"]].mean() < 0.7
        assert forecast["expected"]["precision"] < 0.84
    else:
        assert forecast["threshold"] == plain["threshold"]
