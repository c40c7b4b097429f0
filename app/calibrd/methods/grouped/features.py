"""The features that `multicalibrate` chooses from, and the sums over the rows that fitting them needs.

A feature is a row of (first group, second group, order): that basis function of the log-odds on the rows that are in
both groups, and 0 elsewhere. A single group is paired with everyone.
"""

import numpy as np
import scipy

from calibrd.data.sample import Floats, Ints
from calibrd.methods.grouped.catalogue import Catalogue
from calibrd.methods.grouped.pooled_rows import PooledRows
from calibrd.methods.grouped.shrinkage import QuadraticLikelihood
from calibrd.methods.grouped.terms import CHUNK_ROWS, Terms

BASIS_SIZE = 8
PAIR_BASIS_SIZE = 2
PAIRED_GROUPS = 128  # only so many of the heaviest groups are tried in pairs
HESSIAN_PRODUCTS = 1e10  # rows × features², beyond which the Hessian is estimated from a sample of the rows
ROWS_PER_FEATURE = 25  # but never from fewer rows than this
# What a sparse Hessian spends on each feature and each product of a row, measured in dense products.
SPARSE_FEATURE_COST, SPARSE_PRODUCT_COST = 60, 300


def derivatives(rows: PooledRows, log_odds: Floats) -> tuple[Floats, Floats]:
    """Each row's residual and information: the slope and curvature of its log-likelihood in its log-odds.

    The curvature leans a third of the way to the squared residual, which accounts for the likelihood's skew. Without
    that, one event at a probability of 0.02 would pass for seven standard errors of evidence against its group.
    """
    chances, against = scipy.special.expit(log_odds), scipy.special.expit(-log_odds)
    squares = rows.positives * against**2 + (rows.weights - rows.positives) * chances**2
    expected = rows.weights * chances
    return rows.positives - expected, (2 * expected * against + squares) / 3


def basis_at_knots(rows: PooledRows) -> Floats:
    """(BASIS_SIZE, knots), each of mean square about 1: a constant, the log-odds, and cosines of their rank."""
    information = np.bincount(rows.cells, derivatives(rows, rows.log_odds)[1]) + 1e-300
    centred = rows.knots - np.average(rows.knots, weights=information)
    slope = centred / max(np.sqrt(np.average(centred**2, weights=information)), 0.1)
    shares = np.bincount(rows.cells, rows.weights) / rows.weights.sum()
    cosines = np.sqrt(2) * np.cos(np.pi * np.outer(np.arange(1, BASIS_SIZE - 1), shares.cumsum() - shares / 2))
    return np.vstack([np.ones_like(slope), slope, cosines])


def single_features(catalogue: Catalogue) -> Ints:
    """Every basis function for every group, everyone last."""
    groups, basis = np.indices((catalogue.everyone + 1, BASIS_SIZE)).reshape(2, -1)
    return np.column_stack([groups, np.full_like(groups, catalogue.everyone), basis])


def pair_features(
    rows: PooledRows, catalogue: Catalogue, basis: Floats, log_odds: Floats
) -> tuple[Ints, QuadraticLikelihood]:
    """The features of each two groups that share a row, and the evidence for each if it alone were added."""
    residuals, information = derivatives(rows, log_odds)
    terms = Terms(catalogue, np.empty((0, 2), dtype=np.intp))
    totals = terms.packing.sums(terms.pack(rows.columns), rows.weights)[:-1, 0]
    heaviest = np.sort(np.argsort(-totals, kind="stable")[:PAIRED_GROUPS])
    sums = np.zeros((2, PAIR_BASIS_SIZE, len(heaviest), len(heaviest)))
    if len(heaviest) and np.ptp(catalogue.attribute_of[heaviest]) > 0:
        for chunk in (slice(first, first + CHUNK_ROWS) for first in range(0, len(residuals), CHUNK_ROWS)):
            members = catalogue.members(rows.columns[:, chunk], heaviest).astype(np.float32)
            for order, values in enumerate(basis[:PAIR_BASIS_SIZE, rows.cells[chunk]]):
                sums[0, order] += (members * (residuals[chunk] * values).astype(np.float32)) @ members.T
                sums[1, order] += (members * (information[chunk] * values**2).astype(np.float32)) @ members.T
    found = orders, firsts, seconds = np.nonzero(np.triu(sums[1], 1))
    features = np.column_stack([heaviest[firsts], heaviest[seconds], orders])
    return features, QuadraticLikelihood(sums[0][found], sums[1][found])


