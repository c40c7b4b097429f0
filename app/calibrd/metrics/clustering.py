"""How much the dependence of rows within a cluster inflates the variance of a sum of residuals."""

from typing import NamedTuple, Self

import numpy as np

from calibrd.data.sample import Bools, Floats, Ints
from calibrd.metrics.forecasts import clip_probabilities
from calibrd.numerics.division import quotient

# With this many clusters of each outcome, estimating the common error costs the variance about 3%.
_CLUSTERS_TO_CENTRE = 30


class Clustering(NamedTuple):
    """The n rows behind some cells, in order of cluster and then of cell."""

    cells: Ints  # (n,), the cell that each row is in
    starts_cluster: Bools  # (n,)
    terms: Floats  # (4, n): w·r and w·s, for the residual r and its standard deviation s; then their own variances
    share: float = 1.0  # of the cells' rows, if these are only a sample of them

    @classmethod
    def of(
        cls, cells: Ints, clusters: Ints, probabilities: Floats, outcomes: Bools, weights: Floats, squares: Floats
    ) -> Self:
        """All have shape (n,). `squares` holds the squares of sampling weights, or the counts themselves."""
        order = np.lexsort((cells, clusters))
        clusters, outcomes, weights, squares = clusters[order], outcomes[order], weights[order], squares[order]
        starts_cluster = np.append(True, clusters[1:] != clusters[:-1])
        chances = clip_probabilities(probabilities[order])
        residuals, variances = outcomes - chances, chances * (1 - chances)
        starts = np.flatnonzero(starts_cluster)
        if min(np.logical_or.reduceat(side, starts).sum() for side in (outcomes, ~outcomes)) >= _CLUSTERS_TO_CENTRE:
            # An error that all rows share is what a test looks for, and must not pass for dependence.
            residuals -= variances * np.clip(weights @ residuals / (weights @ variances), -1, 1)
        terms = [weights * residuals, weights * np.sqrt(variances), squares * residuals**2, squares * variances]
        return cls(cells[order], starts_cluster, np.array(terms))

    def design_effects(self, part_of_cell: Ints, part_count: int, contrast: Floats | None = None) -> Floats:
        """The variance of Σ contrast·w·r in each part, over what it would be for independent rows: (part_count,).

        The cluster-robust variance (Liang and Zeger 1986) collapses in a part where, by chance, no cluster had the
        rarer outcome. So it is never taken to be less than the correlation over all parts implies (Kish 1965).

        Parameters
        ----------
        part_of_cell : (m,), never decreasing
        contrast : (m,), 1 by default
        """
        parts, terms = part_of_cell[self.cells], self.terms
        if contrast is not None:
            factors = contrast[self.cells]
            terms = terms * [factors, factors, factors**2, factors**2]
        starts = np.flatnonzero(self.starts_cluster | np.append(True, parts[1:] != parts[:-1]))
        sums = np.add.reduceat(terms, starts, axis=1)
        sums[:2] **= 2
        robust, if_identical, observed, expected = (np.bincount(parts[starts], row, part_count) for row in sums)
        excess = quotient(robust - observed, observed)
        most_excess = quotient(if_identical - expected, expected)
        totals = np.array([robust - observed, observed, if_identical - expected, expected]).sum(axis=1)
        correlation = np.clip(quotient(quotient(totals[0], totals[1]), quotient(totals[2], totals[3])), 0, 1)
        # A sample holds `share` of the rows but as little as its square of the pairs within a cluster.
        effects: Floats = 1 + np.maximum(np.maximum(excess, correlation * most_excess), 0) / self.share
        return effects
