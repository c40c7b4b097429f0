"""What changes when one version takes another's place."""

from typing import Any

import numpy as np

from calibrd.data.sample import NO_DECISION, Bools, Calibrated, Floats, Ints
from calibrd.decisions.decision import Decision

Pair = tuple[Calibrated, Calibrated]
Decisions = tuple[Decision | None, Decision | None]


def compare_answers(answers: Pair, decisions: Decisions, weights: Floats | None = None) -> dict[str, Any]:
    """Two versions' answers to the same n > 0 rows, as shares of the weight and as numbers of rows.

    A version without a decision is judged by the other's. If neither has one, a binary row is selected from a
    probability of one half, and a multiclass row flips when its predicted class does.
    """
    default = decisions[0] or decisions[1] or Decision(0.5 if answers[0].predicted is None else 0.0)
    used = [decision or default for decision in decisions]
    selections = [decision.selects(answer) for decision, answer in zip(used, answers, strict=True)]
    actions = [_actions(*pair) for pair in zip(selections, answers, strict=True)]
    is_flipped = actions[0] != actions[1] if actions[0].ndim == actions[1].ndim else _differs(*actions)
    is_flipped, before, after = (_any_class(flags) for flags in (is_flipped, *selections))
    change = answers[1].probabilities - answers[0].probabilities
    moves = np.abs(change) if change.ndim == 1 else np.abs(change).sum(axis=1) / 2

    def mean(values: Floats | Bools) -> float:
        return float(values.sum() / len(values) if weights is None else weights @ values / weights.sum())

    return {
        "rows": len(moves),
        "selected": [mean(before), mean(after)],
        "selected_rows": [int(np.count_nonzero(before)), int(np.count_nonzero(after))],
        "flipped": mean(is_flipped),
        "flipped_rows": int(np.count_nonzero(is_flipped)),
        "added_rows": int(np.count_nonzero(after & ~before)),
        "dropped_rows": int(np.count_nonzero(before & ~after)),
        "mean_change": mean(change) if change.ndim == 1 else None,
        "mean_absolute_change": mean(moves),
        "max_absolute_change": float(moves.max()),
    }


def _actions(selected: Bools, answer: Calibrated) -> Bools | Ints:
    if selected.ndim == 2 or answer.predicted is None:
        return selected
    return np.where(selected, answer.predicted, NO_DECISION)


def _differs(first: Bools | Ints, second: Bools | Ints) -> Bools:
    """Between sets and single classes, each of which is a set of one class or of none."""
    classes, sets = (first, second) if first.ndim == 1 else (second, first)
    differs: Bools = (classes[:, None] == np.arange(sets.shape[1])) != sets
    return differs


def _any_class(flags: Bools) -> Bools:
    return flags if flags.ndim == 1 else np.asarray(flags.any(axis=1))
