"""What every multiclass map promises, whatever it was fitted on and whatever it is asked."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

from calibrd.data.sample import Sample
from calibrd.errors import TooLarge
from calibrd.methods.multiclass import METHODS
from calibrd.methods.multiclass.rows import FEW_CLASSES, gaps_of, product_with, row_argmax, row_sums
from tests.multiclass_data import (
    answer,
    as_probabilities,
    calibrated,
    distorted,
    fitted,
    held_out_loss,
    served,
    shifted,
)

LARGEST = np.finfo(float).max
FROM_SCRATCH = [method.name for method in METHODS if method.transfer is None]
WITHOUT_NETWORKS = [name for name in FROM_SCRATCH if not name.startswith("ccac")]
CALIBRATING = [name for name in WITHOUT_NETWORKS if name != "identity"]
USUAL = distorted(300, 4)
LOGITS, LABELS = USUAL.scores, USUAL.labels

AWKWARD = {
    "two rows": Sample(np.array([[0.6, 0.3, 0.1], [0.5, 0.4, 0.1]]), np.array([0, 1], np.int8), "probability"),
    "two classes": distorted(200, 2),
    "a class with no rows": USUAL.take(LABELS < 3),
    "equal scores": replace(USUAL, scores=np.zeros_like(LOGITS)),
    "only 0 and 1": Sample(np.eye(4)[LOGITS.argmax(axis=1)], LABELS, "probability"),
    "never wrong": replace(USUAL, labels=LOGITS.argmax(axis=1)),
    "underflowing probabilities": as_probabilities(replace(USUAL, scores=100 * LOGITS)),
    "largest logits": replace(USUAL, scores=1e300 * LOGITS),
    "an unknown class": replace(USUAL, labels=np.where(np.arange(300) % 4, LABELS, -1).astype(np.int8)),
    "lopsided weights": replace(USUAL, weights=np.exp(np.random.default_rng(0).normal(0, 12, 300))),
    "huge counts": replace(USUAL, weights=np.full(300, 1e300), weight_type="count"),
    "equal scores, tiny counts": Sample(np.zeros((300, 4)), LABELS, "logit", np.full(300, 1e-3), "count"),
    "tiny counts": replace(USUAL, weights=np.full(300, 1e-300), weight_type="count"),
}


def extremes(sample):
    classes = sample.scores.shape[1]
    if sample.score_type == "probability":
        return np.vstack([sample.scores, np.eye(classes), np.full(classes, 1 / classes)])
    return np.vstack([sample.scores, np.random.default_rng(0).choice([-LARGEST, -1e4, 0, 1e4, LARGEST], (40, classes))])


def assert_sound(rows):
    probabilities = rows.probabilities
    assert probabilities.dtype == np.float64
    assert all(column.flags.c_contiguous and len(column) == len(probabilities) for column in rows[:3])
    assert ((probabilities > 0) & (probabilities < 1)).all()
    assert_allclose(probabilities.sum(axis=1), 1, rtol=0, atol=1e-12)
    assert ((rows.confidence > 0) & (rows.confidence < 1)).all()


@pytest.mark.parametrize("name", CALIBRATING)
@pytest.mark.parametrize("case", AWKWARD)
def test_awkward_rows_give_sound_probabilities_for_any_score(name, case):
    rows = answer(name, AWKWARD[case], extremes(AWKWARD[case]))
    assert_sound(rows)
    assert_array_equal(rows.predicted, rows.probabilities.argmax(axis=1))


@pytest.mark.parametrize("name", ["ccac", "ccac_s"])
@pytest.mark.parametrize("case", ["two classes", "equal scores", "only 0 and 1", "largest logits"])
def test_awkward_rows_give_the_networks_sound_probabilities(name, case):
    assert_sound(answer(name, AWKWARD[case], extremes(AWKWARD[case])))


@pytest.mark.parametrize("name", FROM_SCRATCH)
@pytest.mark.parametrize("sample", [shifted(300), as_probabilities(USUAL)], ids=["logits", "probabilities"])
def test_a_rows_answer_depends_on_neither_its_batch_nor_its_layout(name, sample):
    calibrate = served(fitted(name, sample))
    narrow = np.tile(sample.scores, (60, 1)).astype(np.float32)  # more than one block
    narrow.flags.writeable = False
    together = calibrate(narrow)
    wide = np.asfortranarray(narrow, dtype=np.float64)
    for rows in (slice(0, 0), slice(3, None, 7), *(slice(row, row + 1) for row in range(0, 18_000, 701))):
        for alone, among_others in zip(calibrate(wide[rows])[:3], together[:3], strict=True):
            assert_array_equal(alone, among_others[rows])


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in ("identity", "temperature", "ets", "irm")),
        ("auto", {"preserve_accuracy": True}),
        ("ensemble", {"methods": ["ets", "irm"]}),
        ("compose", {"methods": ["temperature", "irm"]}),
    ],
)
@pytest.mark.parametrize("labels", [LABELS, LOGITS.argmin(axis=1)], ids=["useful", "useless"])
@pytest.mark.parametrize("score_type", ["logit", "probability"])
def test_order_keeping_methods_never_change_the_predicted_class(name, options, labels, score_type):
    """Useless scores make the fitted map flat: ETS is then the uniform distribution alone."""
    random = np.random.default_rng(1)
    scores = random.normal(0, 3, (3_000, 4)) * random.choice([1e-9, 1, 1e4], (3_000, 1))
    scores[:500] = random.choice([-1e4, 0, 1e4], (500, 4))
    sample = replace(USUAL, labels=labels)
    if score_type == "probability":
        sample, scores = as_probabilities(sample), softmax(scores, axis=1)
    for rows, rival in zip(np.array_split(np.arange(500, 2_000), 3), (-np.inf, None, np.inf), strict=True):
        top = scores[rows].max(axis=1)
        scores[rows, random.integers(4, size=len(rows))] = top if rival is None else np.nextafter(top, rival)
    rows = answer(name, sample, scores, **options)
    assert_array_equal(rows.predicted, scores.argmax(axis=1))
    assert_array_equal(rows.probabilities.argmax(axis=1), scores.argmax(axis=1))
    assert_array_equal(rows.confidence, rows.probabilities.max(axis=1))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in ("temperature", "ets", "irm", "irova", "irova_ts", "vector", "sms")),
        ("matrix", {"penalty": 0.1}),
        ("dirichlet", {"penalty": 0.1}),
    ],
)
def test_a_count_of_three_is_three_copies(name, options):
    counts = np.random.default_rng(0).integers(1, 4, len(USUAL))
    weighted = replace(USUAL, weights=counts.astype(float), weight_type="count")
    copied = USUAL.take(np.random.default_rng(1).permutation(np.repeat(np.arange(len(USUAL)), counts)))
    assert_allclose(
        answer(name, weighted, **options).probabilities,
        answer(name, copied, LOGITS, **options).probabilities,
        atol=1e-5,
    )


@pytest.mark.parametrize("name", [name for name in WITHOUT_NETWORKS if name not in ("vector", "matrix")])
def test_logits_and_their_softmax_give_the_same_answer(name):
    expected = answer(name, USUAL).probabilities
    assert_allclose(answer(name, as_probabilities(USUAL)).probabilities, expected, atol=1e-6)


@pytest.mark.parametrize("name", ["auto", "temperature", "irova_ts", "vector", "sms", "matrix"])
@pytest.mark.parametrize("scale", [1e-8, 1e8])
def test_the_scale_of_the_logits_does_not_matter(name, scale):
    test = distorted(3_000, 4, seed=1)
    loss = held_out_loss(name, *(replace(sample, scores=scale * sample.scores) for sample in (USUAL, test)))
    assert loss == pytest.approx(held_out_loss(name, USUAL, test), abs=0.015)


@pytest.mark.parametrize("name", CALIBRATING)
def test_one_label_at_a_masked_logit_does_not_spoil_the_fit(name):
    sample, test = distorted(3_000, 4), distorted(3_000, 4, seed=1)
    masked = sample.scores.astype(np.float32)
    masked[0, sample.labels[0]] = np.finfo(np.float32).min
    loss = held_out_loss(name, replace(sample, scores=masked), test)
    assert loss == pytest.approx(held_out_loss(name, sample, test), abs=0.01)


@pytest.mark.parametrize("name", CALIBRATING)
def test_masking_a_hopeless_class_for_the_first_time_changes_little(name):
    sample = distorted(3_000, 4)
    scores = np.array([[6.0, 5.0, -12.0, 0.0], [6.0, 5.0, -1e9, 0.0]])
    usual, masked = answer(name, sample, scores).probabilities
    assert_allclose(masked, usual, atol=0.15)


@pytest.mark.parametrize("name", ["auto", "temperature", "ets", "irm", "vector"])
def test_thousands_of_classes_fit(name):
    sample = calibrated(60, 2_000)
    assert_sound(answer(name, sample, calibrated(70, 2_000, seed=1).scores))


@pytest.mark.parametrize("name", ["matrix", "dirichlet", "sms", "ccac", "ccac_s"])
def test_a_matrix_too_large_to_fit_is_refused(name):
    with pytest.raises(TooLarge, match="at most 1500 classes, but got 2000"):
        fitted(name, calibrated(10, 2_000))


def test_identity_returns_probabilities_as_sent_and_the_softmax_of_logits():
    scores = np.array([[0.0, 1.0, 0.0, 0.0], [0.125, 0.125, 0.25, 0.5]])
    assert_array_equal(answer("identity", as_probabilities(USUAL), scores).probabilities, scores)
    assert_allclose(answer("identity", USUAL).probabilities, softmax(LOGITS, axis=1), rtol=1e-12)


@pytest.mark.parametrize("classes", [2, 9, FEW_CLASSES, FEW_CLASSES + 1])
def test_many_short_rows_are_stored_by_class_and_get_the_bits_of_a_lone_row(classes):
    random = np.random.default_rng(0)
    gaps = gaps_of(random.choice(random.normal(size=classes), (500, classes)), "logit")  # with many ties
    assert gaps.flags.f_contiguous == (classes <= FEW_CLASSES)
    assert_array_equal(row_argmax(gaps), gaps.argmax(axis=1))
    assert_array_equal(row_sums(gaps), np.vstack([row_sums(row[None].copy()) for row in gaps]))


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(6, 3), (20, 224), (200, 100), (224, 27)], ids=str)
def test_a_product_rounds_a_row_alike_in_any_batch(order, dtype, shape):
    random = np.random.default_rng(0)
    matrix, rows = random.normal(size=shape).astype(dtype), random.normal(size=(333, shape[0])).astype(dtype)
    times = product_with(matrix, order)
    assert_allclose(times(rows), rows @ matrix, atol=1e-4)
    assert_array_equal(np.vstack([times(row[None]) for row in rows]), times(rows))
