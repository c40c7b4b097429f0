"""How decisions fared, in a form that can be summed over versions with different thresholds.

A row's *verdict* is a small number that says what kind of decision it met, what was decided, and how that turned out.
"""

import numpy as np

from calibrd.data.sample import Calibrated, Floats, Ints
from calibrd.decisions.decision import SELECTS_NOTHING, Decision, Figures
from calibrd.decisions.expected import expected_figures
from calibrd.decisions.rates import Weights
from calibrd.decisions.reference import Reference, watched

# The first verdict of each kind of decision. Verdicts are stored, so these may never change.
NO_VERDICT, _BINARY, _CLASS, _SET = -1, 0, 4, 8
_SELECTED, _HIT = 2, 1  # added to it. A hit is an event, a right class, or a set that holds the label

_IF_SELECTED = Decision(0.5)


def verdicts_of(decision: Decision, answer: Calibrated, labels: Ints) -> tuple[Ints, Floats]:
    """Each row's verdict, and the size of its set or else the probability that was decided on: (n,)."""
    selected = decision.selects(answer)
    if decision.gives_sets:
        is_covered = selected[np.arange(len(labels)), labels] & (labels >= 0)
        return _SET + _HIT * is_covered, selected.sum(axis=1, dtype=np.float64)
    first, hit = (_BINARY, 1) if answer.predicted is None else (_CLASS, answer.predicted)
    return first + _SELECTED * selected + _HIT * (labels == hit), watched(answer)


def verdict_figures(verdicts: Ints, set_sizes: Floats, weights: Weights) -> Figures:
    """`Decision.figures` of labelled rows, or of pools of rows with one verdict. Sets give `set_coverage`."""
    figures: Figures = {}
    for first in (_BINARY, _CLASS, _SET):
        rows = np.flatnonzero(verdicts // 4 * 4 == first)
        if not len(rows):
            continue
        # Answers that are certain of the decisions stand in for the real ones.
        selected, hits = (verdicts[rows] & _SELECTED) / _SELECTED, verdicts[rows] & _HIT
        if first == _SET:
            answer, decision = Calibrated(hits[:, None] * 1.0), _IF_SELECTED._replace(gives_sets=True)
            shares = decision.figures(answer, np.zeros_like(hits), weights.take(rows))
            figures |= {f"set_{name}": share for name, share in shares.items() if name.startswith("coverage")}
            figures["set_size"] = float(np.average(set_sizes[rows], weights=weights.sizes[rows]))
        else:
            answer = Calibrated(selected) if first == _BINARY else Calibrated(selected, np.ones_like(hits), selected)
            figures |= _IF_SELECTED.figures(answer, hits, weights.take(rows))
    return figures


def expected_of_verdicts(verdicts: Ints, chances: Floats, weights: Weights, reference: Reference | None) -> Figures:
    """The `expected_figures` of the decisions that were made, on rows or pools. Sets give none."""
    rows = np.flatnonzero((verdicts >= _BINARY) & (verdicts < _SET))
    if not len(rows):
        return {}
    answer = Calibrated(chances[rows].clip(0, 1))
    if verdicts[rows[0]] >= _CLASS:
        answer, reference = confidence_alone(answer.probabilities, reference)
    as_decided = Decision(np.where(verdicts[rows] & _SELECTED, 0.0, SELECTS_NOTHING))
    figures = expected_figures(answer, weights.take(rows), as_decided, reference)
    return {name: value for name, value in figures.items() if not name.startswith(("accuracy", "event_rate"))}


def confidence_alone(confidence: Floats, reference: Reference | None) -> tuple[Calibrated, Reference | None]:
    """A multiclass answer of which nothing else is known, and the reference as it can be applied to that."""
    answer = Calibrated(confidence[:, None], np.zeros(len(confidence), np.intp), confidence)
    return answer, reference and reference._replace(log_ratios=np.zeros(1))


def shown_threshold(decision: Decision) -> float | None:
    """A report's `threshold`: None if it selects nothing, or differs by class."""
    return float(decision.threshold) if np.ndim(decision.threshold) == 0 and decision.threshold <= 1 else None