class GroupDesign:
    """The matrix of `features` (d, 3) over the rows, which is never held whole."""

    def __init__(self, rows: PooledRows, catalogue: Catalogue, basis: Floats, features: Ints) -> None:
        self._rows, self._catalogue, self._basis, self._features = rows, catalogue, basis, features
        is_pair = features[:, 1] != catalogue.everyone
        self.pairs, pair_numbers = np.unique(features[is_pair, :2], axis=0, return_inverse=True)
        term_numbers = features[:, 0].copy()
        term_numbers[is_pair] = catalogue.everyone + 1 + pair_numbers
        self._coefficient_index = term_numbers, features[:, 2]
        terms = Terms(catalogue, self.pairs)
        self._packing, self._packed = terms.packing, terms.pack(rows.columns)

    def curves(self, coefficients: Floats) -> Floats:
        """Each term's correction at each knot, of shape (terms, knots), for `coefficients` (d,)."""
        table = np.zeros((self._packing.group_count, BASIS_SIZE))
        table[self._coefficient_index] = coefficients
        return table @ self._basis

    def effect(self, coefficients: Floats) -> Floats:
        """What the coefficients add to each row's log-odds."""
        return self._packing.totals(self._packed, self._packing.tabulate(self.curves(coefficients)), self._rows.cells)

    def sums(self, values: Floats, power: int = 1) -> Floats:
        """For each feature, the sum over the rows of `values` times that power of it."""
        by_cell = self._packing.sums(self._packed, values, self._rows.cells, len(self._rows.knots))
        sums: Floats = (by_cell @ self._basis.T**power)[self._coefficient_index]
        return sums

    def hessian(self, information: Floats) -> Floats:
        """(d, d): the sum over the rows of `information` (n,) times the products of their features."""
        features, count = self._features, len(self._features)
        per_row = self.sums(np.ones(len(information)), power=0).sum() / len(information)
        sparse_cost = SPARSE_FEATURE_COST * count + SPARSE_PRODUCT_COST * per_row**2
        budget = max(HESSIAN_PRODUCTS / min(count**2, sparse_cost), ROWS_PER_FEATURE * count)
        chances = self._sampling_chances(information, budget)
        sampled = np.flatnonzero(np.random.default_rng(0).random(len(chances)) < chances)
        groups, positions = np.unique(features[:, :2], return_inverse=True)
        hessian = np.zeros((count, count))
        for chunk in np.split(sampled, range(CHUNK_ROWS, len(sampled), CHUNK_ROWS)):
            members = self._catalogue.members(self._rows.columns.take(chunk, axis=1), groups)
            basis = self._basis.take(self._rows.cells[chunk], axis=1) * np.sqrt(information[chunk] / chances[chunk])
            present = members[positions[:, 0]] & members[positions[:, 1]]
            if sparse_cost < count**2:
                feature, row = np.divmod(np.flatnonzero(present), len(chunk))
                sparse = scipy.sparse.csr_array((basis[features[feature, 2], row], (feature, row)), present.shape)
                hessian += (sparse @ sparse.T).toarray()
            else:
                dense = basis[features[:, 2]]
                dense *= present
                hessian += dense @ dense.T
        return hessian

    def _sampling_chances(self, information: Floats, budget: float) -> Floats:
        """Every term gets about as many of the `budget` rows, so that a small group is taken whole."""
        if len(information) <= budget:
            return np.ones(len(information))
        rarity = 1 / np.maximum(self._packing.sums(self._packed, information), 1e-9)
        one_cell = np.zeros_like(self._rows.cells)
        leverage = information * self._packing.totals(self._packed, self._packing.tabulate(rarity), one_cell)
        chances: Floats = np.minimum(leverage * (budget / leverage.sum()), 1)
        return chances
