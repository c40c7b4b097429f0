from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, logit, softmax
from sklearn.metrics import roc_auc_score

from calibrd.errors import BadData
from calibrd.methods.multiclass.ccac_map import load
from calibrd.methods.multiclass.ccac_model import CcacLoss, Networks, confidence_logits
from calibrd.methods.multiclass.network import activations, new_layers
from tests.multiclass_data import (
    answer,
    as_probabilities,
    confidence_brier,
    distorted,
    fitted,
    served,
    shifted,
    top_label_ece,
)

TEST = shifted(6_000, seed=1)


@pytest.fixture(scope="module")
def source():
    return fitted("ccac_s", shifted(2_000, share=0))


def small_problem(outputs):
    random = np.random.default_rng(0)
    layers = [random.normal(size=array.shape) for array in new_layers(2, (3, 5, 4, outputs), random)]
    inputs = random.normal(size=(12, 3))
    objective = CcacLoss(inputs, inputs.argmax(axis=1), random.random(12) < 0.6, 4.0, 3.0)
    return objective, Networks(layers, random.normal(size=(2, 1, 1))), random.integers(12, size=(2, 9))


@pytest.mark.parametrize("outputs", [4, 1], ids=["ccac", "ccac_s"])
def test_the_loss_is_the_papers(outputs):
    objective, networks, rows = small_problem(outputs)
    mu = softmax(objective.logits(networks, rows), axis=-1)
    at_predicted = np.take_along_axis(mu, objective.predicted[rows, None], axis=-1)[..., 0]
    if_correct = -np.log(at_predicted) - 4 * np.log(mu[..., :-1].sum(axis=-1))
    expected = np.where(objective.correct[rows], if_correct, -3 * np.log(mu[..., -1]))
    assert_allclose(objective.losses(networks, rows), expected, atol=1e-10)


@pytest.mark.parametrize("outputs", [4, 1], ids=["ccac", "ccac_s"])
def test_back_propagation_agrees_with_finite_differences(outputs):
    objective, networks, rows = small_problem(outputs)
    weights = [*networks.layers, networks.log_inverse_temperature]
    for array, gradient in zip(weights, objective.gradients(networks, rows), strict=True):
        for index in np.ndindex(array.shape):
            losses = []
            for nudge in (1e-6, -2e-6, 1e-6):
                array[index] += nudge
                losses.append(objective.losses(networks, rows).mean(axis=1).sum())
            assert gradient[index] == pytest.approx((losses[0] - losses[1]) / 2e-6, abs=1e-6)


def test_the_two_confidences_are_the_papers():
    features = confidence_logits(np.log([[[0.1, 0.6, 0.1, 0.2]]]), np.array([1]))
    assert_allclose(features * [1, -1], logit([[np.sqrt(0.6 * 0.8), 1 - np.sqrt(0.4 * 0.2)]]), atol=1e-5)


@pytest.mark.parametrize("name", ["ccac", "ccac_s"])
def test_confident_errors_on_shifted_data_are_recognised(name):
    sample = shifted(3_000)
    rows, tempered = answer(name, sample, TEST.scores), answer("temperature", sample, TEST.scores)
    assert_array_equal(rows.predicted, TEST.scores.argmax(axis=1))
    assert_array_equal(rows.confidence, rows.probabilities[np.arange(len(TEST)), rows.predicted])
    assert confidence_brier(rows, TEST.labels) < 0.205 < 0.3 < confidence_brier(tempered, TEST.labels)
    assert roc_auc_score(rows.predicted == TEST.labels, rows.confidence) > 0.75
    assert top_label_ece(rows, TEST.labels) < 0.035


def test_rows_of_an_unknown_class_count_as_wrong_and_by_their_weights():
    sample, test = shifted(2_000, share=0.1, unknown=True), shifted(6_000, seed=1, share=0.4, unknown=True)
    rows = answer("ccac_s", replace(sample, weights=np.where(sample.labels == -1, 6.0, 1.0)), test.scores)
    assert top_label_ece(rows, test.labels) < 0.035
    assert rows.confidence[test.labels == -1].mean() < 0.15


def test_transfer_adapts_from_320_rows_by_changing_only_the_last_layer(source):
    moved = fitted("ccac_t", shifted(320, seed=2), source.params, from_version=1)
    before, after = (served(fit)(TEST.scores) for fit in (source, moved))
    assert top_label_ece(after, TEST.labels) < 0.06 < 0.1 < top_label_ece(before, TEST.labels)
    changed = [key for key in source.params if not np.array_equal(source.params[key], moved.params[key])]
    assert set(changed) == {"layer_4", "layer_5", "log_sharpness", "link", "sharpness", "method"}


