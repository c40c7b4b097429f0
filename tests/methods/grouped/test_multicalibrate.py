from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from calibrd.methods.grouped import features
from calibrd.methods.grouped.catalogue import Catalogue
from calibrd.methods.grouped.pooled_rows import pool_rows
from calibrd.methods.grouped.shrinkage import Posterior
from tests.grouped_data import apply, attribute, fit, intercepts, regret, simulate

SMALL_EFFECTS = np.random.default_rng(1).normal(0, 0.6, 200)


def regrets(seen, held, truth):
    return [regret(apply(fit(seen, name), held), truth) for name in ("multicalibrate", "auto")]


@pytest.mark.parametrize(
    ("effect", "shape", "left"),
    [
        pytest.param(intercepts, {}, 0.05, id="intercepts"),
        pytest.param(lambda z, a, b: (z + 1) * np.array([-0.5, 0, 0, 0.6])[a], {}, 0.1, id="slopes"),
        pytest.param(lambda z, a, b: 0.4 * np.abs(z + 1) * (a - 1.5), {}, 0.1, id="bends"),
        pytest.param(lambda z, a, b: -2 * z * (a < 2), {"centre": 0}, 0.03, id="trends that cancel"),
        pytest.param(lambda z, a, b: 9.0 * (a == 0) - 9.0 * (a == 1), {}, 0.01, id="groups that settle the label"),
        pytest.param(lambda z, a, b: 1.0 * (a == b), {"sizes": (3, 3)}, 0.1, id="interaction"),
        pytest.param(lambda z, a, b: 1.5 * (a == 7), {"sizes": (80, 2)}, 0.2, id="one bad group among many"),
        pytest.param(lambda z, a, b: SMALL_EFFECTS[a], {"sizes": (200, 2)}, 0.2, id="many small groups"),
        pytest.param(intercepts, {"centre": -6}, 0.35, id="rare events"),
    ],
)
def test_most_of_what_the_groups_know_is_recovered(effect, shape, left):
    grouped, plain = regrets(*simulate(20_000, effect, **shape))
    assert grouped < left * plain


@pytest.mark.parametrize(("rows", "sizes"), [(300, (4, 3)), (3000, (4, 3)), (3000, (100, 10)), (30_000, (20, 5))])
def test_idle_groups_cost_less_than_fitting_two_numbers(rows, sizes):
    grouped, plain = np.mean([regrets(*simulate(rows, sizes=sizes, seed=seed)) for seed in range(8)], axis=0)
    assert (grouped - plain) / 1000 < 1 / rows


def test_on_a_handful_of_rows_the_caution_of_the_plain_map_is_kept():
    samples = [simulate(20, centre=0, seed=seed) for seed in range(20)]
    grouped, plain = np.mean([regrets(*sample) for sample in samples], axis=0)
    assert (grouped - plain) / 1000 < 0.015


def test_a_lone_event_in_a_tiny_group_is_not_taken_for_an_effect():
    samples = [simulate(10_000, sizes=(300, 3), centre=-5, seed=seed) for seed in range(5)]
    grouped, plain = np.mean([regrets(*sample) for sample in samples], axis=0)
    assert (grouped - plain) / 1000 < 1 / 10_000


@pytest.mark.parametrize("shift", [0, 1.5])
def test_a_thinly_sampled_group_is_not_overfitted(shift):
    """Rows of one group are kept 1 in 50, so its weight claims far more evidence than there is."""
    losses = []
    for seed in range(6):
        seen, held, truth = simulate(6000, lambda z, a, b: shift * (a == 0), sizes=(2, 6), seed=seed)
        thin = seen.groups["a"].codes == 0
        seen = replace(seen, weights=np.where(thin, 50.0, 1)).take(~thin | (np.arange(len(seen)) % 50 == 0))
        losses.append(regrets(seen, held, truth))
    grouped, plain = np.mean(losses, axis=0)
    assert grouped < (0.3 if shift else 1.3) * plain


def test_the_changed_groups_are_named():
    seen = simulate(20_000, lambda z, a, b: 1.5 * (a == 7), sizes=(30, 2))[0]
    top = fit(seen, "multicalibrate").details["most_changed"][0]
    assert top["group"] == "a=v7"
    assert top["corrected_mean"] == pytest.approx(seen.labels[seen.groups["a"].codes == 7].mean(), abs=0.02)


def test_overlapping_groups_too_many_for_one_key():
    rng = np.random.default_rng(0)
    seen = simulate(10_000)[0]
    members = rng.random((70, len(seen))) < 0.3
    truth = expit(np.log(seen.scores / (1 - seen.scores)) + members[3] - members[68] * 1.0)
    groups = {f"flag{index}": attribute(member - 1) for index, member in enumerate(members)}
    seen = replace(seen, labels=(rng.random(len(seen)) < truth).astype(np.int8), groups=groups)
    grouped, plain = regrets(seen, seen, truth)
    assert grouped < 0.05 * plain


def test_a_sampled_hessian_gives_nearly_the_same_map(monkeypatch):
    seen, held, _ = simulate(60_000, lambda z, a, b: SMALL_EFFECTS[a] + SMALL_EFFECTS[b], sizes=(25, 25))
    exact = apply(fit(seen, "multicalibrate"), held)
    monkeypatch.setattr(features, "HESSIAN_PRODUCTS", 0)
    sampled = apply(fit(seen, "multicalibrate"), held)
    assert 0 < np.abs(sampled - exact).mean() < 0.002


@pytest.mark.parametrize("sizes", [(3, 2), (90, 2)], ids=["dense", "sparse"])
def test_the_design_is_the_matrix_that_it_stands_for(sizes):
    seen = simulate(500, sizes=sizes)[0]
    catalogue = Catalogue.of(seen.groups)
    rows = pool_rows(seen, seen.scores, catalogue)
    basis = features.basis_at_knots(rows)
    pairs = features.pair_features(rows, catalogue, basis, rows.log_odds)[0]
    chosen = np.vstack([features.single_features(catalogue), pairs])
    members = np.array([catalogue.members(rows.columns, group) for group in range(catalogue.everyone + 1)])
    matrix = members[chosen[:, 0]] * members[chosen[:, 1]] * basis[chosen[:, 2]][:, rows.cells]
    design, coefficients = features.GroupDesign(rows, catalogue, basis, chosen), np.cos(np.arange(len(chosen)))
    np.testing.assert_allclose(design.effect(coefficients), coefficients @ matrix, atol=1e-9)
    np.testing.assert_allclose(design.sums(rows.positives), matrix @ rows.positives, atol=1e-9)
    np.testing.assert_allclose(design.hessian(rows.weights), matrix * rows.weights @ matrix.T, atol=1e-9)


def test_evidence_is_the_likelihood_with_the_other_coefficients_integrated_out():
    rng = np.random.default_rng(0)
    matrix, targets, variances = rng.normal(size=(30, 5)), rng.normal(size=30), rng.random(5)
    posterior = Posterior(matrix.T @ matrix, variances)
    evidence = posterior.evidence(posterior.solve(matrix.T @ targets))
    noise = np.eye(30) + matrix[:, 1:] * variances[1:] @ matrix[:, 1:].T
    expected = np.linalg.solve(noise, matrix[:, 0]) @ np.column_stack([targets, matrix[:, 0]])
    assert (evidence.slopes[0], evidence.curvatures[0]) == pytest.approx(expected)
