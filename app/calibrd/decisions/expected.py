"""Figures before labels: what the rows will show if their probabilities hold."""

import math
from typing import NamedTuple, Self

import numpy as np

from calibrd.data.sample import Bools, Calibrated, Floats
from calibrd.decisions.decision import Decision, Figures
from calibrd.decisions.rates import TINY, Weights, totals_by, with_interval
from calibrd.decisions.reference import Reference, watched
from calibrd.metrics.binned import Z_95
from calibrd.numerics.division import quotient

EVEN_ODDS = Decision(0.5)
# Of each pool of rows. A row is likely if its chance is at least one half.
_IS_SELECTED, _IS_LIKELY, _ONES = np.array([[0.0, 0, 1, 1], [0, 1, 0, 1], [1, 1, 1, 1]])


def expected_figures(
    answer: Calibrated,
    weights: Weights | None = None,
    decision: Decision | None = None,
    reference: Reference | None = None,
) -> Figures:
    """Each share has a 95% interval, as `<name>_low` and `<name>_high`.

    Binary: `accuracy` and `event_rate`; and `precision`, `recall` and `false_positive_rate`, with the share
    `selected`, at the decision's threshold or else at one half. Multiclass: `accuracy`, and the decision's figures.

    The intervals allow for the luck of the labels. Given the version's `reference`, they also allow for the error of
    its map, as if each cell's rate had been measured on that cell's rows of the fit alone.
    """
    chances = watched(answer)
    weights = weights or Weights.equal(len(chances))
    if answer.predicted is None:
        selected = (decision or EVEN_ODDS).selects(answer)
        pools = _Pools.of(answer, chances, selected, weights, reference)
        chances, chosen, is_likely = pools.chances, _IS_SELECTED, _IS_LIKELY
        return {
            **pools.share("accuracy", np.where(is_likely, chances, 1 - chances), 2 * is_likely - 1, _ONES),
            **pools.share("event_rate", chances, _ONES, _ONES),
            **pools.share("precision", chances * chosen, chosen, chosen),
            **pools.share("recall", chances * chosen, chosen, chances, 1),
            **pools.share("false_positive_rate", (1 - chances) * chosen, -chosen, 1 - chances, -1),
            "selected": _mean(chosen, pools.sizes),
        }
    picks_class = decision is not None and not decision.gives_sets
    selected = decision.selects(answer) if decision is not None else np.zeros(len(chances), np.bool_)
    pools = _Pools.of(answer, chances, selected if picks_class else None, weights, reference)
    figures = pools.share("accuracy", pools.chances, _ONES, _ONES)
    if picks_class:
        figures |= pools.share("error_rate", (1 - pools.chances) * _IS_SELECTED, -_IS_SELECTED, _IS_SELECTED)
        figures["selected"] = _mean(_IS_SELECTED, pools.sizes)
    elif decision is not None:
        pools = _Pools.of(answer, np.minimum(np.vecdot(answer.probabilities, selected), 1), None, weights, reference)
        figures |= pools.share("coverage", pools.chances, _ONES, _ONES)
        figures["set_size"] = _mean(selected.sum(axis=1), weights.sizes)
    return figures


def _mean(values: Floats, sizes: Floats) -> float | None:
    total = sizes.sum()
    return float(sizes @ values / total) if total > 0 else None


class _Pools(NamedTuple):
    """Outcomes that are 0 or 1 by chance, in four pools. Within a pool, every figure is linear in the outcomes."""

    sizes: Floats  # (4,)
    chances: Floats  # (4,): their means
    luck: Floats  # (4,): the variance of each pool's sum
    map_errors: Floats  # (C, 4): how far one standard error in each cell's rate moves that sum

    @classmethod
    def of(
        cls, answer: Calibrated, chances: Floats, selected: Bools | None, weights: Weights, reference: Reference | None
    ) -> Self:
        is_likely = chances >= 0.5
        pools = (is_likely if selected is None else 2 * selected.view(np.int8) + is_likely).astype(np.intp)
        variances = chances * (1 - chances)
        sizes, hits, luck = (
            totals_by(pools, column, 4)
            for column in (weights.sizes, weights.sizes * chances, weights.squares * variances)
        )
        if reference is None:
            return cls(sizes, quotient(hits, sizes), luck, np.zeros((0, 4)))
        fitted = reference.as_fitted(answer)
        cells, rows = reference.cells_of(fitted), np.maximum(reference.cell_rows, 1)
        # An error in the log-odds outlasts a change of prevalence, so it is sized by the fitted probability.
        as_fitted = variances if fitted is answer else watched(fitted) * (1 - watched(fitted))
        errors = weights.sizes * variances / np.sqrt(np.maximum(as_fitted, TINY))
        map_errors = totals_by(4 * cells + pools, errors, 4 * len(rows)).reshape(-1, 4) / np.sqrt(rows)[:, None]
        return cls(sizes, quotient(hits, sizes), luck * reference.design_effect, map_errors)

    def share(self, name: str, parts: Floats, part_slopes: Floats, wholes: Floats, whole_slope: float = 0) -> Figures:
        """Σparts / Σwholes, by the delta method. A slope is what an outcome of 1 rather than 0 adds to a row's term."""
        whole = float(self.sizes @ wholes)
        if whole <= 0:
            return with_interval(name, None, 0, 1)
        value = float(self.sizes @ parts) / whole
        slopes = part_slopes - value * whole_slope
        by_cell = self.map_errors @ slopes
        reach = Z_95 * math.sqrt(self.luck @ slopes**2 + by_cell @ by_cell) / whole
        return with_interval(name, value, value - reach, value + reach)
