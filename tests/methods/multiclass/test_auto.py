"""Judged on new rows, against the known truth or the methods that `auto` is meant to spare a user from choosing."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestClassifier
from sklearn.naive_bayes import GaussianNB

from calibrd.data.sample import Sample
from calibrd.methods.multiclass.curve import GapTables, fit_curve
from calibrd.methods.multiclass.splits import subsample
from tests.multiclass_data import (
    answer,
    calibrated,
    confidence_brier,
    distorted,
    fitted,
    held_out_loss,
    served,
    shifted,
    top_label_ece,
)

RIVALS = ("temperature", "vector", "sms", "dirichlet")


@pytest.mark.parametrize(("rows", "classes"), [(50, 3), (200, 10), (2_000, 10), (1_500, 50), (900, 300)])
def test_calibrated_scores_are_hardly_harmed(rows, classes):
    sample, test = calibrated(rows, classes), calibrated(3_000, classes, seed=1)
    assert held_out_loss("auto", sample, test) < held_out_loss("identity", sample, test) + 0.002 + 3 / rows


@pytest.mark.parametrize(("rows", "classes"), [(2_000, 2), (2_000, 10), (4_000, 300)])
def test_biased_classes_are_mended_nearly_as_well_as_by_the_method_made_for_them(rows, classes):
    sample, test = distorted(rows, classes), distorted(3_000, classes, seed=1)
    rivals = RIVALS if classes < 100 else RIVALS[:2]
    assert held_out_loss("auto", sample, test) < min(held_out_loss(name, sample, test) for name in rivals) + 10 / rows


@pytest.mark.parametrize("model", [GaussianNB(), RandomForestClassifier(30, random_state=0)], ids=["bayes", "forest"])
def test_it_beats_every_other_method_on_handwritten_digits(model):
    images, digits = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(digits))
    seen, rest = order[:300], order[300:]
    scored = Sample(model.fit(images[seen], digits[seen]).predict_proba(images[rest]), digits[rest], "probability")
    sample, test = scored.take(slice(700)), scored.take(slice(700, None))
    assert held_out_loss("auto", sample, test) < min(held_out_loss(name, sample, test) for name in RIVALS)


def test_it_finds_a_pocket_of_confident_errors_that_no_matrix_can():
    sample, test = shifted(3_000), shifted(3_000, seed=1)
    assert held_out_loss("auto", sample, test) < min(held_out_loss(name, sample, test) for name in RIVALS) - 0.05


def test_keeping_the_predicted_class_still_beats_a_temperature_on_noisy_labels():
    random = np.random.default_rng(0)
    sample, test = (
        replace(part, labels=np.where(random.random(3_000) < 0.1, random.integers(40, size=3_000), part.labels))
        for part in (calibrated(3_000, 40), calibrated(3_000, 40, seed=1))
    )
    loss = held_out_loss("auto", sample, test, preserve_accuracy=True)
    assert loss < held_out_loss("temperature", sample, test) - 0.05


@pytest.mark.parametrize("preserve_accuracy", [False, True])
def test_a_few_rows_without_an_error_give_no_certainty(preserve_accuracy):
    sample = calibrated(20, 3)
    sample = replace(sample, labels=sample.scores.argmax(axis=1))
    assert answer("auto", sample, 100 * sample.scores, preserve_accuracy=preserve_accuracy).confidence.max() < 0.999


@pytest.mark.parametrize("preserve_accuracy", [False, True])
def test_confidence_allows_for_an_unknown_class_as_well_as_ccac_does(preserve_accuracy):
    sample, test = shifted(2_000, unknown=True), shifted(5_000, seed=1, unknown=True)
    rows = answer("auto", sample, test.scores, preserve_accuracy=preserve_accuracy)
    networks = answer("ccac_s", sample, test.scores)
    assert confidence_brier(rows, test.labels) < confidence_brier(networks, test.labels) + 0.002
    assert top_label_ece(rows, test.labels) < 0.03
    assert_array_equal(rows.predicted, (test.scores if preserve_accuracy else rows.probabilities).argmax(axis=1))


def test_an_unknown_class_is_learnt_among_many_classes_too():
    def mixed(seed):
        sample = calibrated(1_500, 300, seed)
        foreign = np.arange(1_500) % 3 == 0
        sample.scores[foreign] = np.random.default_rng(seed).normal(0, sample.scores.std(), (500, 300))
        return replace(sample, labels=np.where(foreign, -1, sample.labels))

    rows, labels = answer("auto", mixed(0), mixed(1).scores), mixed(1).labels
    assert top_label_ece(rows, labels) < 0.04
    assert rows.confidence[labels == -1].mean() < rows.confidence[labels != -1].mean() - 0.3


def test_a_table_of_counts_is_learnt_in_full():
    """Holding out whole rows would hide each leaf's count of one label, and make every correction look harmful."""
    random = np.random.default_rng(0)
    leaves, truth = random.dirichlet(np.ones(3), 8), random.dirichlet(np.full(3, 4), 8)
    sample = Sample(np.repeat(leaves, 3, axis=0), np.tile(np.arange(3), 8), "probability", 1e5 * truth.ravel(), "count")
    assert_allclose(answer("auto", sample, leaves).probabilities, truth, atol=0.01)


