import numpy as np
import pytest
from scipy.special import logsumexp

from calibrd.errors import BadData
from calibrd.metrics.risk_bound import calibration_function, fast_rate_bound, plain_bound

PHI = {
    "hinge": lambda t: np.maximum(1 + t, 0),
    "modulus": lambda t: np.abs(1 + t),
    "squared": lambda t: (1 + t) ** 2,
    "truncated_squared": lambda t: np.maximum(1 + t, 0) ** 2,
    "exponential": np.exp,
    "logistic": lambda t: np.logaddexp(0, t),
}
SMOOTH = ["squared", "truncated_squared", "exponential", "logistic"]
EITHER = [
    *[("one_vs_all", loss) for loss in SMOOTH],
    *[("lee_lin_wahba", loss) for loss in PHI],
    *[("zhang", "exponential"), ("zhang", "squared"), ("liu", None), ("log_loss", None), ("brier", None)],
]
BINARY_ONLY = [*[("margin", loss) for loss in PHI], ("one_vs_all", "hinge"), ("one_vs_all", "modulus")]
KNOWN = [(*case, 2) for case in EITHER + BINARY_ONLY] + [(*case, 3) for case in EITHER]


def score_grid(family, classes):
    """Every score vector on a lattice that the family allows, in integer steps so that ties are exact."""
    free = classes if family in ("one_vs_all", "zhang") else classes - 1
    steps, reach = {1: (2000, 4), 2: (48, 4), 3: (12, 3)}[free]
    axis = np.arange(-reach * steps, reach * steps + 1)
    grid = np.stack(np.meshgrid(*[axis] * free), axis=-1).reshape(-1, free)
    if free < classes:
        grid = np.column_stack([grid, (steps if family == "brier" else 0) - grid.sum(axis=1)])
    floor = {"brier": 0, "liu": -steps}.get(family, -np.inf)
    return grid[grid.min(axis=1) >= floor] / steps


def losses(family, loss, scores):
    """The loss of each score vector (row) for each true class (column), written from the definitions."""
    classes = scores.shape[1]
    phi = (lambda t: t**2 / 2) if (family, loss) == ("zhang", "squared") else PHI.get(loss)
    if family == "log_loss":
        return logsumexp(scores, axis=1, keepdims=True) - scores
    if family == "brier":
        return ((scores[:, None, :] - np.eye(classes)) ** 2).sum(axis=2) / (2 if classes == 2 else 1)
    if family == "liu":
        return np.maximum(classes - 1 - scores, 0)
    total = phi(scores).sum(axis=1, keepdims=True)
    return {
        "margin": phi(-scores),
        "one_vs_all": phi(-scores) + total - phi(scores),
        "lee_lin_wahba": total - phi(scores),
        "zhang": total - scores,
    }[family]


def least_excess(family, loss, classes, gaps):
    """For each gap, the least excess risk of predicting class 1 when class 0 is more likely by that gap."""
    scores = score_grid(family, classes)
    table = losses(family, loss, scores)
    wrong = scores[:, 1] == scores.max(axis=1)
    least = []
    for gap in gaps:
        rests = [0] if classes == 2 else np.linspace(0, min((1 + gap) / 3, 1 - gap), 6)
        truths = np.array([[(1 - rest + gap) / 2, (1 - rest - gap) / 2, rest][:classes] for rest in rests])
        risks = truths @ table.T
        least.append((risks[:, wrong].min(axis=1) - risks.min(axis=1)).min())
    return np.array(least)


@pytest.mark.parametrize(("family", "loss", "classes"), KNOWN)
def test_calibration_functions_against_brute_force(family, loss, classes):
    gaps = [0.1, 0.25, 0.5, 0.8]
    claimed = np.array([calibration_function(family, loss, classes).delta(gap) for gap in gaps])
    found = least_excess(family, loss, classes, gaps)
    lattice_error = 2e-4 if classes == 2 else 3e-3
    assert (claimed <= found + lattice_error).all()
    if classes == 2 or family not in ("lee_lin_wahba", "liu"):  # the others are exact
        assert claimed == pytest.approx(found, abs=lattice_error, rel=0.03)


