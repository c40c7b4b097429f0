"""The logistic correction of `multicalibrate`: which groups need one, and how much."""

from typing import NamedTuple

import numpy as np
import scipy

from calibrd.data.sample import Floats, Ints
from calibrd.methods.grouped.catalogue import Catalogue
from calibrd.methods.grouped.features import (
    BASIS_SIZE,
    PAIR_BASIS_SIZE,
    GroupDesign,
    basis_at_knots,
    derivatives,
    pair_features,
    single_features,
)
from calibrd.methods.grouped.pooled_rows import PooledRows
from calibrd.methods.grouped.shrinkage import Posterior, Prior, PriorVariances, QuadraticLikelihood
from calibrd.numerics.links import logit
from calibrd.numerics.newton import fit_logistic

# How large coefficients tend to be: a pair's beside a group's, and basis function k's as (1 + k) to this power.
# Both were tuned on the real scores of docs/results/fits.md, and on simulated groups.
PAIR_SIZE = 0.25
ORDER_DECAY = -1.2
OVERALL_VARIANCE = 1.0  # the prior of everyone's coefficients, which are left nearly free

FREE_FEATURES = 300  # so many are fitted jointly in any case; any more must each promise `MIN_GAIN`
MIN_GAIN = 0.02  # in summed log-loss
MAX_FEATURES = 1200
MAX_PAIR_FEATURES = 100 * PAIR_BASIS_SIZE

MAX_STEPS = 20
PRIOR_UPDATES = 4  # per Newton step
MAX_TIGHTENING = 9
STALE_HESSIAN = 0.1  # the root mean square change in log-odds after which it is computed again
TOLERANCE = 0.05  # in summed log-loss


class GroupCorrection(NamedTuple):
    pairs: Ints  # (m, 2)
    curves: Floats  # (terms, knots)
    log_odds: Floats  # of the pooled rows, corrected
    log_bayes_factor: float


def fit_correction(rows: PooledRows, catalogue: Catalogue) -> GroupCorrection:
    """Single groups are fitted first, so that pairs are judged by what those leave unexplained."""
    basis = basis_at_knots(rows)
    overall = _overall_error(rows, basis)
    overall_curve = overall @ basis
    overall_effect = overall_curve.take(rows.cells)
    singles = single_features(catalogue)
    every_single = GroupDesign(rows, catalogue, basis, singles)

    def evidence_alone(log_odds: Floats) -> QuadraticLikelihood:
        residuals, information = derivatives(rows, log_odds)
        return QuadraticLikelihood(every_single.sums(residuals), every_single.sums(information, power=2))

    first = _Fit(rows, catalogue, basis, singles, evidence_alone(rows.log_odds + overall_effect))
    log_odds = first.run(np.append(np.zeros(len(singles) - BASIS_SIZE), overall)).log_odds
    evidence = np.array(evidence_alone(log_odds))
    evidence[:, first.chosen] = np.array(first.evidence)[:, first.chosen]
    pairs, pair_evidence = pair_features(rows, catalogue, basis, log_odds)
    second = _Fit(
        rows, catalogue, basis, np.vstack([singles, pairs]), QuadraticLikelihood(*np.hstack([evidence, pair_evidence]))
    )
    start = np.zeros(len(singles) + len(pairs))
    start[first.chosen] = first.coefficients
    correction = second.run(start)
    correction.curves[catalogue.everyone] -= overall_curve
    return correction._replace(log_odds=correction.log_odds - overall_effect)


def _overall_error(rows: PooledRows, basis: Floats) -> Floats:
    """The coefficients (BASIS_SIZE,) that everyone's features would get if fitted alone.

    The plain map has seen these rows, and has chosen how far to trust them. So these are taken off the fit's result:
    everyone's coefficients can then be free, which judges each group by its contrast with the rest, without undoing
    that choice.
    """
    weights, positives, expected = (
        np.bincount(rows.cells, values).astype(np.float64)
        for values in (rows.weights, rows.positives, rows.weights * scipy.special.expit(rows.log_odds))
    )
    penalty = np.eye(BASIS_SIZE) / OVERALL_VARIANCE
    fit = fit_logistic(basis, weights, positives, offset=logit(expected / weights), penalty=penalty)
    return fit.coefficients


