from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from calibrd.data.sample import Sample
from calibrd.errors import BadData
from tests.multiclass_data import answer, calibrated, fitted
from tests.reference_data import noisy_multiclass, overconfident_binary, overconfident_multiclass

BOTH_KINDS = pytest.mark.parametrize(
    ("sample", "methods"),
    [(overconfident_binary(), ["platt", "isotonic"]), (noisy_multiclass(), ["temperature", "irm"])],
    ids=["binary", "multiclass"],
)


@BOTH_KINDS
def test_an_ensemble_is_its_members_averaged_by_the_reported_shares(sample, methods):
    shares = fitted("ensemble", sample, methods=methods).details["shares"]
    expected = np.tensordot(shares, [answer(name, sample).probabilities for name in methods], 1)
    assert sum(shares) == pytest.approx(1)
    assert_allclose(answer("ensemble", sample, methods=methods).probabilities, expected, atol=1e-12)


@BOTH_KINDS
def test_a_chain_fits_each_method_on_the_last_ones_probabilities(sample, methods):
    halfway = replace(sample, scores=answer(methods[0], sample).probabilities, score_type="probability")
    expected = answer(methods[1], halfway).probabilities
    assert_allclose(answer("compose", sample, methods=methods).probabilities, expected, atol=1e-12)


def test_temperature_then_irova_is_irova_ts():
    sample = overconfident_multiclass()
    chained = answer("compose", sample, methods=["temperature", "irova"]).probabilities
    assert_allclose(chained, answer("irova_ts", sample).probabilities, atol=1e-9)


def test_the_member_that_overfits_does_not_take_the_ensemble():
    shares = fitted("ensemble", calibrated(400, 10), methods=["temperature", "irova"]).details["shares"]
    assert shares[0] > 0.7


@pytest.mark.parametrize("name", ["ensemble", "compose"])
def test_joining_the_identity_still_stays_inside_0_and_1(name):
    for scores in (np.array([0.0, 1.0]), np.eye(2)):
        sample = Sample(scores, np.array([0, 1]), "probability")
        probabilities = answer(name, sample, methods=["identity", "identity"]).probabilities
        assert ((probabilities > 0) & (probabilities < 1)).all()


def test_too_few_rows_to_hold_out_give_equal_shares_and_say_so():
    sample = Sample(np.array([0.2, 0.4, 0.8]), np.array([0, 0, 1]), "probability")
    fit = fitted("ensemble", sample, methods=["platt", "isotonic"])
    assert fit.details["shares"] == [0.5, 0.5]
    assert [notice.code for notice in fit.warnings] == ["equal_shares"]


@pytest.mark.parametrize("name", ["ensemble", "compose"])
@pytest.mark.parametrize(
    "methods", [["ets"], ["ets"] * 6, ["ets", "ccac"], ["ets", "platt"], ["ets", "compose"], "ets", None]
)
def test_a_bad_list_of_methods_is_refused(name, methods):
    with pytest.raises(BadData) as refusal:
        fitted(name, overconfident_multiclass(), **({} if methods is None else {"methods": methods}))
    assert refusal.value.field == "options.methods"
