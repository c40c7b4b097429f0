"""What holds for every method that uses groups."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import logit

from calibrd.blob import checksum, read_blob, write_blob
from calibrd.data.sample import Attribute, Sample, take_groups
from calibrd.errors import BadData
from calibrd.fitting.pipeline import fit_calibrator
from calibrd.maps import load_map
from calibrd.metrics.smooth import max_group_smece
from tests.grouped_data import apply, attribute, fit, intercepts, simulate

NAMES = ["multicalibrate", "hkrr", "hjz"]
FIXED = [
    ("multicalibrate", {}),
    ("hkrr", {"alpha": 0.02}),
    ("hkrr", {"alpha": 0.02, "round_to_bins": False, "bins": 7}),
    *[("hjz", {"learner": learner}) for learner in ("hedge", "optimistic_hedge", "prod", "gradient_descent")],
]
SEEN, HELD, TRUTH = simulate(8000, lambda z, a, b: intercepts(z, a, b) + 0.8 * (a == 0) * (b == 0))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("score_type", ["probability", "logit", "margin"])
def test_groups_are_mended_from_any_kind_of_score(name, score_type):
    convert = {"probability": lambda p: p, "logit": logit, "margin": lambda p: 1e3 * logit(p) + 7}[score_type]
    seen, held = (replace(part, scores=convert(part.scores), score_type=score_type) for part in (SEEN, HELD))
    result = fit_calibrator(seen, name, {})
    assert result.details["fallback"] is None
    mended, plain = (
        max_group_smece(apply(fitted, held), TRUTH, None, held.groups) for fitted in (result, fit(seen, "auto"))
    )
    assert mended < 0.5 * plain
    blob = write_blob(result.params)
    restored = load_map(read_blob(blob, checksum(blob)))
    assert np.array_equal(restored(held.scores, held.groups).probabilities, apply(result, held))


@pytest.mark.parametrize(("name", "options"), FIXED)
def test_a_row_gets_the_same_bits_in_any_batch(name, options):
    calibrate = load_map(fit(SEEN, name, **options).params)
    scores = HELD.scores.copy()
    scores[:13] = [*np.arange(11) / 10, 5e-324, 1 - 1e-16]
    groups = {**HELD.groups, "b": Attribute(("v2", "new", "v0"), HELD.groups["b"].codes - 1)}
    whole = calibrate(scores, groups).probabilities
    assert ((whole > 0) & (whole < 1)).all()
    for rows in [slice(row, row + 1) for row in range(300)] + [slice(0), slice(9), slice(5, 700)]:
        assert np.array_equal(calibrate(scores[rows], take_groups(groups, rows)).probabilities, whole[rows])


@pytest.mark.parametrize("name", NAMES)
def test_the_order_of_attributes_and_values_is_nothing(name):
    def reverse(sample):
        groups = {
            name: Attribute(("no rows", *values[::-1]), len(values) - codes)
            for name, (values, codes) in reversed(sample.groups.items())
        }
        return replace(sample, groups=groups)

    assert np.array_equal(apply(fit(reverse(SEEN), name), HELD), apply(fit(SEEN, name), reverse(HELD)))


@pytest.mark.parametrize(("name", "options"), FIXED)
def test_a_count_is_that_many_copies_in_any_order(name, options):
    rng = np.random.default_rng(0)
    counts = rng.integers(1, 4, len(SEEN))
    counted = replace(SEEN, weights=counts.astype(float), weight_type="count")
    copied = SEEN.take(rng.permutation(np.repeat(np.arange(len(SEEN)), counts)))
    assert apply(fit(counted, name, **options), HELD) == pytest.approx(
        apply(fit(copied, name, **options), HELD), abs=1e-5
    )


@pytest.mark.parametrize("name", NAMES)
def test_an_unseen_value_is_in_no_group_and_an_extra_attribute_is_ignored(name):
    calibrate = load_map(fit(SEEN, name).params)
    zeros = np.zeros(len(HELD), dtype=np.int8)
    unseen = calibrate(HELD.scores, {**HELD.groups, "a": Attribute(("new",), zeros), "extra": attribute(zeros)})
    in_none = calibrate(HELD.scores, {**HELD.groups, "a": Attribute((), zeros - 1)})
    assert np.array_equal(unseen.probabilities, in_none.probabilities)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("falls_back", [False, True])
def test_fitted_attributes_are_demanded(name, falls_back):
    fitted = fit(simulate(30_000)[0] if falls_back else SEEN, name)
    assert (fitted.details["fallback"] == "auto") == falls_back
    assert ("plain_recalibration" in [notice.code for notice in fitted.warnings]) == falls_back
    with pytest.raises(BadData) as refusal:
        apply(fitted, replace(HELD, groups={"a": HELD.groups["a"]}))
    assert (refusal.value.code, refusal.value.field) == ("missing_attribute", "groups.b")


@pytest.mark.parametrize("name", NAMES)
def test_a_fit_needs_groups(name):
    with pytest.raises(BadData) as refusal:
        fit(replace(SEEN, groups={}), name)
    assert refusal.value.field == "groups"


@pytest.mark.parametrize("name", NAMES)
def test_undersampled_negatives_leave_no_bias(name):
    seen, held, truth = simulate(100_000, intercepts, centre=-2.5)
    kept = (seen.labels == 1) | (np.arange(len(seen)) % 10 == 0)
    fitted = fit(replace(seen, weights=np.where(seen.labels, 0.1, 1)).take(kept), name)
    codes = held.groups["a"].codes
    assert np.bincount(codes, apply(fitted, held) - truth) / np.bincount(codes) == pytest.approx(0, abs=0.03)


@pytest.mark.parametrize("name", NAMES)
def test_a_table_of_counts_is_fitted_like_the_rows_that_it_stands_for(name):
    scores, group, labels = (axis.ravel() for axis in np.meshgrid([0.15, 0.35, 0.55], [0, 1], [0, 1]))
    truth = scores + np.where(group, 0.1, -0.1)
    counts = 1e5 * np.where(labels, truth, 1 - truth)
    table = Sample(scores, labels, "probability", counts, "count", {"a": attribute(group)})
    assert apply(fit(table, name), table) == pytest.approx(truth, abs=0.04)


@pytest.mark.parametrize(("name", "options"), [*FIXED, ("hkrr", {}), ("hjz", {})])
def test_awkward_samples_give_sane_maps(name, options):
    rng = np.random.default_rng(0)
    for case in range(40):
        rows = rng.choice([2, 3, 7, 60, 400])
        scores = np.sort([rng.random(rows), np.full(rows, 0.3), rng.integers(2, size=rows) * 1.0][case % 3])
        labels = (rng.random(rows) < [scores, scores > 0.5, 0.01][rng.integers(3)]).astype(np.int8)
        labels[[0, -1]] = 0, 1
        codes = [labels, np.arange(rows) % 50, np.full(rows, -1), np.where(np.arange(rows), -1, 0)][case % 4]
        weights = [None, 10 ** rng.uniform(-12, 12, rows), np.full(rows, 1e12), np.full(rows, 1e-9), None][case % 5]
        groups = {"a": attribute(codes), "twin": attribute(codes)}
        sample = Sample(scores, labels, "probability", weights, ["count", "sampling"][rng.integers(2)], groups)
        fitted = fit(sample, name, **options)
        write_blob(fitted.params)
        probabilities = apply(fitted, sample)
        assert ((probabilities > 0) & (probabilities < 1)).all()
