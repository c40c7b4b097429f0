from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logit

from calibrd.adjusting import AdjustForm, adjust, compare
from calibrd.data.signature import Signature
from calibrd.decisions.prevalence import stated_shares
from calibrd.decisions.reference import Reference
from calibrd.errors import BadData
from tests.decisions.worlds import answers, fitted, rows_at

EVEN, UNEVEN = [0.25] * 4, [0.6, 0.25, 0.1, 0.05]


def adjusted(calibrator, rows=None, **fields):
    return adjust(calibrator, AdjustForm(**fields), rows, now=1000)


def codes(calibrator):
    return [warning.code for warning in calibrator.warnings]


def test_an_odds_ratio_is_exact_and_a_prevalence_does_not_pile_up():
    calibrator, new = fitted(rows_at(0.3, 2000)), rows_at(0.3, 100, 1)
    before, doubled = answers(calibrator, new).probabilities, adjusted(calibrator, odds_ratio=2.0)
    assert_allclose(logit(answers(doubled, new).probabilities), logit(before) + np.log(2), atol=1e-9)
    direct, roundabout = (answers(adjusted(start, prevalence=0.05), new) for start in (calibrator, doubled))
    assert_allclose(roundabout.probabilities, direct.probabilities, rtol=1e-9)
    assert doubled.findings["adjusted_at"] == 1000


def test_the_estimate_is_the_fixed_point_of_em():
    calibrator, new = fitted(rows_at(EVEN, 2000), method="vector"), rows_at(UNEVEN, 20_000, 1)
    likelihoods, shares = answers(calibrator, new).probabilities / Reference.load(calibrator.params).prior, EVEN
    for _ in range(300):
        shares = (likelihoods * shares / (likelihoods @ shares)[:, None]).mean(axis=0)
    result = adjusted(calibrator, new)
    assert_allclose(result.details.prevalence, shares, atol=2e-4)
    assert_allclose(answers(result, new).probabilities.mean(axis=0), UNEVEN, atol=0.025)
    assert codes(result) == []


def test_the_interval_of_an_estimate_holds_and_label_shift_raises_no_warning():
    results = [adjusted(fitted(rows_at(0.3, 600, seed)), rows_at(0.1, 3000, 100 + seed)) for seed in range(60)]
    ends = np.array([(result.details.prevalence_low, result.details.prevalence_high) for result in results])
    assert ((ends[:, 0] <= 0.1) & (ends[:, 1] >= 0.1)).mean() > 0.87
    assert np.diff(ends).mean() < 0.1
    assert sum(map(len, map(codes, results))) <= 1


def test_a_change_in_the_mix_of_cases_is_not_explained_by_a_prevalence():
    calibrator, everyone = fitted(rows_at(0.3, 3000)), rows_at(0.3, 8000, 1)
    assert codes(adjusted(calibrator, everyone.take(np.abs(everyone.scores) < 4))) == ["shift_unexplained"]


@pytest.mark.parametrize("rule", [{"recall": 0.9}, {"false_positive_rate": 0.05}])
def test_a_rate_within_a_class_keeps_its_decisions(rule):
    calibrator, new = fitted(rows_at(0.3, 2000), rule), rows_at(0.05, 5000, 1)
    assert_array_equal(
        answers(adjusted(calibrator, prevalence=0.05), new).decisions, answers(calibrator, new).decisions
    )


def test_a_precision_and_a_budget_are_renewed_for_the_new_prevalence():
    sample, new = rows_at(0.3, 20_000), rows_at(0.05, 200_000, 1)
    selected = answers(adjusted(fitted(sample, {"precision": 0.7}), prevalence=0.05), new).decisions == 1
    assert 0.69 < new.labels[selected].mean() < 0.8
    budget = fitted(sample, {"top_share": 0.02})
    assert answers(adjusted(budget, prevalence=0.05), new).decisions.mean() == pytest.approx(0.019, abs=0.003)
    assert answers(adjusted(budget, new), new).decisions.mean() == 0.02


def test_a_multiclass_decision_says_that_it_was_not_renewed():
    result = adjusted(fitted(rows_at(EVEN, 500), {"coverage": 0.9}, "temperature"), prevalence=UNEVEN)
    assert (codes(result), result.decision.expected) == (["decision_not_renewed"], None)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({}, "none of them"),
        ({"prevalence": 0.1, "odds_ratio": 2.0}, "`prevalence` and `odds_ratio`"),
        ({"prevalence": 0.0}, "at least"),
        ({"prevalence": [0.2, 0.3, 0.5]}, "the event rate"),
        ({"prevalence": 0.1, "fitted_prevalence": 0.3}, "knows the prevalence"),
    ],
)
def test_a_bad_adjustment_is_refused_with_its_cause(fields, cause):
    with pytest.raises(BadData, match=cause):
        adjusted(fitted(rows_at(0.3, 200)), **fields)


def test_shares_are_matched_to_classes():
    animals = Signature("logit", 3, ("cat", "dog", "owl"))
    assert_allclose(stated_shares({"owl": 0.2, "cat": 0.5, "dog": 0.3}, animals), [0.5, 0.3, 0.2])
    for wrong in ({"cat": 0.5, "dog": 0.5}, [0.5, 0.3, 0.3], 0.5):
        with pytest.raises(BadData, match="prevalence"):
            stated_shares(wrong, animals)
    spam_first = Signature("logit", None, ("spam", "ham"), "spam", "ham", two_columns=True)
    for stated in (0.1, [0.1, 0.9], {"spam": 0.1, "ham": 0.9}):
        assert_allclose(stated_shares(stated, spam_first), [0.9, 0.1])


def test_a_comparison_counts_what_flips():
    old, rows = fitted(rows_at(0.3, 1000), {"costs": {"false_positive": 1, "false_negative": 4}}), rows_at(0.3, 800, 1)
    new = adjusted(old, odds_ratio=2.0)
    before, after = answers(old, rows), answers(new, rows)
    figures = compare(old, new, rows)
    assert figures["selected_rows"] == [before.decisions.sum(), after.decisions.sum()]
    assert figures["flipped_rows"] == figures["added_rows"] == (before.decisions != after.decisions).sum() > 0
    assert figures["mean_change"] == pytest.approx((after.probabilities - before.probabilities).mean())
    assert compare(old, new, rows, 0.9)["selected"][0] == (before.probabilities >= 0.9).mean()
    only_flipped = replace(rows, weights=(before.decisions != after.decisions).astype(float))
    assert compare(old, new, only_flipped)["flipped"] == 1


def test_a_multiclass_comparison_follows_classes_or_sets():
    sample = rows_at(EVEN, 500)
    plain, with_sets, acting = (
        fitted(sample, rule, "temperature") for rule in (None, {"coverage": 0.9}, {"error_rate": 0.2})
    )
    other = adjusted(plain, prevalence=UNEVEN)
    changed = answers(plain, sample).predicted != answers(other, sample).predicted
    assert compare(plain, other, sample)["flipped_rows"] == changed.sum() > 0
    assert compare(plain, with_sets, sample)["flipped"] == 0
    assert compare(acting, with_sets, sample)["flipped_rows"] >= (answers(with_sets, sample).sets.sum(axis=1) > 1).sum()
