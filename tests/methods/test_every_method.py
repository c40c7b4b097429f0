"""Faults that calibration tools are known for. No method in the table may have them."""

import json
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from calibrd.blob import checksum, read_blob, write_blob
from calibrd.data.sample import Attribute, Sample
from calibrd.errors import BadData
from calibrd.fitting.pipeline import fit_calibrator
from calibrd.maps import load_map
from calibrd.methods.table import METHODS
from tests.binary_data import answers, fitted, sample_of, simulated, tied_and_weighted
from tests.reference_data import overconfident_multiclass

SCORES, LABELS = np.arange(1.0, 7), [0, 0, 1, 0, 1, 1]
PLATT_ON_THEM = [0.207712, 0.309328, 0.433458, 0.566542, 0.690672, 0.792288]
LARGEST = np.finfo(float).max
MEMBERS = {"binary": ["platt", "isotonic"], "multiclass": ["temperature", "irm"]}

FROM_SCRATCH = [method for method in METHODS if method.transfer is None]
BINARY = [method for method in FROM_SCRATCH if method.kind == "binary"]
CALIBRATING = [method for method in BINARY if method.name != "identity"]
# These deal rows out to folds, so another order of the rows may give a slightly different map.
SPLIT_AT_RANDOM = ("ensemble", "hkrr", "hjz")


def each(methods):
    return pytest.mark.parametrize("method", methods, ids=lambda method: f"{method.kind}-{method.name}")


def options_of(method):
    return {"methods": MEMBERS[method.kind]} if "methods" in method.options.model_fields else {}


def everyone(method, rows):
    return {"all": Attribute(("rows",), np.zeros(rows, dtype=int))} if method.uses_groups else {}


def map_of(method, sample):
    sample = replace(sample, groups=everyone(method, len(sample)))
    return through_a_blob(method, fitted(method.name, sample, **options_of(method)).params)


def through_a_blob(method, params):
    data = write_blob(params)
    calibrate = load_map(read_blob(data, checksum(data)))
    return lambda scores: calibrate(np.array(scores, dtype=float), everyone(method, len(scores))).probabilities


def checked_fit(method, sample):
    return fit_calibrator(replace(sample, groups=everyone(method, len(sample))), method.name, options_of(method))


def usual(method):
    return simulated(200, slope=0.5) if method.kind == "binary" else overconfident_multiclass()


def test_platt_works_on_log_odds_so_calibrated_inputs_come_back():
    scores = np.array([0.001, 0.01, 0.1, 0.5])
    counts = 1e5 * np.append(scores, 1 - scores)
    sample = sample_of([*scores, *scores], [1] * 4 + [0] * 4, weights=counts, weight_type="count")
    for name in ("platt", "auto", "beta", "temperature", "isotonic", "spline", "venn_abers"):
        assert_allclose(answers(name, sample, scores), scores, atol=1e-4, err_msg=name)


@each([method for method in CALIBRATING if method.name != "temperature"])  # which is defined to keep 0 at one half
@pytest.mark.parametrize("scores", [SCORES * 1e8, SCORES + 1e6, SCORES * 1e-8, SCORES * 1e290, SCORES * 1e-270])
def test_the_scale_and_offset_of_margins_change_nothing(method, scores):
    uneven = scores + (scores[1] - scores[0]) * np.array([0, 0.013, 0.021, 0.017, 0.011, 0])  # off the bins' edges
    plain = (uneven - uneven[0]) / (uneven[-1] - uneven[0])
    expected = map_of(method, sample_of(plain, LABELS, "margin"))(plain)
    assert_allclose(map_of(method, sample_of(uneven, LABELS, "margin"))(uneven), expected, atol=1e-3)
    assert_allclose(answers("platt", sample_of(scores, LABELS, "margin"), scores), PLATT_ON_THEM, atol=1e-6)


