"""Figures before labels: what the rows will show if their probabilities hold."""

import numpy as np

from calibrd.data.sample import Calibrated, Floats
from calibrd.decisions.decision import Decision, Figures
from calibrd.decisions.rates import Weights, totals_by, with_interval
from calibrd.decisions.reference import Reference, watched
from calibrd.metrics.binned import Z_95

EVEN_ODDS = Decision(0.5)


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
    spread, ones = _Spread(answer, weights, reference), np.ones(len(chances))
    if answer.predicted is None:
        selected = (decision or EVEN_ODDS).selects(answer).astype(np.float64)
        is_likely = chances >= 0.5
        return {
            **spread.share("accuracy", np.where(is_likely, chances, 1 - chances), 2.0 * is_likely - 1, ones),
            **spread.share("event_rate", chances, ones, ones),
            **spread.share("precision", chances * selected, selected, selected),
            **spread.share("recall", chances * selected, selected, chances, 1),
            **spread.share("false_positive_rate", (1 - chances) * selected, -selected, 1 - chances, -1),
            "selected": _mean(selected, weights),
        }
    figures = spread.share("accuracy", chances, ones, ones)
    if decision is None:
        return figures
    selected = decision.selects(answer).astype(np.float64)
    if decision.gives_sets:
        covered = np.minimum(np.vecdot(answer.probabilities, selected), 1)
        figures |= _Spread(answer, weights, reference, covered).share("coverage", covered, ones, ones)
        return figures | {"set_size": _mean(selected.sum(axis=1), weights)}
    figures |= spread.share("error_rate", (1 - chances) * selected, -selected, selected)
    return figures | {"selected": _mean(selected, weights)}


def _mean(values: Floats, weights: Weights) -> float | None:
    total = weights.sizes.sum()
    return float(weights.sizes @ values / total) if total > 0 else None


class _Spread:
    """The uncertainty of n outcomes, each 0 or 1 with the given chances."""

    def __init__(
        self, answer: Calibrated, weights: Weights, reference: Reference | None, chances: Floats | None = None
    ) -> None:
        chances = watched(answer) if chances is None else chances
        variances = chances * (1 - chances)
        self._sizes, self._luck = weights.sizes, weights.squares * variances
        self._cells = None
        if reference is not None:
            fitted = reference.as_fitted(answer)
            self._cells = reference.cells_of(fitted)
            self._luck *= reference.design_effect
            # An error in the log-odds outlasts a change of prevalence, so it is sized by the fitted probability.
            as_fitted = variances if fitted is answer else watched(fitted) * (1 - watched(fitted))
            rows = np.maximum(reference.cell_rows, 1)[self._cells]
            self._map_errors = weights.sizes * variances / np.sqrt(np.maximum(as_fitted * rows, 1e-300))

    def share(self, name: str, parts: Floats, part_slopes: Floats, wholes: Floats, whole_slope: float = 0) -> Figures:
        """Σparts / Σwholes, by the delta method. A slope is what an outcome of 1 rather than 0 adds to a row's term."""
        whole = float(self._sizes @ wholes)
        if whole <= 0:
            return with_interval(name, None, 0, 1)
        value = float(self._sizes @ parts) / whole
        slopes = part_slopes - value * whole_slope
        variance = self._luck @ slopes**2
        if self._cells is not None:
            by_cell = totals_by(self._cells, self._map_errors * slopes)
            variance += by_cell @ by_cell
        reach = Z_95 * float(np.sqrt(variance)) / whole
        return with_interval(name, value, value - reach, value + reach)