def test_undersampled_classes_are_weighed_back():
    sample = calibrated(4_000, 3)
    weights = np.array([10.0, 1, 1])[sample.labels]
    rows = answer("auto", replace(sample, weights=weights))
    assert_allclose(np.average(rows.probabilities, axis=0, weights=weights), [10 / 12, 1 / 12, 1 / 12], atol=0.01)


def test_the_same_rows_give_the_same_map():
    first, second = (fitted("auto", distorted(500, 5)) for _ in range(2))
    assert first.details == second.details
    assert sum(member["share"] for member in first.details["members"]) == pytest.approx(1)
    for key, value in first.params.items():
        assert_array_equal(second.params[key], value)


def test_logits_too_large_for_their_exponentials_give_the_same_answer():
    sample = shifted(600)
    fit = fitted("auto", sample)
    raised = replace(fit, params=fit.params | {"intercepts": fit.params["intercepts"] + 1_000})
    assert_allclose(served(raised)(sample.scores).probabilities, served(fit)(sample.scores).probabilities, atol=1e-10)


def test_members_that_add_nothing_are_not_served():
    families = [
        {member["family"] for member in fitted("auto", sample).details["members"]}
        for sample in (calibrated(3_000, 10), shifted(3_000))
    ]
    assert families[0] == {"diagonal"}
    assert "kernel" in families[1]


def test_thinning_keeps_rare_classes_and_the_classes_shares():
    labels = np.repeat([0, 1, 2, -1], [90_000, 9_000, 5, 995])
    kept = subsample(Sample(np.zeros((100_000, 3)), labels, "logit"), 6_000)
    assert len(kept) <= 2_000
    assert np.count_nonzero(kept.labels == 2) == 5
    assert_allclose(np.bincount(kept.labels + 1, kept.weights) / len(kept), np.bincount(labels + 1) / 1e5, rtol=0.02)


def test_corrections_to_a_hundred_calibrated_rows_seldom_cost_anything():
    test = calibrated(3_000, 4, seed=99)
    costs = [
        held_out_loss("auto", sample, test) - held_out_loss("auto", sample, test, preserve_accuracy=True)
        for sample in (calibrated(100, 4, seed) for seed in range(20))
    ]
    assert np.mean(costs) < 0.004


def test_a_hundred_rows_are_enough_to_mend_a_strong_bias():
    sample, test = (
        replace(part, scores=part.scores + np.array([3, 0, 0, -3]))
        for part in (calibrated(100, 4), calibrated(3_000, 4, seed=1))
    )
    assert held_out_loss("auto", sample, test) < held_out_loss("temperature", sample, test) - 0.2


def test_the_order_of_the_rows_changes_nothing():
    sample = shifted(400)
    reordered = sample.take(np.random.default_rng(0).permutation(400))
    assert_array_equal(answer("auto", reordered, sample.scores).probabilities, answer("auto", sample).probabilities)