AWKWARD = {
    "four rows": sample_of([0.2, 0.4, 0.6, 0.8], [0, 1, 0, 1]),
    "two rows": sample_of([0.2, 0.8], [0, 1]),
    "exact 0 and 1": sample_of([0, 0.3, 0.6, 1], [0, 1, 0, 1]),
    "only 0 and 1": sample_of([0] * 30 + [1] * 30, [0] * 29 + [1] * 30 + [0]),
    "one score": sample_of([0.3] * 30, [0, 0, 1] * 10),
    "all zero": sample_of([0] * 30, [0, 0, 1] * 10),
    "one margin": sample_of([-5e8] * 30, [0, 0, 1] * 10, "margin"),
    "separable": sample_of(np.linspace(0, 1, 40), [0] * 20 + [1] * 20),
    "one positive": sample_of(np.linspace(0.1, 0.9, 300), np.arange(300) == 150),
    "subnormal": sample_of(5e-324 * np.arange(6), LABELS),
    "neighbouring floats": sample_of(1 - 2.0**-53 * np.arange(6)[::-1], LABELS),
    "subnormal margins": sample_of(5e-324 * np.arange(6), LABELS, "margin"),
    "largest margins": sample_of([-LARGEST, -1, 0, 1, 2, LARGEST], LABELS, "margin"),
    "huge logits": sample_of([-1e4, -900, -800, 800, 900, 1e300], LABELS, "logit"),
    "huge counts": sample_of(SCORES / 7, LABELS, weights=np.full(6, 1e300), weight_type="count"),
    "tiny counts": sample_of(SCORES / 7, LABELS, weights=np.full(6, 1e-300), weight_type="count"),
    "lopsided weights": sample_of(SCORES / 7, LABELS, weights=np.array([1e-30, 1, 1e30, 1e-9, 1, 1e9])),
}


@each(CALIBRATING)
@pytest.mark.parametrize("case", AWKWARD)
def test_awkward_rows_give_probabilities_strictly_inside_for_any_score(method, case):
    sample = replace(AWKWARD[case], labels=AWKWARD[case].labels.astype(np.int8))
    ends = [0, 5e-324, 1e-300, 0.1, 0.9, 1] if sample.score_type == "probability" else [-LARGEST, -9, 0, 9, LARGEST]
    asked = np.sort(np.tile([*ends, *sample.scores], 30))
    result = checked_fit(method, sample)
    json.dumps([result.validation, result.details, result.curve], allow_nan=False)
    probabilities = through_a_blob(method, result.params)(asked)
    assert ((probabilities > 0) & (probabilities < 1)).all()
    if "non-decreasing" in method.guarantees:
        assert (np.diff(probabilities) > -1e-15).all()


def test_isotonic_gives_its_end_values_beyond_the_fitted_range():
    assert_allclose(answers("isotonic", AWKWARD["four rows"], [0.1, 0.2, 0.8, 0.9]), [1 / 6, 1 / 6, 5 / 6, 5 / 6])


@each(BINARY)
@pytest.mark.parametrize("score_type", ["probability", "logit"])
def test_a_rows_answer_never_depends_on_its_batch(method, score_type):
    sample = replace(usual(method), score_type=score_type)
    calibrate = map_of(method, sample)
    scores = np.append(sample.scores, expit(np.random.default_rng(0).normal(0, 6, 17_000)))
    together = calibrate(scores)
    for rows in (slice(0, 100), slice(3, None, 7), *(slice(row, row + 1) for row in range(0, 17_000, 170))):
        assert np.array_equal(calibrate(scores[rows]), together[rows])


@each(FROM_SCRATCH)
def test_swapped_labels_and_one_class_are_refused(method):
    sample = simulated(1_000) if method.kind == "binary" else usual(method)
    swapped = 1 - sample.labels if method.kind == "binary" else sample.scores.argmin(axis=1)
    with pytest.raises(BadData, match="swapped"):
        checked_fit(method, replace(sample, labels=swapped))
    with pytest.raises(BadData, match=f"{len(sample)} (negatives|rows of class 0)"):
        checked_fit(method, replace(sample, labels=sample.labels * 0))


@each([method for method in CALIBRATING if method.name != "temperature"])  # which cannot move a base rate
def test_undersampled_negatives_are_weighed_back(method):
    labels = np.repeat([0, 1], 1_000)
    sample = sample_of(np.full(2_000, 0.5), labels, weights=np.where(labels, 1.0, 10.0))
    assert map_of(method, sample)([0.5]) == pytest.approx(1 / 11, abs=0.002)