def test_lee_lin_wahba_would_break_the_binary_function():
    assert least_excess("lee_lin_wahba", "squared", 3, [0.25]) < calibration_function("margin", "squared", 2).delta(
        0.25
    )


@pytest.mark.parametrize(("family", "loss"), [("one_vs_all", "hinge"), ("one_vs_all", "modulus"), ("margin", "hinge")])
def test_refused_losses_can_be_wrong_at_no_cost(family, loss):
    assert least_excess(family, loss, 3, [0.1]) == pytest.approx(0, abs=1e-12)
    with pytest.raises(BadData) as refusal:
        calibration_function(family, loss, 3)
    assert refusal.value.code == "no_known_bound"


@pytest.mark.parametrize(
    ("family", "loss", "code"),
    [("zhang", "hinge", "no_known_bound"), ("margin", None, "missing_loss"), ("brier", "hinge", "unexpected_loss")],
)
def test_a_loss_must_suit_its_family(family, loss, code):
    with pytest.raises(BadData) as refusal:
        calibration_function(family, loss, 2)
    assert (refusal.value.code, refusal.value.field) == (code, "loss")


@pytest.mark.parametrize("risk", [0, 1e-200, 1e-12, 0.01, 0.7])
@pytest.mark.parametrize(
    ("family", "loss", "classes", "inverse"),
    [
        ("margin", "hinge", 2, lambda x: x),
        ("margin", "exponential", 2, lambda x: np.sqrt(2 * x - x * x)),
        ("lee_lin_wahba", "squared", 5, lambda x: (np.sqrt(x * x + 8 * x) - x) / 2),
        ("lee_lin_wahba", "exponential", 5, lambda x: 2 * np.sqrt(x) - x),
        ("brier", None, 2, lambda x: min(1, 2 * np.sqrt(x))),
    ],
)
def test_bounds_match_closed_forms(family, loss, classes, inverse, risk):
    bound = plain_bound(calibration_function(family, loss, classes).delta, risk)
    assert bound == pytest.approx(inverse(risk), rel=1e-12, abs=0)


def test_log_loss_bounds():
    delta = calibration_function("log_loss", None, 4).delta
    assert [plain_bound(delta, risk) for risk in (0.01, 0.1, 0.7)] == pytest.approx([0.141185, 0.439589, 1], abs=1e-6)
    assert plain_bound(delta, 1e-40) == pytest.approx(np.sqrt(2e-40), rel=1e-9, abs=0)


@pytest.mark.parametrize(("family", "loss", "classes"), KNOWN)
def test_both_bounds_hold_for_random_classifiers(family, loss, classes):
    rng = np.random.default_rng(0)
    scores = score_grid(family, classes)
    truths = rng.dirichlet(np.ones(classes), 12)
    risks = truths @ losses(family, loss, scores).T
    risks -= risks.min(axis=1, keepdims=True)
    regrets = truths.max(axis=1, keepdims=True) - truths
    # Each input is as likely, so the noise condition is tightest for the classifiers that err on the closest calls.
    closest = np.sort(np.sort(regrets, axis=1)[:, 1])
    c = (np.arange(1, 13) / 12 / np.sqrt(closest.cumsum() / 12)).max()
    delta = calibration_function(family, loss, classes).delta
    for slack in (0.003, 0.03, 0.3):
        chosen = [rng.choice(np.flatnonzero(row <= slack)) for row in risks]
        error = regrets[np.arange(12), scores[chosen].argmax(axis=1)].mean()
        risk = risks[np.arange(12), chosen].mean()
        assert error <= min(plain_bound(delta, risk), fast_rate_bound(delta, risk, alpha=0.5, c=c))


@pytest.mark.parametrize("alpha", [0, 0.5, 1])
def test_fast_rate_matches_its_closed_form(alpha):
    delta = calibration_function("margin", "squared", 2).delta
    assert fast_rate_bound(delta, 1e-6, alpha=alpha, c=2) == pytest.approx(8e-6 ** (1 / (2 - alpha)))
