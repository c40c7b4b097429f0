"""The classes' shares in production: as stated, or estimated from unlabelled rows."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from calibrd.data.sample import Calibrated, Floats
from calibrd.data.signature import Label, Signature
from calibrd.data.spelling import show_some, spell
from calibrd.decisions.rates import TINY, Weights, normalised, totals_by
from calibrd.decisions.reference import Reference, bands_of, by_class, sureness
from calibrd.errors import BadData
from calibrd.methods.method import Notice
from calibrd.metrics.binned import wilson_interval
from calibrd.numerics.division import quotient

Stated = float | Sequence[float] | Mapping[str, float]

LEAST_SHARE = 1e-9
SUM_TOLERANCE = 0.005  # for each class: shares may have been rounded to whole percentages
IMAGINED_ROWS = 0.5  # of each class (Jeffreys's prior), so that no estimate is 0 and no class is ruled out for good
MOST_EM_STEPS, MOST_NEWTON_STEPS = 20, 50
CONVERGED = 1e-14  # twice the gain in mean log-likelihood that a further step promises
# New scores are unexplained if chance would rarely put them this far from the reweighted fit, and the gap matters.
RARELY, LEAST_GAP = 0.001, 0.05


class Estimate(NamedTuple):
    """Each has an entry for each class. The ends are those of a 95% interval."""

    shares: Floats
    low: Floats
    high: Floats
    warnings: tuple[Notice, ...]


def stated_shares(stated: Stated | None, signature: Signature, field: str = "prevalence") -> Floats | None:
    """(K,) from an event rate, a list in the classes' order, or a share for each class by name."""
    if stated is None:
        return None
    count = signature.class_count or 2
    if isinstance(stated, Mapping):
        names = [spell(name) for name in _class_names(signature, count)]
        stated = {spell(name): share for name, share in stated.items()}
        if set(stated) != set(names):
            detail = f"{field} must give a share for each class and nothing else: {show_some(names)}."
            raise BadData("bad_prevalence", detail, field)
        stated = [stated[name] for name in names]
    elif isinstance(stated, Sequence) and signature.two_columns and signature.positive_column == 0:
        stated = stated[::-1]
    shares = np.array(stated, dtype=np.float64)
    if shares.ndim == 0:
        shares = np.array([1 - shares, shares])
    if shares.shape != (count,):
        wanted = "the event rate" if count == 2 else f"a share for each of the {count} classes"
        raise BadData("bad_prevalence", f"{field} must be {wanted}.", field)
    if not (shares >= LEAST_SHARE).all() or not abs(shares.sum() - 1) <= min(SUM_TOLERANCE * count, 0.1):
        raise BadData(
            "bad_prevalence", f"{field} takes shares of at least {LEAST_SHARE:g} and below 1, which sum to 1.", field
        )
    return normalised(shares)


def as_answered(shares: Floats) -> float | list[float]:
    """The event rate, or each class's share."""
    return float(shares[1]) if len(shares) == 2 else [float(share) for share in shares]


def _class_names(signature: Signature, count: int) -> Sequence[Label]:
    if signature.positive_label is not None and signature.negative_label is not None:
        return signature.negative_label, signature.positive_label
    return signature.classes or range(count)


def estimate_shares(scores: Floats, answer: Calibrated, weights: Weights, reference: Reference) -> Estimate:
    """The shares that make a version's answers to n new rows most likely (Saerens, Latinne and Decaestecker 2002).

    It assumes that each class's scores look as they did in the fit, and warns if the rows say otherwise.
    """
    fitted = reference.as_fitted(answer)
    likelihoods = by_class(fitted).clip(TINY, np.inf)
    likelihoods /= reference.prior
    rows = float(weights.sizes.sum() ** 2 / weights.squares.sum())
    parts = normalised(weights.sizes)
    shares, information = _most_likely(likelihoods, parts, IMAGINED_ROWS / rows)
    errors = _standard_errors(likelihoods, parts, shares, information, rows, np.maximum(reference.class_rows, 1))
    bands = totals_by(bands_of(reference.band_edges, sureness(scores)), parts, len(reference.band_sizes))
    # Wilson's interval for the number of rows that would give these errors; it stays inside 0 to 1.
    worth = shares * (1 - shares) / np.maximum(errors**2, TINY**0.25)
    low, high = wilson_interval(shares, worth)
    return Estimate(shares, low, high, _check_explained(bands, rows, shares, reference))