@pytest.mark.parametrize("name", ["auto", "platt", "beta", "spline"])  # steps are too noisy to tell from one draw
def test_rare_events_with_one_negative_in_a_hundred_are_not_biased(name):
    full = simulated(400_000, centre=-7.7, shift=np.log(2))
    kept = full.take((full.labels == 1) | (np.arange(400_000) % 100 == 0))
    weighted = replace(kept, weights=np.where(kept.labels, 1.0, 100.0))
    assert answers(name, weighted, full.scores).mean() == pytest.approx(
        answers(name, full, full.scores).mean(), rel=0.06
    )


@each(FROM_SCRATCH)
def test_the_scale_of_weights_and_rows_of_no_weight_change_nothing(method):
    sample = usual(method)
    weights = np.random.default_rng(0).uniform(0.5, 2, len(sample))
    expected = map_of(method, replace(sample, weights=weights))(sample.scores)
    padded = Sample(
        np.concatenate([sample.scores, sample.scores[:50]]),
        np.append(sample.labels, np.zeros(50, dtype=int)),
        sample.score_type,
        np.append(weights * 1024, np.zeros(50)),
    )
    assert_allclose(map_of(method, padded)(sample.scores), expected, atol=1e-9)


@pytest.mark.parametrize("weight", [1 / 6, 1_000.0])
def test_equal_weights_are_no_weights(weight):
    sample = sample_of(SCORES, LABELS, "margin", weights=np.full(6, weight))
    assert_allclose(answers("platt", sample, SCORES), PLATT_ON_THEM, atol=1e-6)


@each([method for method in BINARY if method.name not in SPLIT_AT_RANDOM])
def test_a_count_is_that_many_copies_in_any_order(method):
    counted = tied_and_weighted()
    rows = np.random.default_rng(0).permutation(np.arange(len(counted)).repeat(counted.weights.astype(int)))
    copies = sample_of(counted.scores[rows], counted.labels[rows])
    asked = np.linspace(0, 1, 50)
    assert_allclose(map_of(method, counted)(asked), map_of(method, copies)(asked), atol=1e-6)


@each([method for method in FROM_SCRATCH if method.kind == "multiclass" and not method.name.startswith("ccac")])
def test_a_class_with_no_rows_gives_a_warning_and_sound_rows(method):
    sample = usual(method).take(usual(method).labels != 2)
    result = checked_fit(method, sample)
    probabilities = load_map(result.params)(usual(method).scores, {}).probabilities
    assert "classes_without_rows" in [warning.code for warning in result.warnings]
    assert ((probabilities > 0) & (probabilities < 1)).all()
    assert_allclose(probabilities.sum(axis=1), 1)


@pytest.mark.parametrize("name", ["platt", "temperature", "spline", "beta", "bbq", "poly3", "ncs"])
@pytest.mark.parametrize(
    ("score_type", "sentinels"),
    [("margin", [-9999] * 3), ("logit", [-9999] * 3), ("margin", [-999, -9999, 1e9]), ("probability", [1e-300] * 3)],
)
def test_sentinel_scores_leave_the_other_rows_their_map(name, score_type, sentinels):
    usual = simulated(200, slope=0.7)
    scores = usual.scores if score_type == "probability" else np.log(usual.scores / (1 - usual.scores))
    clean = sample_of(scores, usual.labels, score_type)
    marked = sample_of([*scores, *sentinels], [*usual.labels, 1, 0, 1], score_type)
    assert_allclose(answers(name, marked, scores), answers(name, clean, scores), atol=1e-9)
    assert "outliers_left_out" in [warning.code for warning in fitted(name, marked).warnings]
    assert answers(name, marked, sentinels[:1]) == pytest.approx(answers(name, clean, [scores.min()]))


def test_the_only_positives_are_no_outliers_however_far_they_lie():
    sample = sample_of([*np.linspace(-1, 1, 100), 50, 51, 52], [0] * 100 + [1] * 3, "margin")
    assert fitted("platt", sample).warnings == ()
    assert answers("platt", sample, [51]) > 0.7