def test_a_class_with_five_rows_is_not_learnt_away_unless_its_share_is_trusted():
    sample, test = calibrated(2_000, 5), calibrated(3_000, 5, seed=1)
    sample = sample.take((sample.labels != 2) | (np.cumsum(sample.labels == 2) <= 5))
    of_class = test.scores[test.labels == 2]
    recall = np.mean(answer("auto", sample, of_class).predicted == 2)
    assert recall == pytest.approx(np.mean(of_class.argmax(axis=1) == 2), abs=0.05)
    trusting = answer("auto", sample, trust_class_shares=True)
    assert trusting.probabilities[:, 2].sum() == pytest.approx(5, abs=2)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_gap_tables_interpolate_as_numpy_does(dtype, scale):
    sample = distorted(300, 4)
    curve = fit_curve(replace(sample, scores=scale * sample.scores), -1e290)
    knots = curve.gaps
    gaps = np.concatenate([knots, np.nextafter(knots, 0), np.linspace(knots[:-1], knots[1:], 50).ravel()])
    values = GapTables(knots, np.array([curve.logits, curve.nearness]), dtype)(gaps)
    expected = [np.interp(gaps, knots, table) for table in (curve.logits, curve.nearness)]
    assert_allclose(values, expected, atol=100 * np.finfo(dtype).eps)


@pytest.mark.parametrize("unknown", [False, True])
def test_a_large_fit_is_served_in_float32_close_to_float64_and_alike_in_any_batch(unknown):
    fit, scores = fitted("auto", shifted(3_000, unknown=unknown)), shifted(7_000, seed=1).scores
    assert fit.params["precision"] == "float32"
    assert unknown or fit.params["kernel"].size
    calibrate, exact = served(fit), served(replace(fit, params=fit.params | {"precision": "float64"}))
    together = calibrate(scores).probabilities
    assert_allclose(together, exact(scores).probabilities, atol=1e-4)
    assert_allclose(together.sum(axis=1), 1, rtol=0, atol=1e-12)
    for rows in (slice(5, 22), slice(3, None, 7), *(slice(row, row + 1) for row in range(0, 7_000, 211))):
        assert_array_equal(calibrate(scores[rows]).probabilities, together[rows])


def blend_by_definition(params, scores):
    gaps = np.maximum(scores - scores.max(axis=1, keepdims=True), params["gaps"][0])
    pairs = np.stack([np.interp(gaps, params["gaps"], table) for table in params["tables"].T], axis=-1)
    features, shape = pairs.reshape(len(scores), -1), (len(scores), -1, params["classes"])
    logits = np.einsum("nkt,mkt->nmk", pairs, params["slopes"]) + params["intercepts"]
    if "linear" in params:
        logits += (features @ params["linear"]).reshape(shape)
        kernel = (np.exp(-cdist(features, params["landmarks"], "sqeuclidean")) @ params["kernel"]).reshape(shape)
        logits[:, len(params["shares"]) - kernel.shape[1] :] += kernel
    return params["shares"] @ softmax(logits, axis=-1)


@pytest.mark.parametrize("classes", [3, 25, 40, 300])
@pytest.mark.parametrize("size", [1, 3_000], ids=["usual logits", "logits that would overflow"])
def test_a_blend_of_every_family_is_served_as_defined_and_alike_in_any_batch(classes, size):
    random, sample = np.random.default_rng(0), distorted(200, classes)
    fit = fitted("auto", sample)
    params = fit.params | {"precision": "float64", "shares": np.array([0.5, 0.3, 0.2])}
    params |= {"slopes": random.normal(0, size, (3, classes, 2)), "intercepts": random.normal(size=(3, classes))}
    if "linear" in params:
        params["linear"] = random.normal(size=(2 * classes, 3 * classes)) * np.repeat([0, 1, 0], classes)
        params["kernel"] = random.normal(0, 0.1, (len(params["landmarks"]), classes))
    calibrate = served(replace(fit, params=params))
    together = calibrate(sample.scores).probabilities
    assert_allclose(together, blend_by_definition(params, sample.scores), atol=1e-9)
    for rows in (slice(0, 1), slice(1, 3), slice(3, 40)):
        assert_array_equal(calibrate(sample.scores[rows]).probabilities, together[rows])


def test_few_classes_keep_few_landmarks():
    few, many = (len(fitted("auto", distorted(1_000, classes)).params["landmarks"]) for classes in (3, 20))
    assert few < 60 < 200 < many