def test_transfer_refuses_a_source_that_does_not_suit(source):
    sample = shifted(320)
    for rows, params, cause in [
        (sample, None, "needs a ccac_s version"),
        (sample, fitted("temperature", sample).params, "version 7 is temperature"),
        (distorted(320, 4), source.params, "is for 5 classes of logit scores, but got 4 classes"),
        (as_probabilities(sample), source.params, "but got 5 classes of probability scores"),
    ]:
        with pytest.raises(BadData, match=cause) as refusal:
            fitted("ccac_t", rows, params, from_version=7)
        assert refusal.value.field == "options.from_version"


def test_too_few_errors_are_refused_with_the_counts():
    sample = shifted(200)
    labels = np.where(np.arange(200) < 29, -1, sample.scores.argmax(axis=1))
    with pytest.raises(BadData, match="got 171 and 29"):
        fitted("ccac", replace(sample, labels=labels))


def untrained(classes, *, simplified, scale):
    """Random networks of the sizes that a fit uses. With a large `scale`, their odds would overflow."""
    random = np.random.default_rng(classes)
    sizes = classes, *((50, 20) if classes <= 50 else (100,)), 1 if simplified else classes + 1
    layers = [scale * random.normal(size=array.shape) for array in new_layers(5, sizes, random)]
    networks = Networks(layers, random.normal(size=(5, 1, 1)))
    link = np.array([0.7, -0.2, 0.3])
    return networks, networks.params() | {"floor": 1e-9, "widest_gap": 12, "spread": 3, "link": link, "sharpness": 0.6}


@pytest.mark.parametrize("classes", [2, 10, 20, 21, 60])
@pytest.mark.parametrize("simplified", [False, True], ids=["ccac", "ccac_s"])
def test_the_served_map_is_the_networks_as_trained(classes, simplified):
    networks, params = untrained(classes, simplified=simplified, scale=0.2)
    scores = softmax(np.random.default_rng(0).normal(0, 3, (50, classes)), axis=1)
    logs, predicted = np.log(np.maximum(scores, 1e-9)), scores.argmax(axis=1)
    inputs = np.maximum(logs - logs.max(axis=1, keepdims=True), -12)
    inputs = np.tile((inputs - inputs.mean(axis=1, keepdims=True)) / 3, (5, 1, 1))
    mu = softmax(networks.logits(activations(networks.layers, inputs)), axis=-1)
    top, auxiliary = mu[:, np.arange(50), predicted], mu[..., -1]
    right, wrong = np.sqrt(top * (1 - auxiliary)).mean(axis=0), np.sqrt((1 - top) * auxiliary).mean(axis=0)
    confidence = expit(0.7 * logit(right) - 0.2 * logit(wrong) + 0.3)[:, None]
    is_predicted = np.eye(classes, dtype=bool)[predicted]
    others = (1 - confidence) * softmax(np.where(is_predicted, -np.inf, 0.6 * logs), axis=1)
    rows = load(params, "probability")(scores, {})
    assert_allclose(rows.probabilities, np.where(is_predicted, confidence, others), atol=1e-4)


@pytest.mark.parametrize("classes", [2, 10, 20, 21, 60])
@pytest.mark.parametrize("simplified", [False, True], ids=["ccac", "ccac_s"])
@pytest.mark.parametrize("scale", [0.2, 10])
@pytest.mark.parametrize("score_type", ["logit", "probability"])
def test_a_single_row_gets_the_same_bits_as_in_a_block(classes, simplified, scale, score_type):
    params, random = untrained(classes, simplified=simplified, scale=scale)[1], np.random.default_rng(0)
    scores = np.vstack([random.normal(0, 4, (30, classes)), random.choice([-3e38, -1e4, 0, 1e4, 3e38], (10, classes))])
    if score_type == "probability":
        scores = softmax(scores, axis=1)
    calibrate = load(params | ({"floor": -1e290} if score_type == "logit" else {}), score_type)
    for block in (scores, scores.astype(np.float32)):
        together = calibrate(block, {})
        assert ((together.probabilities > 0) & (together.probabilities < 1)).all()
        for row in range(len(block)):
            for alone, among_others in zip(calibrate(block[row, None], {})[:3], together[:3], strict=True):
                assert_array_equal(alone, among_others[row, None], strict=True)
