import numpy as np
import orjson
import pytest
from scipy.special import softmax

from benchmarks.alarm import shift_delay_days
from calibrd.data.sample import Sample
from calibrd.metrics.score_shift import bands_of, has_shifted, reference_of, stability_index


def reference(scores, weights=None, weight_type="sampling", score_type="margin"):
    return reference_of(Sample(np.array(scores, float), np.arange(len(scores)) % 2, score_type, weights, weight_type))


def test_bands_are_deciles_at_any_scale():
    scores = 1e6 + 1e-3 * np.random.default_rng(0).normal(size=1000)
    fitted = orjson.loads(orjson.dumps(reference(scores)))
    assert np.bincount(bands_of(scores, fitted)).tolist() == [100] * 10
    assert fitted["shares"] == pytest.approx([0.1] * 10)


@pytest.mark.parametrize(
    ("scores", "shares"), [([0] * 70 + [1] * 30, [0.7, 0.3]), ([0] * 5 + [1] * 95, [0.05, 0.95]), ([3] * 10, [1])]
)
def test_ties_are_never_split(scores, shares):
    assert reference(scores)["shares"] == pytest.approx(shares)


def test_counts_are_copies_and_sampling_weights_have_their_effective_size():
    scores, counts = np.arange(50), 1 + np.arange(50) % 3
    counted, copied = reference(scores, counts.astype(float), "count"), reference(np.repeat(scores, counts))
    assert all(counted[name] == copied[name] for name in ("edges", "shares", "rows"))
    assert reference(scores, 1e9 * counts)["rows"] == pytest.approx(counts.sum() ** 2 / (counts @ counts))


def test_multiclass_scores_are_watched_through_their_confidence():
    logits = np.random.default_rng(0).normal(size=(200, 4))
    assert reference(logits, score_type="logit")["edges"] == pytest.approx(
        reference(softmax(logits, axis=1).max(axis=1))["edges"]
    )


def test_a_shift_needs_both_size_and_rows():
    fitted, moved = {"edges": [0], "shares": [0.5, 0.5], "rows": 1e9}, np.array([0.8, 0.2])
    assert stability_index(fitted, moved, 1e9) == pytest.approx(0.3 * np.log(1.6) - 0.3 * np.log(0.4))
    assert has_shifted(fitted, moved, 1000)
    assert not has_shifted(fitted, moved, 20)
    assert not has_shifted(fitted, np.array([0.55, 0.45]), 1e9)


def test_a_steady_month_is_quiet_and_a_move_is_noticed_within_a_day():
    random = np.random.default_rng(0)
    assert shift_delay_days(random, 200, 10, poll_hours=6) == np.inf
    assert shift_delay_days(random, 5000, 100_000, prevalence=0.14, poll_hours=6) == np.inf
    assert shift_delay_days(random, 5000, 1000, move=1) <= 1


@pytest.mark.parametrize(("prevalence", "days"), [(0.35, 2), (0.03, 10)])
def test_a_change_of_prevalence_is_noticed(prevalence, days):
    assert shift_delay_days(np.random.default_rng(0), 10_000, 1000, prevalence=prevalence, poll_hours=6) <= days
