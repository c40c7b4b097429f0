"""Empirical Bayes for many coefficients, in blocks that each learn how often and how far they differ from zero.

In a block, a share of the coefficients is drawn from N(0, slab²) and the rest are 0, as in adaptive shrinkage
(Stephens 2017). The blocks' slabs tend to follow one level, so evidence in one block lends belief to the others.
Averaging over all levels, shares and slabs suits no effect, one bad group among hundreds, and a small effect in every
group alike, with nothing to tune. Correlated coefficients are each shrunk from their estimate given all the others, as
in expectation propagation.
"""

from typing import NamedTuple

import numpy as np
import scipy

from calibrd.data.sample import Floats, Ints

# The priors were tuned on the real scores of docs/results/fits.md, and on simulated groups.
LEVELS = np.geomspace(0.0125, 0.8, 7)  # in log-odds
LEVEL_PRIOR = np.array([1, 1, 2, 6, 8, 6, 2]) / 26
EFFECT_ODDS = 9  # that groups matter at all, given that the user has asked for them
SLABS = np.geomspace(0.00625, 3.2, 10)
SLAB_SPREAD = 0.7  # the standard deviation of ln(slab) about what the level suggests
STRAY = 0.05  # the chance that a block ignores the level
SHARES = np.array([1, 0.2, 0.02])
SHARE_PRIOR = np.array([0.7, 0.15, 0.15])
MAX_LOG_FACTOR = 500.0  # e to this power still fits a float


class QuadraticLikelihood(NamedTuple):
    """What the data say of each coefficient: its log-likelihood is `slopes`·β − `curvatures`·β²/2."""

    slopes: Floats
    curvatures: Floats


class PriorVariances(NamedTuple):
    variances: Floats  # of the centred normal priors that give each coefficient the mixture's posterior mean
    log_bayes_factor: float  # of some effect against none


class Prior:
    """Takes, for each coefficient, its block and how large that block's coefficients tend to be beside the level."""

    def __init__(self, blocks: Ints, sizes: Floats) -> None:
        _, firsts, self._blocks, counts = np.unique(blocks, return_index=True, return_inverse=True, return_counts=True)
        self._by_block = scipy.sparse.csr_array((np.ones(len(blocks)), (self._blocks, np.arange(len(blocks)))))
        shares = SHARE_PRIOR * (SHARES * counts[:, None] > 0.5)  # a share that rounds to no coefficient is left out
        shares /= shares.sum(axis=1, keepdims=True)
        suggested = sizes[firsts, None, None, None] * LEVELS[:, None, None] / np.sqrt(SHARES[:, None])
        near = scipy.special.softmax(-((np.log(SLABS / suggested) / SLAB_SPREAD) ** 2) / 2, axis=-1)
        chances = shares[:, None, :, None] * ((1 - STRAY) * near + STRAY / len(SLABS))
        self._chances = chances.reshape(len(firsts), len(LEVELS), -1)  # (block, level, share and slab)

    def update(self, evidence: QuadraticLikelihood) -> PriorVariances:
        """The priors that suit `evidence`, whose arrays have an entry per coefficient."""
        slopes, curvatures = evidence.slopes[:, None], evidence.curvatures[:, None]
        kept = 1 / (1 + curvatures * SLABS**2)  # the part of the prior's variance that the data leave
        log_factors = ((slopes * SLABS) ** 2 * kept + np.log(kept))[:, None, :] / 2
        excess = np.maximum(log_factors - MAX_LOG_FACTOR, 0)
        in_slab = SHARES[:, None] * np.exp(log_factors - excess)  # (coefficient, share, slab)
        either = in_slab + (1 - SHARES[:, None])
        posterior, log_bayes_factor = self._weigh(self._by_block @ (np.log(either) + excess).reshape(len(kept), -1))
        chances = (posterior[self._blocks].reshape(either.shape) * in_slab / either).sum(axis=1)
        zero_chance = np.maximum(1 - chances.sum(axis=1), 0)
        return PriorVariances(
            (chances * kept) @ SLABS**2 / ((chances * kept).sum(axis=1) + zero_chance), log_bayes_factor
        )

    def _weigh(self, log_factors: Floats) -> tuple[Floats, float]:
        """Each block's chances of each share and slab, from its evidence for them. The rest of 1 is no effect."""
        peaks = log_factors.max(axis=1, keepdims=True)
        joint = self._chances * np.exp(log_factors - peaks)[:, None, :]
        by_level = joint.sum(axis=2)
        support = np.log(LEVEL_PRIOR) + np.log(by_level).sum(axis=0) + peaks.sum()
        levels = scipy.special.softmax(np.append(support, -np.log(EFFECT_ODDS)))[:-1]
        return np.vecmat(levels / by_level, joint), float(scipy.special.logsumexp(support))


class Posterior:
    """Of coefficients with a quadratic log-likelihood of curvature `hessian` and independent N(0, variances) priors."""

    def __init__(self, hessian: Floats, variances: Floats) -> None:
        self._scales = np.sqrt(variances)
        # Scaled by the priors, the matrix is the identity or more, however collinear the features are.
        scaled = hessian * self._scales * self._scales[:, None]
        scaled[np.diag_indices_from(scaled)] = scaled.diagonal() * (1 + 1e-10) + 1
        self._root: Floats = scipy.linalg.lapack.dtrtri(
            scipy.linalg.lapack.dpotrf(scaled.T, lower=True, overwrite_a=True)[0], lower=True, overwrite_c=True
        )[0]

    def solve(self, gradient: Floats) -> Floats:
        """The covariance times `gradient`."""
        return self._scales * (self._root.T @ (self._root @ (self._scales * gradient)))

    def evidence(self, means: Floats) -> QuadraticLikelihood:
        """Each coefficient's likelihood once all the others are integrated out: its posterior without its prior."""
        priors = self._scales**2
        variances = priors * np.einsum("ij,ij->j", self._root, self._root)
        return QuadraticLikelihood(means / variances, np.maximum(1 / variances - 1 / priors, 0))