def _most_likely(likelihoods: Floats, parts: Floats, imagined: float) -> tuple[Floats, Floats]:
    """The shares q that maximise Σ parts·ln(likelihoods·q) + imagined·Σ ln q, and its negated Hessian there.

    EM alone takes thousands of steps where the classes overlap, so Newton's method finishes. A step of that costs
    about as much as one of EM for each class. With the total subtracted from the objective, its free maximum already
    sums to 1.
    """
    classes = likelihoods.shape[1]
    total, shares, roots = 1 + classes * imagined, np.full(classes, 1 / classes), np.sqrt(parts)
    for _ in range(min(classes - 1, MOST_EM_STEPS)):
        shares = (shares * ((parts / (likelihoods @ shares)) @ likelihoods) + imagined) / total
    for _ in range(MOST_NEWTON_STEPS):
        mixed = likelihoods @ shares
        slope = (parts / mixed) @ likelihoods + imagined / shares - total
        information = _gram(likelihoods, roots / mixed) + np.diag(imagined / shares**2)
        # A step is a ratio to each share, which keeps the system well scaled however rare a class is.
        step = np.linalg.solve(information * shares * shares[:, None], slope * shares)
        if (promised := (slope * shares) @ step) < CONVERGED:
            break
        length = min(1.0, 0.9 / max(-step.min(), TINY))
        # The objective over `imagined` is about self-concordant, so a step that promises less than that is safe.
        while promised > imagined / 4 and length > 1e-6:
            moved = shares * (1 + length * step)
            gain = parts @ np.log(likelihoods @ moved / mixed) + imagined * np.log1p(length * step).sum()
            if gain >= total * (moved - shares).sum():
                break
            length /= 2
        shares = shares * (1 + length * step)
    return normalised(shares), information


def _gram(rows: Floats, factors: Floats) -> Floats:
    """Σ factor² · row ⊗ row, of shape (K, K). In this form BLAS works out only half of it."""
    scaled = rows * factors[:, None]
    return scaled.T @ scaled


def _standard_errors(
    likelihoods: Floats, parts: Floats, shares: Floats, information: Floats, rows: float, class_rows: Floats
) -> Floats:
    """A sandwich estimate. The luck of the new rows is one part; the map's own error is the other.

    The map's error is that of the estimating equation's mean within each class, as measured on the fit's
    `class_rows` (Vaz, Izbicki and Stern 2019).
    """
    mixed, inverse, from_fit = likelihoods @ shares, np.linalg.inv(information), shares**2 / class_rows
    spread = parts * (1 / rows + likelihoods @ from_fit / mixed)
    variances = np.diag(inverse @ _gram(likelihoods, np.sqrt(spread) / mixed) @ inverse) - from_fit - shares**2 / rows
    # Scores that say nothing of the classes have no influence, and leave only the prior's own spread.
    errors: Floats = np.sqrt(np.maximum(variances, np.maximum(np.diag(inverse) - shares**2, 0) / rows))
    return errors


def _check_explained(observed: Floats, rows: float, shares: Floats, reference: Reference) -> tuple[Notice, ...]:
    """A chi-squared test of the new rows' shares of the bands against the fit's classes, mixed in the new shares."""
    from scipy.special import chdtrc  # slow to import

    within_class = quotient(reference.band_sizes, reference.band_sizes.sum(axis=0))
    expected = within_class @ shares
    class_rows = np.maximum(reference.class_rows, 1)
    variances = (expected + observed) / 2 * reference.design_effect / rows
    variances += (within_class + 1 / class_rows) @ (shares**2 / class_rows)
    gap = float(np.abs(observed - expected).sum() / 2)
    if gap < LEAST_GAP or chdtrc(max(len(observed) - 1, 1), ((observed - expected) ** 2 / variances).sum()) > RARELY:
        return ()
    detail = (
        f"A new prevalence does not explain these scores: {gap:.0%} of them lie elsewhere than the reweighted fit "
        "says. The mix of cases or the model has probably changed, and then the estimate is wrong. State the "
        "prevalence, or refit on new labels."
    )
    return (Notice("shift_unexplained", detail),)