def _prior(features: Ints, catalogue: Catalogue) -> Prior:
    """A block for each order of groups and of pairs. An attribute of several values has its own intercepts."""
    firsts, seconds, orders = features.T
    is_pair = seconds != catalogue.everyone
    attributes = np.where(np.take(catalogue.sizes, catalogue.attribute_of) > 1, catalogue.attribute_of + 1, 0)
    owners = np.where(is_pair, -1, np.where(orders == 0, attributes[firsts], 0))
    return Prior(owners * BASIS_SIZE + orders, np.where(is_pair, PAIR_SIZE, 1) * (1.0 + orders) ** ORDER_DECAY)


class _Fit:
    """Fits the most promising `features` jointly. The others keep their `evidence`, and still inform the prior."""

    def __init__(
        self, rows: PooledRows, catalogue: Catalogue, basis: Floats, features: Ints, evidence: QuadraticLikelihood
    ) -> None:
        self._rows, self.evidence = rows, evidence
        self._prior = _prior(features, catalogue)
        self._is_overall = features[:, 0] == catalogue.everyone
        is_pair = features[:, 1] != catalogue.everyone
        variances = self._belief().variances
        gains = evidence.slopes**2 * variances / (1 + variances * evidence.curvatures) / 2
        order = np.argsort(-np.where(self._is_overall, np.inf, gains), kind="stable")
        order = order[~is_pair[order] | (is_pair[order].cumsum() <= MAX_PAIR_FEATURES)][:MAX_FEATURES]
        self.chosen = np.sort(order[(gains[order] > MIN_GAIN) | (np.arange(len(order)) < FREE_FEATURES)])
        self._variances = variances[self.chosen]
        self._design = GroupDesign(rows, catalogue, basis, features[self.chosen])

    def _belief(self) -> PriorVariances:
        belief = self._prior.update(QuadraticLikelihood(*np.where(self._is_overall, 0, self.evidence)))
        return belief._replace(variances=np.where(self._is_overall, OVERALL_VARIANCE, belief.variances))

    def run(self, start: Floats) -> GroupCorrection:
        """Alternates between learning the priors on a quadratic model of the loss, and a Newton step under them."""
        design, self.coefficients = self._design, start[self.chosen]
        self._log_odds = self._rows.log_odds + design.effect(self.coefficients)
        moved = np.inf
        for _ in range(MAX_STEPS):
            residuals, information = derivatives(self._rows, self._log_odds)
            if moved > STALE_HESSIAN:
                hessian, moved = design.hessian(information), 0.0
            gradient = design.sums(residuals)
            log_bayes_factor = self._learn_priors(hessian, gradient + hessian @ self.coefficients)
            before = self._log_odds
            gain = self._descend(
                Posterior(hessian, self._variances).solve(gradient - self.coefficients / self._variances)
            )
            moved += np.sqrt(np.average((self._log_odds - before) ** 2, weights=information + 1e-300))
            if gain < TOLERANCE + 1e-6 * information.sum():
                break
        return GroupCorrection(design.pairs, design.curves(self.coefficients), self._log_odds, log_bayes_factor)

    def _learn_priors(self, hessian: Floats, gradient_at_zero: Floats) -> float:
        least = 1e-6 / (1 + hessian.diagonal())  # any tighter, and rounding would hide the likelihood
        self._variances = np.maximum(self._variances, least)
        for _ in range(PRIOR_UPDATES):
            posterior = Posterior(hessian, self._variances)
            fresh = posterior.evidence(posterior.solve(gradient_at_zero))
            self.evidence.slopes[self.chosen], self.evidence.curvatures[self.chosen] = fresh
            belief = self._belief()
            # Half a step, or features that explain the same thing would all take it up and drop it together.
            wanted = np.maximum(belief.variances[self.chosen], np.maximum(least, self._variances / MAX_TIGHTENING))
            self._variances = np.sqrt(self._variances * wanted)
        return belief.log_bayes_factor

    def _descend(self, step: Floats) -> float:
        """Takes the step, halved until it lowers the penalised loss, and returns by how much."""

        def loss(coefficients: Floats, log_odds: Floats) -> float:
            softplus = np.maximum(log_odds, 0) + np.log1p(np.exp(-np.abs(log_odds)))
            penalty = coefficients @ (coefficients / self._variances) / 2
            return float(self._rows.weights @ softplus - self._rows.positives @ log_odds + penalty)

        change, before = self._design.effect(step), loss(self.coefficients, self._log_odds)
        for length in 0.5 ** np.arange(30):
            trial = self.coefficients + length * step, self._log_odds + length * change
            if (gain := before - loss(*trial)) >= 0:
                self.coefficients, self._log_odds = trial
                return gain
        return 0.0
